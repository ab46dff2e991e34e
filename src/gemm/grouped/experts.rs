//! The mixture-of-experts call, whose problems only the device knows.

use cudarc::driver::CudaStream;
use cutlass_rs_spec::{Order, Scaling, Signature};

use super::GroupedGemm;
use super::kernels::{Kernels, MAX_PROBLEMS};
use crate::gemm::call::Call;
use crate::gemm::{Operands, Role};
use crate::interleave::GATE_RUN;
use crate::matrix::{Geometry, Parts, VectorRef, Writable};
use crate::runtime::OffsetReport;
use crate::runtime::abi::Constant;
use crate::runtime::{Workspace, checks};
use crate::{
    Buffer, BufferMut, Epilogue, Error, Inputs, Layout, MatMut, MatRef, Matmul, Operand, Result,
    RowMajor, Storable,
};

/// Scales along K come in blocks or tiles of this many of B's columns.
const SCALED_COLUMNS: usize = Constant::ScaleRows.get();

/// The kind of [`Matmul`] that [`GroupedGemm::experts`] makes.
pub struct ByExpert<'a> {
    kernels: &'a Kernels,
    offsets: usize,
    report: Option<&'a mut OffsetReport>,
}

impl<I: Inputs, D: Storable, B: Layout, E: Epilogue> GroupedGemm<I, D, (RowMajor, B, RowMajor), E> {
    /// Describes a call in which expert `e` multiplies rows `offsets[e]..offsets[e + 1]` of `a` by its
    /// own weights, into the same rows of `d`. Other rows are untouched, though those of an NVFP4 `d`
    /// share its tensor scale.
    ///
    /// `b` has each expert's N columns after the last one's, so it is the transpose of a buffer of
    /// `[E, N, K]` viewed as E·N rows. If it has no scales, or [block scales](MatRef::with_block_scales)
    /// for each matrix, it can also be a batch of E matrices. A packed weight is always such a batch. A bias has E·N elements.
    ///
    /// The host never reads the offsets. If they decrease or leave `0..=a.rows()`, nothing is computed,
    /// and a [`report`](Matmul::report) says so.
    pub fn experts<'a, 'd: 'a>(
        &'a self,
        a: MatRef<'a, I::A>,
        b: MatRef<'a, I::B, B>,
        d: MatMut<'d, D>,
        offsets: &'a impl Buffer<i32>,
    ) -> Matmul<'a, D, RowMajor, E, ByExpert<'a>> {
        let offsets = VectorRef::whole::<i32>(offsets);
        let kind = ByExpert { kernels: &self.kernels, offsets: offsets.len, report: None };
        let mut matmul = Matmul::new(kind, Self::SIGNATURE, a, b, d);
        matmul.call.vectors.set(Role::Offsets, offsets);
        matmul
    }
}

impl<'a, D, L, E> Matmul<'a, D, L, E, ByExpert<'a>> {
    /// Has each run of the call, or replay of it, say in `report` whether its offsets were good.
    pub fn report(mut self, report: &'a mut OffsetReport) -> Self {
        self.kind.report = Some(report);
        self
    }

    /// Checks the call and enqueues it. Like a lone product's launch, it does not compile, allocate or
    /// synchronize, and can be captured in a CUDA graph, whose replays follow the offsets of the moment.
    ///
    /// `workspace` has at least [`workspace_bytes`](GroupedGemm::workspace_bytes). Its contents do not
    /// matter, and the next call on the stream can use it again.
    ///
    /// # Errors
    /// If the operands do not suit each other or the kernel. D is then untouched.
    pub fn launch(self, workspace: &mut impl BufferMut<u8>, stream: &CudaStream) -> Result<()> {
        launch(self.kind, self.call, workspace, stream)
    }
}

