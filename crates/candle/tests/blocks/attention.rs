//! candle-flash-attn's calls.

use anyhow::{Context, Result};
use candle_core::{DType, Device, IndexOp, Tensor};
use cutlass_rs_candle::{
    flash_attn, flash_attn_alibi_windowed_softcap, flash_attn_varlen,
    flash_attn_varlen_paged_windowed, flash_attn_varlen_windowed, flash_attn_windowed,
};

use crate::{Test, dot, exact, expect, named, random, refusal};

pub const TESTS: &[Test] = named![
    flash_attn_reads_narrowed_and_transposed_heads,
    windows_line_up_the_last_query_with_the_last_key,
    varlen_takes_sequences_one_after_another,
    paged_varlen_follows_its_table,
    flash_attn_refuses_what_it_cannot_honour,
];

pub const SIZE: usize = 64;
/// The kernels round each probability to bf16.
pub const SLACK: f64 = 0.02;

#[derive(Clone, Copy, Debug)]
pub struct Formula {
    pub scale: f64,
    pub window: [Option<usize>; 2],
    pub cap: Option<f64>,
}

pub const CAUSAL: Formula = Formula { scale: 0.25, window: [None, Some(0)], cap: None };

impl Formula {
    /// For one sequence, whose tensors are `[tokens, heads, size]`.
    pub fn apply(self, q: &Tensor, k: &Tensor, v: &Tensor) -> Result<Tensor> {
        let (shape, group) = (q.shape(), q.dim(1)? / k.dim(1)?);
        let [q, k, v] = [exact(q)?.to_vec3::<f64>()?, exact(k)?.to_vec3()?, exact(v)?.to_vec3()?];
        let [before, after] = self.window.map(|keys| keys.map_or(1 << 30, |keys| keys as isize));
        let mut output = Vec::new();
        for (token, heads) in q.iter().enumerate() {
            let position = (token + k.len()) as isize - q.len() as isize;
            let sees =
                |key: &usize| (position - before..=position + after).contains(&(*key as isize));
            for (head, query) in heads.iter().enumerate() {
                let (mut sums, mut total) = ([0.0; SIZE], f64::MIN_POSITIVE);
                for key in (0..k.len()).filter(sees) {
                    let score = self.scale * dot(query, &k[key][head / group]);
                    let weight = self.cap.map_or(score, |cap| cap * (score / cap).tanh()).exp();
                    total += weight;
                    sums.iter_mut()
                        .zip(&v[key][head / group])
                        .for_each(|(sum, value)| *sum += weight * value);
                }
                output.extend(sums.map(|sum| sum / total));
            }
        }
        Ok(Tensor::from_vec(output, shape, &Device::Cpu)?)
    }

    fn batched(self, q: &Tensor, k: &Tensor, v: &Tensor) -> Result<Tensor> {
        let each = (0..q.dim(0)?).map(|index| self.apply(&q.i(index)?, &k.i(index)?, &v.i(index)?));
        Ok(Tensor::stack(&each.collect::<Result<Vec<_>>>()?, 0)?)
    }
}

/// Four heads of queries, two of keys and two of values, from the last dimension but one.
pub fn split(qkv: &Tensor) -> candle_core::Result<[Tensor; 3]> {
    let heads = qkv.rank() - 2;
    Ok([qkv.narrow(heads, 0, 4)?, qkv.narrow(heads, 4, 2)?, qkv.narrow(heads, 6, 2)?])
}

fn flash_attn_reads_narrowed_and_transposed_heads(device: &Device) -> Result<()> {
    let fused = random((2, 70, 8, SIZE), 1, device)?;
    let head_major = random((2, 8, 70, SIZE), 2, device)?.transpose(1, 2)?;
    for (qkv, causal) in [(fused, true), (head_major, false)] {
        let [q, k, v] = split(&qkv)?;
        let formula = Formula { window: [None, causal.then_some(0)], ..CAUSAL };
        expect(&flash_attn(&q, &k, &v, 0.25, causal)?, &formula.batched(&q, &k, &v)?, SLACK)
            .with_context(|| format!("{formula:?}"))?;
    }
    Ok(())
}

fn windows_line_up_the_last_query_with_the_last_key(device: &Device) -> Result<()> {
    let [q, k, v] = split(&random((2, 50, 8, SIZE), 3, device)?)?;
    let windows = [[Some(7), Some(0)], [Some(3), Some(2)], [Some(5), None], [None, Some(1)]];
    // With fewer keys than queries, the first queries see none.
    for (window @ [left, right], (queries, keys)) in
        windows.into_iter().zip([(1, 50), (50, 20), (30, 50), (9, 4)])
    {
        let (q, k, v) = (q.narrow(1, 0, queries)?, k.narrow(1, 0, keys)?, v.narrow(1, 0, keys)?);
        let formula = Formula { window, ..CAUSAL };
        let got = flash_attn_windowed(&q, &k, &v, 0.25, left, right)?;
        expect(&got, &formula.batched(&q, &k, &v)?, SLACK)
            .with_context(|| format!("{window:?}"))?;
        let capped = Formula { cap: Some(0.5), ..formula };
        let got = flash_attn_alibi_windowed_softcap(&q, &k, &v, None, 0.25, left, right, 0.5)?;
        expect(&got, &capped.batched(&q, &k, &v)?, SLACK).with_context(|| format!("{capped:?}"))?;
    }
    Ok(())
}

