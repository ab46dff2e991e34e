//! The loaded kernels of one product, and how one of them is launched.

use cutlass_rs_spec::select::{MAX_GRID_YZ, Raster, Shape};
use cutlass_rs_spec::{ClusterShape, DataType, KernelSpec};

use super::epilogue::Activation;
use super::limits;
use super::operands::Operands;
use super::planner::{Choice, Planner};
use super::traversal::Split;
use crate::Result;
use crate::runtime::abi::{Decomposition, Matrix, Problem, ProductArguments};
use crate::runtime::{Device, LaunchStyle, LoadedKernel, Options, Queue};

#[derive(Debug)]
pub(crate) struct KernelSet {
    pub device: Device,
    pub planner: Planner,
    /// In the order of the planner's candidates.
    pub loaded: Vec<LoadedKernel<ProductArguments>>,
    pub dependent_launch: bool,
    /// The builder's, by which a tuning's kernels are found later.
    pub options: Options,
}

impl KernelSet {
    /// Checks the operands against the kernel at `index`, and launches it.
    ///
    /// # Safety
    /// `queue` is from this set's device. `arguments` are this set's for that kernel and the operands'
    /// shape, and the operands' memory outlives the kernel.
    pub(crate) unsafe fn enqueue(
        &self,
        index: usize,
        mut arguments: ProductArguments,
        operands: &Operands,
        queue: Queue<'_>,
    ) -> Result<()> {
        let (kernel, spec) = (&self.loaded[index], &self.planner.candidates[index].spec);
        let config = spec.config();
        operands.check(spec, kernel.workspace_bytes(&arguments))?;
        operands.write_to(&mut arguments, config.swapped, kernel.zeros);
        let style = self.style(index, arguments.splits as u32);

        // Most kernels lay the batch along the grid's third dimension, so a long one goes in parts.
        let is_one_grid = spec.features().is_persistent || config.stream_k;
        let (whole, types) = (arguments.problem, self.planner.signature);
        let part = if is_one_grid { whole.batch } else { MAX_GRID_YZ as i32 };
        for first in (0..whole.batch).step_by(part as usize) {
            let from_first = |matrix: Matrix, element: DataType| Matrix {
                address: matrix.address
                    + first as u64 * matrix.batch_stride as u64 * u64::from(element.bytes()),
                ..matrix
            };
            let [a, b] = [whole.a, whole.b].map(|input| from_first(input, types.a));
            let [c, d] = [whole.c, whole.d].map(|output| from_first(output, types.d));
            arguments.problem =
                Problem { batch: part.min(whole.batch - first), a, b, c, d, ..whole };
            // SAFETY: the checks have passed, these matrices are among those that were checked, and
            // the caller vouches for the rest.
            unsafe { kernel.launch(&arguments, queue, style) }?;
        }
        Ok(())
    }

    pub(super) fn style(&self, index: usize, splits: u32) -> LaunchStyle {
        let spec = &self.planner.candidates[index].spec;
        LaunchStyle {
            cluster: cluster(spec, splits),
            is_dependent: self.dependent_launch,
            is_persistent: spec.features().is_persistent,
            may_be_empty: false,
        }
    }

    /// All of a call's arguments that do not depend on its buffers or scalars. The shape has passed
    /// [`limits::extents`].
    pub(crate) fn arguments(
        &self,
        shape: Shape,
        (index, plan): &Choice,
        split: Option<Split>,
    ) -> Result<ProductArguments> {
        let config = plan.kernel.config();
        let (m, n) = if config.swapped { (shape.n, shape.m) } else { (shape.m, shape.n) };
        let (decomposition, splits) = match split {
            _ if !config.stream_k => (Decomposition::DataParallel, plan.splits),
            Some(Split::Off | Split::Ways(0 | 1)) => (Decomposition::DataParallel, 1),
            Some(Split::StreamK) => (Decomposition::StreamK, 1),
            Some(Split::Ways(ways)) => (Decomposition::SplitK, ways.into()),
            None if self.planner.batch_invariant => (Decomposition::DataParallel, 1),
            None => (Decomposition::Heuristic, 1),
        };

        limits::tiles(shape, plan)?;

        let problem = Problem {
            m: m as i32,
            n: n as i32,
            k: shape.k as i32,
            batch: shape.batch as i32,
            alpha: 1.0,
            activation: Activation::usual(self.planner.signature.gated).to_abi(),
            ..Problem::default()
        };
        Ok(ProductArguments {
            problem,
            raster_along_m: (plan.raster == Raster::AlongM) != config.swapped,
            decomposition,
            swizzle: plan.swizzle as i32,
            splits: splits as i32,
            prefetch_steps: if self.dependent_launch { plan.prefetch_steps as i32 } else { 0 },
            block_rows: plan.block_rows as i32,
            sm_count: self.device.hardware.sm_count as i32,
            max_active_clusters: self.planner.candidates[*index].clusters[plan.splits as usize - 1]
                as i32,
            ..ProductArguments::default()
        })
    }
}

/// A kernel's splits of K join its cluster.
pub(super) fn cluster(spec: &KernelSpec, splits: u32) -> ClusterShape {
    let cluster = spec.config().cluster;
    if spec.features().splits_in_cluster { ClusterShape { n: splits, ..cluster } } else { cluster }
}
