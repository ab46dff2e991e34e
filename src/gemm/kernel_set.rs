//! The loaded kernels of one product, and how one of them is launched.

use cutlass_rs_spec::DataType;
use cutlass_rs_spec::select::{MAX_GRID_YZ, Partition, Plan, Raster, Shape};

use super::epilogue::Activation;
use super::operands::Operands;
use super::planner::{Choice, Planner};
use super::traversal::Split;
use super::{gather, limits};
use crate::Result;
use crate::runtime::abi::weights::GatherArguments;
use crate::runtime::abi::{Decomposition, Elastic, Matrix, Problem, ProductArguments, Scratch};
use crate::runtime::{Device, LaunchStyle, LoadedKernel, Options, Queue};

#[derive(Debug)]
pub(crate) struct KernelSet {
    pub device: Device,
    pub planner: Planner,
    /// In the order of the planner's candidates.
    pub loaded: Vec<LoadedKernel<ProductArguments>>,
    /// What reorders A, if the weights can have act-order.
    pub gather: Option<LoadedKernel<GatherArguments>>,
    pub dependent_launch: bool,
    /// The builder's, by which a tuning's kernels are found later.
    pub options: Options,
}

impl KernelSet {
    /// Checks the operands against the chosen kernel, and launches it.
    ///
    /// # Safety
    /// `queue` is from this set's device. `arguments` are this set's for that choice and the operands'
    /// shape, and the operands' memory outlives the kernel.
    pub(crate) unsafe fn enqueue(
        &self,
        (index, plan): &Choice,
        mut arguments: ProductArguments,
        operands: &Operands,
        queue: Queue<'_>,
    ) -> Result<()> {
        let (kernel, spec) = (&self.loaded[*index], &plan.kernel);
        let config = spec.config();
        operands.check(spec, kernel.workspace_bytes(&arguments))?;
        operands.write_to(&mut arguments, config.swapped, kernel.zeros);
        let style = self.style(plan);
        if style.uses_scratch {
            arguments.scratch = Scratch::for_launch(kernel.scratch);
        }
        // SAFETY: the checks have passed, and the caller vouches for the rest.
        unsafe { self.gather(operands, queue) }?;

        // Most kernels lay the batch along the grid's third dimension, so a long one goes in parts.
        let is_one_grid = spec.features().is_persistent || config.stream_k;
        let (whole, types) = (arguments.problem, self.planner.signature);
        let inputs = if config.swapped { (types.b, types.a) } else { (types.a, types.b) };
        let part = if is_one_grid { whole.batch } else { MAX_GRID_YZ as i32 };
        for first in (0..whole.batch).step_by(part as usize) {
            let from_first = |matrix: Matrix, element: DataType| Matrix {
                address: matrix.address
                    + first as u64 * matrix.batch_stride as u64 * u64::from(element.bits()) / 8,
                ..matrix
            };
            let (a, b) = (from_first(whole.a, inputs.0), from_first(whole.b, inputs.1));
            let [c, d] = [whole.c, whole.d].map(|output| from_first(output, types.d));
            arguments.problem =
                Problem { batch: part.min(whole.batch - first), a, b, c, d, ..whole };
            // SAFETY: the checks have passed, these matrices are among those that were checked, and
            // the caller vouches for the rest.
            unsafe { kernel.launch(&arguments, queue, style) }?;
        }
        Ok(())
    }

    /// Copies A into the weight's act-order, if it has one.
    ///
    /// # Safety
    /// As for [`enqueue`](Self::enqueue), and the operands have passed their checks.
    pub(super) unsafe fn gather(&self, operands: &Operands, queue: Queue<'_>) -> Result<()> {
        let Some((kernel, arguments)) = self.gather.as_ref().zip(operands.to_gather()) else {
            return Ok(());
        };
        // SAFETY: a packed weight's order names only columns that A has, the copy lies within the
        // workspace, and the caller vouches for the rest.
        unsafe { kernel.launch(&arguments, queue, LaunchStyle::unclustered(self.dependent_launch)) }
    }

    /// The bytes at the start of the workspace that a call's copy of A could take.
    pub(super) fn gathered_bytes(&self, Shape { m, k, batch, .. }: Shape) -> usize {
        if self.gather.is_some() { gather::workspace_bytes([batch, m, k]) } else { 0 }
    }

    pub(super) fn style(&self, plan: &Plan) -> LaunchStyle {
        let features = plan.kernel.features();
        LaunchStyle {
            cluster: plan.partition.whole_cluster(&plan.kernel),
            is_dependent: self.dependent_launch,
            is_persistent: features.is_persistent,
            uses_scratch: features.shares_sms && plan.splits > 1,
            spreads: plan.kernel.is_streaming() && self.dependent_launch,
            may_be_empty: false,
            cooperative_limit: None,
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
        let channels = limits::padded_columns(shape.n, self.planner.signature);
        if channels != shape.n {
            self.loaded[*index].check_reads(1, "a gated width that is not a multiple of 8")?;
        }
        let (m, n) = if config.swapped { (channels, shape.m) } else { (shape.m, channels) };
        let (decomposition, splits) = match split {
            _ if !config.stream_k => (Decomposition::DataParallel, plan.splits),
            Some(Split::Off | Split::Ways(0 | 1)) => (Decomposition::DataParallel, 1),
            Some(Split::StreamK) => (Decomposition::StreamK, 1),
            Some(Split::Ways(ways)) => (Decomposition::SplitK, ways.into()),
            None if self.planner.batch_invariant => (Decomposition::DataParallel, 1),
            None => (Decomposition::Heuristic, 1),
        };

        limits::tiles(shape, plan)?;

        let Partition { rows, columns, cluster, is_pingpong, .. } = plan.partition;
        let problem = Problem {
            m: m as i32,
            n: n as i32,
            k: shape.k.next_multiple_of(self.planner.signature.depth_step()) as i32,
            batch: shape.batch as i32,
            alpha: 1.0,
            activation: Activation::usual(self.planner.signature.gated).to_abi(),
            padded_outputs: ((channels - shape.n) / 2) as u8,
            ..Problem::default()
        };
        Ok(ProductArguments {
            problem,
            raster_along_m: (plan.raster == Raster::AlongM) != config.swapped,
            decomposition,
            swizzle: plan.swizzle as i32,
            splits: splits as i32,
            prefetch_steps: if self.dependent_launch { plan.prefetch_steps as i32 } else { 0 },
            block_rows: rows as i32,
            sm_count: self.device.hardware.sm_count as i32,
            max_active_clusters: self.planner.candidates[*index].active(plan.partition) as i32,
            block_columns: columns as i32,
            elastic: Elastic {
                cluster_rows: cluster.m as i32,
                cluster_tokens: cluster.n as i32,
                stages: plan.stages as i32,
                is_pingpong,
            },
            ..ProductArguments::default()
        })
    }
}
