//! GPU architectures, and the machine code that each runs.

use std::{fmt, iter};

use crate::{DataType, KernelSpec};

/// A generation of tensor-core instructions, and the kernels that are written for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Arch {
    /// Ampere and everything since: `cp.async` and `mma.sync`.
    Sm80,
    /// Hopper: `wgmma` and TMA.
    Sm90,
    /// Data-centre Blackwell: `tcgen05` and tensor memory.
    Sm100,
    /// Consumer Blackwell: an `mma.sync` that applies NVFP4 and MX scales. Other types use sm80's kernels.
    Sm120,
}

impl Arch {
    pub(crate) const fn name(self) -> &'static str {
        match self {
            Self::Sm80 => "sm80",
            Self::Sm90 => "sm90",
            Self::Sm100 => "sm100",
            Self::Sm120 => "sm120",
        }
    }

    /// Whether `mma.sync` is its fastest instruction, and so sm80's kernels are its best for most types.
    #[doc(hidden)]
    pub const fn has_only_mma_sync(self) -> bool {
        matches!(self, Self::Sm80 | Self::Sm120)
    }

    /// Those of its first target. The rules hold a kernel to these, as it has no target yet.
    pub(crate) const fn abilities(self) -> Abilities {
        match self {
            Self::Sm80 => Target::Sm80,
            Self::Sm90 => Target::Sm90a,
            Self::Sm100 => Target::Sm100a,
            Self::Sm120 => Target::Sm120a,
        }
        .abilities()
    }
}

impl fmt::Display for Arch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// What every GPU of a target can do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Abilities {
    /// The newest tensor-core instructions that its code can use.
    pub arch: Arch,
    /// Whether those multiply int8. `mma.sync` always does.
    pub has_int8_mma: bool,
    /// Whether they apply NVFP4 and MX scales.
    pub has_block_scaled_mma: bool,
    /// Whether `mma.sync` multiplies FP8. Every later instruction does.
    pub has_fp8_mma: bool,
    /// Whether there are kernels for int4 and for bits.
    pub has_packed_integers: bool,
    /// The most dynamic shared memory of a block.
    pub shared_bytes: u32,
    /// Whether blocks can form clusters.
    pub has_clusters: bool,
    /// Whether a kernel can start before the previous one ends.
    pub has_dependent_launch: bool,
}

impl Abilities {
    /// Whether these GPUs have what `spec` needs besides its architecture.
    pub const fn has_all_for(self, spec: &KernelSpec) -> bool {
        self.multiplies(spec.arch(), spec.signature().a)
            && (!spec.config().clustered_splits
                || (self.has_clusters && spec.resources().shared_bytes <= self.shared_bytes))
    }

    /// Whether the instructions of `arch` take `input` on these GPUs.
    pub const fn multiplies(self, arch: Arch, input: DataType) -> bool {
        match (arch, input) {
            _ if input.is_packed_integer() => self.has_packed_integers,
            (Arch::Sm80, _) => !input.is_fp8() || self.has_fp8_mma,
            (_, DataType::I8) => self.has_int8_mma,
            _ => true,
        }
    }
}

impl From<Arch> for Abilities {
    fn from(arch: Arch) -> Self {
        arch.abilities()
    }
}

impl From<Target> for Abilities {
    fn from(target: Target) -> Self {
        target.abilities()
    }
}

/// A device's compute capability, such as 9.0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ComputeCapability {
    /// The number before the point.
    pub major: u32,
    /// The number after the point.
    pub minor: u32,
}

impl fmt::Display for ComputeCapability {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.major, self.minor)
    }
}

/// What nvcc compiles for. Code for an `a` target runs on that one compute capability only. Other code
/// runs on any of the same major number and no lower minor one, except on Jetson Orin.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Target {
    /// Ampere. Its code also serves Ada.
    Sm80,
    /// H100, H200 and GH200.
    Sm90a,
    /// B200 and GB200.
    Sm100a,
    /// B300 and GB300. Needs CUDA 12.9.
    Sm103a,
    /// Jetson Thor. Needs CUDA 13.
    Sm110,
    /// Any consumer Blackwell, without NVFP4 and MX.
    Sm120,
    /// Jetson Orin.
    Sm87,
    /// Ada, which adds FP8 to [`Sm80`](Self::Sm80).
    Sm89,
    /// The RTX 50 series and RTX PRO Blackwell, which add NVFP4 and MX to [`Sm120`](Self::Sm120).
    Sm120a,
    /// DGX Spark, which adds the same. Needs CUDA 12.9.
    Sm121a,
}

