//! Tensor parallelism: each GPU computes its shards of an MLP, and one all-reduce adds their results.

mod mlp;

use std::thread;

use anyhow::{Result, anyhow, ensure};
use clap::Parser;
use cudarc::driver::{CudaContext, CudaSlice};
use cudarc::nccl::{self, Comm, Id, ReduceOp};
use cutlass_rs::{gpu_count, half::bf16};
use mlp::{Mlp, shard};

/// Runs a sharded MLP on every GPU, and checks each one's result.
#[derive(Parser)]
struct Options {
    /// How many shards the GPUs share. The default is one each, and at least four.
    #[arg(long, value_parser = clap::value_parser!(u8).range(1..=128))]
    shards: Option<u8>,
}

fn main() -> Result<()> {
    let (Options { shards }, gpus) = (Options::parse(), gpu_count());
    if gpus == 0 {
        println!("There is no GPU, so nothing ran.");
        return Ok(());
    }
    // SAFETY: NCCL's initializers are meant to run when it is loaded.
    let is_present = unsafe { nccl::sys::is_culib_present() };
    ensure!(is_present, "libnccl.so was not found; install NCCL, or add it to LD_LIBRARY_PATH");
    let (mlp, shards) = (Mlp::random(), shards.map_or(gpus.max(4), usize::from));

    // The products come before any collective, in which the other ranks would wait for one that failed.
    let mut partials = Vec::new();
    for rank in 0..gpus {
        let mine = (rank..shards).step_by(gpus).map(|index| shard(index, shards));
        partials.push(mlp.partial_sum(&CudaContext::new(rank)?.new_stream()?, mine)?);
    }
    let id = Id::new().map_err(|error| anyhow!("NCCL: {error:?}"))?;
    thread::scope(|scope| {
        let start = |(rank, y)| scope.spawn(move || all_reduce(y, rank, gpus, id));
        let ranks = Vec::from_iter(partials.into_iter().enumerate().map(start));
        for (rank, thread) in ranks.into_iter().enumerate() {
            let error =
                100.0 * mlp.check(&thread.join().expect("a rank does not panic")?, shards)?;
            println!(
                "GPU {rank} of {gpus}, {shards} shards: correct, {error:.2}% (RMS) from the reference"
            );
        }
        Ok(())
    })
}

/// Every rank calls this at the same time, each on its own thread.
fn all_reduce(mut y: CudaSlice<bf16>, rank: usize, ranks: usize, id: Id) -> Result<Vec<bf16>> {
    let stream = y.stream().clone();
    stream.context().bind_to_thread()?;
    let named = |error| anyhow!("NCCL, on GPU {rank}: {error:?}");
    let comm = Comm::from_rank(stream.clone(), rank, ranks, id).map_err(named)?;
    comm.all_reduce_in_place(&mut y, &ReduceOp::Sum).map_err(named)?;
    Ok(stream.clone_dtoh(&y)?)
}
