//! Compiling and tuning all that a device's layers need.

use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::{fmt, fs, thread};

use candle_core::{Device, Error, Result, bail};
use cutlass_rs::Shape;
use cutlass_rs::cudarc::driver::CudaContext;

use super::registry::with_registry;
use crate::cuda::{self, InCandle};

/// That of a file of tuned plans.
const EXTENSION: &str = "json";

/// How far [`prepare`] or [`tune`] has come. It prints as a line for a log.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// The sets of kernels that are finished.
    pub done: usize,
    /// The sets in all.
    pub total: usize,
    /// The name of the set that has just been finished. The first report has none.
    pub finished: Option<String>,
}

impl fmt::Display for Progress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} of {} sets of kernels", self.done, self.total)?;
        self.finished.as_ref().map_or(Ok(()), |name| write!(f, ": {name}"))
    }
}

/// Compiles, in parallel, all that the living layers on `device` need for their shapes. Those layers
/// then never compile. What is built in, precompiled or cached is only loaded.
///
/// `progress` is called on this thread, at the start and as each set of kernels is ready. On a CPU or
/// Metal device there is nothing to do.
///
/// # Errors
/// If a kernel cannot be had. The others are still built.
pub fn prepare(device: &Device, mut progress: impl FnMut(Progress)) -> Result<()> {
    if !device.is_cuda() {
        return Ok(());
    }
    let context = &context(device)?;
    let mut needed = with_registry(context, |registry| {
        registry.is_prepared = true;
        registry.needed()
    });
    needed.retain(|(.., built)| built.is_none());
    let total = needed.len();
    progress(Progress { done: 0, total, finished: None });
    thread::scope(|scope| {
        let (sender, results) = mpsc::channel();
        for (job, ..) in needed {
            let sender = sender.clone();
            scope.spawn(move || sender.send((job.recipe.to_string(), job.run(context))).is_ok());
        }
        drop(sender);
        for (done, (name, result)) in (1..).zip(results) {
            result.map_err(|cause| cause.context(format!("cannot prepare {name}")))?;
            progress(Progress { done, total, finished: Some(name) });
        }
        Ok(())
    })
}

/// Makes a token's result have the same bits whatever it is batched with, in every linear layer, layer of
/// experts and attention on `device`. That slows some small calls. Call it before [`prepare`].
///
/// # Errors
/// If it is switched on for a device that is not CUDA, whose products are candle's.
pub fn set_batch_invariant(device: &Device, is_invariant: bool) -> Result<()> {
    if device.is_cuda() || is_invariant {
        with_registry(&context(device)?, |registry| {
            if registry.settings().batch_invariant != is_invariant {
                registry.change_settings().batch_invariant = is_invariant;
            }
        });
    }
    Ok(())
}

/// [Prepares](prepare) `device`, and times its linear layers at each number of `tokens`. It saves the
/// fastest plans in `folder`, and follows them from then on. It wants the GPU to itself.
///
/// # Errors
/// If the device is not CUDA, a kernel cannot be had, no layer can be tuned, or the folder cannot be written.
pub fn tune(
    device: &Device,
    tokens: &[usize],
    folder: impl AsRef<Path>,
    mut progress: impl FnMut(Progress),
) -> Result<()> {
    let (context, folder) = (context(device)?, folder.as_ref());
    fs::create_dir_all(folder).map_err(|cause| Error::from(cause).with_path(folder))?;
    prepare(device, |_| ())?;
    let needed = with_registry(&context, |registry| registry.needed());
    let total = needed.len();
    progress(Progress { done: 0, total, finished: None });
    for (done, (job, layers, built)) in (1..).zip(needed) {
        let at_each = |(n, k)| tokens.iter().map(move |&m| Shape::new(m, n, k));
        let shapes = Vec::from_iter(layers.into_iter().flatten().flat_map(at_each));
        let name = job.recipe.to_string();
        if let Some(tuning) = built.and_then(|kernels| job.recipe.tune(&kernels, &shapes)) {
            tuning.in_candle()?.save(tuning_file(folder, &name)).in_candle()?;
        }
        progress(Progress { done, total, finished: Some(name) });
    }
    set_tuning(device, folder)?;
    prepare(device, |_| ())
}

/// Has the linear layers on `device` follow the plans that [`tune`] saved in `folder`. Call it before
/// [`prepare`], which refuses plans for another GPU.
///
/// # Errors
/// If the device is not CUDA, or the folder holds no tuning.
pub fn set_tuning(device: &Device, folder: impl AsRef<Path>) -> Result<()> {
    let folder = folder.as_ref();
    let files = fs::read_dir(folder).map_err(|cause| Error::from(cause).with_path(folder))?;
    if !files.flatten().any(|file| file.path().extension() == Some(EXTENSION.as_ref())) {
        bail!("{} holds no tuning", folder.display());
    }
    with_registry(&context(device)?, |registry| {
        registry.change_settings().tuning = Some(folder.to_owned())
    });
    Ok(())
}

pub(super) fn tuning_file(folder: &Path, name: &str) -> PathBuf {
    folder.join(format!("{name}.{EXTENSION}"))
}

fn context(device: &Device) -> Result<Arc<CudaContext>> {
    Ok(cuda::stream(device)?.context().clone())
}
