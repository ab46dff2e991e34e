//! How a kernel covers a problem.

use super::{Candidate, MAX_GRID_YZ, Raster, Shape};
use crate::family::Family;
use crate::{Arch, ClusterShape, KernelSpec};

/// How a call's work is divided among blocks, in the template's own M and N, which swapping exchanges.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Partition {
    /// The rows that a block loads. That can be other than its configuration's tile.
    pub rows: u32,
    /// The columns, likewise.
    pub columns: u32,
    /// The blocks that share their loads.
    pub cluster: ClusterShape,
    /// How many of those share each tile's K.
    pub splits: u32,
    /// Whether an elastic kernel's consumers take turns at whole tiles.
    pub is_pingpong: bool,
}

impl Partition {
    /// The cluster that `kernel` is launched with. The splits of K join it, if there is one.
    pub fn whole_cluster(&self, kernel: &KernelSpec) -> ClusterShape {
        let splits = if kernel.features().shares_sms { 1 } else { self.splits };
        ClusterShape { n: self.cluster.n * splits, ..self.cluster }
    }
}

/// What a partition comes to, for one problem on one device.
pub(crate) struct Tiling {
    pub partition: Partition,
    pub clusters_m: u64,
    pub clusters_n: u64,
    pub blocks_m: u64,
    pub blocks_n: u64,
    /// All of them, over the batch and the splits.
    pub blocks: u64,
    /// The share of those that have a tile. The others only complete a cluster.
    pub working: f32,
    /// Blocks that run at once.
    pub slots: u64,
    /// Steps along K in one block.
    pub steps: u64,
    /// The share of one operand's loads that lies outside it, for whichever has more.
    pub overhang: f32,
}

impl Tiling {
    pub fn new(candidate: &Candidate, partition: Partition, shape: Shape) -> Self {
        let [m, n, k, batch] = shape.for_template(&candidate.spec);
        let Partition { rows, columns, cluster, splits, .. } = partition;
        let [rows, columns, cluster_m, cluster_n] =
            [rows, columns, cluster.m, cluster.n].map(u64::from);
        let size = partition.whole_cluster(&candidate.spec).blocks();
        let clusters_n = n.div_ceil(columns * cluster_n);
        let clusters_m = m.div_ceil(rows * cluster_m);
        let (blocks_m, blocks_n) = (clusters_m * cluster_m, clusters_n * cluster_n);
        let outside = |extent: u64, blocks: u64, each: u64| {
            1.0 - extent as f32 / (blocks as f32 * each as f32)
        };
        Self {
            partition,
            clusters_m,
            clusters_n,
            blocks_m,
            blocks_n,
            blocks: [blocks_n, batch, splits.into()]
                .into_iter()
                .fold(blocks_m, u64::saturating_mul),
            working: (m.div_ceil(rows) as f32 / blocks_m.max(1) as f32)
                * (n.div_ceil(columns) as f32 / blocks_n.max(1) as f32),
            slots: (candidate.active(partition).max(1) * size).into(),
            steps: k.div_ceil((candidate.spec.config().tile.k * splits).into()),
            overhang: outside(m, blocks_m, rows).max(outside(n, blocks_n, columns)),
        }
    }

    pub fn grid_y(&self, kernel: &KernelSpec) -> u64 {
        with_family!(kernel.family(), F => F::grid_y(kernel, self))
    }

    pub fn fits_grid(&self, kernel: &KernelSpec) -> bool {
        self.grid_y(kernel) <= MAX_GRID_YZ.into()
    }

    /// The accumulators that a block finishes.
    pub fn elements(&self, kernel: &KernelSpec) -> f32 {
        kernel.config().block_rows() as f32 * self.partition.columns as f32
    }

    /// The clusters and the blocks that `raster` passes before it turns.
    pub fn along(&self, kernel: &KernelSpec, raster: Raster) -> (u64, u64) {
        match (raster == Raster::AlongM) != kernel.config().swapped {
            true => (self.clusters_m, self.blocks_m),
            false => (self.clusters_n, self.blocks_n),
        }
    }

    /// On Hopper, a product is some 10% faster if neighbouring clusters read the same tiles of the
    /// operand that is not multicast. They do not if many follow one another in their own direction.
    pub fn runs_along_cluster(&self, kernel: &KernelSpec, raster: Raster) -> bool {
        let (clusters, blocks) = self.along(kernel, raster);
        kernel.arch() == Arch::Sm90 && blocks > clusters && clusters > 2
    }

    /// How many tiles the busiest SM takes.
    pub fn waves(&self) -> u64 {
        self.blocks.div_ceil(self.slots)
    }
}
