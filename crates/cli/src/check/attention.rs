//! Causal attention, for a prompt and for a step of decoding.

use std::sync::Arc;

use anyhow::Result;
use cutlass_rs::attention::{Attention, HeadsMut, HeadsRef, Mask};
use cutlass_rs::cudarc::driver::CudaStream;
use cutlass_rs::half::bf16;

use super::numbers::{self, Expected, Random};

pub const HEAD_SIZE: usize = 128;
const HEADS: usize = 4;
const KEY_HEADS: usize = 2;
/// The queries and the keys of each call.
const CALLS: [(usize, usize); 2] = [(150, 150), (1, 700)];

/// The largest error, as a share of what is allowed.
pub fn check(attention: &Attention<bf16>, stream: &Arc<CudaStream>) -> Result<f64> {
    let mut random = numbers::random();
    let mut worst = 0f64;
    for (queries, keys) in CALLS {
        let (q_shape, kv_shape) = ([1, queries, HEADS, HEAD_SIZE], [1, keys, KEY_HEADS, HEAD_SIZE]);
        let host = [q_shape, kv_shape, kv_shape].map(|shape| heads(&mut random, shape));
        let [q, k, v] = host.each_ref().map(|numbers| stream.clone_htod(numbers));
        let (q, k, v) = (q?, k?, v?);
        let mut output = stream.clone_htod(&vec![bf16::NAN; q.len()])?;
        let bytes = attention.workspace_bytes(1, queries, HEADS, KEY_HEADS)?;
        attention
            .attend(
                HeadsRef::token_major(&q, q_shape)?,
                HeadsRef::token_major(&k, kv_shape)?,
                HeadsRef::token_major(&v, kv_shape)?,
                HeadsMut::token_major(&mut output, q_shape)?,
            )
            .mask(Mask::Causal)
            .launch(&mut stream.alloc_zeros::<u8>(bytes.max(1))?, stream)?;
        let (found, call) = (stream.clone_dtoh(&output)?, format!("{queries} queries"));
        let expected = reference(&host.map(|numbers| numbers::widen(&numbers)));
        worst = worst.max(numbers::compare(&found, &expected, HEADS * HEAD_SIZE, &call)?);
    }
    Ok(worst)
}

/// They are wide enough that a few keys take most of each query's weight.
fn heads(random: &mut Random, shape: [usize; 4]) -> Vec<bf16> {
    numbers::uniform(random, shape.iter().product(), 3.0)
}

fn reference([q, k, v]: &[Vec<f64>; 3]) -> Vec<Expected> {
    let (queries, keys) = (q.len() / (HEADS * HEAD_SIZE), k.len() / (KEY_HEADS * HEAD_SIZE));
    let mut expected = Vec::new();
    for (row, query) in q.chunks(HEAD_SIZE).enumerate() {
        let (token, key_head) = (row / HEADS, row % HEADS / (HEADS / KEY_HEADS));
        // The queries are the last of the keys.
        let seen = 0..=keys - queries + token;
        let starts = Vec::from_iter(seen.map(|key| (key * KEY_HEADS + key_head) * HEAD_SIZE));
        let score = |&start: &usize| numbers::dot(query, &k[start..]) / (HEAD_SIZE as f64).sqrt();
        let weights = Vec::from_iter(starts.iter().map(score).map(f64::exp));
        let total: f64 = weights.iter().sum();
        for column in 0..HEAD_SIZE {
            let terms = starts.iter().zip(&weights).map(|(start, w)| w / total * v[start + column]);
            // Each probability is rounded to bf16, as is the sum, and the total may be of either kind.
            let error = 3.0 * numbers::BF16_ROUNDING * terms.clone().map(f64::abs).sum::<f64>();
            expected.push(Expected { value: terms.sum(), error });
        }
    }
    expected
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equal_scores_give_the_mean_of_the_values_that_a_head_sees() {
        let q = vec![0.0; 2 * HEADS * HEAD_SIZE];
        let v = Vec::from_iter((0..3 * KEY_HEADS * HEAD_SIZE).map(|at| (at / HEAD_SIZE) as f64));
        let expected = reference(&[q, v.clone(), v]);
        let means = expected.iter().step_by(HEAD_SIZE).map(|each| each.value.round());
        assert_eq!(Vec::from_iter(means), [1.0, 1.0, 2.0, 2.0, 2.0, 2.0, 3.0, 3.0]);
    }
}
