//! Sending tokens to their experts, and adding up what comes back.

use std::fmt;
use std::marker::PhantomData;
use std::path::Path;
use std::sync::Arc;

use cudarc::driver::{CudaContext, CudaStream};
use cutlass_rs_spec::RoutingStep::{Choose, Combine, Scatter, Sort};
use cutlass_rs_spec::{RoutingSpec, Target};

use crate::matrix::Writable;
use crate::runtime::abi::layer::RoutingArguments;
use crate::runtime::{Bundle, Held, checks, ship};
use crate::{Buffer, BufferMut, Builder, Error, MatMut, MatRef, Operand, Result, SixteenBit};

const MAX_EXPERTS: u64 = 4096;
/// A warp's lanes each keep one of a token's experts.
const MAX_TOP_K: usize = 32;
const MAX_ROUTES: u64 = 1 << 28;
const MAX_COLUMNS: u64 = 1 << 20;
/// A route has an expert, a row and a weight.
const ROUTE_BYTES: usize = 12;

/// The two ends of a layer of experts, around its [grouped products](crate::GroupedGemm::experts).
/// The host reads nothing back, so the whole layer can be captured in a CUDA graph.
///
/// It takes up to 4096 experts, 32 of them for each token, and 2²⁸ such routes. The tokens' rows are
/// aligned multiples of 16 bytes, with up to 2²⁰ columns.
///
/// ```no_run
/// # use cutlass_rs::{MatMut, MatRef, Router, cudarc::driver::CudaStream, half::bf16};
/// # fn layer(stream: &std::sync::Arc<CudaStream>, [logits, x, results]: [MatRef<bf16>; 3],
/// #          [by_expert, y]: [MatMut<bf16>; 2]) -> cutlass_rs::Result<()> {
/// let router = Router::builder::<bf16>().build(stream.context())?;
/// let mut offsets = stream.alloc_zeros(logits.cols() + 1)?;
/// let mut routes = stream.alloc_zeros(Router::routes_bytes(x.rows(), 8))?;
///
/// router.dispatch(logits, 8, x, by_expert).renormalize(true).launch(&mut offsets, &mut routes, stream)?;
/// // The grouped products turn `by_expert` into `results`.
/// router.combine(results, &routes, y, stream)
/// # }
/// ```
pub struct Router<T> {
    kernels: Arc<Bundle<RoutingSpec>>,
    element: PhantomData<fn(T)>,
}

// Any one instantiation would do: it is what lets these be named without parameters.
impl Router<()> {
    /// Starts a `Router` for logits and tokens of `T`.
    pub fn builder<T: SixteenBit>() -> Builder<Router<T>> {
        Builder::new()
    }

    /// The bytes in which a dispatch leaves its routes for [`combine`](Self::combine).
    pub fn routes_bytes(tokens: usize, top_k: usize) -> usize {
        tokens.saturating_mul(top_k).saturating_mul(ROUTE_BYTES)
    }
}

impl<T: SixteenBit> Builder<Router<T>> {
    /// Finds or compiles the kernels, and loads them. Compiling them takes some seconds.
    ///
    /// # Errors
    /// If the device is not supported, or the kernels cannot be had.
    pub fn build(self, context: &Arc<CudaContext>) -> Result<Router<T>> {
        let kernels = Bundle::load(&RoutingSpec::all(T::DATA_TYPE), &self.options, context)?;
        Ok(Router { kernels: Arc::new(kernels), element: PhantomData })
    }

    /// Compiles the kernels into `folder`, for [`precompiled`](Self::precompiled). It needs no GPU.
    ///
    /// # Errors
    /// If the toolchain cannot be had, or the folder cannot be written.
    pub fn precompile(&self, target: Target, folder: impl AsRef<Path>) -> Result<()> {
        ship(&RoutingSpec::all(T::DATA_TYPE), target, folder.as_ref())
    }
}

impl<T: SixteenBit> Router<T> {
    /// Describes sending each of the `tokens` to the `top_k` experts that have its largest `logits`. Of
    /// equal logits the first wins.
    ///
    /// `by_expert` has `top_k` rows for each token. It gets the first expert's tokens in their order,
    /// then the second's, and so on. A route's weight is the softmax of the token's logits.
    pub fn dispatch<'a, 'o: 'a>(
        &'a self,
        logits: MatRef<'a, T>,
        top_k: usize,
        tokens: MatRef<'a, T>,
        by_expert: MatMut<'o, T>,
    ) -> Dispatch<'a, T> {
        let by_expert = by_expert.shorten();
        Dispatch { kernels: &self.kernels, logits, top_k, tokens, by_expert, renormalizes: false }
    }

    /// Enqueues the weighted sum of each token's rows of `by_expert`, by the `routes` that a dispatch of
    /// the same tokens and `top_k` left. Other routes give a wrong result, but touch no other memory.
    ///
    /// # Errors
    /// If the shapes do not agree, a row is misaligned, or `routes` is too short. Nothing is then enqueued.
    pub fn combine(
        &self,
        by_expert: MatRef<'_, T>,
        routes: &impl Buffer<u8>,
        mut output: MatMut<'_, T>,
        stream: &CudaStream,
    ) -> Result<()> {
        let (tokens, columns) = (output.rows(), output.cols());
        checks::multiple(Operand::Input, "rows", by_expert.rows(), tokens)?;
        checks::exactly(Operand::Input, "columns", by_expert.cols(), columns)?;
        let top_k = by_expert.rows().checked_div(tokens).unwrap_or(1);
        let mut arguments = measure([tokens, top_k, columns], routes.elements())?;
        self.kernels.device.submit(stream, |queue| {
            let mut held = Held::new(queue);
            arguments.by_expert = held.read_rows(Operand::Input, by_expert)?;
            arguments.by_token = held.write_rows(Operand::Output, output.reborrow())?;
            place_routes(&mut arguments, held.read_list::<u8>(Operand::Routes, Some(routes))?)?;
            let runs = |spec: &RoutingSpec| spec.step == Combine && tokens * columns > 0;
            // SAFETY: `held` has buffers of these sizes, and the kernel bounds the rows that it reads.
            unsafe { self.kernels.launch(runs, &arguments, queue) }
        })
    }
}