fn launch(
    ByExpert { kernels, offsets, report }: ByExpert<'_>,
    mut call: Call<'_>,
    workspace: &mut dyn Writable,
    stream: &CudaStream,
) -> Result<()> {
    let (types, scalars) = (kernels.signature(), call.scalars);
    if offsets < 2 {
        return Err(Error::NoExperts { has: offsets });
    }
    checks::at_most(Operand::Offsets, "elements", offsets as u128, MAX_PROBLEMS + 1)?;
    checks::exactly(Operand::D, "matrices", call.d.1.batch, 1)?;
    call.check_format(types, kernels.products.gather.is_some())?;
    let weights = each_experts(call.b.1, call.vectors.parts, offsets - 1, types)?;
    let is_one_matrix = call.b.1.batch == 1;
    call.b.1 = Geometry { batch: 1, ..weights };
    let shape = call.shape(types)?.batched(weights.batch);
    call.b.1 = weights;
    kernels.check_extents(shape)?;
    // A stack that was padded once, at its end, would have just this shape, and other contents.
    let padding = shape.batch * (weights.cols - shape.n);
    if types.gated && is_one_matrix && shape.batch > 1 && padding < 2 * GATE_RUN {
        checks::multiple(Operand::D, "columns", call.d.1.cols, GATE_RUN)?;
    }
    call.vectors.check_lengths(shape.batch * weights.cols)?;
    let scale_rows = call.vectors.parts.padded(weights.cols);

    // Even a call with no rows runs, so that its offsets are judged.
    kernels.products.device.submit(stream, |queue| {
        let report =
            report.map(|report| queue.write(Operand::Report, &mut report.memory)).transpose()?;
        let (workspace, _guard) = Workspace::place(workspace, queue)?;
        let (operands, _guards) = Operands::place(call, workspace, types, queue)?;
        let choice = kernels.choose(shape, [&operands]);
        if types.scaling.group().is_some()
            && shape.batch > 1
            && !weights.cols.is_multiple_of(SCALED_COLUMNS)
        {
            let feature = "experts with scales along K whose N is not a multiple of 128";
            kernels.products.loaded[choice.0].check_reads(1, feature)?;
        }
        let arguments = kernels.arguments(shape, &choice)?;
        let bytes = kernels.products.loaded[choice.0].workspace_bytes(&arguments);
        let mut arguments = kernels.complete(arguments, &choice, (&operands, scalars), bytes)?;
        arguments.problem.expert_scale_rows = scale_rows as i32;
        arguments.groups.report = report.as_ref().map_or(0, |(address, _)| *address);
        // SAFETY: the queue is from the kernels' device. The setup keeps each expert within the views
        // that were checked, whose guards are alive.
        unsafe {
            kernels.products.gather(&operands, queue)?;
            kernels.enqueue(&choice, [arguments], &arguments, queue)
        }
    })
}

/// `b` as a batch, with a matrix for each expert.
fn each_experts(b: Geometry, parts: Parts, experts: usize, types: Signature) -> Result<Geometry> {
    if types.packing.is_some() {
        return checks::exactly(Operand::B, "matrices", b.batch, experts).map(|()| b);
    }
    let has_parts = parts.rows().is_some();
    // Unless each has its own, the matrices of a batch would all share one expert's scales.
    if b.batch != 1 {
        let needs = if types.scaling == Scaling::Unscaled || has_parts { experts } else { 1 };
        return checks::exactly(Operand::B, "matrices", b.batch, needs).map(|()| b);
    }
    checks::multiple(Operand::B, "columns", b.cols, experts)?;
    let cols = b.cols / experts;
    let shares_blocks = experts > 1 && !cols.is_multiple_of(SCALED_COLUMNS);
    if shares_blocks && types.scaling == Scaling::Blockwise && !has_parts {
        return Err(Error::ScalesDoNotSuitExperts { has: b.cols, needs: cols });
    }
    let batch_stride = if b.order == Order::ColMajor { cols.saturating_mul(b.ld) } else { cols };
    Ok(Geometry { cols, batch: experts, batch_stride, ..b })
}
