//! The kernels that the layers on a device share.
//!
//! A layer says what it will call by holding a [`Need`]. [`prepare`] builds what the living layers need,
//! and [`get`] builds anything else when it is first called for.

mod prepare;
mod products;
mod registry;

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use candle_core::{Device, Result};
use cutlass_rs::cudarc::driver::CudaContext;
use cutlass_rs::{Shape, Tuning};
pub use prepare::{Progress, prepare, set_batch_invariant, set_tuning, tune};
pub use products::{Dense, FeedingNorm, Layer, LayerEpilogue, Packing};
use registry::with_registry;

use crate::cuda;

/// How to build one set of kernels. Equal recipes share theirs. It prints as a name that suits a file.
pub trait Recipe: Clone + PartialEq + fmt::Display + Send + Sync + 'static {
    type Kernels: Clone + Send + Sync + 'static;

    fn build(
        &self,
        context: &Arc<CudaContext>,
        options: &BuildOptions,
    ) -> cutlass_rs::Result<Self::Kernels>;

    /// `None` if these kernels have nothing to tune.
    fn tune(_kernels: &Self::Kernels, _shapes: &[Shape]) -> Option<cutlass_rs::Result<Tuning>> {
        None
    }
}

/// What a build is for.
#[derive(Clone, Debug, Default)]
pub struct BuildOptions {
    /// The N and K of the layers, or none if it is for any.
    pub layers: Vec<(usize, usize)>,
    pub batch_invariant: bool,
    /// The folder that [`tune`] wrote.
    pub tuning: Option<PathBuf>,
}

/// A layer's N and K, or `None` for all of a recipe's kernels.
pub type Extents = Option<(usize, usize)>;

/// While it or a clone lives, [`prepare`] builds its recipe.
#[derive(Clone, Debug)]
pub struct Need {
    _extents: Arc<Extents>,
}

/// On any device but a CUDA one, it asks for nothing.
pub fn need<R: Recipe>(device: &Device, recipe: &R, extents: Extents) -> Need {
    let extents = Arc::new(extents);
    if let Ok(stream) = cuda::stream(device) {
        with_registry(stream.context(), |registry| registry.add_need(recipe, &extents));
    }
    Need { _extents: extents }
}

/// The recipe's kernels for a layer of these extents, which are built now unless they have been.
pub fn get<R: Recipe>(
    context: &Arc<CudaContext>,
    recipe: &R,
    extents: Extents,
) -> Result<R::Kernels> {
    let found = with_registry(context, |registry| registry.find(recipe, extents));
    let kernels = found.or_else(|job| job.run(context))?;
    Ok(kernels.downcast_ref::<R::Kernels>().expect("its recipe built it").clone())
}

/// Whether [`prepare`] has been called, after which a layer copies a tensor sooner than compile for it.
pub fn is_prepared(context: &Arc<CudaContext>) -> bool {
    with_registry(context, |registry| registry.is_prepared)
}

pub fn is_batch_invariant(context: &Arc<CudaContext>) -> bool {
    with_registry(context, |registry| registry.settings().batch_invariant)
}
