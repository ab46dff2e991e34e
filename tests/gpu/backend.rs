//! The ways in which a kernel can be run.

use std::fs;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock};

use anyhow::Result;
use cudarc::driver::CudaContext;
use cutlass_rs::config::{Arch, ComputeCapability, KernelSpec, Target};
use cutlass_rs::internal::StandIn;
use cutlass_rs::{Builder, built_in_kernels, gpu_count};
use libtest_mimic::Trial;

use crate::kernels;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backend {
    Sm90,
    Sm100Emulated,
    Sm100,
}

/// The target of this machine's first GPU.
pub static DEVICE: LazyLock<Option<Target>> = LazyLock::new(|| {
    let (major, minor) =
        (gpu_count() > 0).then(|| CudaContext::new(0)?.compute_capability())?.ok()?;
    Target::for_device(ComputeCapability { major: major as u32, minor: minor as u32 })
});

impl Backend {
    pub const ALL: &[Self] = &[Self::Sm90, Self::Sm100Emulated, Self::Sm100];

    pub fn arch(self) -> Arch {
        if self == Self::Sm90 { Arch::Sm90 } else { Arch::Sm100 }
    }

    pub fn is_emulated(self) -> bool {
        self == Self::Sm100Emulated
    }

    pub fn is_available(self) -> bool {
        let hardware = if self == Self::Sm100 { Arch::Sm100 } else { Arch::Sm90 };
        DEVICE.is_some_and(|target| target.arch() == hardware)
    }

    /// The target that kernels are compiled for.
    pub fn target(self) -> Target {
        match (self, *DEVICE) {
            (Self::Sm90, _) => Target::Sm90a,
            (Self::Sm100, Some(Target::Sm103a)) => Target::Sm103a,
            _ => Target::Sm100a,
        }
    }

    pub fn obstacle(self, spec: &KernelSpec) -> Option<&'static str> {
        cutlass_rs_emulator::obstacle(spec).filter(|_| self.is_emulated())
    }

    /// A test that is ignored if this machine lacks the GPU, or if there is an `obstacle`.
    pub fn trial(
        self,
        name: &str,
        obstacle: Option<&str>,
        test: impl FnOnce() -> Result<()> + Send + 'static,
    ) -> Trial {
        let how = if self.is_emulated() { "emulated" } else { "native" };
        let note = obstacle.map(|reason| format!(" ({reason})")).unwrap_or_default();
        Trial::test(format!("{}_{how}::{name}{note}", self.arch()), || {
            test().map_err(|error| format!("{error:#}").into())
        })
        .with_ignored_flag(!self.is_available() || obstacle.is_some())
    }

    /// Points `builder` at `spec`, and at this backend's code for it.
    pub fn configure<G>(self, builder: Builder<G>, spec: &KernelSpec) -> Builder<G> {
        let mut builder = builder.runtime_config(spec.config());
        if !built_in_kernels()
            .any(|(name, target)| name == spec.to_string() && target == self.target())
        {
            builder = builder.precompiled(kernels::folder().join("precompiled"));
        }
        if self.is_emulated() {
            builder = builder.stand_in(Arc::new(Emulation(kernels::folder().join("emulated"))));
        }
        builder
    }
}

/// A small B200, whose kernels are the lowered cubins in a folder.
#[derive(Debug)]
pub struct Emulation(pub PathBuf);

impl Emulation {
    /// Few enough that a small problem has several waves, and enough for the largest cluster.
    pub const SM_COUNT: u32 = 16;
}

// SAFETY: each image is the real kernel's PTX with single instructions replaced. The planted faults
// change only what is multiplied or when, and every store still goes through D's TMA descriptor.
unsafe impl StandIn for Emulation {
    fn compute_capability(&self) -> ComputeCapability {
        Target::Sm100a.compute_capability()
    }

    fn sm_count(&self) -> u32 {
        Self::SM_COUNT
    }

    fn image(&self, spec: &KernelSpec) -> Vec<u8> {
        fs::read(self.0.join(format!("{spec}.cubin"))).expect("the kernel has been lowered")
    }

    fn extra_shared_bytes(&self) -> u32 {
        cutlass_rs_emulator::EXTRA_SHARED_BYTES
    }
}
