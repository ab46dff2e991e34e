//! The `tensor_parallel` example's sharding, on one GPU.

#[path = "../../examples/tensor_parallel/mlp.rs"]
mod mlp;

use libtest_mimic::Trial;
use mlp::{Mlp, shard};

use crate::backend::Backend;
use crate::rig::Rig;

pub fn trial(backend: Backend) -> Trial {
    backend.trial("automatic::four_shards_add_up_to_the_whole", None, move || {
        let (rig, mlp) = (Rig::new(backend)?, Mlp::random());
        let sum = mlp.partial_sum(&rig.stream, (0..4).map(|index| shard(index, 4)))?;
        mlp.check(&rig.stream.clone_dtoh(&sum)?, 4).map(drop)
    })
}
