//! Making inputs, and comparing results with f64.

use anyhow::{Result, bail};
use cutlass_rs::half::bf16;
use rand::{RngExt, SeedableRng};

pub type Random = rand::rngs::Xoshiro256PlusPlus;

/// The most that rounding to bf16 changes a number, as a share of it.
pub const BF16_ROUNDING: f64 = 1.0 / 256.0;

/// A result in f64, and how far from it the GPU's may be.
#[derive(Clone, Copy)]
pub struct Expected {
    pub value: f64,
    pub error: f64,
}

/// Every run draws the same numbers, so that a report can be reproduced.
pub fn random() -> Random {
    Random::seed_from_u64(0)
}

pub fn uniform(random: &mut Random, count: usize, largest: f32) -> Vec<bf16> {
    (0..count).map(|_| bf16::from_f32(random.random_range(-largest..largest))).collect()
}

pub fn widen(numbers: &[bf16]) -> Vec<f64> {
    numbers.iter().map(|number| number.to_f64()).collect()
}

pub fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

/// The largest error of a matrix with `cols` columns, as a share of what is allowed.
pub fn compare(found: &[bf16], expected: &[Expected], cols: usize, call: &str) -> Result<f64> {
    assert_eq!(found.len(), expected.len());
    let share = |at: usize| {
        let Expected { value, error } = expected[at];
        (found[at].to_f64() - value).abs() / error.max(f64::MIN_POSITIVE)
    };
    let mut wrong = (0..found.len()).filter(|&at| share(at).is_nan() || share(at) > 1.0);
    if let Some(at) = wrong.next() {
        bail!(
            "with {call}, {} of {} results are wrong. Row {}, column {} is {}, and not {:.5} ± {:.5}",
            wrong.count() + 1,
            found.len(),
            at / cols,
            at % cols,
            found[at],
            expected[at].value,
            expected[at].error,
        );
    }
    Ok((0..found.len()).map(share).fold(0.0, f64::max))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_result_that_is_too_far_or_was_never_written_is_named() {
        let expected = [Expected { value: 1.0, error: 0.5 }; 4];
        let compare = |found: [f32; 4]| compare(&found.map(bf16::from_f32), &expected, 2, "this");
        assert_eq!(compare([1.0, 1.25, 1.0, 1.0]).unwrap(), 0.5);
        assert_eq!(
            compare([1.0, 1.0, f32::NAN, 2.0]).unwrap_err().to_string(),
            "with this, 2 of 4 results are wrong. Row 1, column 0 is NaN, and not 1.00000 ± 0.50000"
        );
    }
}
