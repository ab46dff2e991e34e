//! Writing a step's keys and values into the cache.

use std::iter;

use anyhow::{Context, Result, ensure};
use cutlass_rs::attention::Rotary;
use cutlass_rs::config::DataType;
use cutlass_rs::{MatRef, SixteenBit};

use super::Tester;
use super::batch::{Batch, Stored, Tensor};
use super::case::{Case, Storage, cache_scales};
use crate::oracle::number::is_rounding_of;

const POSITIONS: usize = 400;
/// It is large enough to show.
const EPSILON: f64 = 0.25;

/// The pairs that are rotated, and whether they are interleaved.
type Rotation = (usize, bool);

pub fn writes_rotated_keys<T: SixteenBit + Stored, C: Stored>(tester: &Tester<T, C>) -> Result<()> {
    let size = tester.size;
    let (mixed, decoding) = ([(1, 17), (40, 300), (0, 9), (33, 33)], [(1, 16), (1, 1), (1, 399)]);
    for (storage, lengths, is_head_major, rotation) in [
        (Storage::Paged(16), &mixed[..], false, Some((size / 16 * 8, false))),
        (Storage::Paged(48), &decoding, true, Some((size / 2, true))),
        (Storage::Cached, &mixed, true, Some((size / 32 * 8, false))),
        // Together they are longer than the rotary tables.
        (Storage::Ragged, &decoding, false, Some((size / 2, true))),
        (Storage::Cached, &decoding, false, None),
    ] {
        let case = Case { is_head_major, ..Case::new(size, storage, lengths) };
        for is_normalized in [false, rotation.is_some()] {
            check(tester, &case, rotation, is_normalized).with_context(|| {
                format!("{rotation:?}, normalized: {is_normalized}, in {case:?}")
            })?;
        }
    }
    Ok(())
}

fn angle(position: usize, pair: usize, pairs: usize) -> f64 {
    position as f64 * 1e4f64.powf(-(pair as f64) / pairs as f64)
}

fn check<T: SixteenBit + Stored, C: Stored>(
    tester: &Tester<T, C>,
    case: &Case,
    rotation: Option<Rotation>,
    is_normalized: bool,
) -> Result<()> {
    let Tester { rig, attention, size } = tester;
    let mut batch = Batch::new(rig, attention, case)?;
    let (mut positions, mut written, mut first_key) = (Vec::new(), Vec::new(), 0);
    for &(queries, keys) in &case.lengths {
        positions.extend(keys - queries..keys);
        written.extend_from_slice(&batch.key_places[first_key..][keys - queries..keys]);
        first_key += keys;
    }
    // The queries' numbers serve as the new keys and, backwards, as the new values.
    let queries = Vec::from_iter(batch.numbers.iter().flat_map(|one| one.queries.iter().copied()));
    let new_keys = &queries[..positions.len() * case.key_heads * size];
    let new_values = Vec::from_iter(new_keys.iter().rev().copied());
    let [entries, tokens, ..] = batch.queries.view()?.shape();
    let step = |numbers: &[f64]| {
        let shape = ([entries, tokens, case.key_heads, *size], 0);
        Tensor::<T>::new((rig, case), shape, &batch.query_places, numbers.iter().copied(), f64::NAN)
    };
    let shape = (batch.keys.view()?.shape(), 0);
    let empty = || Tensor::<C>::new((rig, case), shape, &[], iter::empty(), f64::NAN);
    let (new, mut keys, mut values) = ([step(new_keys)?, step(&new_values)?], empty()?, empty()?);

    let (pairs, is_interleaved) = rotation.unwrap_or_default();
    let table = |of: fn(f64) -> f64| {
        let numbers =
            (0..POSITIONS * pairs).map(|at| of(angle(at / pairs, at % pairs, pairs)) as f32);
        rig.stream.clone_htod(&Vec::from_iter(numbers))
    };
    let (cosines, sines) = (table(f64::cos)?, table(f64::sin)?);
    let weights = |of: usize| (0..*size).map(move |at| 0.5 + ((at + of) % 5) as f64 / 8.0);
    let upload = |of| {
        let numbers = weights(of).map(|weight| T::from(weight).expect("it is a number"));
        rig.stream.clone_htod(&Vec::from_iter(numbers))
    };
    let (query_weight, key_weight) = (upload(0)?, upload(1)?);
    let (new, cache) = ([new[0].view()?, new[1].view()?], [keys.view_mut()?, values.view_mut()?]);
    let mut call = C::scale_append(attention.append(new, cache, batch.lists.sequences(case)?));
    if rotation.is_some() {
        let pair = if is_interleaved { Rotary::interleaved } else { Rotary::halves };
        let view = |table| MatRef::row_major(table, POSITIONS, pairs);
        let rotary = pair(view(&cosines)?, view(&sines)?);
        call = call.rotary(rotary, batch.queries.view()?, batch.output.view_mut()?);
    }
    if is_normalized {
        call = call.normalize(&query_weight, &key_weight, EPSILON as f32);
    }
    call.report(&mut batch.report).launch(&rig.stream)?;
    batch.report.check(&rig.stream)?;

    let [key_scale, value_scale] = cache_scales(C::DATA_TYPE);
    let rotated = |numbers: &[f64], of| {
        let mut numbers = numbers.to_vec();
        for head in numbers.chunks_mut(*size).filter(|_| is_normalized) {
            let rms = (head.iter().map(|x| x * x).sum::<f64>() / *size as f64 + EPSILON).sqrt();
            head.iter_mut().zip(weights(of)).for_each(|(x, weight)| *x *= weight / rms);
        }
        rotate(&numbers, *size, &positions, (pairs, is_interleaved))
    };
    compare(C::DATA_TYPE, &keys.read(rig, &written)?, &rotated(new_keys, 1), key_scale)
        .context("K")?;
    compare(C::DATA_TYPE, &values.read(rig, &written)?, &new_values, value_scale).context("V")?;
    if rotation.is_none() {
        return Ok(());
    }
    compare(T::DATA_TYPE, &batch.output.read(rig, &batch.query_places)?, &rotated(&queries, 0), 1.0)
}

fn rotate(
    numbers: &[f64],
    size: usize,
    positions: &[usize],
    (pairs, is_interleaved): Rotation,
) -> Vec<f64> {
    let (mut rotated, heads) = (numbers.to_vec(), numbers.len() / size / positions.len());
    for (index, head) in rotated.chunks_mut(size).enumerate() {
        for pair in 0..pairs {
            let [i, j] =
                if is_interleaved { [2 * pair, 2 * pair + 1] } else { [pair, pair + pairs] };
            let (sine, cosine) = angle(positions[index / heads], pair, pairs).sin_cos();
            (head[i], head[j]) =
                (head[i] * cosine - head[j] * sine, head[j] * cosine + head[i] * sine);
        }
    }
    rotated
}

/// The error allowed is that of a few `f32` operations on normal numbers.
fn compare(data_type: DataType, got: &[f64], exact: &[f64], scale: f64) -> Result<()> {
    for (index, (&got, exact)) in got.iter().zip(exact).enumerate() {
        let is_right = is_rounding_of(data_type, got, exact / scale, 2e-6 / scale);
        ensure!(is_right, "element {index} is {got}, and should be {}", exact / scale);
    }
    Ok(())
}
