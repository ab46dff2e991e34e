//! The tuner's results, and their file.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use cutlass_rs_spec::select;
use serde::{Deserialize, Serialize};

use crate::gemm::{Choice, KernelSet, Planner, checks};
use crate::{Plan, Raster, Result, Shape, Swizzle};

const FORMAT: u32 = 1;
/// Room for some 300,000 shapes.
const MAX_FILE_BYTES: u64 = 64 << 20;
/// Already more than L2 holds for one block.
const MAX_PREFETCH_STEPS: u32 = 4096;

/// The fastest plan for each of some shapes, on one model of GPU and among one set of kernels.
///
/// [`Gemm::tune`](crate::Gemm::tune) makes it, and [`Gemm::with_tuning`](crate::Gemm::with_tuning) uses it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tuning(Contents);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Contents {
    format: u32,
    device: String,
    sm_count: u32,
    kernels: Vec<String>,
    plans: Vec<Entry>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry {
    m: usize,
    n: usize,
    k: usize,
    batch: usize,
    kernel: String,
    splits: u32,
    raster_along_m: bool,
    swizzle: u8,
    prefetch_steps: u32,
}

/// A tuning could not be saved, read or used.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what its fields are")]
pub enum TuningError {
    /// The file could not be read or written.
    #[error("{}: {cause}", path.display())]
    #[non_exhaustive]
    Io { path: PathBuf, cause: io::Error },

    /// The file is not a whole tuning.
    #[error("{} is not a tuning file, or is damaged: {cause}", path.display())]
    #[non_exhaustive]
    Damaged { path: PathBuf, cause: String },

    /// The file was written by a later version.
    #[error("{} has format {found}, and this version of cutlass-rs reads format {FORMAT}", path.display())]
    #[non_exhaustive]
    UnknownFormat { path: PathBuf, found: u64 },

    /// The timings are of another model of GPU.
    #[error("the tuning is for {tuned_on}, and this device is {this}; tune again")]
    #[non_exhaustive]
    ForeignDevice { tuned_on: String, this: String },

    /// The timings are of other kernels.
    #[error(
        "the tuning is for another set of kernels, and only one of them has {kernel}; tune again"
    )]
    #[non_exhaustive]
    ForeignKernels { kernel: String },

    /// A plan is one that its kernel cannot run.
    #[error("the tuning's plan for {shape} has {cause}")]
    #[non_exhaustive]
    BadPlan { shape: Shape, cause: String },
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
        };
        let mut plans: Vec<_> = tuned.iter().map(entry).collect();
        plans.sort();
        let (device, sm_count) = (kernels.device.name.clone(), kernels.device.hardware.sm_count);
        Self(Contents { format: FORMAT, device, sm_count, kernels: names(kernels), plans })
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
            found if found == u64::from(FORMAT) => {
                serde_json::from_str(text).map(Self).map_err(|cause| damaged(&cause))
            }
            found => Err(TuningError::UnknownFormat { path: path.to_owned(), found }),
        }
    }

    /// Writes the tuning as JSON. The file is replaced by one rename, so a crash leaves the old one.
    ///
    /// # Errors
    /// If the file's folder cannot be written, or it would be too large to load.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<(), TuningError> {
        use std::os::unix::fs::PermissionsExt;
        let path = path.as_ref();
        let write = || -> io::Result<()> {
            let folder = path.parent().unwrap_or(path);
            // The default would let only this user read it.
            let mut file = tempfile::Builder::new()
                .permissions(PermissionsExt::from_mode(0o666))
                .tempfile_in(folder)?;
            let text = serde_json::to_vec_pretty(&self.0)?;
            if text.len() as u64 > MAX_FILE_BYTES {
                return Err(io::Error::new(
                    io::ErrorKind::FileTooLarge,
                    "the tuning is over 64 MiB",
                ));
            }
            file.write_all(&text)?;
            file.as_file().sync_all()?;
            file.persist(path)?;
            Ok(())
        };
        write().map_err(|cause| TuningError::Io { path: path.to_owned(), cause })
    }

    /// The shapes that have a plan.
    pub fn shapes(&self) -> impl Iterator<Item = Shape> {
        self.0.plans.iter().map(Entry::shape)
    }

    /// Checks every plan against the `Gemm`, since the file may have been edited.
    pub(crate) fn resolve(&self, planner: &Planner) -> Result<HashMap<Shape, Choice>, TuningError> {
        let kernels = &*planner.kernels;
        let describe = |name: &str, sm_count| format!("{name} with {sm_count} SMs");
        let (tuned_on, this) = (
            describe(&self.0.device, self.0.sm_count),
            describe(&kernels.device.name, kernels.device.hardware.sm_count),
        );
        if tuned_on != this {
            return Err(TuningError::ForeignDevice { tuned_on, this });
        }
        let (ours, theirs) = (names(kernels), &self.0.kernels);
        if let Some(kernel) =
            ours.iter().chain(theirs).find(|name| !(ours.contains(name) && theirs.contains(name)))
        {
            return Err(TuningError::ForeignKernels { kernel: kernel.clone() });
        }
        let mut tuned = HashMap::new();
        for entry in &self.0.plans {
            let bad = |cause| TuningError::BadPlan { shape: entry.shape(), cause };
            if tuned.insert(entry.shape(), entry.resolve(planner, &ours).map_err(bad)?).is_some() {
                return Err(bad("a second entry".to_owned()));
            }
        }
        Ok(tuned)
    }
}

impl Entry {
    fn shape(&self) -> Shape {
        Shape::new(self.m, self.n, self.k).batched(self.batch)
    }

    fn resolve(&self, planner: &Planner, names: &[String]) -> Result<Choice, String> {
        let Self { kernel, splits, swizzle, prefetch_steps, .. } = self;
        checks::extents(self.shape(), planner.kernels.signature)
            .map_err(|_| "a size that no kernel takes")?;
        let index = names
            .iter()
            .position(|name| name == kernel)
            .ok_or_else(|| format!("an unknown kernel, {kernel:?}"))?;
        let KernelSet { candidates, device, .. } = &*planner.kernels;
        if !select::allows(candidates, &planner.packed(self.shape()), index, *splits) {
            return Err(format!(
                "K split {splits} ways by {kernel}, which this Gemm cannot do for that shape"
            ));
        }
        let mut plan = Plan::new(&candidates[index], *splits, self.shape(), &device.hardware);
        plan.raster = if self.raster_along_m { Raster::AlongM } else { Raster::AlongN };
        plan.swizzle = (Swizzle::ALL.iter().copied().find(|&known| known as u8 == *swizzle))
            .ok_or_else(|| format!("a swizzle of {swizzle}, which is not 1, 2, 4 or 8"))?;
        if *prefetch_steps > MAX_PREFETCH_STEPS {
            return Err(format!(
                "{prefetch_steps} steps of prefetch, over the limit of {MAX_PREFETCH_STEPS}"
            ));
        }
        (plan.prefetch_steps, plan.tuned) = (*prefetch_steps, true);
        Ok((index, plan))
    }
}

fn names(kernels: &KernelSet) -> Vec<String> {
    kernels.candidates.iter().map(|candidate| candidate.spec.to_string()).collect()
}
