//! The way from a call, through the checks, to a launch.

use cudarc::driver::CudaStream;
use cutlass_rs_spec::DataType;
use cutlass_rs_spec::select::MAX_GRID_YZ;

use super::call::{Alone, Call};
use super::checks;
use super::kernel_set::cluster;
use super::operands::{Operands, Workspace};
use super::planner::Choice;
use super::{Activation, KernelSet, Raster, Shape, Split};
use crate::device::in_context;
use crate::runtime::LaunchStyle;
use crate::runtime::abi::{Decomposition, Matrix, Problem, ProductArguments};
use crate::{Operand, Result};

pub(super) fn launch(alone: Alone<'_>, call: Call<'_>, stream: &CudaStream) -> Result<()> {
    let Alone { planner, traversal, workspace, mut custom } = alone;
    let (kernels, scalars) = (&*planner.kernels, call.scalars);
    let shape = checks::shape(&call, kernels.signature)?;
    call.vectors.check_lengths(shape.n)?;
    checks::stream(&kernels.device.context, stream.context())?;
    checks::contexts(&call, stream.context())?;
    if let Some(workspace) = &workspace {
        checks::context(Operand::Workspace, workspace.context(), stream.context())?;
    }
    if shape.is_empty() {
        return Ok(());
    }
    checks::extents(shape, kernels.signature)?;

    in_context(stream.context(), || {
        let (workspace, _guard) = workspace.map(|buffer| Workspace::place(buffer, stream)).unzip();
        let (operands, _guards) =
            Operands::place(call, workspace.unwrap_or_default(), kernels.signature, stream)?;
        let problem = planner.problem(shape, operands.alignment(kernels.batch_invariant));
        let choice = planner.plan(problem, traversal)?;
        let mut arguments = kernels.arguments(shape, &choice, traversal.split)?;
        scalars.write_to(&mut arguments.problem);
        let custom = custom.as_mut().map(|values| values.place(stream)).transpose()?;
        arguments.problem.custom = custom.as_ref().map_or(0, |placed| placed.address());
        // SAFETY: the context is current and is the stream's. Each view lies within its buffer, and
        // cudarc frees a buffer only after the work that its guards record.
        unsafe { kernels.enqueue(choice.0, arguments, &operands, stream) }
    })
}

impl KernelSet {
    /// Checks the operands against the kernel at `index`, and launches it.
    ///
    /// # Safety
    /// This set's context is current, and `stream` belongs to it. `arguments` are this set's for that
    /// kernel and the operands' shape, and the operands' memory outlives the kernel.
    pub(crate) unsafe fn enqueue(
        &self,
        index: usize,
        mut arguments: ProductArguments,
        operands: &Operands,
        stream: &CudaStream,
    ) -> Result<()> {
        let (kernel, spec) = (&self.loaded[index], &self.candidates[index].spec);
        let config = spec.config();
        operands.check(spec, kernel.workspace_bytes(&arguments))?;
        operands.write_to(&mut arguments, config.swapped, kernel.zeros);
        let style = self.style(index, arguments.splits as u32);

        // Most kernels lay the batch along the grid's third dimension, so a long one goes in parts.
        let is_one_grid = spec.features().is_persistent || config.stream_k;
        let (whole, types) = (arguments.problem, self.signature);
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
            unsafe { kernel.launch(&arguments, stream, style) }?;
        }
        Ok(())
    }

    pub(super) fn style(&self, index: usize, splits: u32) -> LaunchStyle {
        let spec = &self.candidates[index].spec;
        LaunchStyle {
            cluster: cluster(spec, splits),
            is_dependent: self.dependent_launch,
            is_persistent: spec.features().is_persistent,
            may_be_empty: false,
        }
    }

    /// All of a call's arguments that do not depend on its buffers or scalars. The shape has passed
    /// [`checks::extents`].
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
            None if self.batch_invariant => (Decomposition::DataParallel, 1),
            None => (Decomposition::Heuristic, 1),
        };

        checks::tiles(shape, plan)?;

        let problem = Problem {
            m: m as i32,
            n: n as i32,
            k: shape.k as i32,
            batch: shape.batch as i32,
            alpha: 1.0,
            activation: Activation::usual(self.signature.gated).to_abi(),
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
            max_active_clusters: self.candidates[*index].clusters[plan.splits as usize - 1] as i32,
            ..ProductArguments::default()
        })
    }
}
