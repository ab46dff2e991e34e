//! An MLP that is sharded as tensor parallelism does it: the gates and ups by their output columns, and
//! the down projection by the matching rows. One all-reduce then adds the shards' results.
//!
//! Each shard is a strided view of the whole weights, so a GPU can take several. A real engine would
//! upload only each GPU's part.

use std::ops::Range;
use std::sync::Arc;
use std::thread;

use anyhow::{Result, anyhow, ensure};
use clap::Parser;
use cudarc::driver::{CudaContext, CudaSlice, CudaStream};
use cudarc::nccl::{Comm, Id, ReduceOp};
use cutlass_rs::{Gemm, MatMut, MatRef, gpu_count, half::bf16, interleave};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

const TOKENS: usize = 24;
const HIDDEN: usize = 512;
const INNER: usize = 1792;
/// Gates and ups alternate in runs of 8, and TMA needs 16 bytes, so shards are cut at multiples of 8.
const GRANULE: usize = 8;

/// Runs a sharded MLP on every GPU, and checks each one's result.
#[derive(Parser)]
struct Options {
    /// How many shards the GPUs share. The default is one each, and at least four.
    #[arg(long, value_parser = clap::value_parser!(u8).range(1..=(INNER / GRANULE) as i64))]
    shards: Option<u8>,
}

struct Mlp {
    x: Vec<bf16>,
    gate: Vec<bf16>,
    up: Vec<bf16>,
    down: Vec<bf16>,
}

fn main() -> Result<()> {
    let (Options { shards }, gpus) = (Options::parse(), gpu_count());
    if gpus == 0 {
        println!("There is no GPU, so nothing ran.");
        return Ok(());
    }
    let shards = shards.map_or(gpus.max(4), usize::from);
    let cut = |shard: usize| shard * (INNER / GRANULE) / shards * GRANULE;
    let mlp = &Mlp {
        x: noise(TOKENS * HIDDEN, 1, 1.0),
        gate: noise(INNER * HIDDEN, 2, 0.1),
        up: noise(INNER * HIDDEN, 3, 0.1),
        down: noise(HIDDEN * INNER, 4, 0.1),
    };

    // All that can fail comes before the collective, in which the other ranks would wait for ever.
    let mut partials = Vec::new();
    for rank in 0..gpus {
        let stream = CudaContext::new(rank)?.new_stream()?;
        let mine = (rank..shards).step_by(gpus).map(|shard| cut(shard)..cut(shard + 1));
        partials.push(mlp.partial_sum(&stream, mine)?);
    }
    let id = Id::new().map_err(|error| anyhow!("NCCL: {error:?}"))?;
    let results = thread::scope(|scope| {
        let reduce = |(rank, mut y): (usize, CudaSlice<bf16>)| {
            scope.spawn(move || -> Result<_> {
                let stream = y.stream().clone();
                stream.context().bind_to_thread()?;
                let nccl = |error| anyhow!("NCCL, on GPU {rank}: {error:?}");
                let comm = Comm::from_rank(stream.clone(), rank, gpus, id).map_err(nccl)?;
                comm.all_reduce_in_place(&mut y, &ReduceOp::Sum).map_err(nccl)?;
                Ok(stream.clone_dtoh(&y)?)
            })
        };
        let ranks = Vec::from_iter(partials.into_iter().enumerate().map(reduce));
        Vec::from_iter(ranks.into_iter().map(|rank| rank.join().expect("a rank does not panic")))
    });

    let expected = mlp.reference();
    for (rank, result) in results.into_iter().enumerate() {
        let squares =
            result?.into_iter().zip(&expected).map(|(got, exact)| (got.to_f32() - exact).powi(2));
        let error =
            (squares.sum::<f32>() / expected.iter().map(|exact| exact * exact).sum::<f32>()).sqrt();
        // Each shard rounds the running sum to bf16 once.
        ensure!(error < (shards as f32 + 2.0).sqrt() / 256.0, "GPU {rank} is off by {error}");
        println!(
            "GPU {rank} of {gpus}, {shards} shards: correct, {:.2}% (RMS) from the reference",
            100.0 * error
        );
    }
    Ok(())
}

impl Mlp {
    /// What these ranges of the inner dimension add to the result.
    fn partial_sum(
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
