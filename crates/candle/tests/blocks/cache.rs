//! The paged cache.

use anyhow::{Context, Result};
use candle_core::{DType, Device, IndexOp, Tensor};
use cutlass_rs_candle::{PagedCache, RmsNorm, Rotary, Sequences};

use crate::attention::{CAUSAL, Formula, SIZE, SLACK, split};
use crate::{Test, exact, expect, named, norm, random, refusal};

pub const TESTS: &[Test] = named![
    a_cache_serves_prompts_and_decoding_sequences,
    a_cache_rotates_halves_or_interleaved_pairs,
    a_cache_normalizes_heads_before_it_rotates_them,
    an_fp8_cache_applies_its_scales,
    bad_sequences_are_reported,
    a_cache_refuses_what_does_not_suit_it,
];

pub const SHAPE: (usize, usize, usize, usize) = (8, 16, 2, SIZE);
const POSITIONS: usize = 48;
/// Rounding the rotated queries and keys to bf16 also moves the scores.
const ROTATED_SLACK: f64 = 2.0 * SLACK;

fn angle(position: usize, pair: usize) -> f64 {
    position as f64 * 0.8f64.powi(pair as i32)
}

pub fn rotary(pairs: usize, is_interleaved: bool, device: &Device) -> Result<Rotary> {
    let table = |function: fn(f64) -> f64| {
        let entry = |index| function(angle(index / pairs, index % pairs)) as f32;
        Tensor::from_iter((0..POSITIONS * pairs).map(entry), device)?.reshape((POSITIONS, pairs))
    };
    let make = if is_interleaved { Rotary::interleaved } else { Rotary::halves };
    Ok(make(&table(f64::cos)?, &table(f64::sin)?)?)
}

/// `x` is a whole sequence, as `[tokens, heads, size]`.
fn rotate(x: &Tensor, pairs: usize, is_interleaved: bool) -> Result<Tensor> {
    let mut tokens = exact(x)?.to_vec3::<f64>()?;
    for (position, heads) in tokens.iter_mut().enumerate() {
        for pair in 0..pairs {
            let (sin, cos) = angle(position, pair).sin_cos();
            let (a, b) =
                if is_interleaved { (2 * pair, 2 * pair + 1) } else { (pair, pair + pairs) };
            for head in &mut *heads {
                (head[a], head[b]) = (head[a] * cos - head[b] * sin, head[a] * sin + head[b] * cos);
            }
        }
    }
    Ok(Tensor::new(tokens, &Device::Cpu)?)
}

/// Feeds two sequences to `cache` in three steps, and compares that with `whole`'s result for each.
fn steps(
    cache: &PagedCache,
    slack: f64,
    whole: impl Fn([Tensor; 3]) -> Result<Tensor>,
) -> Result<()> {
    let device = cache.keys().device();
    let all = random((2, 40, 8, SIZE), 1, &Device::Cpu)?;
    let expected = Tensor::stack(&[whole(split(&all.i(0)?)?)?, whole(split(&all.i(1)?)?)?], 0)?;
    let table = Tensor::new(&[[5u32, 0, 3, 999], [2, 7, 999, 999]], device)?.narrow(1, 0, 3)?;
    for (tokens, is_ragged) in
        [([0..17, 0..17], false), ([17..39, 17..18], true), ([39..40, 18..19], false)]
    {
        let part = |of: &Tensor| -> Result<_> {
            let both = [of.i((0..1, tokens[0].clone()))?, of.i((1..2, tokens[1].clone()))?];
            Ok(Tensor::cat(&both, usize::from(is_ragged))?.contiguous()?)
        };
        let lengths = Tensor::new(&tokens.each_ref().map(|own| own.end as i32), device)?;
        let mut sequences = Sequences::new(&table, &lengths);
        if is_ragged {
            sequences = sequences.with_query_offsets(&Tensor::new(&[0u32, 22, 23], device)?);
        }
        let [q, k, v] = split(&part(&all)?.to_device(device)?)?;
        expect(&cache.attend(&q, &k, &v, &sequences)?, &part(&expected)?, slack)
            .with_context(|| format!("tokens {tokens:?}"))?;
    }
    Ok(())
}

fn a_cache_serves_prompts_and_decoding_sequences(device: &Device) -> Result<()> {
    let new = || PagedCache::new(SHAPE, DType::BF16, device);
    steps(&new()?, SLACK, |[q, k, v]| Formula { scale: 0.125, ..CAUSAL }.apply(&q, &k, &v))?;
    let cache = new()?.with_scale(0.5).with_soft_cap(1.5).with_sliding_window(6)?;
    let formula = Formula { scale: 0.5, window: [Some(5), Some(0)], cap: Some(1.5) };
    steps(&cache, SLACK, |[q, k, v]| formula.apply(&q, &k, &v)).context("with a window")
}

