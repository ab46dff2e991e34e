//! The ways in which a kernel can be run.

use std::sync::{LazyLock, RwLock};
use std::{env, iter};

use anyhow::Result;
use cudarc::driver::CudaContext;
use cutlass_rs::config::{Arch, ComputeCapability, KernelSpec, Signature, Target};
use cutlass_rs::{Builder, Epilogue, Gemm, Inputs, Layouts, Storable, gpu_count};

use super::emulation::{self, Emulation};
use super::kernels;
use super::rig::Rig;
use super::trial::Trial;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backend {
    Sm80,
    Sm90,
    Sm100Emulated,
    Sm100,
    Sm120Emulated,
    Sm120,
}

/// The flag with which the tests' kernels are only compiled.
pub const PREPARE: &str = "--prepare";

/// The target of this machine's first GPU. A machine that has none prepares for Hopper.
pub static DEVICE: LazyLock<Option<Target>> = LazyLock::new(|| {
    if gpu_count() == 0 && env::args().any(|word| word == PREPARE) {
        return Some(Target::Sm90a);
    }
    let query = || CudaContext::new(0)?.compute_capability();
    // A GPU that does not work must not pass for one that is absent.
    let (major, minor) = (gpu_count() > 0).then(query)?.expect("the GPU is usable");
    Target::for_device(ComputeCapability { major: major as u32, minor: minor as u32 })
});

static GPU: RwLock<()> = RwLock::new(());

impl Backend {
    pub const ALL: &[Self] = &[
        Self::Sm80,
        Self::Sm90,
        Self::Sm100Emulated,
        Self::Sm100,
        Self::Sm120Emulated,
        Self::Sm120,
    ];

    pub fn arch(self) -> Arch {
        match self {
            Self::Sm80 => Arch::Sm80,
            Self::Sm90 => Arch::Sm90,
            Self::Sm100Emulated | Self::Sm100 => Arch::Sm100,
            Self::Sm120Emulated | Self::Sm120 => Arch::Sm120,
        }
    }

    pub fn is_emulated(self) -> bool {
        matches!(self, Self::Sm100Emulated | Self::Sm120Emulated)
    }

    pub fn is_available(self) -> bool {
        DEVICE.is_some_and(|target| {
            target.runs(if self.is_emulated() { Arch::Sm90 } else { self.arch() })
        })
    }

    /// The target that kernels are compiled for, if this backend is available.
    pub fn target(self) -> Target {
        DEVICE.filter(|_| !self.is_emulated()).unwrap_or(emulation::target(self.arch()))
    }

    pub fn obstacle(self, spec: &KernelSpec) -> Option<&'static str> {
        if self.is_emulated() {
            return cutlass_rs_emulator::obstacle(spec);
        }
        let has_type = self.target().abilities().has_all_for(spec);
        (self.is_available() && !has_type).then_some("this GPU lacks the type, or clusters")
    }

    /// `spec`, or if it must be, that with a direct store or a stage fewer. The test's name shows which.
    pub fn nearest(self, spec: KernelSpec) -> KernelSpec {
        let (direct, fewer) = (spec.config().with_direct_store(), spec.stages() - 1);
        let others = [spec.config().with_stages(fewer), direct, direct.with_stages(fewer)];
        let legal = others.into_iter().flat_map(|other| KernelSpec::new(spec.signature(), other));
        iter::once(spec).chain(legal).find(|one| self.obstacle(one).is_none()).unwrap_or(spec)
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

    /// A test of one kernel, which is named for its suite and for that kernel.
    pub fn kernel_trial(
        self,
        suite: &str,
        spec: KernelSpec,
        test: impl FnOnce() -> Result<()> + Send + 'static,
    ) -> Trial {
        self.trial(&format!("{suite}::{spec}"), self.obstacle(&spec), test).running([spec])
    }

    /// A test of a `Gemm` that has no configuration, if this backend is tested with its signature.
    pub fn automatic_trial(
        self,
        name: &str,
        signature: Signature,
        test: impl FnOnce(&Rig) -> Result<()> + Send + 'static,
    ) -> Option<Trial> {
        let specs = kernels::automatic(self.arch(), signature)?;
        let obstacle = specs.iter().find_map(|spec| self.obstacle(spec));
        let test = move || test(&Rig::new(self)?);
        Some(self.trial(&format!("automatic::{name}"), obstacle, test).running(specs))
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
        let how = if self.is_emulated() { "emulated" } else { "native" };
        let note = obstacle.map(|reason| format!(" ({reason})")).unwrap_or_default();
        let test =
            libtest_mimic::Trial::test(format!("{}_{how}::{name}{note}", self.arch()), || {
                test().map_err(|error| format!("{error:#}").into())
            })
            .with_ignored_flag(!self.is_available() || obstacle.is_some());
        Trial { test, backend: self, kernels: Vec::new(), compile: None }
    }

    /// Points `builder` at `spec`, and at this backend's code for it.
    pub fn configure<I: Inputs, D, L, E>(
        self,
        builder: Builder<Gemm<I, D, L, E>>,
        spec: &KernelSpec,
    ) -> Builder<Gemm<I, D, L, E>> {
        self.emulate(builder.runtime_config(spec.config()))
    }

    /// Has `builder` choose among this backend's kernels, even on a GPU that has better ones.
    pub fn supply<I: Inputs, D: Storable, L: Layouts, E: Epilogue>(
        self,
        builder: Builder<Gemm<I, D, L, E>>,
    ) -> Builder<Gemm<I, D, L, E>> {
        match (self, *DEVICE) {
            (Self::Sm80, Some(Target::Sm90a)) => builder.restricted_to(Target::Sm89),
            (Self::Sm80, Some(device)) if device.arch() == Arch::Sm100 => {
                builder.restricted_to(Target::Sm120)
            }
            _ => self.emulate(builder),
        }
    }

    pub fn emulate<G>(self, builder: Builder<G>) -> Builder<G> {
        if self.is_emulated() {
            builder.stand_in(Emulation::faithful(self.arch()))
        } else {
            builder
        }
    }
}
