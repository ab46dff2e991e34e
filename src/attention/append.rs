//! Writing a step's keys and values into the cache.

use std::fmt;

use cudarc::driver::CudaStream;
use cutlass_rs_spec::attention::Role;
use float8::F8E4M3;

use super::heads::{HeadsMut, HeadsRef};
use super::kernels::{Kernels, check_cache_scales};
use super::operands::{group, same};
use super::sequences::{Sequences, check_limits};
use crate::matrix::Readable;
use crate::runtime::abi::attention::{AttentionArguments, Norms, Rotation, Schedule};
use crate::runtime::checks::{self, TMA_ALIGNMENT};
use crate::runtime::{Held, OffsetReport};
use crate::{Buffer, Element, Error, MatRef, Operand, Result};

/// A thread takes 8 columns, whose angles must all be in one half.
const ANGLE_STEP: usize = 8;

/// Rotary embeddings. Each table has a row for each position, and a column for each pair that is
/// rotated. If that leaves some of a head's last columns, they stay as they are.
#[derive(Clone, Copy, Debug)]
pub struct Rotary<'a> {
    cosines: MatRef<'a, f32>,
    sines: MatRef<'a, f32>,
    is_interleaved: bool,
}

impl<'a> Rotary<'a> {
    /// With `n` pairs, column `i` is paired with column `i + n`, as in Hugging Face's Llama and Qwen.
    pub fn halves(cosines: MatRef<'a, f32>, sines: MatRef<'a, f32>) -> Self {
        Self { cosines, sines, is_interleaved: false }
    }

    /// Column `2i` is paired with column `2i + 1`, as in GPT-J and in GGUF's Llama.
    pub fn interleaved(cosines: MatRef<'a, f32>, sines: MatRef<'a, f32>) -> Self {
        Self { cosines, sines, is_interleaved: true }
    }

    fn check(&self, head_size: usize) -> Result<()> {
        let (positions, pairs) = (self.cosines.rows(), self.cosines.cols());
        checks::exactly(Operand::Sines, "rows", self.sines.rows(), positions)?;
        checks::exactly(Operand::Sines, "columns", self.sines.cols(), pairs)?;
        checks::at_most(Operand::Cosines, "columns", pairs as u128, head_size as u64 / 2)?;
        let step = if self.is_interleaved { ANGLE_STEP / 2 } else { ANGLE_STEP };
        checks::multiple(Operand::Cosines, "columns", pairs, step)
    }

    fn place(self, held: &mut Held<'a>) -> Result<Rotation> {
        let (cosines, cosine_stride) = held.read_table(Operand::Cosines, self.cosines)?;
        let (sines, sine_stride) = held.read_table(Operand::Sines, self.sines)?;
        let (size, is_interleaved) = (2 * self.cosines.cols() as i32, self.is_interleaved);
        Ok(Rotation { cosines, sines, cosine_stride, sine_stride, size, is_interleaved })
    }
}