fn a_cache_rotates_halves_or_interleaved_pairs(device: &Device) -> Result<()> {
    for (pairs, is_interleaved) in [(32, false), (32, true), (16, false), (8, true)] {
        let cache = PagedCache::new(SHAPE, DType::BF16, device)?.with_scale(0.25);
        let cache = cache.with_rotary(&rotary(pairs, is_interleaved, device)?)?;
        let turn = |x| rotate(&x, pairs, is_interleaved);
        steps(&cache, ROTATED_SLACK, |[q, k, v]| CAUSAL.apply(&turn(q)?, &turn(k)?, &v))
            .with_context(|| format!("{pairs} pairs, interleaved: {is_interleaved}"))?;
    }
    Ok(())
}

fn a_cache_normalizes_heads_before_it_rotates_them(device: &Device) -> Result<()> {
    let weights = [random(SIZE, 2, device)?, random(SIZE, 3, device)?];
    let [queries, keys] = weights.clone().map(|weight| RmsNorm::new(weight, 0.25));
    let cache = PagedCache::new(SHAPE, DType::BF16, device)?.with_scale(0.25);
    let cache = cache.with_rotary(&rotary(32, false, device)?)?.with_norms(&queries, &keys)?;
    let place = |x, weight| rotate(&norm::formula(&x, weight, 0.25)?, 32, false);
    steps(&cache, ROTATED_SLACK, |[q, k, v]| {
        CAUSAL.apply(&place(q, &weights[0])?, &place(k, &weights[1])?, &v)
    })
}

fn an_fp8_cache_applies_its_scales(device: &Device) -> Result<()> {
    // The keys stay exact. A value beyond 448/512 saturates.
    let cache =
        PagedCache::new_fp8(SHAPE, [0.25, 1.0 / 512.0], DType::BF16, device)?.with_scale(0.25);
    steps(&cache, SLACK, |[q, k, v]| CAUSAL.apply(&q, &k, &exact(&v)?.clamp(-0.875, 0.875)?))
}

fn bad_sequences_are_reported(device: &Device) -> Result<()> {
    let cache = PagedCache::new(SHAPE, DType::BF16, device)?;
    let cache = cache.with_rotary(&rotary(32, false, device)?)?.with_report()?;
    let [q, k, v] = split(&random((2, 1, 8, SIZE), 4, device)?)?;
    let step = |page: u32, length: u32| {
        let table = Tensor::new(&[[0, 1, 2, 3], [4, page, 6, 7]], device)?;
        // The first sequence only pads the batch.
        let mixed = cache.attend(
            &q,
            &k,
            &v,
            &Sequences::new(&table, &Tensor::new(&[0, length], device)?),
        )?;
        cache.check().map(|()| mixed)
    };
    refusal(step(777, 20), "777")?;
    refusal(step(5, 65), "65")?;
    refusal(step(5, POSITIONS as u32 + 1), "49")?;
    expect(&step(777, 16)?.i(0)?, &Tensor::zeros((1, 4, SIZE), DType::F64, &Device::Cpu)?, 0.0)
}

fn a_cache_refuses_what_does_not_suit_it(device: &Device) -> Result<()> {
    let new = || PagedCache::new(SHAPE, DType::BF16, device);
    refusal(PagedCache::new((8, 10, 2, SIZE), DType::BF16, device), "multiple of 16")?;
    refusal(PagedCache::new((1 << 60, 16, 2, SIZE), DType::BF16, device), "too large")?;
    refusal(PagedCache::new_fp8(SHAPE, [1.0, 0.0], DType::BF16, device), "positive and finite")?;
    refusal(new()?.with_sliding_window(0), "at least 1")?;
    refusal(new()?.with_rotary(&rotary(40, false, device)?), "40 pairs")?;
    let norm = RmsNorm::new(random(SIZE, 1, device)?, 1e-6);
    refusal(new()?.with_norms(&norm, &norm), "call with_rotary before")?;

    let [q, k, v] = split(&random((2, 1, 8, SIZE), 4, device)?)?;
    let (table, lengths) = (Tensor::new(&[[0u32], [1]], device)?, Tensor::new(&[1u32, 1], device)?);
    let short = Sequences::new(&table, &lengths.narrow(0, 0, 1)?);
    refusal(new()?.attend(&q, &k, &v, &short), "the number of lengths is 1, and must be 2")?;
    refusal(new()?.attend(&q, &q, &q, &Sequences::new(&table, &lengths)), "shape mismatch")
}
