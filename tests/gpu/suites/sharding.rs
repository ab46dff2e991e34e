//! The `tensor_parallel` example's sharding, on one GPU.

use cutlass_rs_spec::catalogue;
use cutlass_rs_support::examples::tensor_parallel::{Mlp, shard};
use cutlass_rs_support::samples;

use crate::harness::backend::Backend;
use crate::harness::rig::Rig;
use crate::harness::trial::Trial;

pub fn trial(backend: Backend) -> Trial {
    let trial = backend.trial("automatic::four_shards_add_up_to_the_whole", None, move || {
        let (rig, mlp) = (Rig::new(backend)?, Mlp::random());
        let sum = mlp.partial_sum(&rig.stream, (0..4).map(|index| shard(index, 4)))?;
        mlp.check(&rig.stream.clone_dtoh(&sum)?, 4).map(drop)
    });
    let signatures = ["bf16 bf16 rcr gated", "bf16 bf16 rcr source"].map(samples::signature);
    let catalogues = signatures.map(|signature| catalogue::automatic(backend.arch(), signature));
    trial.running(catalogues.into_iter().flatten().flatten())
}
