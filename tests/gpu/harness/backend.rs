//! The ways in which a kernel can be run.

use std::fs;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock, RwLock};

use anyhow::Result;
use cudarc::driver::CudaContext;
use cutlass_rs::config::{Arch, ComputeCapability, KernelSpec, Signature, Target};
use cutlass_rs::internal::StandIn;
use cutlass_rs::{Builder, Epilogue, Gemm, Inputs, Layouts, Output, built_in_kernels, gpu_count};
use libtest_mimic::Trial;

use crate::harness::kernels;
use crate::harness::rig::Rig;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backend {
    Sm80,
    Sm90,
    Sm100Emulated,
    Sm100,
}

/// The target of this machine's first GPU.
pub static DEVICE: LazyLock<Option<Target>> = LazyLock::new(|| {
    let query = || CudaContext::new(0)?.compute_capability();
    // A GPU that does not work must not pass for one that is absent.
    let (major, minor) = (gpu_count() > 0).then(query)?.expect("the GPU is usable");
    Target::for_device(ComputeCapability { major: major as u32, minor: minor as u32 })
});

static GPU: RwLock<()> = RwLock::new(());

impl Backend {
    pub const ALL: &[Self] = &[Self::Sm80, Self::Sm90, Self::Sm100Emulated, Self::Sm100];

    pub fn arch(self) -> Arch {
        match self {
            Self::Sm80 => Arch::Sm80,
            Self::Sm90 => Arch::Sm90,
            Self::Sm100Emulated | Self::Sm100 => Arch::Sm100,
        }
    }

    pub fn is_emulated(self) -> bool {
        self == Self::Sm100Emulated
    }

    pub fn is_available(self) -> bool {
        DEVICE.is_some_and(|target| {
            target.runs(if self.is_emulated() { Arch::Sm90 } else { self.arch() })
        })
    }

    /// The target that kernels are compiled for, if this backend is available.
    pub fn target(self) -> Target {
        DEVICE.filter(|_| !self.is_emulated()).unwrap_or(Target::Sm100a)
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
        self.labelled(name, obstacle, || {
            let _shared = GPU.read();
            test()
        })
    }

    /// A test of a `Gemm` that has no configuration, if this backend is tested with its signature.
    pub fn automatic_trial(
        self,
        name: &str,
        signature: Signature,
        test: impl FnOnce(&Rig) -> Result<()> + Send + 'static,
    ) -> Option<Trial> {
        let obstacle =
            kernels::automatic(self.arch(), signature)?.iter().find_map(|spec| self.obstacle(spec));
        Some(self.trial(&format!("automatic::{name}"), obstacle, move || test(&Rig::new(self)?)))
    }

    /// A test that runs while no other does.
    pub fn solo_trial(
        self,
        name: &str,
        obstacle: Option<&str>,
        test: impl FnOnce() -> Result<()> + Send + 'static,
    ) -> Trial {
        self.labelled(name, obstacle, || {
            let _alone = GPU.write();
            test()
        })
    }

    fn labelled(
        self,
        name: &str,
        obstacle: Option<&str>,
        test: impl FnOnce() -> Result<()> + Send + 'static,
    ) -> Trial {
        // sm80 kernels run on any GPU, but a GPU that has better ones does not choose them.
        let is_outclassed = name.starts_with("automatic")
            && DEVICE.is_some_and(|target| self == Self::Sm80 && target.arch() != Arch::Sm80);
        let how = if self.is_emulated() { "emulated" } else { "native" };
        let note = obstacle.map(|reason| format!(" ({reason})")).unwrap_or_default();
        Trial::test(format!("{}_{how}::{name}{note}", self.arch()), || {
            test().map_err(|error| format!("{error:#}").into())
        })
        .with_ignored_flag(!self.is_available() || is_outclassed || obstacle.is_some())
    }

    /// Points `builder` at `spec`, and at this backend's code for it.
    pub fn configure<I: Inputs, D, L, E>(
        self,
        builder: Builder<Gemm<I, D, L, E>>,
        spec: &KernelSpec,
    ) -> Builder<Gemm<I, D, L, E>> {
        self.supply(builder.runtime_config(spec.config()), &[*spec])
    }

    /// Points `builder`, which has no configuration, at this backend's code.
    pub fn automatic<I: Inputs, D: Output, L: Layouts, E: Epilogue>(
        self,
        builder: Builder<Gemm<I, D, L, E>>,
    ) -> Builder<Gemm<I, D, L, E>> {
        let specs = kernels::automatic(self.arch(), Gemm::<I, D, L, E>::SIGNATURE);
        self.supply(builder, &specs.expect("the signature is among those under test"))
    }

    /// Points `builder` at this backend's code for `specs`.
    pub fn supply<G>(self, mut builder: Builder<G>, specs: &[KernelSpec]) -> Builder<G> {
        let is_built_in = |spec: &KernelSpec| {
            built_in_kernels().any(|kernel| kernel == (&spec.to_string(), self.target()))
        };
        if !specs.iter().all(is_built_in) {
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

    fn encode_tiled(&self, real: usize) -> usize {
        cutlass_rs_emulator::encode_tiled(real)
    }

    fn extra_shared_bytes(&self) -> u32 {
        cutlass_rs_emulator::EXTRA_SHARED_BYTES
    }
}
