//! Times CUDA graph replays, interleaved so that every contender meets the same clocks.

use std::sync::Arc;

use cudarc::driver::{CudaGraph, CudaStream, DriverError, sys};

/// Bounds the graph of a tiny product.
const MAX_CALLS: usize = 1024;

/// A graph of consecutive calls.
pub struct Replay {
    graph: CudaGraph,
    calls: usize,
}

impl Replay {
    /// Captures `call(0)` to `call(calls - 1)`.
    ///
    /// # Errors
    /// Those of `call`, or of the capture.
    pub fn capture<E: From<DriverError>>(
        stream: &Arc<CudaStream>,
        calls: usize,
        call: impl FnMut(usize) -> Result<(), E>,
    ) -> Result<Self, E> {
        stream.begin_capture(sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)?;
        let captured = (0..calls).try_for_each(call);
        let graph = stream.end_capture(
            sys::CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH,
        );
        captured?;
        Ok(Self {
            graph: graph?
                .ok_or(DriverError(sys::CUresult::CUDA_ERROR_STREAM_CAPTURE_INVALIDATED))?,
            calls,
        })
    }

    /// Enqueues the calls.
    ///
    /// # Errors
    /// If the driver fails.
    pub fn launch(&self) -> Result<(), DriverError> {
        self.graph.launch()
    }
}

/// How many copies of the weights make each leave L2 before its next turn, as a model's weights do.
pub fn weight_copies(weight_bytes: usize, l2_bytes: usize) -> usize {
    (3 * l2_bytes).div_ceil(weight_bytes.max(1)).clamp(1, MAX_CALLS)
}

/// A number of calls that lasts `microseconds`, and takes every copy of the weights equally often.
pub fn calls_lasting(microseconds: f64, per_call: f64, weight_copies: usize) -> usize {
    ((microseconds / per_call) as usize).clamp(1, MAX_CALLS).next_multiple_of(weight_copies)
}

/// The median microseconds a call of each replay. Every other round runs them in reverse order.
///
/// # Errors
/// If the driver fails.
pub fn medians(
    stream: &CudaStream,
    replays: &[&Replay],
    rounds: usize,
) -> Result<Vec<f64>, DriverError> {
    let mark = || stream.record_event(Some(sys::CUevent_flags::CU_EVENT_DEFAULT));
    replays.iter().try_for_each(|replay| replay.launch())?;
    // Everything is enqueued before anything is read, so the GPU never idles and cools.
    let mut intervals = Vec::new();
    for round in 0..rounds {
        for turn in 0..replays.len() {
            let index = if round % 2 == 0 { turn } else { replays.len() - 1 - turn };
            let start = mark()?;
            replays[index].launch()?;
            intervals.push((index, start, mark()?));
        }
    }
    let mut samples = vec![Vec::new(); replays.len()];
    for (index, start, end) in intervals {
        samples[index].push(f64::from(start.elapsed_ms(&end)?) * 1e3 / replays[index].calls as f64);
    }
    Ok(samples.into_iter().map(median).collect())
}

/// The middle of some samples, of which there is at least one.
pub fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    (samples[(samples.len() - 1) / 2] + samples[samples.len() / 2]) / 2.0
}
