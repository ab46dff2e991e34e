//! GPU architectures, and the machine code that each runs.

use std::fmt;

use crate::DataType;

/// A family of CUTLASS kernels.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Arch {
    /// Ampere and everything since: `cp.async` and `mma.sync`.
    Sm80,
    /// Hopper: `wgmma` and TMA.
    Sm90,
    /// Data-centre Blackwell: `tcgen05` and tensor memory.
    Sm100,
}

impl fmt::Display for Arch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Sm80 => "sm80",
            Self::Sm90 => "sm90",
            Self::Sm100 => "sm100",
        })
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

/// What nvcc compiles for. Code for an `a` target runs on that one compute capability only, and
/// other code on any of the same major number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Target {
    /// Ampere and Ada.
    Sm80,
    /// H100, H200 and GH200.
    Sm90a,
    /// B200 and GB200.
    Sm100a,
    /// B300 and GB300. Needs CUDA 12.9.
    Sm103a,
    /// Jetson Thor. Needs CUDA 13.
    Sm110,
    /// Consumer Blackwell.
    Sm120,
}

impl Target {
    /// Every target.
    pub const ALL: &[Self] =
        &[Self::Sm80, Self::Sm90a, Self::Sm100a, Self::Sm103a, Self::Sm110, Self::Sm120];

    /// The target whose code a device runs.
    pub fn for_device(capability: ComputeCapability) -> Option<Self> {
        Self::ALL.iter().copied().find(|target| match target.arch() {
            Arch::Sm80 => target.compute_capability().major == capability.major,
            _ => target.compute_capability() == capability,
        })
    }

    /// The compute capability that this target is named for.
    pub const fn compute_capability(self) -> ComputeCapability {
        let (major, minor) = match self {
            Self::Sm80 => (8, 0),
            Self::Sm90a => (9, 0),
            Self::Sm100a => (10, 0),
            Self::Sm103a => (10, 3),
            Self::Sm110 => (11, 0),
            Self::Sm120 => (12, 0),
        };
        ComputeCapability { major, minor }
    }

    /// The family of kernels that suits this target best.
    pub const fn arch(self) -> Arch {
        match self {
            Self::Sm80 | Self::Sm110 | Self::Sm120 => Arch::Sm80,
            Self::Sm90a => Arch::Sm90,
            Self::Sm100a | Self::Sm103a => Arch::Sm100,
        }
    }

    /// Whether the target's tensor cores take the types that its architecture's do. B300's lack int8.
    #[doc(hidden)]
    pub fn multiplies(self, input: DataType) -> bool {
        (self, input) != (Self::Sm103a, DataType::I8)
    }

    /// Whether kernels of `arch` compile for this target.
    pub fn runs(self, arch: Arch) -> bool {
        arch == Arch::Sm80 || arch == self.arch()
    }
}

/// Prints nvcc's name for the target, such as `sm_90a`.
impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ComputeCapability { major, minor } = self.compute_capability();
        write!(f, "sm_{major}{minor}{}", if self.arch() == Arch::Sm80 { "" } else { "a" })
    }
}
