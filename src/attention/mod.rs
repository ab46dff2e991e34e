#![doc = include_str!("../links.md")]
#![doc = include_str!("../../docs/attention.md")]

mod append;
mod attend;
mod heads;
mod kernels;
mod mask;
mod operands;
mod schedule;
mod sequences;

use std::fmt;
use std::marker::PhantomData;
use std::path::Path;
use std::sync::Arc;

pub use append::{Append, Rotary};
pub use attend::Attend;
use cudarc::driver::CudaContext;
use cutlass_rs_spec::Target;
use float8::F8E4M3;
pub use heads::{HeadsMut, HeadsRef};
use kernels::Kernels;
pub use mask::Mask;
use schedule::Extents;
pub use sequences::Sequences;

use crate::runtime::{in_context, ship};
use crate::{Builder, Number, Operand, Result, SixteenBit};

/// Attention for queries of `T`, and keys and values of `C`, with one size of head. It runs on any
/// supported GPU, and is cheap to clone and safe to share between threads.
pub struct Attention<T, C = T> {
    kernels: Arc<Kernels>,
    types: PhantomData<fn(T, C)>,
}

// Any one instantiation would do: it is what lets `Attention::builder` be named without parameters.
impl Attention<()> {
    /// Starts an `Attention` for heads of `head_size` elements: a multiple of 8, up to 256.
    pub fn builder<T: SixteenBit>(head_size: usize) -> Builder<Attention<T>> {
        let mut builder = Builder::new();
        builder.options.head_size = head_size;
        builder
    }
}

impl<T: SixteenBit, C: Number> Builder<Attention<T, C>> {
    /// Keeps the keys and the values in FP8. The head size must then be a multiple of 16.
    pub fn fp8_cache(self) -> Builder<Attention<T, F8E4M3>> {
        self.retype()
    }

    /// Makes a sequence's result have the same bits whatever it is batched with. Its keys are then
    /// split by its own length alone, which is slower for few long sequences and needs a larger workspace.
    pub fn batch_invariant(mut self) -> Self {
        self.options.batch_invariant = true;
        self
    }

    /// Takes the kernels that GPUs other than Hopper get, to test and time those on Hopper. They are
    /// never launched dependently.
    #[doc(hidden)]
    pub fn portable(mut self) -> Self {
        self.options.restriction = Some(Target::Sm80);
        self
    }

    /// Finds or compiles the kernels, and loads them. Compiling them takes some seconds.
    ///
    /// # Errors
    /// If no kernel has this head size, the device is not supported, or the kernels cannot be had.
    pub fn build(self, context: &Arc<CudaContext>) -> Result<Attention<T, C>> {
        let types = [T::DATA_TYPE, C::DATA_TYPE];
        let kernels = in_context(context, || Kernels::load(&self.options, types, context))?;
        Ok(Attention { kernels: Arc::new(kernels), types: PhantomData })
    }

    /// Compiles the kernels into `folder`, for [`precompiled`](Self::precompiled). It needs no GPU.
    ///
    /// # Errors
    /// If no kernel has this head size, the toolchain cannot be had, or the folder cannot be written.
    pub fn precompile(&self, target: Target, folder: impl AsRef<Path>) -> Result<()> {
        let specs = Kernels::specs(&self.options, [T::DATA_TYPE, C::DATA_TYPE], target)?;
        ship(&specs, target, folder.as_ref())
    }
}

impl<T: SixteenBit, C: Number> Attention<T, C> {
    /// Describes `output = softmax(scale · queries · keysᵀ) · values`.
    ///
    /// The queries may have a multiple of the keys' heads. With `g` times as many, query head `h` reads
    /// key head `h / g`.
    pub fn attend<'a, 'o: 'a>(
        &'a self,
        queries: HeadsRef<'a, T>,
        keys: HeadsRef<'a, C>,
        values: HeadsRef<'a, C>,
        output: HeadsMut<'o, T>,
    ) -> Attend<'a, T, C> {
        Attend::new(&self.kernels, queries, [keys, values], output.shorten())
    }

    /// Describes writing a step's `new` keys and values, in that order, into their `cache`.
    ///
    /// They are laid out as the step's queries are, and become the last of each sequence. So the lengths
    /// already count them, and the same `sequences` then serves [`attend`](Self::attend).
    pub fn append<'a, 'o: 'a>(
        &'a self,
        new: [HeadsRef<'a, T>; 2],
        cache: [HeadsMut<'o, C>; 2],
        sequences: Sequences<'a>,
    ) -> Append<'a, T, C> {
        Append::new(&self.kernels, new, cache.map(HeadsMut::shorten), sequences)
    }

    /// Enough workspace for any call with these heads, at most `sequences` sequences, and at most
    /// `tokens` along Q's tokens. It does not depend on the keys, and stops growing at 16 tokens.
    ///
    /// # Errors
    /// If `launch` would refuse these sizes.
    pub fn workspace_bytes(
        &self,
        sequences: usize,
        tokens: usize,
        query_heads: usize,
        key_heads: usize,
    ) -> Result<usize> {
        let queries = tokens.min(schedule::SHORT_QUERIES);
        sequences::check_limits((Operand::Queries, [sequences, 1, query_heads, 0]))?;
        let plan = self.kernels.scheduler.plan(Extents {
            sequences,
            queries,
            is_ragged: true,
            key_heads: key_heads.min(query_heads),
            group: operands::group(query_heads, key_heads)?,
            keys: sequences::MAX_TOKENS,
            is_uniform: false,
        })?;
        Ok(plan.workspace_bytes)
    }
}

impl<T, C> Clone for Attention<T, C> {
    fn clone(&self) -> Self {
        Self { kernels: self.kernels.clone(), types: PhantomData }
    }
}

impl<T, C> fmt::Debug for Attention<T, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Attention").field(&self.kernels).finish()
    }
}
