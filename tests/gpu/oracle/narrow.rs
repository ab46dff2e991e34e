//! The weights of a weight-only product.

use cutlass_rs::config::{DataType, Order, Signature};
use cutlass_rs::weights::{Layer, WeightFormat};
use cutlass_rs_spec::packing::Packing;
use cutlass_rs_support::checkpoints::{Numbers, RandomCheckpoint};

use crate::oracle::host_matrix::{HostMatrix, Placement};
use crate::oracle::problem::{Problem, Values};

/// Each expert's checkpoint, or its gate's and its up's.
pub struct NarrowInput(Vec<Vec<RandomCheckpoint>>);

impl NarrowInput {
    /// Also gives their exact expansion, with each expert's rows after the last one's.
    pub fn new(
        packing: Packing,
        types: Signature,
        problem: &Problem,
        experts: usize,
    ) -> (Self, HostMatrix) {
        let (n, k, parts) =
            (problem.channels(types), problem.shape.k, 1 + usize::from(types.gated));
        let format =
            WeightFormat::new(packing, problem.act_order && RandomCheckpoint::can_reorder(packing));
        let numbers = if problem.values == Values::Normal { Numbers::Any } else { Numbers::Short };
        let part = |expert, part| {
            RandomCheckpoint::new(format, [n / parts, k], numbers, [expert as u64, part as u64])
        };
        let expert = |expert| Vec::from_iter((0..parts).map(|index| part(expert, index)));
        let checkpoints = Vec::from_iter((0..experts).map(expert));

        let weights = Vec::from_iter(checkpoints.iter().flatten().map(RandomCheckpoint::weights));
        let placement = Placement::new(Order::RowMajor, [experts * n, k, 1], 1, 0);
        let expansion = HostMatrix::filled(DataType::F64, placement, |[_, row, col]| {
            let (expert, run, within) = (row / n, row % n / 8, row % n % 8);
            let weight = weights[expert * parts + run % parts].get(run / parts * 8 + within, col);
            weight.expect("it is in range")
        });
        (Self(checkpoints), expansion)
    }

    pub fn layer(&self) -> cutlass_rs::Result<Layer<'_>> {
        let experts = self.0.iter().map(|parts| match &parts[..] {
            [gate, up] => Layer::interleave(gate.weights(), up.weights()),
            parts => Ok(parts[0].weights().into()),
        });
        Layer::stack(experts.collect::<Result<Vec<_>, _>>()?)
    }
}
