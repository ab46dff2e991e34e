//! Makes up the operands of a problem.

use cutlass_rs::config::{DataType, Signature};
use cutlass_rs::{Operand, Shape};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use rand_distr::StandardNormal;

use crate::oracle::format::{Scales, Sharing};
use crate::oracle::host_input::{HostInput, InputScales};
use crate::oracle::host_matrix::{HostMatrix, Placement};
use crate::oracle::narrow::NarrowInput;
use crate::oracle::number::{largest, subnormals};
use crate::oracle::problem::{Problem, Values};

/// B is made as its transpose, whose rows have the scales.
pub struct Operands<'a> {
    types: Signature,
    problem: &'a Problem,
    /// How many times B and the bias repeat the problem's N.
    experts: usize,
    random: SmallRng,
}

impl<'a> Operands<'a> {
    pub fn new(types: Signature, problem: &'a Problem, experts: usize) -> Self {
        let Shape { m, n, k, .. } = problem.shape;
        Self {
            types,
            problem,
            experts,
            random: SmallRng::seed_from_u64((m * 31 + n * 17 + k) as u64),
        }
    }

    pub fn input(&mut self, operand: Operand) -> HostInput {
        match (self.types.packing, operand) {
            (None, _) => self.scaled_input(operand),
            (Some(packing), Operand::B) => {
                let (narrow, numbers) =
                    NarrowInput::new(packing, self.types, self.problem, self.experts);
                HostInput { numbers, scales: InputScales::Narrow(narrow) }
            }
            (Some(_), _) => HostInput { numbers: self.filled(operand), scales: InputScales::None },
        }
    }

    fn scaled_input(&mut self, operand: Operand) -> HostInput {
        let (numbers, side) = (self.filled(operand), usize::from(operand == Operand::B));
        let Placement { rows, cols, .. } = numbers.placement;
        let Some(sharings) = Sharing::of(self.types.scaling, self.problem.per_tensor) else {
            return HostInput { numbers, scales: InputScales::None };
        };
        let scales =
            |rows, half| Scales::powers_of_two(sharings[side], [rows, cols], 3 * side + half);
        let is_gated = self.types.gated && operand == Operand::B;
        let each = rows / self.experts;
        let uploaded = |rows, seed| match is_gated && !self.problem.borrowed {
            true => InputScales::Interleaved([0, 1].map(|half| scales(rows / 2, seed + half))),
            false => InputScales::Uploaded(scales(rows, seed)),
        };
        let scales = match (sharings[side], self.problem.borrowed) {
            (Sharing::Blocks, _) if self.experts > 1 && !each.is_multiple_of(128) => {
                let experts = (0..self.experts).map(|expert| uploaded(each, expert));
                InputScales::Stacked(each, experts.collect())
            }
            (Sharing::Tensor | Sharing::Rows, true) => InputScales::Borrowed(scales(rows, 0)),
            (Sharing::Blocks, true) if !is_gated => InputScales::Borrowed(scales(rows, 0)),
            _ => uploaded(rows, 0),
        };
        HostInput { numbers, scales }
    }

    /// Quarters, which every type of bias holds.
    pub fn bias(&mut self) -> Vec<f64> {
        (0..self.experts * self.problem.channels(self.types))
            .map(|_| f64::from(self.random.random_range(-12..=12)) / 4.0)
            .collect()
    }

    pub fn poisoned(&self, operand: Operand) -> HostMatrix {
        let (data_type, placement) = self.describe(operand);
        HostMatrix::poisoned(data_type, placement)
    }

    pub fn filled(&mut self, operand: Operand) -> HostMatrix {
        let ((data_type, placement), random) = (self.describe(operand), &mut self.random);
        let deviation = match data_type {
            DataType::I8 => 40.0,
            DataType::I4 => 5.0,
            _ => 1.0,
        };
        HostMatrix::filled(data_type, placement, |[_, row, col]| match self.problem.values {
            Values::Integers => random.random_range(-3..=3).into(),
            Values::Normal => deviation * random.sample::<f64, _>(StandardNormal),
            Values::Extremes => match extremes(self.types.a).get(row % 8) {
                Some(&extreme) if operand == Operand::A => {
                    if col == 7 * row % placement.cols {
                        extreme
                    } else {
                        0.0
                    }
                }
                _ => random.random_range(-1..=1).into(),
            },
        })
    }

    fn describe(&self, operand: Operand) -> (DataType, Placement) {
        let (types, problem) = (self.types, self.problem);
        let Shape { m, n, k, batch, .. } = problem.shape;
        let (data_type, order, rows, cols) = match operand {
            Operand::A => (types.a, types.a_order, m, k),
            Operand::B => {
                (types.b, types.b_order.transposed(), self.experts * problem.channels(types), k)
            }
            Operand::C if types.gated => (types.d, types.d_order, m, problem.channels(types)),
            _ => (types.d, types.d_order, m, n / types.columns_per_output() as usize),
        };
        let batch = if problem.broadcast == Some(operand) { 1 } else { batch };
        // Rows of packed integers start at whole bytes.
        let least = data_type.packing() as usize;
        let unit = least * if data_type.bytes() == 1 { 2 } else { 1 };
        let is_byte_input =
            data_type.bytes() == 1 && least == 1 && matches!(operand, Operand::A | Operand::B);
        let must_align = is_byte_input && !problem.any_bytes;
        let granule = if problem.packed && !must_align { least } else { 8 * unit };
        // C has another padding than D, so that one's strides cannot pass for the other's.
        let padding = problem.padding * unit * if operand == Operand::C { 2 } else { 1 };
        let mut placement = Placement::new(order, [rows, cols, batch], granule, padding);
        placement.offset += least * usize::from(problem.skewed == Some(operand) && !must_align);
        (data_type, placement)
    }
}

/// A type with no infinity stores its largest number instead.
fn extremes(data_type: DataType) -> [f64; 7] {
    let (largest, [least, greatest]) = (largest(data_type), subnormals(data_type));
    [f64::NAN, f64::INFINITY, f64::NEG_INFINITY, largest, -largest, least, -greatest]
}
