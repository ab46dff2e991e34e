//! The `grid_sync` template with its own check, in clusters where the GPU has them.

use cutlass_rs::config::Arch;
use tempfile::tempdir;

use crate::harness::backend::Backend;
use crate::harness::rig::Rig;
use crate::harness::trial::Trial;

#[allow(dead_code, reason = "the test has its own context")]
#[path = "../../../examples/grid_sync.rs"]
mod grid_sync;

pub fn trial(backend: Backend) -> Option<Trial> {
    let cluster = if backend.arch() == Arch::Sm80 { 1 } else { 2 };
    let builder = move || grid_sync::Normalize::builder().cluster(cluster, 1).cooperative();
    let trial = backend.trial(&format!("cooperative::grid_sync_c{cluster}x1"), None, move || {
        let rig = Rig::new(backend)?;
        // SAFETY: the host code only returns a number.
        let kernel = unsafe { builder().build(&grid_sync::source(), &rig.context) }?;
        grid_sync::check(&kernel, &rig.stream)
    });
    let compile =
        move || Ok(builder().precompile(&grid_sync::source(), backend.target(), tempdir()?)?);
    (!backend.is_emulated()).then(|| trial.compiling(compile))
}