impl Target {
    /// Every target.
    pub const ALL: &[Self] = &[
        Self::Sm80,
        Self::Sm90a,
        Self::Sm100a,
        Self::Sm103a,
        Self::Sm110,
        Self::Sm120,
        Self::Sm87,
        Self::Sm89,
        Self::Sm120a,
        Self::Sm121a,
    ];

    /// The target whose code a device runs.
    pub fn for_device(capability: ComputeCapability) -> Option<Self> {
        let targets = || Self::ALL.iter().copied();
        let serves_its_major = |target: &Self| {
            let own = target.compute_capability();
            target.arch() == Arch::Sm80 && (own.major, own.minor) == (capability.major, 0)
        };
        // A target comes after its base.
        let exact = targets().rfind(|target| target.compute_capability() == capability);
        exact.or_else(|| targets().find(serves_its_major))
    }

    /// The compute capability that this target is named for.
    pub const fn compute_capability(self) -> ComputeCapability {
        let (major, minor) = match self {
            Self::Sm80 => (8, 0),
            Self::Sm87 => (8, 7),
            Self::Sm89 => (8, 9),
            Self::Sm90a => (9, 0),
            Self::Sm100a => (10, 0),
            Self::Sm103a => (10, 3),
            Self::Sm110 => (11, 0),
            Self::Sm120 | Self::Sm120a => (12, 0),
            Self::Sm121a => (12, 1),
        };
        ComputeCapability { major, minor }
    }

    /// What every GPU of this target can do.
    #[doc(hidden)]
    pub const fn abilities(self) -> Abilities {
        let (arch, shared_kib) = match self {
            // An A100 has 163 KiB, and the other Ampere and Ada cards 99.
            Self::Sm80 | Self::Sm89 | Self::Sm120 => (Arch::Sm80, 99),
            Self::Sm87 => (Arch::Sm80, 163),
            Self::Sm110 => (Arch::Sm80, 227),
            Self::Sm90a => (Arch::Sm90, 227),
            Self::Sm100a | Self::Sm103a => (Arch::Sm100, 227),
            Self::Sm120a | Self::Sm121a => (Arch::Sm120, 99),
        };
        let is_hopper_or_later = self.compute_capability().major >= 9;
        Abilities {
            arch,
            has_int8_mma: !matches!(self, Self::Sm103a),
            has_block_scaled_mma: matches!(arch, Arch::Sm100 | Arch::Sm120),
            has_fp8_mma: is_hopper_or_later || matches!(self, Self::Sm89),
            has_packed_integers: self.compute_capability().major <= 9,
            shared_bytes: shared_kib * 1024,
            has_clusters: is_hopper_or_later,
            has_dependent_launch: is_hopper_or_later,
        }
    }

    /// The kernels that suit this target best.
    pub const fn arch(self) -> Arch {
        self.abilities().arch
    }

    /// The target that this one extends, or else itself. For any product that both can run, the two
    /// have the same kernels.
    #[doc(hidden)]
    pub const fn base(self) -> Self {
        match self {
            Self::Sm89 => Self::Sm80,
            Self::Sm120a | Self::Sm121a => Self::Sm120,
            _ => self,
        }
    }

    /// The targets whose code serves this one, best first.
    #[doc(hidden)]
    pub fn served_by(self) -> impl Iterator<Item = Self> {
        iter::once(self).chain((self.base() != self).then_some(self.base()))
    }

    /// Whether the kernels that suit this target best can take `input`.
    #[doc(hidden)]
    pub fn multiplies(self, input: DataType) -> bool {
        self.abilities().multiplies(self.arch(), input)
    }

    /// Whether kernels of `arch` compile for this target.
    pub fn runs(self, arch: Arch) -> bool {
        arch == Arch::Sm80 || arch == self.arch()
    }

    /// Whether every kernel of `other` works if it is compiled for this target, packed integers aside.
    #[doc(hidden)]
    pub fn can_stand_in_for(self, other: Self) -> bool {
        let (own, needed) = (self.abilities(), other.abilities());
        let keeps = |&input: &DataType| {
            let is_lost = |arch| needed.multiplies(arch, input) && !own.multiplies(arch, input);
            !is_lost(Arch::Sm80) && !is_lost(needed.arch)
        };
        self.runs(needed.arch)
            && DataType::ALL.iter().filter(|input| !input.is_packed_integer()).all(keeps)
            && own.shared_bytes >= needed.shared_bytes
            && own.has_clusters >= needed.has_clusters
    }
}

/// Prints nvcc's name for the target, such as `sm_90a`.
impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ComputeCapability { major, minor } = self.compute_capability();
        write!(f, "sm_{major}{minor}{}", if self.arch() == Arch::Sm80 { "" } else { "a" })
    }
}
