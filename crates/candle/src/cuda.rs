//! candle's stream and storage as cudarc's. Only this file depends on the `cuda` feature.

use std::sync::Arc;

use candle_core::{Device, Error, Result, Shape, Storage, Tensor, WithDType, bail};
use cutlass_rs::cudarc::driver::{CudaSlice, CudaStream, CudaView, DeviceRepr};
use cutlass_rs::half::{bf16, f16};
use cutlass_rs::{Float, Inputs};

#[cfg(feature = "cuda")]
mod backend {
    pub use candle_core::cuda_backend::CudaDType as Stored;
    use candle_core::{CudaDevice, CudaStorage};

    use super::{Arc, CudaSlice, CudaStream, Result};

    pub fn stream(device: &CudaDevice) -> Result<Arc<CudaStream>> {
        Ok(device.cuda_stream())
    }

    pub fn cache_uploads(device: &CudaDevice) -> impl Sized + use<> {
        device.enable_cuda_graph_htod_cache()
    }

    pub fn slice<T: Stored>(storage: &CudaStorage) -> Result<&CudaSlice<T>> {
        storage.as_cuda_slice()
    }

    pub fn wrap<T: Stored>(slice: CudaSlice<T>, device: &CudaDevice) -> Result<CudaStorage> {
        Ok(CudaStorage::wrap_cuda_slice(slice, device.clone()))
    }
}

#[cfg(not(feature = "cuda"))]
mod backend {
    pub use Sized as Stored;
    use candle_core::{CudaDevice, CudaStorage, bail};

    use super::{Arc, CudaSlice, CudaStream, Result};

    const ABSENT: &str = "cutlass-rs-candle was built without its `cuda` feature";

    pub fn stream(_: &CudaDevice) -> Result<Arc<CudaStream>> {
        bail!("{ABSENT}")
    }

    pub fn cache_uploads(_: &CudaDevice) -> impl Sized + use<> {}

    pub fn slice<T>(_: &CudaStorage) -> Result<&CudaSlice<T>> {
        bail!("{ABSENT}")
    }

    pub fn wrap<T>(_: CudaSlice<T>, _: &CudaDevice) -> Result<CudaStorage> {
        bail!("{ABSENT}")
    }
}

/// A type that candle keeps on a CUDA device.
pub trait Element: WithDType + DeviceRepr + backend::Stored {}

impl<T: WithDType + DeviceRepr + backend::Stored> Element for T {}

/// One that both libraries multiply.
pub trait Scalar: Float + Inputs<A = Self, B = Self> + Element {}

impl Scalar for bf16 {}
impl Scalar for f16 {}
impl Scalar for f32 {}
impl Scalar for f64 {}

/// Evaluates `$body` with `$T` as the type of `$tensor`'s elements, which must be one of those listed.
macro_rules! with_scalar {
    ($tensor:expr, $op:literal, $T:ident in [$($dtype:ident $scalar:ty),+] => $body:expr) => {
        match $tensor.dtype() {
            $(candle_core::DType::$dtype => {
                type $T = $scalar;
                $body
            })+
            other => Err(candle_core::Error::UnsupportedDTypeForOp(other, $op).bt()),
        }
    };
    ($tensor:expr, $op:literal, $T:ident => $body:expr) => {
        with_scalar!($tensor, $op, $T in [
            BF16 cutlass_rs::half::bf16, F16 cutlass_rs::half::f16, F32 f32, F64 f64
        ] => $body)
    };
}
pub(crate) use with_scalar;

pub fn stream(device: &Device) -> Result<Arc<CudaStream>> {
    match device {
        Device::Cuda(device) => backend::stream(device),
        other => {
            bail!("cutlass-rs needs a CUDA device, and this tensor is on {:?}", other.location())
        }
    }
}

/// While the guard lives, candle serves this thread's small uploads from a cache on the device.
pub fn cache_uploads(device: &Device) -> Result<impl Sized + use<>> {
    Ok(backend::cache_uploads(device.as_cuda_device()?))
}

/// The elements of `storage` from `start` on. An empty tensor can start past the end.
pub fn view<T: Element>(storage: &Storage, start: usize) -> Result<CudaView<'_, T>> {
    let Storage::Cuda(storage) = storage else { bail!("cutlass-rs needs a CUDA tensor") };
    let slice = backend::slice::<T>(storage)?;
    Ok(slice.slice(start.min(slice.len())..))
}

/// A contiguous tensor that owns `slice`, and is not part of any graph of gradients.
pub fn tensor<T: Element>(
    slice: CudaSlice<T>,
    shape: impl Into<Shape>,
    device: &Device,
) -> Result<Tensor> {
    let storage = Storage::Cuda(backend::wrap(slice, device.as_cuda_device()?)?);
    Ok(Tensor::from_storage(storage, shape, candle_core::op::BackpropOp::none(), false))
}

/// Carries this crate's errors, and the driver's, in candle's.
pub trait InCandle<T> {
    fn in_candle(self) -> Result<T>;
}

impl<T, E: Into<cutlass_rs::Error>> InCandle<T> for std::result::Result<T, E> {
    fn in_candle(self) -> Result<T> {
        self.map_err(|error| Error::Cuda(Box::new(error.into())).bt())
    }
}
