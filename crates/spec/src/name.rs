//! The names of configurations and kernels. A kernel's name is also its symbol and its cache key.

use std::fmt;
use std::str::FromStr;

use crate::{ClusterShape, Config, KernelSpec, Order, Scaling, Schedule, Signature, TileShape};

impl fmt::Display for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let TileShape { m, n, k } = self.tile;
        let implied = Self::new(self.schedule, m, n, k);
        write!(f, "{}_{}_{m}x{n}x{k}", self.schedule.arch(), self.schedule.name())?;
        write!(f, "_c{}x{}", self.cluster.m, self.cluster.n)?;
        if let Some(stages) = self.stages {
            write!(f, "_s{stages}")?;
        }
        if self.load_bytes != 16 {
            write!(f, "_align{}", self.load_bytes)?;
        }
        if self.direct_store && !implied.direct_store {
            f.write_str("_direct")?;
        }
        if self.clustered_splits {
            f.write_str("_clustered")?;
        }
        if self.stream_k {
            f.write_str("_streamk")?;
        }
        if self.swapped && !implied.swapped {
            f.write_str("_swapped")?;
        }
        Ok(())
    }
}

/// Prints the kernel's name, as a profiler shows it: the configuration, the types of A, B and D,
/// their orders, and any scales and options.
impl fmt::Display for KernelSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}_", self.config())?;
        write_signature(f, self.signature())
    }
}

pub(crate) fn write_signature(f: &mut fmt::Formatter<'_>, signature: Signature) -> fmt::Result {
    let b = signature.packing.map_or(signature.b.to_string(), |packing| packing.to_string());
    write!(f, "{}_{b}_{}_", signature.a, signature.d)?;
    for order in [signature.a_order, signature.b_order, signature.d_order] {
        f.write_str(if order == Order::RowMajor { "r" } else { "c" })?;
    }
    let options = [
        (signature.scaling != Scaling::Unscaled, signature.scaling.name()),
        (signature.fast_accumulation, "fast"),
        (signature.source, "source"),
        (signature.gated, "gated"),
        (signature.grouped, "grouped"),
    ];
    options.iter().filter(|(is_on, _)| *is_on).try_for_each(|(_, word)| write!(f, "_{word}"))
}

/// Text that is not the name of a [`Config`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "expected {expected} but found {found:?}; a configuration is named like \
     sm90_pingpong_128x128x64_c2x1 or sm100_2sm_256x128x64_c2x1_s4_streamk"
)]
pub struct ParseConfigError {
    expected: &'static str,
    found: String,
}

impl FromStr for Config {
    type Err = ParseConfigError;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        let error = |expected, found: &str| ParseConfigError { expected, found: found.to_owned() };
        let name = name.trim().to_ascii_lowercase();
        let mut words = name.split('_');
        let [arch, schedule, tile] = std::array::from_fn(|_| words.next().unwrap_or_default());

        let schedule = Schedule::ALL
            .into_iter()
            .find(|known| known.name() == schedule && known.arch().to_string() == arch)
            .ok_or_else(|| error("an architecture and one of its schedules", &name))?;
        let [m, n, k] = numbers(tile).ok_or_else(|| error("a tile, MxNxK,", tile))?;

        let mut config = Self::new(schedule, m, n, k);
        for word in words {
            if let Some([m, n]) = word.strip_prefix('c').and_then(numbers) {
                config.cluster = ClusterShape { m, n };
            } else if let Some([stages]) = word.strip_prefix('s').and_then(numbers) {
                config.stages = Some(stages);
            } else if let Some([bytes]) = word.strip_prefix("align").and_then(numbers) {
                config.load_bytes = bytes;
            } else if word == "direct" {
                config.direct_store = true;
            } else if word == "clustered" {
                config.clustered_splits = true;
            } else if word == "streamk" {
                config.stream_k = true;
            } else if word == "swapped" {
                config.swapped = true;
            } else {
                return Err(error(
                    "a cluster, a stage count, an alignment, direct, clustered, streamk or swapped",
                    word,
                ));
            }
        }
        Ok(config)
    }
}

fn numbers<const N: usize>(text: &str) -> Option<[u32; N]> {
    let numbers: Option<Vec<u32>> = text.split('x').map(|number| number.parse().ok()).collect();
    numbers?.try_into().ok()
}
