//! A kernel on a device.

use super::{Partition, Shape};
use crate::family::{Family, Work};
use crate::{ClusterShape, KernelSpec};

/// No GPU schedules more blocks in a cluster.
const MOST_SPLITS: usize = 16;

/// A kernel, and how much of it the device runs at once.
#[derive(Clone, Copy, Debug)]
pub struct Candidate {
    /// The kernel.
    pub spec: KernelSpec,
    /// At index `i`, how many clusters fit, at one block an SM, if each is `i + 1` times as large as
    /// the configuration's.
    pub clusters: [u32; MOST_SPLITS],
}

impl Candidate {
    /// `count` says how many clusters of a shape fit.
    ///
    /// # Errors
    /// Those of `count`.
    pub fn new<E>(
        spec: KernelSpec,
        mut count: impl FnMut(ClusterShape) -> Result<u32, E>,
    ) -> Result<Self, E> {
        let (cluster, largest) =
            (spec.config().cluster, with_family!(spec.family(), F => F::LARGEST_CLUSTER));
        let most = if spec.features().splits_in_cluster { largest / cluster.blocks() } else { 1 };
        let mut clusters = [0; MOST_SPLITS];
        for (times, slot) in (1..=most).zip(&mut clusters) {
            *slot = count(ClusterShape { n: cluster.n * times, ..cluster })?;
        }
        Ok(Self { spec, clusters })
    }

    /// How many clusters of this many blocks run at once. Zero if the kernel has no such cluster.
    pub fn active_clusters(&self, blocks: u32) -> u32 {
        let times = blocks / self.spec.config().cluster.blocks();
        self.clusters.get((times as usize).wrapping_sub(1)).copied().unwrap_or(0)
    }

    /// The partition of its configuration, with this many splits.
    pub fn partition(&self, splits: u32, shape: Shape) -> Partition {
        let (spec, cluster) = (&self.spec, self.spec.config().cluster);
        let [m, n, _, batch] = shape.for_template(spec);
        let active_clusters =
            self.active_clusters(cluster.blocks().saturating_mul(splits)).max(1).into();
        let work = Work { m, n, batch, active_clusters };
        let (rows, columns) = with_family!(spec.family(), F => F::deal(spec, work));
        Partition { rows, columns, cluster, splits, is_pingpong: false }
    }
}
