//! The numbers that every type multiplies, and a result's errors.

use anyhow::Result;
use cutlass_rs::Shape;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use rand_distr::StandardNormal;

/// Enough elements for an RMS within a few percent, and few enough that `f64` on the host is quick.
pub const M: usize = 32;
pub const N: usize = 128;

pub struct Sample {
    pub k: usize,
    /// M×K.
    pub x: Vec<f32>,
    /// N×K.
    pub w: Vec<f32>,
    exact: Vec<f64>,
}

/// Relative RMS errors.
pub struct Errors {
    /// Against the product of the values as the type holds them.
    pub accumulation: f64,
    /// Against the product of the original numbers.
    pub total: f64,
}

pub struct Row {
    pub k: usize,
    pub ours: Errors,
    /// Or why there are none.
    pub cublaslt: Result<Errors>,
}

impl Sample {
    pub fn new(k: usize) -> Self {
        let mut numbers = SmallRng::seed_from_u64(k as u64).sample_iter::<f32, _>(StandardNormal);
        let [x, w] = [M, N].map(|rows| Vec::from_iter(numbers.by_ref().take(rows * k)));
        let exact = product(&x, &w, k);
        Self { k, x, w, exact }
    }

    pub fn shape(&self) -> Shape {
        Shape::new(M, N, self.k)
    }

    /// `held` is X and W as the type holds them.
    pub fn judge(&self, held: [Vec<f64>; 2], ours: &[f32], cublaslt: Result<Vec<f32>>) -> Row {
        let of_held = product(&held[0], &held[1], self.k);
        let errors = |y: &[f32]| Errors {
            accumulation: relative_rms(y, &of_held),
            total: relative_rms(y, &self.exact),
        };
        Row { k: self.k, ours: errors(ours), cublaslt: cublaslt.map(|y| errors(&y)) }
    }
}

/// `X·Wᵀ`.
fn product<T: Copy + Into<f64>>(x: &[T], w: &[T], k: usize) -> Vec<f64> {
    let dot = |x: &[T], w: &[T]| x.iter().zip(w).map(|(&x, &w)| x.into() * w.into()).sum();
    x.chunks(k).flat_map(|x| w.chunks(k).map(move |w| dot(x, w))).collect()
}

fn relative_rms(got: &[f32], exact: &[f64]) -> f64 {
    let errors = got.iter().zip(exact).map(|(&got, exact)| (f64::from(got) - exact).powi(2));
    f64::sqrt(errors.sum::<f64>() / exact.iter().map(|exact| exact * exact).sum::<f64>())
}
