//! The sm80 kernels, which come in a few tiles.

use super::Verdict;
use crate::{DataType, KernelSpec};

pub(super) const fn check(spec: &KernelSpec) -> Verdict {
    let (config, input) = (spec.config(), spec.signature().a);
    let (tile, depth) = (config.tile, depth(input));
    let side = if tile.m > 64 && !matches!(input, DataType::F64) { 128 } else { 64 };
    require!(
        tile.m == side && tile.n == side,
        TileM,
        "an sm80 tile is 64x64 or, except for f64, 128x128, not #x#; use #x#",
        tile.m,
        tile.n,
        side,
        side,
    );
    require!(tile.k == depth, TileK about input.name(), "an sm80 stage of @ is not # deep; use #", tile.k, depth);
    require!(
        config.cluster.m == 1 && config.cluster.n == 1,
        ClusterSize,
        "sm80 has no clusters, so #x# is too many blocks; use 1x1",
        config.cluster.m,
        config.cluster.n,
    );
    require!(
        config.load_bytes.is_power_of_two() && config.load_bytes >= input.bytes() && config.load_bytes <= 16,
        Alignment about input.name(),
        "a load of @ is a power of two from # to 16 bytes, not #; use 16",
        input.bytes(), config.load_bytes,
    );
    let stages = spec.stages();
    require!(
        config.load_bytes >= 4 || stages == 2,
        Stages,
        "loads under 4 bytes pass through registers, which hold no # stages; use 2",
        stages,
    );
    require!(
        config.load_bytes < 4 || stages >= 3,
        Stages,
        "cp.async needs more than # stages; use 3 or 4",
        stages
    );
    Ok(())
}

/// The tile K that CUTLASS's shared-memory layouts for this type are made for.
pub(crate) const fn depth(input: DataType) -> u32 {
    match input {
        DataType::Tf32 | DataType::F64 => 16,
        DataType::F32 => 8,
        _ => 32,
    }
}
