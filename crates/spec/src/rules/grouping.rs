//! What the array mainloops lack.

use super::Verdict;
use crate::DataType::{Bf16, E2m1, E4m3, E5m2, F16};
use crate::{Arch, KernelSpec};

pub(super) const fn check(spec: &KernelSpec) -> Verdict {
    let (config, signature) = (spec.config(), spec.signature());
    if !signature.grouped {
        return Ok(());
    }
    require!(
        matches!(signature.a, F16 | Bf16 | E4m3 | E5m2 | E2m1),
        Types about signature.a.name(),
        "there is no grouped kernel for @; use f16, bf16, FP8 or FP4",
    );
    require!(
        !matches!(spec.arch(), Arch::Sm80),
        Types,
        "only sm90 and sm100 have grouped kernels; use one of those",
    );
    require!(
        config.schedule.is_persistent() || matches!(spec.arch(), Arch::Sm100),
        Grouping about config.schedule.name(),
        "the @ mainloop has no grouped form; use Pingpong or Cooperative",
    );
    require!(!config.stream_k, StreamK, "a grouped kernel does not split K; remove StreamK");
    Ok(())
}
