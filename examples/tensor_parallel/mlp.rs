//! An MLP whose gates and ups are sharded by their output columns, and its down projection by the
//! matching rows. Each shard is a strided view of the whole weights, so a GPU can take several. A real
//! engine would upload only each GPU's part.

use std::ops::Range;
use std::sync::Arc;

use anyhow::{Result, ensure};
use cudarc::driver::{CudaSlice, CudaStream};
use cutlass_rs::{Gemm, MatMut, MatRef, half::bf16, interleave};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

const TOKENS: usize = 24;
const HIDDEN: usize = 512;
const INNER: usize = 1792;
/// Gates and ups alternate in runs of 8, and TMA needs 16 bytes, so shards are cut at multiples of 8.
const GRANULE: usize = 8;

pub struct Mlp {
    x: Vec<bf16>,
    gate: Vec<bf16>,
    up: Vec<bf16>,
    down: Vec<bf16>,
}

/// One of `count` shards of the inner dimension.
pub fn shard(index: usize, count: usize) -> Range<usize> {
    let cut = |index: usize| index * (INNER / GRANULE) / count * GRANULE;
    cut(index)..cut(index + 1)
}

impl Mlp {
    pub fn random() -> Self {
        Self {
            x: noise(TOKENS * HIDDEN, 1, 1.0),
            gate: noise(INNER * HIDDEN, 2, 0.1),
            up: noise(INNER * HIDDEN, 3, 0.1),
            down: noise(HIDDEN * INNER, 4, 0.1),
        }
    }

    /// What these ranges of the inner dimension add to the result.
    pub fn partial_sum(
        &self,
        stream: &Arc<CudaStream>,
        shards: impl Iterator<Item = Range<usize>>,
    ) -> Result<CudaSlice<bf16>> {
        let gated = Gemm::builder::<bf16>().gated().build(stream.context())?;
        let summing = Gemm::builder::<bf16>().with_source().build(stream.context())?;
        let [x, gate, up, down] =
            [&self.x, &self.gate, &self.up, &self.down].map(|host| stream.clone_htod(host));
        let (x, gate, up, down) = (x?, gate?, up?, down?);
        let gate_up = interleave(
            stream,
            MatRef::row_major(&gate, INNER, HIDDEN)?,
            MatRef::row_major(&up, INNER, HIDDEN)?,
        )?;
        let (mut inner, mut y) =
            (stream.alloc_zeros(TOKENS * INNER)?, stream.alloc_zeros(TOKENS * HIDDEN)?);

        for shard in shards {
            let mut inner = MatMut::row_major(&mut inner, TOKENS, INNER)?
                .submatrix(0..TOKENS, shard.clone())?;
            let gate_up = MatRef::row_major(&gate_up, 2 * INNER, HIDDEN)?
                .t()
                .submatrix(0..HIDDEN, 2 * shard.start..2 * shard.end)?;
            gated
                .matmul(MatRef::row_major(&x, TOKENS, HIDDEN)?, gate_up, inner.reborrow())
                .launch(stream)?;

            let down = MatRef::row_major(&down, HIDDEN, INNER)?.t().submatrix(shard, 0..HIDDEN)?;
            let y = MatMut::row_major(&mut y, TOKENS, HIDDEN)?;
            summing.matmul(inner.as_ref(), down, y).accumulate(1.0).launch(stream)?;
        }
        Ok(y)
    }

    /// The relative RMS error of the sum of `shards` shards, if it is within their rounding.
    pub fn check(&self, result: &[bf16], shards: usize) -> Result<f32> {
        let expected = self.reference();
        let squares =
            result.iter().zip(&expected).map(|(got, exact)| (got.to_f32() - exact).powi(2));
        let error =
            (squares.sum::<f32>() / expected.iter().map(|exact| exact * exact).sum::<f32>()).sqrt();
        // Each shard rounds the running sum to bf16 once.
        ensure!(error < (shards as f32 + 2.0).sqrt() / 256.0, "the result is off by {error}");
        Ok(error)
    }

    fn reference(&self) -> Vec<f32> {
        let dot = |a: &[f32], b: &[bf16]| a.iter().zip(b).map(|(a, b)| a * b.to_f32()).sum::<f32>();
        let token = |x: &[bf16]| {
            let x = Vec::from_iter(x.iter().map(|x| x.to_f32()));
            let swiglu = |(gate, up)| dot(&x, gate) / (1.0 + (-dot(&x, gate)).exp()) * dot(&x, up);
            let inner =
                Vec::from_iter(self.gate.chunks(HIDDEN).zip(self.up.chunks(HIDDEN)).map(swiglu));
            Vec::from_iter(self.down.chunks(INNER).map(|down| dot(&inner, down)))
        };
        self.x.chunks(HIDDEN).flat_map(token).collect()
    }
}

fn noise(len: usize, seed: u64, largest: f32) -> Vec<bf16> {
    let mut random = SmallRng::seed_from_u64(seed);
    (0..len).map(|_| bf16::from_f32(random.random_range(-largest..largest))).collect()
}
