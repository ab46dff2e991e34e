//! Attends over two prompts, and then decodes from a paged cache with one CUDA graph for every step.
//!
//! A model's products would fill `qkv`. Here the queries are zeros, so that each output is the mean of
//! its sequence's values, and can be checked by eye.

use anyhow::{Context, Result, ensure};
use cutlass_rs::attention::{Attention, HeadsMut, HeadsRef, Mask, Rotary, Sequences};
use cutlass_rs::cudarc::driver::sys::{CUgraphInstantiate_flags, CUstreamCaptureMode};
use cutlass_rs::cudarc::driver::{CudaContext, CudaSlice, CudaStream};
use cutlass_rs::half::bf16;
use cutlass_rs::{MatRef, OffsetReport};

const HEADS: usize = 32;
const KEY_HEADS: usize = 8;
/// A token's row has its queries, then its keys, then its values.
const ALL_HEADS: usize = HEADS + 2 * KEY_HEADS;
const SIZE: usize = 128;

const PROMPTS: [usize; 2] = [100, 37];
const BATCH: usize = PROMPTS.len();
const STEPS: usize = 4;

const PAGE: usize = 16;
const PAGES_EACH: usize = 8;
const POSITIONS: usize = PAGE * PAGES_EACH;
const CACHE: [usize; 4] = [BATCH * PAGES_EACH, PAGE, KEY_HEADS, SIZE];

/// One layer's attention, with buffers for the longest step.
struct Layer {
    attention: Attention<bf16>,
    cosines: CudaSlice<f32>,
    sines: CudaSlice<f32>,
    keys: CudaSlice<bf16>,
    values: CudaSlice<bf16>,
    rotated: CudaSlice<bf16>,
    output: CudaSlice<bf16>,
    workspace: CudaSlice<u8>,
    /// Whether `append` and `attend` found their lengths and pages good.
    reports: [OffsetReport; 2],
}

impl Layer {
    fn forward(
        &mut self,
        qkv: HeadsRef<'_, bf16>,
        sequences: Sequences<'_>,
        stream: &CudaStream,
    ) -> cutlass_rs::Result<()> {
        let queries = qkv.narrow(0..HEADS)?;
        let new =
            [qkv.narrow(HEADS..HEADS + KEY_HEADS)?, qkv.narrow(HEADS + KEY_HEADS..ALL_HEADS)?];
        let mut rotated = HeadsMut::token_major(&mut self.rotated, queries.shape())?;
        let mut keys = HeadsMut::token_major(&mut self.keys, CACHE)?;
        let mut values = HeadsMut::token_major(&mut self.values, CACHE)?;
        let rotary = Rotary::halves(
            MatRef::row_major(&self.cosines, POSITIONS, SIZE / 2)?,
            MatRef::row_major(&self.sines, POSITIONS, SIZE / 2)?,
        );
        self.attention
            .append(new, [keys.reborrow(), values.reborrow()], sequences)
            .rotary(rotary, queries, rotated.reborrow())
            .report(&mut self.reports[0])
            .launch(stream)?;

        let output = HeadsMut::token_major(&mut self.output, queries.shape())?;
        self.attention
            .attend(rotated.as_ref(), keys.as_ref(), values.as_ref(), output)
            .sequences(sequences)
            .mask(Mask::Causal)
            .report(&mut self.reports[1])
            .launch(&mut self.workspace, stream)
    }
}

/// A row for each position, whose values all equal that position.
fn rows(positions: impl IntoIterator<Item = usize>) -> Vec<bf16> {
    let row = |position| {
        let is_value = |column| column >= (HEADS + KEY_HEADS) * SIZE;
        (0..ALL_HEADS * SIZE)
            .map(move |column| if is_value(column) { position as f32 } else { 0.0 })
    };
    positions.into_iter().flat_map(row).map(bf16::from_f32).collect()
}

fn main() -> Result<()> {
    ensure!(cutlass_rs::gpu_count() > 0, "this example needs a GPU");
    let context = CudaContext::new(0)?;
    // SAFETY: all work goes to the one stream below. Tracking would break graph capture.
    unsafe { context.disable_event_tracking() };
    let stream = context.new_stream()?;

    let tokens = PROMPTS.iter().sum();
    let table = |of: fn(f32) -> f32| {
        let frequency = |pair| 500_000f32.powf(-2.0 * pair as f32 / SIZE as f32);
        let row = |position| (0..SIZE / 2).map(move |pair| of(position as f32 * frequency(pair)));
        stream.clone_htod(&Vec::from_iter((0..POSITIONS).flat_map(row)))
    };
    let attention = Attention::builder::<bf16>(SIZE).build(&context)?;
    let mut layer = Layer {
        cosines: table(f32::cos)?,
        sines: table(f32::sin)?,
        keys: stream.alloc_zeros(CACHE.iter().product())?,
        values: stream.alloc_zeros(CACHE.iter().product())?,
        rotated: stream.alloc_zeros(tokens * HEADS * SIZE)?,
        output: stream.alloc_zeros(tokens * HEADS * SIZE)?,
        workspace: stream
            .alloc_zeros(attention.workspace_bytes(BATCH, tokens, HEADS, KEY_HEADS)?)?,
        reports: [OffsetReport::new(&stream)?, OffsetReport::new(&stream)?],
        attention,
    };
    // An engine would hand out pages as its sequences grow.
    let pages = stream.clone_htod(&Vec::from_iter(0..(BATCH * PAGES_EACH) as i32))?;
    let pages = MatRef::row_major(&pages, BATCH, PAGES_EACH)?;

    // Prefill: the prompts lie one after another, and offsets say where each starts.
    let mut qkv = stream.clone_htod(&rows(PROMPTS.into_iter().flat_map(|length| 0..length)))?;
    let mut lengths = stream.clone_htod(&PROMPTS.map(|length| length as i32))?;
    let offsets = stream.clone_htod(&[0, PROMPTS[0] as i32, tokens as i32])?;
    let prompts = HeadsRef::token_major(&qkv, [1, tokens, ALL_HEADS, SIZE])?;
    layer.forward(prompts, Sequences::paged(pages, &lengths).query_offsets(&offsets), &stream)?;

    // Decode: one token for each sequence. The graph reads the lengths when it runs.
    stream.begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)?;
    let step = HeadsRef::token_major(&qkv, [BATCH, 1, ALL_HEADS, SIZE])?;
    layer.forward(step, Sequences::paged(pages, &lengths), &stream)?;
    let flags = CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH;
    let graph = stream.end_capture(flags)?.context("nothing was captured")?;

    for step in 0..STEPS {
        let positions = PROMPTS.map(|length| length + step);
        stream.memcpy_htod(&rows(positions), &mut qkv)?;
        // The lengths count the new token.
        stream.memcpy_htod(&positions.map(|position| position as i32 + 1), &mut lengths)?;
        graph.launch()?;
        let output = stream.clone_dtoh(&layer.output.slice(..BATCH * HEADS * SIZE))?;
        layer.reports.iter().try_for_each(|report| report.check(&stream))?;
        for (position, row) in positions.into_iter().zip(output.chunks(HEADS * SIZE)) {
            let mean = position as f32 / 2.0;
            ensure!(row.iter().all(|number| number.to_f32() == mean), "the mean is not {mean}");
            println!("the values 0 to {position} have the mean {}", row[0]);
        }
    }
    Ok(())
}
