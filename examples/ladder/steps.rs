//! The ladder's own kernels: each one's files, tile and needs.

use std::ops::RangeInclusive;

use cutlass_rs::Builder;
use cutlass_rs::config::{Arch, Cluster, OneSm, Sm100, Tile, TwoSm};
use cutlass_rs::custom::{CustomKernel, Source};
use cutlass_rs::half::bf16;

/// X, W, Y, M, N and K.
pub type Kernel = CustomKernel<(*const bf16, *const bf16, *mut bf16, i32, i32, i32)>;

/// Every side must be a multiple of this, since no step handles a partial tile or cluster.
pub const GRANULE: usize = 256;

/// The steps for Blackwell are the library's own kernels.
pub type OneSmStep = Sm100<OneSm, Tile<128, 256, 64>, Cluster<2, 1>>;
pub type TwoSmStep = Sm100<TwoSm, Tile<256, 256, 64>, Cluster<2, 1>>;

pub struct Step {
    pub name: &'static str,
    /// The major compute capabilities for which CuTe has its instructions.
    pub runs_on: RangeInclusive<i32>,
    arch: Arch,
    cluster: u32,
    source: fn() -> Source,
}

macro_rules! step {
    ($name:literal, $runs_on:expr, $arch:ident, <$m:literal, $n:literal, $stages:literal> x $cluster:literal, $($file:literal),+) => {
        Step {
            name: $name,
            runs_on: $runs_on,
            arch: Arch::$arch,
            cluster: $cluster,
            source: || tiled::<$m, $n, $stages, $cluster>()$(.file($file, include_str!($file)))+,
        }
    };
}

/// The numbers are the tile's M and N, its stages, and the blocks in a cluster.
pub const STEPS: [Step; 7] = [
    step!("naive", 8..=12, Sm80, <16, 16, 1> x 1, "1_naive.cu"),
    step!("tiled", 8..=12, Sm80, <128, 128, 2> x 1, "cp_async.cuh", "2_tiled.cu"),
    step!("mma", 8..=12, Sm80, <128, 128, 3> x 1, "cp_async.cuh", "mma_sync.cuh", "3_mma.cu"),
    step!("tma", 9..=10, Sm80, <128, 128, 3> x 1, "tma.cuh", "mma_sync.cuh", "4_tma.cu"),
    step!("specialized", 9..=9, Sm90, <128, 256, 4> x 1, "tma.cuh", "wgmma.cuh", "5_specialized.cu"),
    step!("persistent", 9..=9, Sm90, <128, 256, 4> x 1, "tma.cuh", "wgmma.cuh", "persistent.cuh", "6_persistent.cu"),
    step!("multicast", 9..=9, Sm90, <128, 256, 4> x 2, "tma.cuh", "wgmma.cuh", "persistent.cuh", "7_multicast.cu"),
];

/// The start of a step's source, with its tile as C++ constants.
fn tiled<const M: usize, const N: usize, const STAGES: usize, const CLUSTER: usize>() -> Source {
    const { assert!(GRANULE.is_multiple_of(CLUSTER * M) && GRANULE.is_multiple_of(N)) };
    Source::new("operands.cuh", include_str!("operands.cuh"))
        .constant("kTileM", M)
        .constant("kTileN", N)
        // One 128-byte line of shared memory, which is what the swizzle covers.
        .constant("kTileK", 64)
        .constant("kStages", STAGES)
}

impl Step {
    pub fn builder(&self) -> Builder<Kernel> {
        Kernel::builder().requires(self.arch).cluster(self.cluster, 1)
    }

    pub fn source(&self, sm_count: i32) -> Source {
        (self.source)().constant("kSms", sm_count)
    }
}
