//! The tile against the groups along K that are scaled or promoted together.

use super::{Verdict, is_multiple_up_to, nearest_multiple};
use crate::{Arch, KernelSpec, Schedule};

pub(super) const fn check(spec: &KernelSpec) -> Verdict {
    match spec.arch() {
        Arch::Sm90 if spec.promotes() => promotion(spec),
        Arch::Sm100 if spec.signature().scaling.group().is_some() => {
            let (k, line) = (spec.config().tile.k, spec.signature().a.per_line());
            require!(
                k == line,
                TileK,
                "a stage with scales along K is # deep, not #; use #",
                line,
                k,
                line
            );
            if spec.is_blockwise() { blockwise(spec) } else { microscaled(spec) }
        }
        _ => Ok(()),
    }
}

const fn promotion(spec: &KernelSpec) -> Verdict {
    let config = spec.config();
    require!(
        config.tile.k.is_multiple_of(128),
        TileK,
        "accurate FP8 sums are promoted every 128 elements, which do not make #; use #",
        config.tile.k,
        config.tile.k.next_multiple_of(128),
    );
    require!(
        !spec.is_blockwise() || !matches!(config.schedule, Schedule::WarpSpecialized),
        Scales,
        "the warpspecialized mainloop has no warp to load blockwise scales; use Cooperative",
    );
    Ok(())
}

const fn blockwise(spec: &KernelSpec) -> Verdict {
    let (tokens, channels) = spec.tokens_and_channels();
    require!(
        channels == 128,
        Scales,
        "on sm100 a block takes the 128 columns of B that share a scale, not #; use a tile N of \
         128, or with Swapped 128 rows a block",
        channels,
    );
    require!(
        matches!(tokens, 16 | 32 | 64 | 128),
        Scales,
        "a block's totals for # rows of A do not suit its registers; use a tile N of 16, 32, 64 or 128",
        tokens,
    );
    require!(
        tokens >= 32 || !spec.signature().grouped,
        Scales,
        "a grouped kernel's warp loads the scales of 32 rows of A at a time, not #; use a tile N of 32",
        tokens,
    );
    Ok(())
}

const fn microscaled(spec: &KernelSpec) -> Verdict {
    let config = spec.config();
    require!(
        config.block_rows() == 128,
        TileM,
        "an instruction that applies scales has 128 rows a block, so # is no tile M; use #",
        config.tile.m,
        128 * config.schedule.blocks_per_tile(),
    );
    require!(
        is_multiple_up_to(config.tile.n, 64, 256),
        TileN,
        "an instruction that applies scales takes a multiple of 64 columns, not #; use #",
        config.tile.n,
        nearest_multiple(config.tile.n, 64, 256),
    );
    require!(
        config.cluster.m <= 4 && config.cluster.n <= 4,
        ClusterSize,
        "a tile's scales split between at most 4 blocks, so #x# is too large; use sides up to 4",
        config.cluster.m,
        config.cluster.n,
    );
    Ok(())
}
