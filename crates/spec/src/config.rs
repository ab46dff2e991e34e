//! How a kernel divides its work, as a run-time value.

use crate::family::FamilyId;
use crate::{Arch, DataType, Signature};

/// The mainloop: which warps multiply, and with which instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Schedule {
    /// sm80: every warp loads and multiplies, with no TMA.
    Multistage,
    /// sm90: a producer and one consumer warpgroup, with a block for each tile.
    WarpSpecialized,
    /// sm90, persistent: two consumers alternate tiles, so one stores while the other multiplies.
    Pingpong,
    /// sm90, persistent: two consumers share each tile.
    Cooperative,
    /// sm90, for few tokens: streams the weights, and can split K across a cluster. It is always
    /// swapped, so the tile's M counts rows of the weights and its N tokens.
    Decode,
    /// sm100: each block issues its own `tcgen05.mma`.
    OneSm,
    /// sm100: a pair of blocks shares each `tcgen05.mma`, and the tile spans the pair.
    TwoSm,
    /// sm90, persistent, for a row-major A and D: each call chooses its tile, cluster and split of K. It is
    /// always swapped, and its configuration only names it.
    Elastic,
    /// sm80: every warp loads and multiplies, and operands can have any alignment. It streams the
    /// weights if the tokens are few, and can split K. It is swapped if D is row-major.
    Streaming,
    /// sm90: the same loads, which need no TMA, with `wgmma`.
    StreamingWgmma,
    /// sm100: as [`Elastic`](Self::Elastic), with `tcgen05.mma`.
    ElasticTcgen05,
    /// sm120, persistent, for NVFP4 and MX: TMA loads, and eight warps share each tile.
    BlockScaled,
    /// sm120: as [`Streaming`](Self::Streaming), for NVFP4 and MX.
    StreamingBlockScaled,
}

impl Schedule {
    pub(crate) const ALL: [Self; 13] = [
        Self::Multistage,
        Self::WarpSpecialized,
        Self::Pingpong,
        Self::Cooperative,
        Self::Decode,
        Self::OneSm,
        Self::TwoSm,
        Self::Elastic,
        Self::Streaming,
        Self::StreamingWgmma,
        Self::ElasticTcgen05,
        Self::BlockScaled,
        Self::StreamingBlockScaled,
    ];

    /// Its architecture, and its word in a name.
    const fn identity(self) -> (Arch, &'static str) {
        match self {
            Self::Multistage => (Arch::Sm80, "multistage"),
            Self::WarpSpecialized => (Arch::Sm90, "warpspecialized"),
            Self::Pingpong => (Arch::Sm90, "pingpong"),
            Self::Cooperative => (Arch::Sm90, "cooperative"),
            Self::Decode => (Arch::Sm90, "decode"),
            Self::Elastic => (Arch::Sm90, "elastic"),
            Self::Streaming => (Arch::Sm80, "streaming"),
            Self::StreamingWgmma => (Arch::Sm90, "streaming"),
            Self::ElasticTcgen05 => (Arch::Sm100, "elastic"),
            Self::OneSm => (Arch::Sm100, "1sm"),
            Self::TwoSm => (Arch::Sm100, "2sm"),
            Self::BlockScaled => (Arch::Sm120, "blockscaled"),
            Self::StreamingBlockScaled => (Arch::Sm120, "streaming"),
        }
    }

    /// The architecture that has this mainloop.
    pub const fn arch(self) -> Arch {
        self.identity().0
    }

    pub(crate) const fn name(self) -> &'static str {
        self.identity().1
    }

    /// How many blocks share a tile.
    #[doc(hidden)]
    pub const fn blocks_per_tile(self) -> u32 {
        if matches!(self, Self::TwoSm) { 2 } else { 1 }
    }
}

/// The part of the product that one step of the mainloop covers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TileShape {
    /// Rows of D.
    pub m: u32,
    /// Columns of D.
    pub n: u32,
    /// Depth of one pipeline stage.
    pub k: u32,
}

