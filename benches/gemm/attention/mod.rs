//! Causal prefill, and decode from shuffled pages of 16. `benches/attention_peers.py` times the peers.

mod report;
pub mod workloads;

use anyhow::{Context, Result, ensure};
use cutlass_rs::attention::{Attention, HeadsMut, HeadsRef, Mask, Sequences};
use cutlass_rs::float8::F8E4M3;
use cutlass_rs::half::bf16;
use cutlass_rs::{Builder, MatRef};
use cutlass_rs_support::bench::ceilings::copy_rate;
use cutlass_rs_support::bench::harness::Harness;
use cutlass_rs_support::bench::noise::{Noise, Number};
use rand::SeedableRng;
use rand::rngs::SmallRng;
use rand::seq::SliceRandom;
use report::{Report, Row};
use workloads::Workload;

const PAGE: usize = 16;

pub fn run(harness: &Harness, workloads: Vec<Workload>) -> Result<Report> {
    let stream = &harness.stream;
    let terabytes_per_second = copy_rate(stream)?;
    let queries = Noise::new(stream, 1.0)?;
    let wide = [Noise::<bf16>::new(stream, 0.99)?, Noise::new(stream, 1.01)?];
    let narrow = [Noise::<F8E4M3>::new(stream, 0.99)?, Noise::new(stream, 1.01)?];
    let row = |workload: Workload| {
        let mut builder = Attention::builder::<bf16>(workload.size);
        builder = builder.dependent_launch(harness.method.dependent_launch);
        if harness.method.stand_in.is_some() {
            builder = builder.portable();
        }
        let time = match workload.is_fp8 {
            false => measure(harness, builder, &workload, &queries, &wide),
            true => measure(harness, builder.fp8_cache(), &workload, &queries, &narrow),
        };
        Ok(Row { microseconds: time.with_context(|| format!("{workload:?}"))?, workload })
    };
    let rows = workloads.into_iter().map(row).collect::<Result<_>>()?;
    Ok(Report { header: harness.header("attention", "bf16".into())?, terabytes_per_second, rows })
}

fn measure<C: Number + cutlass_rs::Number>(
    harness: &Harness,
    builder: Builder<Attention<bf16, C>>,
    workload: &Workload,
    query_noise: &Noise<bf16>,
    cache_noise: &[Noise<C>; 2],
) -> Result<f64> {
    let (stream, attention) = (&harness.stream, builder.build(harness.context())?);
    let &Workload { ref lengths, is_decode, heads, key_heads, size, .. } = workload;
    let (batch, longest) = (lengths.len(), lengths.iter().copied().max().unwrap_or(0));
    let (total, columns) = (workload.keys(), longest.div_ceil(PAGE));
    let is_ragged = total < batch * longest;
    let [step, cache] = match (is_decode, is_ragged) {
        (true, _) => [[batch, 1], [batch * columns, PAGE]],
        (false, true) => [[1, total]; 2],
        (false, false) => [[batch, longest]; 2],
    };
    let (step, cache) = ([step[0], step[1], heads, size], [cache[0], cache[1], key_heads, size]);
    let mut pages = Vec::from_iter(0..batch * columns);
    pages.shuffle(&mut SmallRng::seed_from_u64(1));
    let offsets = Vec::from_iter((0..=batch).map(|end| lengths[..end].iter().sum::<usize>()));
    let upload =
        |list: &[usize]| stream.clone_htod(&Vec::from_iter(list.iter().map(|&n| n as i32)));
    let (table, key_lengths, offsets) = (upload(&pages)?, upload(lengths)?, upload(&offsets)?);
    let sequences = match (is_decode, is_ragged) {
        (true, _) => Sequences::paged(MatRef::row_major(&table, batch, columns)?, &key_lengths),
        (false, true) => Sequences::ragged(&offsets, &offsets),
        (false, false) => Sequences::default(),
    };

    let queries = query_noise.buffer(step.iter().product())?;
    let mut output = stream.alloc_zeros::<bf16>(queries.len())?;
    let mut workspace =
        stream.alloc_zeros(attention.workspace_bytes(batch, step[1], heads, key_heads)?)?;
    let copies = harness.copies(workload.cache_bytes());
    let buffer = |index: usize| cache_noise[index % 2].buffer(cache.iter().product());
    let caches: Vec<_> = (0..2 * copies).map(buffer).collect::<Result<_>>()?;
    let mut launch = |call: usize| {
        let view = |part: usize| HeadsRef::token_major(&caches[call % copies * 2 + part], cache);
        let (from, to) =
            (HeadsRef::token_major(&queries, step)?, HeadsMut::token_major(&mut output, step)?);
        let call = attention.attend(from, view(0)?, view(1)?, to).sequences(sequences);
        Ok(call.mask(Mask::Causal).launch(&mut workspace, stream)?)
    };
    let calls = harness.calls(copies, &mut launch)?;
    let [microseconds] = harness.times([&harness.capture(calls, launch)?])?;

    // The last head of the last query sees all of the last sequence's keys.
    let last = lengths[batch - 1];
    let token = |key: usize| match is_decode {
        true => pages[(batch - 1) * columns + key / PAGE] * PAGE + key % PAGE,
        false => total - last + key,
    };
    let starts = Vec::from_iter((0..last).map(|key| ((token(key) + 1) * key_heads - 1) * size));
    let query = Vec::from_iter(query_noise.run(queries.len() - size, size));
    check(
        &stream.clone_dtoh(&output.slice(queries.len() - size..))?,
        &query,
        cache_noise,
        &starts,
    )?;
    Ok(microseconds)
}

/// Checks one row, whose keys and values are at `starts` in their noises.
fn check<C: Number>(
    got: &[bf16],
    query: &[f64],
    [keys, values]: &[Noise<C>; 2],
    starts: &[usize],
) -> Result<()> {
    let (size, mut total) = (query.len(), 0.0);
    let mut exact = vec![0.0; size];
    for &start in starts {
        let product: f64 = keys.run(start, size).zip(query).map(|(k, q)| k * q).sum();
        let weight = (product / (size as f64).sqrt()).exp();
        exact.iter_mut().zip(values.run(start, size)).for_each(|(sum, v)| *sum += weight * v);
        total += weight;
    }
    let largest = exact.iter().fold(0.0, |largest: f64, sum| largest.max(sum.abs()));
    let is_near = |(got, sum): (&bf16, &f64)| (got.to_f64() * total - sum).abs() <= largest / 64.0;
    ensure!(got.iter().zip(&exact).all(is_near), "the result is wrong");
    Ok(())
}