/// A write to the cache that is ready to [`launch`](Self::launch). [`Attention::append`](super::Attention::append) makes it.
#[must_use = "nothing happens until `launch`"]
pub struct Append<'a, T, C> {
    kernels: &'a Kernels,
    new: [HeadsRef<'a, T>; 2],
    cache: [HeadsMut<'a, C>; 2],
    sequences: Sequences<'a>,
    rotary: Option<(Rotary<'a>, HeadsRef<'a, T>, HeadsMut<'a, T>)>,
    /// The weights for the queries and the keys, and the epsilon.
    norms: Option<([&'a dyn Readable; 2], f32)>,
    cache_scales: [f32; 2],
    report: Option<&'a mut OffsetReport>,
}

impl<'a, T, C> Append<'a, T, C> {
    pub(super) fn new(
        kernels: &'a Kernels,
        new: [HeadsRef<'a, T>; 2],
        cache: [HeadsMut<'a, C>; 2],
        sequences: Sequences<'a>,
    ) -> Self {
        Self {
            kernels,
            new,
            cache,
            sequences,
            rotary: None,
            norms: None,
            cache_scales: [1.0; 2],
            report: None,
        }
    }

    /// Rotates the keys as they are written, and the step's `queries` into `rotated`. A sequence that is
    /// longer than the tables has a bad length.
    pub fn rotary<'o: 'a>(
        self,
        rotary: Rotary<'a>,
        queries: HeadsRef<'a, T>,
        rotated: HeadsMut<'o, T>,
    ) -> Self {
        Self { rotary: Some((rotary, queries, rotated.shorten())), ..self }
    }

    /// Applies an RMS norm to each head of the queries and of the keys before it is rotated, as Qwen3
    /// does. Each weight has an element for each of a head's. The call must also have a [`rotary`](Self::rotary).
    pub fn normalize(
        self,
        query_weight: &'a impl Buffer<T>,
        key_weight: &'a impl Buffer<T>,
        epsilon: f32,
    ) -> Self
    where
        T: Element,
    {
        Self { norms: Some(([query_weight, key_weight], epsilon)), ..self }
    }

    /// As [`Attend::report`](super::Attend::report). A token whose page is bad is not written.
    pub fn report(self, report: &'a mut OffsetReport) -> Self {
        Self { report: Some(report), ..self }
    }

    /// Checks the call and enqueues it, as [`Attend::launch`](super::Attend::launch) does.
    ///
    /// # Errors
    /// If the shapes do not agree, an address or a stride is not a multiple of 16 bytes, or a scale
    /// cannot be divided by. Nothing is then enqueued.
    pub fn launch(self, stream: &CudaStream) -> Result<()> {
        let mut arguments = self.check()?;
        let Self { kernels, new, cache: [mut keys, mut values], mut rotary, .. } = self;
        let [batch, tokens, ..] = new[0].shape();
        let blocks = if arguments.key_heads > 0 { (batch * tokens) as u32 } else { 0 };
        let schedule = (blocks > 0).then(|| Schedule { blocks, ..Schedule::default() });
        kernels.device.submit(stream, |queue| {
            let mut held = Held::new(queue);
            arguments.sequences = self.sequences.place(&mut held, arguments.sequences)?;
            arguments.new_keys = held.read_heads(Operand::NewKeys, new[0])?;
            arguments.new_values = held.read_heads(Operand::NewValues, new[1])?;
            arguments.keys = held.write_heads(Operand::Keys, keys.reborrow())?;
            arguments.values = held.write_heads(Operand::Values, values.reborrow())?;
            if let Some((rotary, queries, rotated)) = &mut rotary {
                arguments.rotation = rotary.place(&mut held)?;
                arguments.queries = held.read_heads(Operand::Queries, *queries)?;
                arguments.output = held.write_heads(Operand::Output, rotated.reborrow())?;
            }
            if let Some((weights, epsilon)) = self.norms {
                let [queries, keys] = weights.map(|weight| {
                    let address = held.read_list::<T>(Operand::NormWeight, Some(weight))?;
                    checks::aligned_address(Operand::NormWeight, address, TMA_ALIGNMENT)
                        .map(|()| address)
                });
                arguments.norms = Norms { queries: queries?, keys: keys?, epsilon };
            }
            arguments.report = held.report(self.report)?;
            // SAFETY: as in `Attend::launch`. No good length passes the rotary tables' rows.
            unsafe { kernels.launch(arguments, &[(Role::Append, schedule)], queue) }
        })
    }

    /// The arguments, but for their addresses.
    fn check(&self) -> Result<AttentionArguments> {
        let new @ (_, [_, _, key_heads, size]) = (Operand::NewKeys, self.new[0].shape());
        let keys = (Operand::Keys, self.cache[0].shape());
        self.kernels.check_head_size(new)?;
        same((Operand::NewValues, self.new[1].shape()), new, 0..4)?;
        same(keys, new, 2..4)?;
        same((Operand::Values, self.cache[1].shape()), keys, 0..4)?;
        check_cache_scales(self.cache_scales)?;
        let mut arguments = AttentionArguments {
            sequences: self.sequences.measure(new, keys.1)?,
            key_heads: key_heads as i32,
            head_size: size as i32,
            key_scale: self.cache_scales[0],
            value_scale: self.cache_scales[1],
            ..Default::default()
        };
        if let Some((weights, epsilon)) = self.norms {
            self.rotary.as_ref().ok_or(Error::NormWithoutRotary {})?;
            weights.iter().try_for_each(|weight| checks::norm(weight.elements(), size, epsilon))?;
        }
        let Some((rotary, queries, rotated)) = &self.rotary else { return Ok(arguments) };

        let queries @ (_, [_, _, heads, _]) = (Operand::Queries, queries.shape());
        self.kernels.check_head_size(queries)?;
        same(queries, new, 0..2)?;
        same((Operand::Output, rotated.shape()), queries, 0..4)?;
        check_limits(queries)?;
        arguments.group = group(heads, key_heads)? as i32;
        rotary.check(size)?;
        let (most_keys, positions) =
            (arguments.sequences.most_keys as usize, rotary.cosines.rows());
        if !self.sequences.has_lengths() {
            let what = "tokens to rotate by the tables' rows";
            checks::at_most(Operand::Keys, what, most_keys as u128, positions as u64)?;
        }
        arguments.sequences.most_keys = most_keys.min(positions) as i32;
        Ok(arguments)
    }
}

impl<T> Append<'_, T, F8E4M3> {
    /// What the keys and the values are divided by before they are rounded. Both are 1 by default.
    /// Numbers that are too large saturate.
    pub fn cache_scales(self, keys: f32, values: f32) -> Self {
        Self { cache_scales: [keys, values], ..self }
    }
}

impl<T, C> fmt::Debug for Append<'_, T, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Append")
            .field("new", &self.new)
            .field("cache", &self.cache)
            .field("sequences", &self.sequences)
            .finish_non_exhaustive()
    }
}
