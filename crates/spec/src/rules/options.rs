//! A configuration's options against the family and each other.

use super::Verdict;
use crate::{KernelSpec, Order};

pub(crate) const fn check(spec: &KernelSpec) -> Verdict {
    let (config, features) = (spec.config(), spec.features());
    require!(
        !config.stream_k || features.has_stream_k,
        StreamK about config.schedule.name(),
        "the @ mainloop has no stream-K scheduler; use Cooperative",
    );
    require!(
        config.load_bytes == 16 || !features.uses_tma,
        Alignment,
        "TMA loads 16 aligned bytes at a time, not #; use 16, or an Sm80 configuration",
        config.load_bytes,
    );
    require!(
        !(config.stream_k && config.direct_store),
        StreamK,
        "a direct store is not offered with stream-K; remove one of them",
    );
    require!(
        !config.clustered_splits || (features.splits_k && !features.uses_tma),
        ClusterSize,
        "only a streaming kernel that is not grouped chooses how it splits K; remove clustered",
    );
    let signature = spec.signature();
    require!(
        !config.stream_k || !(signature.gated || signature.scaling.group().is_some()),
        StreamK,
        "stream-K is not offered with gating or with scales along K; remove StreamK",
    );
    if signature.gated {
        require!(
            matches!(signature.d_order, Order::RowMajor),
            Gating,
            "a gated product has a row-major D; use such a D",
        );
        require!(
            !config.swapped || features.gates_when_swapped,
            Gating about config.schedule.name(),
            "the @ mainloop gates only along its tile's N; remove Swapped, or use Decode",
        );
    }
    Ok(())
}
