//! What every mode measures with.

use std::sync::Arc;

use anyhow::{Context, Result};
use cudarc::driver::sys::CUdevice_attribute::CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE;
use cudarc::driver::sys::CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD;
use cudarc::driver::{CudaContext, CudaStream, result};
use cutlass_rs::internal::{Replay, calls_lasting, medians, weight_copies};
use cutlass_rs::{Builder, Gemm, Inputs, Shape};
use indicatif::{ProgressBar, ProgressStyle};

use super::method::Method;
use super::ordinary::OrdinaryKernel;
use crate::cublaslt::CublasLt;

/// One round in each order, so that a drift of the clocks favours nobody.
const SCREENING_ROUNDS: usize = 2;
/// A contender this many times slower than the leader in those rounds cannot be the fastest.
const HOPELESS: f64 = 1.1;

pub struct Harness {
    pub stream: Arc<CudaStream>,
    pub library: CublasLt,
    pub method: Method,
    ordinary_kernel: Option<OrdinaryKernel>,
    l2_bytes: usize,
}

impl Harness {
    pub fn new(method: Method) -> Result<Self> {
        let context = CudaContext::new(0)?;
        // SAFETY: all work goes to the one stream below. Tracking would break graph capture.
        unsafe { context.disable_event_tracking() };
        keep_freed_memory(&context)?;
        let stream = context.new_stream()?;
        let ordinary_kernel = method.ordinary_kernel.then(|| OrdinaryKernel::new(&context));
        Ok(Self {
            library: CublasLt::new(&stream)?,
            stream,
            method,
            ordinary_kernel: ordinary_kernel.transpose()?,
            l2_bytes: context.attribute(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE)? as usize,
        })
    }

    pub fn context(&self) -> &Arc<CudaContext> {
        self.stream.context()
    }

    /// A product that follows the method.
    pub fn builder<I: Inputs>(&self) -> Builder<Gemm<I>> {
        let builder = Gemm::builder::<I>().dependent_launch(self.method.dependent_launch);
        self.method.stand_in.into_iter().fold(builder, Builder::restricted_to)
    }

    /// Enough copies of an operand that each has left L2 before its next turn.
    pub fn copies(&self, bytes: usize) -> usize {
        weight_copies(bytes, self.l2_bytes)
    }

    /// Captures that many calls, each after an ordinary kernel if the method has one.
    pub fn capture(
        &self,
        calls: usize,
        mut call: impl FnMut(usize) -> Result<()>,
    ) -> Result<Replay> {
        Replay::capture(&self.stream, calls, |index| {
            if let Some(kernel) = &self.ordinary_kernel {
                kernel.launch(&self.stream)?;
            }
            call(index)
        })
    }

    /// How many calls like `call` make a replay, in which each of `copies` has as many turns.
    pub fn calls(&self, copies: usize, call: impl FnMut(usize) -> Result<()>) -> Result<usize> {
        let effort = self.method.effort;
        let per_call = medians(&self.stream, &[&self.capture(4, call)?], 1)?[0];
        let calls = calls_lasting(effort.replay_microseconds, per_call, copies);
        Ok(calls.max(effort.least_calls.next_multiple_of(copies)))
    }

    /// The index of the fastest, by timings that are not reported.
    pub fn fastest(&self, replays: &[Replay]) -> Result<usize> {
        let rough = medians(&self.stream, &Vec::from_iter(replays), SCREENING_ROUNDS)?;
        let lead = rough.iter().copied().fold(f64::INFINITY, f64::min);
        let close = Vec::from_iter((0..rough.len()).filter(|&at| rough[at] <= HOPELESS * lead));
        if let [alone] = close[..] {
            return Ok(alone);
        }
        let finalists = Vec::from_iter(close.iter().map(|&at| &replays[at]));
        let times = medians(&self.stream, &finalists, self.method.effort.choosing_rounds)?;
        let winner = close.into_iter().zip(times).min_by(|a, b| a.1.total_cmp(&b.1));
        Ok(winner.context("nothing to time")?.0)
    }

    /// The microseconds a call to report for each replay.
    pub fn times<const N: usize>(&self, replays: [&Replay; N]) -> Result<[f64; N]> {
        Ok(self.times_with(replays, None)?.0)
    }

    /// The same, and in the same rounds the time of one more replay, if there is one.
    pub fn times_with<const N: usize>(
        &self,
        replays: [&Replay; N],
        extra: Option<&Replay>,
    ) -> Result<([f64; N], Option<f64>)> {
        let all = Vec::from_iter(replays.into_iter().chain(extra));
        let times = medians(&self.stream, &all, self.method.effort.reported_rounds)?;
        Ok((std::array::from_fn(|index| times[index]), times.get(N).copied()))
    }
}

/// Lets each shape reuse the last one's memory. Mapping it afresh would take longer than the timing.
fn keep_freed_memory(context: &CudaContext) -> Result<()> {
    if context.has_async_alloc() {
        let mut bytes = u64::MAX;
        // SAFETY: the device is valid while its context lives, and the attribute is a 64-bit integer.
        unsafe {
            let pool = result::device::get_mem_pool(context.cu_device())?;
            let value = (&raw mut bytes).cast();
            result::mem_pool::set_attribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, value)?;
        }
    }
    Ok(())
}

/// Measures each shape in turn, and shows the progress.
pub fn each_shape<R>(
    shapes: &[Shape],
    mut measure: impl FnMut(Shape) -> Result<R>,
) -> Result<Vec<R>> {
    const LOGGED_SHAPES: usize = 20;
    let progress = ProgressBar::new(shapes.len() as u64)
        .with_style(ProgressStyle::with_template("{bar:30} {pos}/{len} {msg}")?);
    let mut rows = Vec::new();
    for (index, &shape) in shapes.iter().enumerate() {
        progress.set_message(shape.to_string());
        if progress.is_hidden() && index.is_multiple_of(shapes.len().div_ceil(LOGGED_SHAPES)) {
            eprintln!("{}/{} {shape}", index + 1, shapes.len());
        }
        rows.push(measure(shape).with_context(|| shape)?);
        progress.inc(1);
    }
    progress.finish_and_clear();
    Ok(rows)
}
