//! A layer's activations, and its results in f64.

use cutlass_rs::half::bf16;
use rand::RngExt;

use super::numbers::{self, BF16_ROUNDING, Expected};

/// The rows of one weight: a plain layer's, a gate's, an up's or an expert's.
pub const N: usize = 512;
pub const K: usize = 512;
pub const EXPERTS: usize = 4;
/// Tokens repeat after this many, so that a long call costs the host little. No tile is a multiple of it.
const PERIOD: usize = 37;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// By the first weight.
    Plain,
    /// SwiGLU, by the first two.
    Gated,
    /// By them all.
    Grouped,
}

impl Kind {
    /// How many weights it has.
    pub fn weights(self) -> usize {
        match self {
            Self::Plain => 1,
            Self::Gated => 2,
            Self::Grouped => EXPERTS,
        }
    }
}

pub struct Reference {
    kind: Kind,
    tokens: Vec<bf16>,
    /// Each token's product with each row of the weights.
    sums: Vec<Vec<Expected>>,
}

impl Reference {
    /// `rows` are those of each weight after the one before.
    pub fn new(kind: Kind, rows: &[Vec<f64>]) -> Self {
        // Every format holds a row of 0 and ±2ⁿ exactly, so quantizing it adds no error.
        let mut random = numbers::random();
        let element = |at: usize| random.random_range(-1..=1) as f32 / (1 << (at / K % 3)) as f32;
        let tokens = Vec::from_iter((0..PERIOD * K).map(element).map(bf16::from_f32));
        let sums = |token: &[f64]| rows.iter().map(|row| sum(token, row)).collect();
        Self { kind, sums: numbers::widen(&tokens).chunks(K).map(sums).collect(), tokens }
    }

    pub fn activations(&self, tokens: usize) -> Vec<bf16> {
        self.tokens.iter().copied().cycle().take(tokens * K).collect()
    }

    pub fn results(&self, tokens: usize) -> Vec<Expected> {
        let result = |at: usize| {
            let (token, column) = (at / N, at % N);
            let sum = |weight: usize| self.sums[token % PERIOD][weight * N + column];
            let Expected { value, error } = match self.kind {
                Kind::Plain => sum(0),
                Kind::Gated => swiglu(sum(0), sum(1)),
                Kind::Grouped => sum(offsets(tokens).partition_point(|&start| start <= token) - 1),
            };
            Expected { value, error: error + BF16_ROUNDING * (value.abs() + error) }
        };
        (0..tokens * N).map(result).collect()
    }
}

/// Where each expert's tokens start. The second has none.
pub fn offsets(tokens: usize) -> [usize; EXPERTS + 1] {
    [0, tokens / 4, tokens / 4, tokens * 2 / 3, tokens]
}

/// A quantized weight may be rounded to bf16. That is more than any accumulator loses.
fn sum(token: &[f64], row: &[f64]) -> Expected {
    let magnitude: f64 = token.iter().zip(row).map(|(x, w)| (x * w).abs()).sum();
    Expected { value: numbers::dot(token, row), error: BF16_ROUNDING * magnitude }
}

fn swiglu(gate: Expected, up: Expected) -> Expected {
    let silu = gate.value / (1.0 + (-gate.value).exp());
    // SiLU's slope is at most 1.1.
    let error = 1.1 * gate.error * (up.value.abs() + up.error) + silu.abs() * up.error;
    Expected { value: silu * up.value, error }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_meets_its_own_expert() {
        // Each row of expert `e` picks one element, and multiplies it by `e + 1`.
        let row = |row: usize| {
            Vec::from_iter((0..K).map(|k| if k == row % N { 1 + row / N } else { 0 } as f64))
        };
        let reference = Reference::new(Kind::Grouped, &Vec::from_iter((0..EXPERTS * N).map(row)));
        let (x, y) = (numbers::widen(&reference.activations(48)), reference.results(48));
        for (token, factor) in [(0, 1.0), (11, 1.0), (12, 3.0), (31, 3.0), (32, 4.0), (47, 4.0)] {
            assert!((0..N).all(|at| y[token * N + at].value == factor * x[token * K + at]));
        }
        assert!(x.contains(&-0.25) && x.contains(&1.0));
    }
}
