//! Tokens a second, and how near a decode step comes to the memory's rate.

use std::time::Instant;

use anyhow::Result;
use cutlass_rs_candle::cutlass_rs::cudarc::driver::CudaContext;

use crate::config::Config;
use crate::engine::{Engine, Room};
use crate::random;
use crate::weights::{Layers, Weights};

const DECODED: usize = 32;
const ROUNDS: usize = 3;

#[derive(clap::Args)]
pub struct Options {
    /// The numbers of sequences that decode together.
    #[arg(long, value_delimiter = ',', default_value = "1,16,200", value_parser = clap::value_parser!(u16).range(1..))]
    batches: Vec<u16>,
    /// The tokens that each has when it starts to decode.
    #[arg(long, default_value_t = 128)]
    context: u32,
    /// The tokens of the prompt that is timed.
    #[arg(long, default_value_t = 2048)]
    prefill: u32,
}

pub fn run(weights: &Weights, config: &Config, options: &Options, started: Instant) -> Result<()> {
    let (context, device) = (options.context as usize, weights.vb.device());
    let decoding = |sequences: u16| Room { sequences: sequences.into(), tokens: context + DECODED };
    let prefill = Room { sequences: 1, tokens: options.prefill as usize };
    let mut rooms = vec![prefill, decoding(1)];
    rooms.extend(options.batches.iter().copied().map(decoding));

    let mut engine = Engine::load(weights, config, &rooms)?;
    let mut batch = engine.batch(decoding(1))?;
    batch.prefill(&random::tokens(config, 1, context, device)?)?;
    batch.tokens.to_vec2::<u32>()?;
    println!("The first token came after {:.1} s.", started.elapsed().as_secs_f64());
    drop(batch);

    // A checkpoint's own formats could take any number of bytes.
    let is_dense = weights.gguf.is_none() && config.json["quantization_config"].is_null();
    let copy_rate = (device.is_cuda() && is_dense).then(copy_rate).transpose()?;
    for &room in &rooms[2..] {
        let first = random::tokens(config, room.sequences, 1, device)?;
        let mut batch = engine.batch(room)?;
        let seconds = median_seconds(|| {
            batch.set_length(context)?;
            batch.tokens.slice_set(&first, 0, 0)?;
            for _ in 0..DECODED {
                batch.decode()?;
                // A server needs each token on the host before it goes on.
                batch.tokens.to_vec2::<u32>()?;
            }
            Ok(())
        })?;
        let step = seconds / DECODED as f64;
        let (sequences, rate) = (room.sequences, room.sequences as f64 / step);
        print!("decode, batch {sequences:<4} {rate:9.1} tokens/s {:8.3} ms", step * 1e3);
        if let Some(copy_rate) = copy_rate {
            let bytes = bytes_read(config, weights.layers, sequences, context + DECODED / 2);
            let share = 100.0 * bytes / step / copy_rate;
            print!(" {:7.2} GB, {share:.1}% of {:.2} TB/s", bytes / 1e9, copy_rate / 1e12);
        }
        println!();
    }

    let (mut batch, prompt) =
        (engine.batch(prefill)?, random::tokens(config, 1, prefill.tokens, device)?);
    let seconds = median_seconds(|| {
        batch.set_length(0)?;
        batch.prefill(&prompt)?;
        Ok(batch.tokens.to_vec2::<u32>()?)
    })?;
    let (tokens, rate) = (prefill.tokens, prefill.tokens as f64 / seconds);
    println!("prefill of {tokens:<7} {rate:9.1} tokens/s {:8.3} ms", seconds * 1e3);
    Ok(())
}

/// One more round comes first, to warm up.
fn median_seconds<T>(mut round: impl FnMut() -> Result<T>) -> Result<f64> {
    round()?;
    let timed = |_| {
        let start = Instant::now();
        round().map(|_| start.elapsed().as_secs_f64())
    };
    let mut seconds = (0..ROUNDS).map(timed).collect::<Result<Vec<_>>>()?;
    Ok(*seconds.select_nth_unstable_by(ROUNDS / 2, f64::total_cmp).1)
}

/// The bytes that the GPU reads and writes in a second of copying.
fn copy_rate() -> Result<f64> {
    let (stream, bytes, copies) = (CudaContext::new(0)?.default_stream(), 1 << 30, 16);
    let (from, mut to) = (stream.alloc_zeros::<u8>(bytes)?, stream.alloc_zeros::<u8>(bytes)?);
    let seconds = median_seconds(|| {
        (0..copies).try_for_each(|_| stream.memcpy_dtod(&from, &mut to))?;
        Ok(stream.synchronize()?)
    })?;
    Ok((2 * bytes * copies) as f64 / seconds)
}

/// The weights and the cache that a decode step must read.
fn bytes_read(config: &Config, layers: Layers, sequences: usize, length: usize) -> f64 {
    const BF16: f64 = 2.0;
    let rounded = match layers {
        Layers::Cutlass | Layers::Candle => BF16,
        Layers::Fp8 => 1.0,
        Layers::Int4 => 0.5 + BF16 / 128.0,
    };
    let (hidden, [q, k, v]) =
        (config.hidden_size as f64, config.qkv_widths().map(|width| width as f64));
    let mlp = |layer| match config.moe(layer) {
        None => 3.0 * config.intermediate_size as f64 * rounded,
        Some(moe) => {
            // Each token takes any expert with the same chance.
            let count = moe.num_experts as f64;
            let idle = (1.0 - moe.num_experts_per_tok as f64 / count).powf(sequences as f64);
            count * (BF16 + (1.0 - idle) * 3.0 * moe.moe_intermediate_size as f64 * rounded)
        }
    };
    let cache = (sequences * length) as f64 * (k + v) * BF16;
    let block = |layer| hidden * ((2.0 * q + k + v) * rounded + mlp(layer)) + cache;
    (0..config.num_hidden_layers).map(block).sum::<f64>() + hidden * config.vocab_size as f64 * BF16
}
