//! A list of independent problems in one launch.

use cudarc::driver::CudaStream;

use super::GroupedGemm;
use super::kernels::{Kernels, MAX_PROBLEMS};
use crate::gemm::call::{Call, Scalars};
use crate::gemm::{Choice, Operands, Shape, limits};
use crate::matrix::Writable;
use crate::runtime::abi::{Constant, Groups, Problem, ProductArguments};
use crate::runtime::{Workspace, checks};
use crate::{
    BufferMut, Epilogue, Error, Inputs, Layouts, MatMut, MatRef, Matmul, Operand, Result, Storable,
};

/// The problems travel as kernel parameters, so that a graph keeps its own copy.
const PROBLEMS_PER_SETUP: usize = Constant::ListedProblems.get();

/// The kind of [`Matmul`] that [`GroupedGemm::problem`] makes.
#[derive(Debug)]
#[non_exhaustive]
pub struct Listed;

impl<I: Inputs, D: Storable, L: Layouts, E: Epilogue> GroupedGemm<I, D, L, E> {
    /// Describes the problem `d = a·b`, for [`launch_all`](Self::launch_all). It can have its own bias,
    /// activation and scalars.
    pub fn problem<'a, 'd: 'a>(
        &self,
        a: MatRef<'a, I::A, L::A>,
        b: MatRef<'a, I::B, L::B>,
        d: MatMut<'d, D, L::D>,
    ) -> Matmul<'a, D, L::D, E, Listed> {
        Matmul::new(Listed, Self::SIGNATURE, a, b, d)
    }

    /// Checks every problem, and enqueues one product for them all, or two if they are batch-invariant
    /// and only some are aligned. It does not compile, allocate device memory or synchronize, and can be
    /// captured in a CUDA graph.
    ///
    /// `workspace` has at least [`workspace_bytes`](Self::workspace_bytes). No problem may read what
    /// another writes, which only raw buffers can arrange.
    ///
    /// # Errors
    /// [`Error::InProblem`] if one is refused, or another error if the workspace or the stream is. No D
    /// is then touched.
    pub fn launch_all<'a>(
        &self,
        problems: impl IntoIterator<Item = Matmul<'a, D, L::D, E, Listed>>,
        workspace: &mut impl BufferMut<u8>,
        stream: &CudaStream,
    ) -> Result<()> {
        // One more than the limit is enough to refuse, however long the list is.
        let calls = problems.into_iter().take(MAX_PROBLEMS as usize + 1).map(|matmul| matmul.call);
        launch(&self.kernels, calls.collect(), workspace, stream)
    }
}

fn launch(
    kernels: &Kernels,
    calls: Vec<Call<'_>>,
    workspace: &mut dyn Writable,
    stream: &CudaStream,
) -> Result<()> {
    checks::at_most(Operand::D, "problems", calls.len() as u128, MAX_PROBLEMS)?;
    let is_invariant = kernels.products.planner.batch_invariant;
    kernels.products.device.submit(stream, |queue| {
        let (workspace, _guard) = Workspace::place(workspace, queue)?;
        let (mut problems, mut all_guards) = (Vec::new(), Vec::new());
        for (index, call) in calls.into_iter().enumerate() {
            let (shape, scalars) =
                (check(kernels, &call).map_err(in_problem(index))?, call.scalars);
            let (operands, guards) = Operands::place(call, workspace, kernels.signature(), queue)
                .map_err(in_problem(index))?;
            if !shape.is_empty() {
                let own_kernel = is_invariant.then(|| kernels.choose(shape, [&operands]).0);
                problems.push(Placed { index, shape, operands, scalars, own_kernel });
                all_guards.push(guards);
            }
        }
        problems.sort_by_key(|problem| problem.own_kernel);
        let launches: Vec<_> = (problems.chunk_by(|a, b| a.own_kernel == b.own_kernel))
            .map(|problems| Launch::new(kernels, problems, workspace))
            .collect::<Result<_>>()?;
        launches.iter().try_for_each(|Launch { choice, product, listed }| {
            let parts = (0..).step_by(PROBLEMS_PER_SETUP).zip(listed.chunks(PROBLEMS_PER_SETUP));
            let setups = parts.map(|(first, some)| {
                let (listed, count) = (some.as_ptr().expose_provenance(), some.len() as i32);
                let groups = Groups { listed, first, count, ..Groups::default() };
                ProductArguments { groups, ..*product }
            });
            // SAFETY: the queue is from the kernels' device, and `listed` outlives the launches. Each
            // view lies within its buffer, whose guard is alive.
            unsafe { kernels.enqueue(choice, setups, product, queue) }
        })
    })
}

/// A problem that is not empty, with its place in the caller's list.
struct Placed {
    index: usize,
    shape: Shape,
    operands: Operands,
    scalars: Scalars,
    /// The one that it would get alone, if its bits must not depend on how the others lie.
    own_kernel: Option<usize>,
}

/// A product whose problems have passed every check.
struct Launch {
    choice: Choice,
    product: ProductArguments,
    listed: Vec<Problem>,
}

impl Launch {
    fn new(kernels: &Kernels, problems: &[Placed], workspace: Workspace) -> Result<Self> {
        let shape = overall(problems.iter().map(|problem| problem.shape));
        kernels.check_extents(shape)?;
        let choice = kernels.choose(shape, problems.iter().map(|problem| &problem.operands));
        let mut product = kernels.arguments(Shape::new(0, 0, 0).batched(shape.batch), &choice)?;
        let bytes = kernels.products.loaded[choice.0].workspace_bytes(&product);
        product.workspace = workspace.first(bytes)?.start;
        let complete = |&Placed { index, shape, ref operands, scalars, .. }| {
            (kernels.arguments(shape, &choice))
                .and_then(|partial| kernels.complete(partial, &choice, (operands, scalars), bytes))
                .map(|arguments| arguments.problem)
                .map_err(in_problem(index))
        };
        let listed = problems.iter().map(complete).collect::<Result<_>>()?;
        Ok(Self { choice, product, listed })
    }
}

fn in_problem(index: usize) -> impl Fn(Error) -> Error {
    move |cause| Error::InProblem { index, cause: Box::new(cause) }
}

fn check(kernels: &Kernels, call: &Call<'_>) -> Result<Shape> {
    checks::exactly(Operand::D, "matrices", call.d.1.batch, 1)?;
    if call.vectors.narrow.is_some_and(|narrow| narrow.format.has_act_order()) {
        return Err(Error::ActOrderInList {});
    }
    call.check_format(kernels.signature(), false)?;
    let shape = call.shape(kernels.signature())?;
    call.vectors.check_lengths(call.b.1.cols)?;
    limits::extents(shape, kernels.signature())?;
    Ok(shape)
}

/// What the cost model sees: all the rows, and the largest N and K, since those problems take longest.
fn overall(shapes: impl Iterator<Item = Shape>) -> Shape {
    shapes.fold(Shape::new(0, 0, 0).batched(0), |all, one| {
        let rows = (all.m + one.m).min(checks::MAX_EXTENT as usize);
        Shape::new(rows, all.n.max(one.n), all.k.max(one.k)).batched(all.batch + 1)
    })
}
