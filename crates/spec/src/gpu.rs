//! Well-known GPUs, to plan for when there is none to ask.

use crate::Target;
use crate::select::Hardware;

/// Declares the GPUs from their published figures: SMs, boost clock in MHz, memory in GB/s, L2 in MiB,
/// and each SM's shared memory in KiB.
macro_rules! gpus {
    ($($gpu:ident: $name:literal, $target:ident, $figures:expr;)+) => {
        /// A GPU that can be planned for when it is not at hand.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum Gpu {
            $(#[doc = concat!($name, ".")] $gpu),+
        }

        impl Gpu {
            /// Every such GPU.
            pub const ALL: &[Self] = &[$(Self::$gpu),+];

            const fn description(self) -> (&'static str, Target, [u32; 5]) {
                match self {
                    $(Self::$gpu => ($name, Target::$target, $figures)),+
                }
            }
        }
    };
}

gpus! {
    A100: "A100 SXM 80 GB", Sm80, [108, 1410, 2039, 40, 164];
    Rtx3090: "RTX 3090", Sm80, [82, 1695, 936, 6, 100];
    Orin: "Jetson AGX Orin 64 GB", Sm87, [16, 1300, 205, 4, 164];
    L4: "L4", Sm89, [58, 2040, 300, 48, 100];
    L40s: "L40S", Sm89, [142, 2520, 864, 96, 100];
    Rtx4090: "RTX 4090", Sm89, [128, 2520, 1008, 72, 100];
    H100: "H100 SXM", Sm90a, [132, 1980, 3352, 50, 228];
    H200: "H200 SXM", Sm90a, [132, 1980, 4800, 60, 228];
    B200: "B200", Sm100a, [148, 1965, 7700, 126, 228];
    B300: "B300", Sm103a, [148, 2032, 7700, 126, 228];
    Thor: "Jetson Thor", Sm110, [20, 1575, 273, 32, 228];
    Rtx5090: "RTX 5090", Sm120a, [170, 2407, 1792, 96, 100];
    RtxPro6000: "RTX PRO 6000 Blackwell", Sm120a, [188, 2617, 1792, 128, 100];
    DgxSpark: "DGX Spark", Sm121a, [48, 2418, 273, 24, 100];
}

impl Gpu {
    /// The one that stands for a target.
    pub const fn typical(target: Target) -> Self {
        match target {
            Target::Sm80 => Self::A100,
            Target::Sm87 => Self::Orin,
            Target::Sm89 => Self::L40s,
            Target::Sm90a => Self::H100,
            Target::Sm100a => Self::B200,
            Target::Sm103a => Self::B300,
            Target::Sm110 => Self::Thor,
            Target::Sm120 | Target::Sm120a => Self::Rtx5090,
            Target::Sm121a => Self::DgxSpark,
        }
    }

    /// What it is sold as.
    pub const fn name(self) -> &'static str {
        self.description().0
    }

    /// The target whose code it runs.
    pub const fn target(self) -> Target {
        self.description().1
    }

    /// The shared memory that the blocks on one SM divide among them.
    #[doc(hidden)]
    pub const fn shared_bytes_per_sm(self) -> u32 {
        let [.., shared_kib] = self.description().2;
        shared_kib << 10
    }

    /// The most that one block can have, as the driver keeps 1 KiB. Its target may allow less.
    #[doc(hidden)]
    pub const fn shared_bytes_per_block(self) -> u32 {
        self.shared_bytes_per_sm() - 1024
    }

    /// What the cost model knows of it.
    #[doc(hidden)]
    pub fn hardware(self) -> Hardware {
        let [sm_count, megahertz, gigabytes_per_second, l2_mib, _] = self.description().2;
        Hardware {
            sm_count,
            megahertz: megahertz as f32,
            bytes_per_microsecond: 1e3 * gigabytes_per_second as f32,
            l2_bytes: (l2_mib << 20) as f32,
        }
    }
}
