//! The tuner's results, and their file.

use std::collections::HashMap;
use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use cutlass_rs_spec::ClusterShape;
use cutlass_rs_spec::select::Partition;
use serde::{Deserialize, Serialize};

use crate::gemm::{Choice, KernelSet};
use crate::{Plan, Raster, Result, Shape, TuningError};

/// Format 1 is the same, except that no plan has a `tile`.
const FORMAT: u32 = 2;
/// Room for some 300,000 shapes.
const MAX_FILE_BYTES: u64 = 64 << 20;

/// The fastest plan for each of some shapes, on one model of GPU and for one type of `Gemm`.
///
/// [`Gemm::tune`](crate::Gemm::tune) makes it, and [`Gemm::with_tuning`](crate::Gemm::with_tuning) uses it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tuning(pub(super) Contents);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Contents {
    format: u32,
    pub device: String,
    pub sm_count: u32,
    pub kernels: Vec<String>,
    pub plans: Vec<Entry>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Entry {
    pub m: usize,
    pub n: usize,
    pub k: usize,
    pub batch: usize,
    pub kernel: String,
    pub splits: u32,
    pub raster_along_m: bool,
    pub swizzle: u8,
    pub prefetch_steps: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tile: Option<Tile>,
}

/// What an elastic kernel's name leaves open.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Tile {
    pub channels: u32,
    pub tokens: u32,
    pub cluster: [u32; 2],
    pub pingpong: bool,
}

impl Tile {
    fn of(plan: &Plan) -> Option<Self> {
        let Partition { rows, columns, cluster, is_pingpong, .. } = plan.partition;
        let tile = Self {
            channels: rows,
            tokens: columns,
            cluster: [cluster.m, cluster.n],
            pingpong: is_pingpong,
        };
        plan.kernel.features().chooses_tile.then_some(tile)
    }

    pub fn partition(self, splits: u32) -> Partition {
        let Self { channels, tokens, cluster: [m, n], pingpong } = self;
        Partition {
            rows: channels,
            columns: tokens,
            cluster: ClusterShape { m, n },
            splits,
            is_pingpong: pingpong,
        }
    }
}

impl Tuning {
    pub(super) fn new(kernels: &KernelSet, tuned: &HashMap<Shape, Choice>) -> Self {
        let entry = |(&Shape { m, n, k, batch, .. }, (_, plan)): (&Shape, &Choice)| Entry {
            m,
            n,
            k,
            batch,
            kernel: plan.kernel.to_string(),
            splits: plan.splits,
            raster_along_m: plan.raster == Raster::AlongM,
            swizzle: plan.swizzle as u8,
            prefetch_steps: plan.prefetch_steps,
            tile: Tile::of(plan),
        };
        let mut plans: Vec<_> = tuned.iter().map(entry).collect();
        plans.sort();
        let (device, sm_count) = (kernels.device.name.clone(), kernels.device.hardware.sm_count);
        let kernels =
            kernels.planner.candidates.iter().map(|kernel| kernel.spec.to_string()).collect();
        Self(Contents { format: FORMAT, device, sm_count, kernels, plans })
    }

    /// Reads a file that [`save`](Self::save) wrote.
    ///
    /// # Errors
    /// If the file is missing, damaged, over 64 MiB or of a newer format.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, TuningError> {
        #[derive(Deserialize)]
        struct Versioned {
            format: u64,
        }
        let path = path.as_ref();
        let damaged = |cause: &dyn ToString| TuningError::Damaged {
            path: path.to_owned(),
            cause: cause.to_string(),
        };
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
            .map_err(|cause| TuningError::Io { path: path.to_owned(), cause })?;
        if bytes.len() as u64 > MAX_FILE_BYTES {
            return Err(damaged(&"it is over 64 MiB"));
        }
        let text = str::from_utf8(&bytes)
            .map_err(|_| damaged(&"it is not UTF-8"))?
            .trim_start_matches('\u{feff}');
        match serde_json::from_str::<Versioned>(text).map_err(|cause| damaged(&cause))?.format {
            found if (1..=FORMAT.into()).contains(&found) => {
                serde_json::from_str(text).map(Self).map_err(|cause| damaged(&cause))
            }
            found => {
                Err(TuningError::UnknownFormat { path: path.to_owned(), found, supported: FORMAT })
            }
        }
    }

    /// Writes the tuning as JSON. The file is replaced by one rename, so a crash leaves the old one.
    /// It keeps its permissions, and a symbolic link to it stays a link.
    ///
    /// # Errors
    /// If the file's folder cannot be written, or it would be too large to load.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<(), TuningError> {
        let path = path.as_ref();
        let write = || {
            let text = serde_json::to_vec_pretty(&self.0)?;
            if text.len() as u64 > MAX_FILE_BYTES {
                return Err(io::Error::new(ErrorKind::FileTooLarge, "the tuning is over 64 MiB"));
            }
            replace(path, &text)
        };
        write().map_err(|cause| TuningError::Io { path: path.to_owned(), cause })
    }

    /// The shapes that have a plan.
    pub fn shapes(&self) -> impl Iterator<Item = Shape> {
        self.0.plans.iter().map(Entry::shape)
    }
}

impl Entry {
    pub fn shape(&self) -> Shape {
        Shape::new(self.m, self.n, self.k).batched(self.batch)
    }
}

/// Replaces the file that `path` leads to by one rename, and keeps its permissions.
fn replace(path: &Path, contents: &[u8]) -> io::Result<()> {
    // This also refuses a loop of links, which would never be resolved below.
    let permissions = match fs::metadata(path) {
        Ok(old) if old.is_file() => Some(old.permissions()),
        Ok(_) => return Err(io::Error::new(ErrorKind::InvalidInput, "it is not a regular file")),
        Err(error) if error.kind() == ErrorKind::NotFound => None,
        Err(error) => return Err(error),
    };
    // `canonicalize` would fail for a link to a file that does not exist yet.
    let mut path = path.to_owned();
    while let Ok(target) = fs::read_link(&path) {
        path.pop();
        path.push(target);
    }
    // A temporary file is private by default. A new tuning gets what the umask leaves.
    let initial = permissions.clone().unwrap_or(Permissions::from_mode(0o666));
    let mut file = tempfile::Builder::new()
        .permissions(initial)
        .tempfile_in(path.parent().unwrap_or(&path))?;
    file.write_all(contents)?;
    if let Some(permissions) = permissions {
        file.as_file().set_permissions(permissions)?;
    }
    file.as_file().sync_all()?;
    file.persist(&path)?;
    Ok(())
}
