//! What every mode measures with.

use std::sync::Arc;

use anyhow::{Context, Result};
use cudarc::driver::sys::CUdevice_attribute::CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE;
use cudarc::driver::{CudaContext, CudaStream, sys};
use cutlass_rs::Shape;
use cutlass_rs::internal::{Replay, calls_lasting, medians, weight_copies};
use indicatif::{ProgressBar, ProgressStyle};

use super::summary::{FORMAT, Header};
use crate::cublaslt::CublasLt;

struct Effort {
    choosing_rounds: usize,
    reported_rounds: usize,
    /// How long one replay should last, to dwarf the cost of starting it.
    replay_microseconds: f64,
}

const FULL: Effort =
    Effort { choosing_rounds: 6, reported_rounds: 20, replay_microseconds: 4000.0 };
const QUICK: Effort =
    Effort { choosing_rounds: 2, reported_rounds: 6, replay_microseconds: 1300.0 };

pub struct Harness {
    pub stream: Arc<CudaStream>,
    pub library: CublasLt,
    pub dependent_launch: bool,
    quick: bool,
    l2_bytes: usize,
}

impl Harness {
    pub fn new(dependent_launch: bool, quick: bool) -> Result<Self> {
        let context = CudaContext::new(0)?;
        // SAFETY: all work goes to the one stream below. Tracking would break graph capture.
        unsafe { context.disable_event_tracking() };
        let stream = context.new_stream()?;
        let l2_bytes = context.attribute(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE)? as usize;
        Ok(Self { library: CublasLt::new(&stream)?, stream, dependent_launch, quick, l2_bytes })
    }

    pub fn context(&self) -> &Arc<CudaContext> {
        self.stream.context()
    }

    pub fn header(&self, mode: &'static str, dtype: String) -> Result<Header> {
        let mut cuda_driver = 0;
        // SAFETY: it writes one integer.
        unsafe { sys::cuDriverGetVersion(&mut cuda_driver) }.result()?;
        Ok(Header {
            format: FORMAT,
            mode,
            gpu: self.context().name()?,
            cuda_driver,
            cublaslt: self.library.version(),
            dtype,
            dependent_launch: self.dependent_launch,
            quick: self.quick,
        })
    }

    /// Enough copies of an operand that each has left L2 before its next turn.
    pub fn copies(&self, bytes: usize) -> usize {
        weight_copies(bytes, self.l2_bytes)
    }

    /// How many calls like `call` make a replay, in which each of `copies` has as many turns.
    pub fn calls(&self, copies: usize, call: impl FnMut(usize) -> Result<()>) -> Result<usize> {
        let probe = Replay::capture(&self.stream, 4, call)?;
        let per_call = medians(&self.stream, &[&probe], 1)?[0];
        Ok(calls_lasting(self.effort().replay_microseconds, per_call, copies))
    }

    /// The index of the fastest, by timings that are not reported.
    pub fn fastest(&self, replays: &[Replay]) -> Result<usize> {
        let times = medians(&self.stream, &Vec::from_iter(replays), self.effort().choosing_rounds)?;
        (0..times.len()).min_by(|&a, &b| times[a].total_cmp(&times[b])).context("nothing to time")
    }

    /// The microseconds a call to report for each replay.
    pub fn times<const N: usize>(&self, replays: [&Replay; N]) -> Result<[f64; N]> {
        let times = medians(&self.stream, &replays, self.effort().reported_rounds)?;
        Ok(std::array::from_fn(|index| times[index]))
    }

    fn effort(&self) -> Effort {
        if self.quick { QUICK } else { FULL }
    }
}

/// Measures each shape in turn, and shows the progress.
pub fn each_shape<R>(
    shapes: &[Shape],
    mut measure: impl FnMut(Shape) -> Result<R>,
) -> Result<Vec<R>> {
    let progress = ProgressBar::new(shapes.len() as u64)
        .with_style(ProgressStyle::with_template("{bar:30} {pos}/{len} {msg}")?);
    let mut rows = Vec::new();
    for (index, &shape) in shapes.iter().enumerate() {
        progress.set_message(shape.to_string());
        if progress.is_hidden() {
            eprintln!("{}/{} {shape}", index + 1, shapes.len());
        }
        rows.push(measure(shape).with_context(|| shape)?);
        progress.inc(1);
    }
    progress.finish_and_clear();
    Ok(rows)
}
