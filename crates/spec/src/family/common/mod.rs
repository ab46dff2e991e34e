//! What several families are built from.

pub(super) mod collective;
pub(super) mod expansion;
pub(super) mod grouped;
pub(super) mod wgmma;

use crate::{Config, Schedule, Signature};

/// Makes a configuration whose tile K is a number of 128-byte swizzle spans.
pub(super) fn tiles(signature: Signature) -> impl Fn(Schedule, u32, u32, u32) -> Config {
    move |schedule, m, n, spans| Config::new(schedule, m, n, spans * signature.a.per_span())
}
