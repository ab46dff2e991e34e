//! One call of attention.

use std::f32::consts::LOG2_E;
use std::fmt;

use cudarc::driver::CudaStream;
use cutlass_rs_spec::attention::Role;
use float8::F8E4M3;

use super::heads::{HeadsMut, HeadsRef};
use super::kernels::{Kernels, check_cache_scales};
use super::mask::Mask;
use super::operands::{group, same};
use super::schedule::{COUNTER_BYTES, Extents, Plan};
use super::sequences::Sequences;
use crate::matrix::{Readable, Writable};
use crate::runtime::abi::attention::{AttentionArguments, Scores};
use crate::runtime::{Held, OffsetReport, checks};
use crate::{Buffer, BufferMut, Error, Operand, Result};

/// Attention that is ready to [`launch`](Self::launch). [`Attention::attend`](super::Attention::attend) makes it.
#[must_use = "nothing happens until `launch`"]
pub struct Attend<'a, T, C> {
    kernels: &'a Kernels,
    queries: HeadsRef<'a, T>,
    keys: HeadsRef<'a, C>,
    values: HeadsRef<'a, C>,
    output: HeadsMut<'a, T>,
    sequences: Sequences<'a>,
    mask: Mask,
    scale: f32,
    soft_cap: Option<f32>,
    cache_scales: [f32; 2],
    sinks: Option<&'a dyn Readable>,
    log_sum_exp: Option<&'a mut dyn Writable>,
    report: Option<&'a mut OffsetReport>,
}

