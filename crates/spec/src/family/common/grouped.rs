//! What both grouped families have: CUTLASS's array mainloops and its group scheduler.

use crate::DataType::{Bf16, E2m1, E4m3, E5m2, F16, I8};
use crate::family::streaming::Streaming;
use crate::rules::Verdict;
use crate::{KernelSpec, Signature};

/// Whether the catalogue has one of those for this product. The streaming kernel takes int8.
pub fn has_array_mainloop(signature: Signature) -> bool {
    signature.grouped && !(signature.a == I8 && Streaming::takes(signature))
}

/// Refuses a grouped product of a type that no array mainloop takes.
pub const fn types(spec: &KernelSpec) -> Verdict {
    let signature = spec.signature();
    require!(
        !signature.grouped || matches!(signature.a, F16 | Bf16 | E4m3 | E5m2 | E2m1),
        Types about signature.a.name(),
        "this mainloop has no grouped form for @; use f16, bf16, FP8 or FP4, or no configuration for i8",
    );
    Ok(())
}

/// Refuses a grouped product, for an sm90 mainloop that has no grouped form.
pub const fn refuse(spec: &KernelSpec) -> Verdict {
    attempt!(types(spec));
    require!(
        !spec.signature().grouped,
        Grouping about spec.config().schedule.name(),
        "the @ mainloop has no grouped form; use Pingpong or Cooperative",
    );
    Ok(())
}

pub const fn check(spec: &KernelSpec) -> Verdict {
    attempt!(types(spec));
    require!(!spec.config().stream_k, StreamK, "a grouped kernel does not split K; remove StreamK");
    Ok(())
}

/// The bytes of the barriers and the scheduler's tiles, and of the TMA descriptors that warps edit.
pub const fn overhead(spec: &KernelSpec, barrier_bytes: u64, editors: u64) -> u64 {
    const DESCRIPTOR: u64 = 128;
    // The epilogue has none, and is padded to the size of one.
    let descriptors = if spec.signature().scaling.is_micro() { 5 } else { 3 };
    barrier_bytes.next_multiple_of(DESCRIPTOR) + editors * descriptors * DESCRIPTOR
}