/// A dispatch that is ready to [`launch`](Self::launch). [`Router::dispatch`] makes it.
#[must_use = "nothing happens until `launch`"]
#[derive(Debug)]
pub struct Dispatch<'a, T> {
    kernels: &'a Bundle<RoutingSpec>,
    logits: MatRef<'a, T>,
    top_k: usize,
    tokens: MatRef<'a, T>,
    by_expert: MatMut<'a, T>,
    renormalizes: bool,
}

impl<T: SixteenBit> Dispatch<'_, T> {
    /// Whether each token's weights add up to one, as with Qwen3's `norm_topk_prob` and in Mixtral.
    pub fn renormalize(self, renormalizes: bool) -> Self {
        Self { renormalizes, ..self }
    }

    /// Checks the call and enqueues it. `offsets` has one more element than there are experts, and gets
    /// where each one's rows begin. `routes` has at least [`Router::routes_bytes`].
    ///
    /// # Errors
    /// If the shapes do not agree or are too large, a row is misaligned, or `top_k` is 0 or more than
    /// the experts. Nothing is then enqueued.
    pub fn launch(
        self,
        offsets: &mut impl BufferMut<i32>,
        routes: &mut impl BufferMut<u8>,
        stream: &CudaStream,
    ) -> Result<()> {
        self.launch_erased(offsets, routes, stream)
    }

    fn launch_erased(
        mut self,
        offsets: &mut dyn Writable,
        routes: &mut dyn Writable,
        stream: &CudaStream,
    ) -> Result<()> {
        let (tokens, columns, experts) =
            (self.tokens.rows(), self.tokens.cols(), self.logits.cols());
        let mut arguments = measure([tokens, self.top_k, columns], routes.elements())?;
        checks::at_most(Operand::Logits, "columns", experts as u128, MAX_EXPERTS)?;
        if self.top_k > experts {
            return Err(Error::BadTopK { has: self.top_k, limit: experts });
        }
        checks::exactly(Operand::Logits, "rows", self.logits.rows(), tokens)?;
        checks::exactly(Operand::Output, "rows", self.by_expert.rows(), tokens * self.top_k)?;
        checks::exactly(Operand::Output, "columns", self.by_expert.cols(), columns)?;
        checks::exactly(Operand::Offsets, "elements", offsets.elements(), experts + 1)?;
        (arguments.experts, arguments.renormalizes) = (experts as i32, self.renormalizes);

        self.kernels.device.submit(stream, |queue| {
            let mut held = Held::new(queue);
            (arguments.logits.address, arguments.logits.ld) =
                held.read_table(Operand::Logits, self.logits)?;
            arguments.by_token = held.read_rows(Operand::Input, self.tokens)?;
            arguments.by_expert = held.write_rows(Operand::Output, self.by_expert.reborrow())?;
            arguments.offsets = held.write_list::<i32>(Operand::Offsets, offsets)?;
            place_routes(&mut arguments, held.write_list::<u8>(Operand::Routes, routes)?)?;
            let runs = |spec: &RoutingSpec| match spec.step {
                Choose => tokens > 0,
                Sort => true,
                Scatter => tokens * columns > 0,
                Combine => false,
            };
            // SAFETY: `held` has buffers of these sizes, and the kernels bound the rows that they write.
            unsafe { self.kernels.launch(runs, &arguments, queue) }
        })
    }
}

fn measure([tokens, top_k, columns]: [usize; 3], routes_bytes: usize) -> Result<RoutingArguments> {
    if !(1..=MAX_TOP_K).contains(&top_k) {
        return Err(Error::BadTopK { has: top_k, limit: MAX_TOP_K });
    }
    checks::at_most(Operand::Input, "routes", tokens as u128 * top_k as u128, MAX_ROUTES)?;
    checks::at_most(Operand::Input, "columns", columns as u128, MAX_COLUMNS)?;
    let needs = Router::routes_bytes(tokens, top_k);
    if routes_bytes < needs {
        return Err(Error::WrongSize {
            operand: Operand::Routes,
            what: "bytes",
            has: routes_bytes,
            needs,
        });
    }
    let [tokens, top_k, columns] = [tokens, top_k, columns].map(|size| size as i32);
    Ok(RoutingArguments { tokens, top_k, columns, ..Default::default() })
}

fn place_routes(arguments: &mut RoutingArguments, address: u64) -> Result<()> {
    let list_bytes = 4 * (arguments.tokens * arguments.top_k) as u64;
    [arguments.route_experts, arguments.route_rows, arguments.route_weights] =
        [0, 1, 2].map(|list| address + list * list_bytes);
    checks::aligned_address(Operand::Routes, address, 4)
}

impl<T> Clone for Router<T> {
    fn clone(&self) -> Self {
        Self { kernels: self.kernels.clone(), element: PhantomData }
    }
}

impl<T> fmt::Debug for Router<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Router").field(&self.kernels).finish()
    }
}
