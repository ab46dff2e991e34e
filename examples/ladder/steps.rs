//! The ladder's own kernels: each one's files, tile and needs.

use cutlass_rs::Builder;
use cutlass_rs::config::Arch;
use cutlass_rs::custom::{CustomKernel, Source};
use cutlass_rs::half::bf16;

/// X, W, Y, M, N and K.
pub type Kernel = CustomKernel<(*const bf16, *const bf16, *mut bf16, i32, i32, i32)>;

/// Every side must be a multiple of this, since no step handles a partial tile or cluster.
pub const GRANULE: usize = 256;

pub struct Step {
    pub name: &'static str,
    /// The first compute capability that has its instructions.
    pub since: i32,
    arch: Arch,
    cluster: u32,
    source: fn() -> Source,
}

macro_rules! step {
    ($name:literal, $since:literal, $arch:ident, cluster $cluster:literal, $tiled:expr, $($file:literal),+) => {
        Step {
            name: $name,
            since: $since,
            arch: Arch::$arch,
            cluster: $cluster,
            source: || $tiled()$(.file($file, include_str!($file)))+,
        }
    };
}

pub const STEPS: [Step; 7] = [
    step!("naive", 8, Sm80, cluster 1, tiled::<16, 16, 1>, "1_naive.cu"),
    step!("tiled", 8, Sm80, cluster 1, tiled::<128, 128, 2>, "cp_async.cuh", "2_tiled.cu"),
    step!("mma", 8, Sm80, cluster 1, tiled::<128, 128, 3>, "cp_async.cuh", "mma_sync.cuh", "3_mma.cu"),
    step!("tma", 9, Sm80, cluster 1, tiled::<128, 128, 3>, "tma.cuh", "mma_sync.cuh", "4_tma.cu"),
    step!("specialized", 9, Sm90, cluster 1, tiled::<128, 256, 4>, "tma.cuh", "wgmma.cuh", "5_specialized.cu"),
    step!("persistent", 9, Sm90, cluster 1, tiled::<128, 256, 4>, "tma.cuh", "wgmma.cuh", "persistent.cuh", "6_persistent.cu"),
    step!("multicast", 9, Sm90, cluster 2, tiled::<128, 256, 4>, "tma.cuh", "wgmma.cuh", "persistent.cuh", "7_multicast.cu"),
];

/// The start of a step's source, with its tile as C++ constants.
fn tiled<const M: usize, const N: usize, const STAGES: usize>() -> Source {
    const { assert!(GRANULE.is_multiple_of(M) && GRANULE.is_multiple_of(N)) };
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
