//! The same layer in plain `f32` arithmetic.

use cutlass_rs::half::bf16;

use crate::{EXPERTS, HIDDEN, INTERMEDIATE, TOP};

/// One token's result. Its logits are the GPU's, since rounding them otherwise could change its experts.
pub fn token(x: &[bf16], logits: &[bf16], [gate, up, down]: [&[bf16]; 3]) -> Vec<f32> {
    let x: Vec<f32> = x.iter().map(|x| x.to_f32()).collect();
    let logit = |expert: usize| logits[expert].to_f32();
    let mut ranked = Vec::from_iter(0..EXPERTS);
    ranked.sort_by(|&a, &b| logit(b).total_cmp(&logit(a)));
    let total: f32 = ranked[..TOP].iter().map(|&expert| logit(expert).exp()).sum();

    let mut y = vec![0.0; HIDDEN];
    for &expert in &ranked[..TOP] {
        let linear = |stack: &[bf16], input: &[f32]| -> Vec<f32> {
            let weight = &stack[expert * INTERMEDIATE * HIDDEN..][..INTERMEDIATE * HIDDEN];
            let dot = |row: &[bf16]| row.iter().zip(input).map(|(w, x)| w.to_f32() * x).sum();
            weight.chunks(input.len()).map(dot).collect()
        };
        let pairs = linear(gate, &x).into_iter().zip(linear(up, &x));
        let activations: Vec<_> =
            pairs.map(|(gate, up)| gate / (1.0 + (-gate).exp()) * up).collect();
        for (y, output) in y.iter_mut().zip(linear(down, &activations)) {
            *y += logit(expert).exp() / total * output;
        }
    }
    y
}
