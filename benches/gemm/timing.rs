//! Times CUDA graph replays, interleaved so that every contender meets the same clocks.

use std::sync::Arc;

use anyhow::{Context, Result};
use cudarc::driver::{CudaGraph, CudaStream, sys};

/// How long one replay should last, to dwarf the cost of starting it.
const REPLAY_MICROSECONDS: f64 = 4000.0;
const MAX_CALLS: usize = 1024;

/// A graph of consecutive calls.
pub struct Replay {
    graph: CudaGraph,
    calls: usize,
}

impl Replay {
    pub fn capture(
        stream: &Arc<CudaStream>,
        calls: usize,
        call: impl FnMut(usize) -> Result<()>,
    ) -> Result<Self> {
        stream.begin_capture(sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)?;
        let captured = (0..calls).try_for_each(call);
        let graph = stream.end_capture(
            sys::CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH,
        );
        captured?;
        Ok(Self { graph: graph?.context("nothing was captured")?, calls })
    }
}

/// A number of calls that fills a replay and takes every copy of the weights equally often.
pub fn calls_per_replay(microseconds_per_call: f64, weight_copies: usize) -> usize {
    ((REPLAY_MICROSECONDS / microseconds_per_call) as usize)
        .clamp(1, MAX_CALLS)
        .next_multiple_of(weight_copies)
}

/// The median microseconds a call of each replay. Every other round runs them in reverse order.
pub fn medians(stream: &CudaStream, replays: &[&Replay], rounds: usize) -> Result<Vec<f64>> {
    let mark = || stream.record_event(Some(sys::CUevent_flags::CU_EVENT_DEFAULT));
    replays.iter().try_for_each(|replay| replay.graph.launch())?;
    // Everything is enqueued before anything is read, so the GPU never idles and cools.
    let mut intervals = Vec::new();
    for round in 0..rounds {
        for turn in 0..replays.len() {
            let index = if round % 2 == 0 { turn } else { replays.len() - 1 - turn };
            let start = mark()?;
            replays[index].graph.launch()?;
            intervals.push((index, start, mark()?));
        }
    }
    let mut samples = vec![Vec::new(); replays.len()];
    for (index, start, end) in intervals {
        samples[index].push(f64::from(start.elapsed_ms(&end)?) * 1e3 / replays[index].calls as f64);
    }
    Ok(samples.into_iter().map(median).collect())
}

pub fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    (samples[(samples.len() - 1) / 2] + samples[samples.len() / 2]) / 2.0
}

/// The index of the fastest replay, by timings that are then thrown away.
pub fn fastest(stream: &CudaStream, replays: &[Replay]) -> Result<usize> {
    let times = medians(stream, &Vec::from_iter(replays), 4)?;
    (0..times.len())
        .min_by(|&a, &b| times[a].total_cmp(&times[b]))
        .context("there is nothing to choose from")
}
