//! Stands in for a Blackwell GPU, with its kernels lowered to Hopper.

use std::collections::HashMap;
use std::env;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock, Mutex};

use anyhow::{Context, Result, anyhow};
use cutlass_rs::config::{Arch, ComputeCapability, KernelSpec, Target};
use cutlass_rs::internal::{StandIn, compiler};
use cutlass_rs_build::Artifact;
use cutlass_rs_emulator::{Emulator, isolate};

/// Names the folder that keeps lowered kernels between runs, where there is no target folder.
const LOWERED: &str = "CUTLASS_RS_TEST_LOWERED";

/// A B200 or an RTX 5090 with few SMs.
#[derive(Debug)]
pub struct Emulation {
    target: Target,
    /// What runs in place of any kernel. Without one, each kernel's own code is lowered.
    substitute: Option<Vec<u8>>,
}

impl Emulation {
    /// Few enough that a small problem has several waves, and enough for the largest cluster.
    pub const SM_COUNT: u32 = 16;

    pub fn faithful(arch: Arch) -> Arc<Self> {
        Arc::new(Self { target: target(arch), substitute: None })
    }

    /// `cubin` is what [`lower`] made of a variant of the one sm100 kernel that will be loaded.
    pub fn substituting(cubin: Vec<u8>) -> Arc<Self> {
        Arc::new(Self { target: Target::Sm100a, substitute: Some(cubin) })
    }
}

// SAFETY: each image is the real kernel's PTX with single instructions replaced. The planted faults
// change only what is multiplied or when, and every store still goes through D's TMA descriptor.
unsafe impl StandIn for Emulation {
    fn compute_capability(&self) -> ComputeCapability {
        self.target.compute_capability()
    }

    fn sm_count(&self) -> u32 {
        Self::SM_COUNT
    }

    fn image(&self, spec: &KernelSpec) -> Vec<u8> {
        self.substitute.clone().unwrap_or_else(|| image(spec).expect("the kernel can be lowered"))
    }

    fn encode_tiled(&self, real: usize) -> usize {
        cutlass_rs_emulator::encode_tiled(real)
    }

    fn extra_shared_bytes(&self) -> u32 {
        cutlass_rs_emulator::EXTRA_SHARED_BYTES
    }
}

/// What emulated kernels of `arch` are first compiled for.
pub fn target(arch: Arch) -> Target {
    if arch == Arch::Sm120 { Target::Sm120a } else { Target::Sm100a }
}

/// The PTX that the real kernel was assembled from.
pub fn ptx(spec: &KernelSpec) -> Result<String> {
    let unit = compiler()?.gather(&[*spec], target(spec.arch()))?.remove(0);
    isolate(&String::from_utf8(unit.read(Artifact::Ptx)?)?, &spec.to_string())
}

/// The Hopper cubin that does what `spec`'s kernel does.
pub fn image(spec: &KernelSpec) -> Result<Vec<u8>> {
    static IMAGES: LazyLock<Mutex<HashMap<KernelSpec, Vec<u8>>>> = LazyLock::new(Mutex::default);
    let images = || IMAGES.lock().expect("no holder panics");
    if let Some(image) = images().get(spec) {
        return Ok(image.clone());
    }
    let image =
        lower(&ptx(spec)?, spec.config().stream_k).with_context(|| format!("lowering {spec}"))?;
    images().insert(*spec, image.clone());
    Ok(image)
}

/// The Hopper cubin for one Blackwell kernel's PTX.
pub fn lower(ptx: &str, has_stream_k: bool) -> Result<Vec<u8>> {
    static EMULATOR: LazyLock<Result<Emulator<'_>>> = LazyLock::new(|| {
        let usual = || Path::new(env!("CARGO_TARGET_TMPDIR")).join("lowered");
        let cache = env::var_os(LOWERED).map_or_else(usual, PathBuf::from);
        Ok(Emulator::new(compiler()?.nvcc())?.with_cache(cache))
    });
    let emulator = EMULATOR.as_ref().map_err(|error| anyhow!("{error:#}"))?;
    emulator.assemble(ptx, has_stream_k)
}
