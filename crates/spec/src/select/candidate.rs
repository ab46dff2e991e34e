//! A kernel on a device.

use super::{Partition, Problem, Shape};
use crate::KernelSpec;
use crate::family::Family;

/// A kernel, and how much of it the device runs at once.
#[derive(Clone, Copy, Debug)]
pub struct Candidate {
    /// The kernel.
    pub spec: KernelSpec,
    /// How many clusters fit, at one block an SM, if each is one, two and more times as large as the
    /// configuration's. The elastic kernel has 1, 2, 3, 4, 6, 8, 12 and 16 here.
    ///
    /// A streaming kernel with no clusters has its blocks at one, two and more to an SM, or zero
    /// if so many do not fit.
    pub clusters: [u32; 8],
}

impl Candidate {
    /// `count` says how many clusters fit, if they are that many times as large as the configuration's.
    ///
    /// # Errors
    /// Those of `count`.
    pub fn new<E>(
        spec: KernelSpec,
        mut count: impl FnMut(u32) -> Result<u32, E>,
    ) -> Result<Self, E> {
        let mut clusters = [0; 8];
        for (&times, slot) in multiples(&spec).iter().zip(&mut clusters) {
            *slot = count(times)?;
        }
        Ok(Self { spec, clusters })
    }

    /// How many clusters of this many blocks run at once. Zero if the kernel has no such cluster.
    pub fn active_clusters(&self, blocks: u32) -> u32 {
        let times = blocks / self.spec.config().cluster.blocks();
        let index = multiples(&self.spec).iter().position(|&multiple| multiple == times);
        index.map_or(0, |index| self.clusters[index])
    }

    /// How many blocks run at once, of a kernel whose blocks share SMs.
    pub(crate) fn resident_blocks(&self) -> u32 {
        self.clusters.into_iter().fold(0, u32::max)
    }

    /// How many of a partition's whole clusters run at once.
    #[doc(hidden)]
    pub fn active(&self, partition: Partition) -> u32 {
        if self.spec.features().shares_sms {
            self.resident_blocks()
        } else {
            self.active_clusters(partition.whole_cluster(&self.spec).blocks())
        }
    }

    /// The ways in which its configuration's cluster can split this problem's K, starting with one.
    pub fn splits(&self, problem: &Problem) -> impl Iterator<Item = u32> + use<'_> {
        let most =
            if self.spec.features().shares_sms { 1 } else { problem.most_splits(&self.spec) };
        let counted = multiples(&self.spec).iter().zip(&self.clusters);
        counted
            .take_while(move |&(&splits, &clusters)| splits <= most && clusters > 0)
            .map(|(&splits, _)| splits)
    }

    /// The partition of its configuration, with this many splits.
    #[doc(hidden)]
    pub fn partition(&self, splits: u32, shape: Shape) -> Partition {
        let cluster = self.spec.config().cluster;
        let (rows, columns) = with_family!(self.spec.family(), F => F::deal(self, splits, shape));
        Partition { rows, columns, cluster, splits, is_pingpong: false }
    }
}

fn multiples(spec: &KernelSpec) -> &'static [u32] {
    with_family!(spec.family(), F => F::cluster_multiples(spec))
}