impl<'a, T, C> Attend<'a, T, C> {
    pub(super) fn new(
        kernels: &'a Kernels,
        queries: HeadsRef<'a, T>,
        [keys, values]: [HeadsRef<'a, C>; 2],
        output: HeadsMut<'a, T>,
    ) -> Self {
        Self {
            kernels,
            queries,
            keys,
            values,
            output,
            sequences: Sequences::default(),
            mask: Mask::None,
            scale: (queries.shape()[3] as f32).sqrt().recip(),
            soft_cap: None,
            cache_scales: [1.0; 2],
            sinks: None,
            log_sum_exp: None,
            report: None,
        }
    }

    /// Says which queries and keys each sequence has. The default is a dense batch.
    pub fn sequences(self, sequences: Sequences<'a>) -> Self {
        Self { sequences, ..self }
    }

    /// Limits the keys that each query sees. By default it sees all of its sequence's.
    pub fn mask(self, mask: Mask) -> Self {
        Self { mask, ..self }
    }

    /// What multiplies each product of a query and a key. The default is 1/√(head size).
    pub fn scale(self, scale: f32) -> Self {
        Self { scale, ..self }
    }

    /// Replaces each scaled score `s` by `cap · tanh(s / cap)`, as Gemma 2 does.
    pub fn soft_cap(self, cap: f32) -> Self {
        Self { soft_cap: Some(cap), ..self }
    }

    /// Gives each query head one more score, which has no value and is not scaled, as gpt-oss does.
    pub fn sinks(self, sinks: &'a impl Buffer<f32>) -> Self {
        Self { sinks: Some(sinks), ..self }
    }

    /// Also stores the natural logarithm of each row's denominator, in the order `[batch, heads, tokens]`
    /// of Q's shape. It counts the sink, and is −∞ for a row with neither a key nor a sink.
    pub fn log_sum_exp(self, into: &'a mut impl BufferMut<f32>) -> Self {
        Self { log_sum_exp: Some(into), ..self }
    }

    /// Has each run of the call, or replay of it, say in `report` whether its offsets, lengths and page
    /// numbers were good. That takes one more small kernel.
    pub fn report(self, report: &'a mut OffsetReport) -> Self {
        Self { report: Some(report), ..self }
    }

    /// Checks the call and enqueues it. Like [`Matmul::launch`](crate::Matmul::launch), it does not
    /// compile, allocate or synchronize, and can be captured in a CUDA graph.
    ///
    /// `workspace` has at least [`workspace_bytes`](super::Attention::workspace_bytes). Its contents do
    /// not matter, and the next call on the stream can use it again.
    ///
    /// # Errors
    /// If the shapes do not agree, an address or a stride is not a multiple of 16 bytes, a number is out
    /// of its range, or the workspace is too small. Nothing is then enqueued.
    pub fn launch(self, workspace: &mut impl BufferMut<u8>, stream: &CudaStream) -> Result<()> {
        let mut arguments = self.check()?;
        let plan = self.plan(&arguments)?;
        let Self { kernels, mut output, sequences, .. } = self;
        kernels.device.submit(stream, |queue| {
            let mut held = Held::new(queue);
            arguments.sequences = sequences.place(&mut held, arguments.sequences)?;
            arguments.queries = held.read_heads(Operand::Queries, self.queries)?;
            arguments.keys = held.read_heads(Operand::Keys, self.keys)?;
            arguments.values = held.read_heads(Operand::Values, self.values)?;
            arguments.sinks = held.read_list::<f32>(Operand::Sinks, self.sinks)?;
            arguments.output = held.write_heads(Operand::Output, output.reborrow())?;
            if let Some(into) = self.log_sum_exp {
                arguments.log_sum_exp = held.write_list::<f32>(Operand::LogSumExp, into)?;
            }
            arguments.report = held.report(self.report)?;
            let workspace = held.workspace(workspace, plan.workspace_bytes)?;
            arguments.tile_counter = if plan.counts_tiles { workspace } else { 0 };
            arguments.split_headers = workspace + COUNTER_BYTES as u64;
            arguments.partials = workspace + plan.partials as u64;

            let prefill = (kernels.scheduler.prefill.role, plan.prefill);
            let work = [prefill, (Role::Decode, plan.decode), (Role::Merge, plan.merge)];
            // SAFETY: every view lies within its buffer, and `held` has those. The shapes and the
            // lists' lengths agree, and the kernels bound all that they read from the lists by them.
            unsafe { kernels.launch(arguments, &work, queue) }
        })
    }

    /// The arguments, but for their addresses.
    fn check(&self) -> Result<AttentionArguments> {
        let queries @ (_, [batch, tokens, heads, size]) = (Operand::Queries, self.queries.shape());
        let keys @ (_, [_, _, key_heads, _]) = (Operand::Keys, self.keys.shape());
        self.kernels.check_head_size(queries)?;
        self.kernels.check_head_size(keys)?;
        same((Operand::Values, self.values.shape()), keys, 0..4)?;
        same((Operand::Output, self.output.shape()), queries, 0..4)?;
        let group = group(heads, key_heads)?;
        let sequences = self.sequences.measure(queries, keys.1)?;
        if let Some(sinks) = self.sinks {
            checks::exactly(Operand::Sinks, "elements", sinks.elements(), heads)?;
        }
        if let Some(into) = &self.log_sum_exp {
            checks::exactly(
                Operand::LogSumExp,
                "elements",
                into.elements(),
                batch * heads * tokens,
            )?;
        }
        check_cache_scales(self.cache_scales)?;
        Ok(AttentionArguments {
            sequences,
            key_heads: key_heads.min(heads) as i32,
            group: group as i32,
            head_size: size as i32,
            window: self.mask.window()?,
            scores: self.scores()?,
            value_scale: self.cache_scales[1],
            ..Default::default()
        })
    }

    fn scores(&self) -> Result<Scores> {
        let scale = self.scale * self.cache_scales[0];
        let bad = |what, has, needs| Err(Error::BadParameter { what, has, needs });
        let scores = match self.soft_cap {
            None => Scores { factor: scale * LOG2_E, cap: 0.0 },
            Some(cap) if cap > 0.0 && (cap * LOG2_E).is_normal() => {
                Scores { factor: scale / cap, cap: cap * LOG2_E }
            }
            Some(cap) => return bad("the soft cap", cap, "positive and finite"),
        };
        if scores.factor.is_finite() { Ok(scores) } else { bad("the scale", self.scale, "finite") }
    }

    fn plan(&self, call: &AttentionArguments) -> Result<Plan> {
        let (all, window) = (call.sequences, call.window);
        let queries = all.query_tokens as usize;
        self.kernels.scheduler.plan(Extents {
            sequences: all.count as usize,
            queries,
            is_ragged: self.sequences.has_ragged_queries(),
            key_heads: call.key_heads as usize,
            group: call.group as usize,
            keys: (all.most_keys as usize).min(window.before as usize + queries),
            is_uniform: self.sequences.is_dense() && self.mask == Mask::None,
        })
    }
}

impl<T> Attend<'_, T, F8E4M3> {
    /// What the cache's stored keys and values are multiplied by. Both are 1 by default.
    pub fn cache_scales(self, keys: f32, values: f32) -> Self {
        Self { cache_scales: [keys, values], ..self }
    }
}

impl<T, C> fmt::Debug for Attend<'_, T, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Attend")
            .field("queries", &self.queries)
            .field("keys", &self.keys)
            .field("sequences", &self.sequences)
            .field("mask", &self.mask)
            .finish_non_exhaustive()
    }
}