const QUERY_SUMS: [u32; 5] = [0, 1, 1, 41, 44];
const KEY_SUMS: [u32; 5] = [0, 33, 38, 90, 90];

fn ragged(formula: Formula, q: &Tensor, k: &Tensor, v: &Tensor) -> Result<Tensor> {
    let own = |all: &Tensor, sums: [u32; 5], index: usize| {
        exact(all)?.i(sums[index] as usize..sums[index + 1] as usize).map_err(anyhow::Error::from)
    };
    let each = [0, 2, 3].map(|index| {
        formula.apply(
            &own(q, QUERY_SUMS, index)?,
            &own(k, KEY_SUMS, index)?,
            &own(v, KEY_SUMS, index)?,
        )
    });
    Ok(Tensor::cat(&each.into_iter().collect::<Result<Vec<_>>>()?, 0)?)
}

fn varlen_takes_sequences_one_after_another(device: &Device) -> Result<()> {
    let [q, k, v] = split(&random((90, 8, SIZE), 4, device)?)?;
    let q = q.narrow(0, 5, 44)?;
    let (queries, keys) = (Tensor::new(&QUERY_SUMS, device)?, Tensor::new(&KEY_SUMS, device)?);
    let got = flash_attn_varlen(&q, &k, &v, &queries, &keys, 40, 52, 0.25, true)?;
    expect(&got, &ragged(CAUSAL, &q, &k, &v)?, SLACK)?;

    let keys = Tensor::new(&KEY_SUMS.map(|sum| sum as i32), device)?;
    let got =
        flash_attn_varlen_windowed(&q, &k, &v, &queries, &keys, 40, 52, 0.25, Some(9), Some(2))?;
    expect(&got, &ragged(Formula { window: [Some(9), Some(2)], ..CAUSAL }, &q, &k, &v)?, SLACK)
}

fn paged_varlen_follows_its_table(device: &Device) -> Result<()> {
    let (q, pages) = (random((44, 4, SIZE), 5, device)?, random((2, 6, 32, 2, SIZE), 6, device)?);
    let table = [[4u32, 1], [0, 999], [5, 2], [999, 999]];
    let in_order = |pages: Tensor| -> Result<_> {
        let (pages, runs) = (exact(&pages)?, [(4, 32), (1, 1), (0, 5), (5, 32), (2, 20)]);
        let runs = runs.map(|(page, tokens)| pages.i((page, ..tokens)));
        Ok(Tensor::cat(&runs.into_iter().collect::<Result<Vec<_>, _>>()?, 0)?)
    };
    let formula = Formula { cap: Some(2.0), ..CAUSAL };
    let expected = ragged(formula, &q, &in_order(pages.i(0)?)?, &in_order(pages.i(1)?)?)?;
    let (queries, keys) = (Tensor::new(&QUERY_SUMS, device)?, Tensor::new(&KEY_SUMS, device)?);
    let (k, v, table) = (pages.i(0)?, pages.i(1)?, Tensor::new(&table, device)?);
    let got = flash_attn_varlen_paged_windowed(
        &q,
        &k,
        &v,
        &queries,
        &keys,
        &table,
        None,
        40,
        52,
        0.25,
        None,
        Some(0),
        32,
        Some(2.0),
    )?;
    expect(&got, &expected, SLACK)
}

fn flash_attn_refuses_what_it_cannot_honour(device: &Device) -> Result<()> {
    let [q, k, v] = split(&random((2, 8, 8, SIZE), 7, device)?)?;
    let capped =
        |slopes, cap| flash_attn_alibi_windowed_softcap(&q, &k, &v, slopes, 1.0, None, None, cap);
    refusal(capped(Some(&q), 0.0), "does not support alibi_slopes")?;
    refusal(capped(None, -1.0), "the soft cap is -1")?;
    refusal(flash_attn(&q, &k, &v, f32::NAN, true), "the scale is NaN")?;
    refusal(flash_attn(&q.narrow(2, 0, 3)?, &k, &v, 1.0, true), "3 query heads cannot share 2")?;
    refusal(flash_attn(&q, &k, &v.narrow(1, 0, 7)?, 1.0, true), "shape mismatch in attention")?;
    refusal(
        flash_attn(&q.narrow(0, 0, 1)?, &k, &v, 1.0, true),
        "the keys' batch is 2, and must be 1",
    )?;
    refusal(flash_attn(&q, &k, &v.to_dtype(DType::F16)?, 1.0, true), "dtype mismatch")?;
    let (q, k, sums) = (q.i(0)?, k.i(0)?, Tensor::new(&[0i64, 8], device)?);
    refusal(flash_attn_varlen(&q, &k, &k, &sums, &sums, 8, 8, 1.0, true), "one is I64")
}