/// The blocks that run together and share their loads by multicast.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ClusterShape {
    /// Blocks along M. They share B.
    pub m: u32,
    /// Blocks along N. They share A.
    pub n: u32,
}

impl ClusterShape {
    /// The number of blocks in a cluster.
    pub const fn blocks(self) -> u32 {
        self.m.saturating_mul(self.n)
    }
}

/// A kernel configuration chosen at run time. [`KernelSpec::new`](crate::KernelSpec::new)
/// validates it.
///
/// It prints and parses as a name such as `sm90_cooperative_128x256x64_c2x1_s4_streamk`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Config {
    /// The mainloop.
    pub schedule: Schedule,
    /// The tile.
    pub tile: TileShape,
    /// The cluster.
    pub cluster: ClusterShape,
    /// The depth of the load pipeline. `None` is the most that fit in shared memory, or with no TMA,
    /// where blocks share an SM, the most up to 4.
    pub stages: Option<u32>,
    /// Whether blocks can share a tile's K range, for stream-K and split-K.
    pub stream_k: bool,
    /// Whether the kernel computes `Dᵀ = Bᵀ·Aᵀ`, so that the tile's N covers the problem's M.
    pub swapped: bool,
    /// Whether threads read C and write D themselves, so that those need no alignment.
    pub direct_store: bool,
    /// The bytes in one load of A or B, which is how those must be aligned. TMA needs 16.
    pub load_bytes: u32,
    /// Whether a streaming kernel splits K within a cluster, and not through scratch memory. That is
    /// faster, and needs Hopper or later.
    pub clustered_splits: bool,
}

impl Config {
    /// An M×N×K tile with the smallest cluster and the most stages that fit.
    pub const fn new(schedule: Schedule, m: u32, n: u32, k: u32) -> Self {
        let mut config = Self {
            schedule,
            tile: TileShape { m, n, k },
            cluster: ClusterShape { m: schedule.blocks_per_tile(), n: 1 },
            stages: None,
            stream_k: false,
            swapped: false,
            direct_store: false,
            load_bytes: 16,
            clustered_splits: false,
        };
        // What the family adds for the plainest product, it adds for all.
        let mut plain = Signature::new(DataType::F16, DataType::F16);
        with_family!(FamilyId::of(schedule, plain), F => F::normalize(&mut plain, &mut config));
        config
    }

    /// Sets [`cluster`](Self::cluster).
    pub const fn with_cluster(self, m: u32, n: u32) -> Self {
        Self { cluster: ClusterShape { m, n }, ..self }
    }

    /// Sets [`stages`](Self::stages).
    pub const fn with_stages(self, stages: u32) -> Self {
        Self { stages: Some(stages), ..self }
    }

    /// Sets [`stream_k`](Self::stream_k).
    pub const fn with_stream_k(self) -> Self {
        Self { stream_k: true, ..self }
    }

    /// Sets [`swapped`](Self::swapped).
    pub const fn with_swap(self) -> Self {
        Self { swapped: true, ..self }
    }

    /// Sets [`direct_store`](Self::direct_store).
    pub const fn with_direct_store(self) -> Self {
        Self { direct_store: true, ..self }
    }

    /// Sets [`load_bytes`](Self::load_bytes).
    pub const fn with_load_bytes(self, load_bytes: u32) -> Self {
        Self { load_bytes, ..self }
    }

    /// Sets [`clustered_splits`](Self::clustered_splits).
    pub const fn with_clustered_splits(self) -> Self {
        Self { clustered_splits: true, ..self }
    }

    /// The rows of D that one block computes.
    #[doc(hidden)]
    pub const fn block_rows(self) -> u32 {
        self.tile.m / self.schedule.blocks_per_tile()
    }

    /// The columns of B that one block stages. A 2-SM pair stages half each.
    pub(crate) const fn staged_columns(self) -> u32 {
        self.tile.n / self.schedule.blocks_per_tile()
    }
}
