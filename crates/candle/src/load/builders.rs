//! The builders that a layer can be loaded from.

use std::path::Path;

use candle_core::safetensors::MmapedSafetensors;
use candle_core::{DType, Device, Error, Result, Shape, Tensor, bail};
use candle_nn::var_builder::{Backend, Shard, ShardedVarBuilder, SimpleBackend, VarBuilderArgs};
use candle_nn::{Init, VarBuilder};
use safetensors::Dtype;

/// A [`VarBuilder`] or a [`ShardedVarBuilder`].
pub trait AnyVarBuilder<'a>: sealed::Sealed {
    #[doc(hidden)]
    fn whole(&self) -> VarBuilder<'a>;
}

/// Where a layer is stored: [either kind of builder](AnyVarBuilder), alone or in a pair with a [`Shard`].
///
/// A shard's `dim` is 0 to divide the outputs, or 1 to divide the inputs. The sizes that a loader is
/// given are those of the whole layer.
pub trait Source<'a>: sealed::Sealed {
    #[doc(hidden)]
    fn open(&self) -> (VarBuilder<'a>, Shard);
}

mod sealed {
    pub trait Sealed {}
}

impl<B: Backend> sealed::Sealed for VarBuilderArgs<'_, B> {}

impl<B: sealed::Sealed> sealed::Sealed for (B, Shard) {}

impl<'a> AnyVarBuilder<'a> for VarBuilder<'a> {
    fn whole(&self) -> VarBuilder<'a> {
        self.clone()
    }
}

impl<'a> AnyVarBuilder<'a> for ShardedVarBuilder<'a> {
    fn whole(&self) -> VarBuilder<'a> {
        in_place_of(self, Unsharded(self.root()))
    }
}

impl<'a, B: Backend> Source<'a> for VarBuilderArgs<'a, B>
where
    Self: AnyVarBuilder<'a>,
{
    fn open(&self) -> (VarBuilder<'a>, Shard) {
        (self.whole(), Shard::default())
    }
}

impl<'a, B: AnyVarBuilder<'a>> Source<'a> for (B, Shard) {
    fn open(&self) -> (VarBuilder<'a>, Shard) {
        (self.0.whole(), self.1)
    }
}

/// A builder over `backend`, with the prefix, type and device of `old`.
pub(super) fn in_place_of<'a>(
    old: &VarBuilderArgs<'_, impl Backend>,
    backend: impl SimpleBackend + 'a,
) -> VarBuilder<'a> {
    let root = VarBuilder::from_backend(Box::new(backend), old.dtype(), old.device().clone());
    if old.prefix().is_empty() { root } else { root.pp(old.prefix()) }
}

/// Whole tensors. A quantized layer cannot be sharded a tensor at a time.
struct Unsharded<'a>(ShardedVarBuilder<'a>);

impl SimpleBackend for Unsharded<'_> {
    fn get(&self, shape: Shape, name: &str, _: Init, dtype: DType, to: &Device) -> Result<Tensor> {
        let vb = self.0.clone().set_device(to.clone());
        vb.get_with_hints_dtype(shape, name, Shard::default(), dtype)
    }

    /// Such a builder tells a tensor's shape only in refusing another.
    fn get_unchecked(&self, name: &str, dtype: DType, to: &Device) -> Result<Tensor> {
        fn stored_shape(error: Error) -> Result<Shape> {
            match error {
                Error::UnexpectedShape { got, .. } => Ok(got),
                Error::WithBacktrace { inner, .. } => stored_shape(*inner),
                other => Err(other),
            }
        }
        let get = |shape| self.get(shape, name, Init::default(), dtype, to);
        get(().into()).or_else(|error| get(stored_shape(error)?))
    }

    fn contains_tensor(&self, name: &str) -> bool {
        self.0.contains_tensor(name)
    }
}

/// As [`VarBuilder::from_mmaped_safetensors`], and it also reads int8 weights, for which candle has no type.
///
/// # Safety
/// The files must not change while the builder lives.
///
/// # Errors
/// If a file cannot be read, or is not safetensors.
pub unsafe fn from_mmaped_safetensors(
    paths: &[impl AsRef<Path>],
    dtype: DType,
    device: &Device,
) -> Result<VarBuilder<'static>> {
    // SAFETY: the caller vouches for the files.
    let files = unsafe { MmapedSafetensors::multi(paths) }?;
    Ok(VarBuilder::from_backend(Box::new(WithInt8(files)), dtype, device.clone()))
}

struct WithInt8(MmapedSafetensors);

impl SimpleBackend for WithInt8 {
    fn get(&self, shape: Shape, name: &str, _: Init, dtype: DType, to: &Device) -> Result<Tensor> {
        let got = Shape::from(self.0.get(name)?.shape());
        if got != shape {
            let msg = format!("shape mismatch for {name}");
            return Err(Error::UnexpectedShape { msg, expected: shape, got }.bt());
        }
        self.get_unchecked(name, dtype, to)
    }

    fn get_unchecked(&self, name: &str, dtype: DType, to: &Device) -> Result<Tensor> {
        let stored = self.0.get(name)?;
        if stored.dtype() != Dtype::I8 {
            return self.0.load(name, to)?.to_dtype(dtype);
        }
        // As any other type it could be mistaken for FP8, or lose its scales.
        if dtype != DType::I16 {
            bail!("{name} is int8, which needs the model's quantization_config");
        }
        let widened = stored.data().iter().map(|&byte| i16::from(byte.cast_signed())).collect();
        Tensor::from_vec(widened, stored.shape(), to)
    }

    fn contains_tensor(&self, name: &str) -> bool {
        self.0.get(name).is_ok()
    }
}
