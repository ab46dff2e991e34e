//! The device memory that a matrix can view.

use std::marker::PhantomData;
use std::sync::Arc;

use cudarc::driver::sys::CUdeviceptr;
use cudarc::driver::{
    CudaContext, CudaSlice, CudaStream, CudaView, CudaViewMut, DevicePtr, DevicePtrMut,
    DeviceSlice, SyncOnDrop,
};

use crate::{Element, Error, Result};

/// Memory that holds `T`s: a `CudaSlice`, a `CudaView`, a `CudaViewMut` or a [`RawBuffer`], or a `&mut`
/// to one that can be written.
///
/// cudarc's own `DevicePtr` would not do, as safe code can implement it to return any address.
pub trait Buffer<T: Element>: Readable {}

/// A [`Buffer`] that can be written.
pub trait BufferMut<T: Element>: Buffer<T> + Writable {}

/// An address, and a guard that tells cudarc of the access when it is dropped after the launch.
pub type Access<'a> = (CUdeviceptr, SyncOnDrop<'a>);

/// How far a buffer's length can be believed.
pub enum Extent {
    /// All of it is allocated.
    Allocated,
    /// It is this many bytes of a `CudaSlice`, whose own length cannot be seen and may have overflowed.
    View { bytes: usize },
}

pub trait Readable: Send + Sync {
    fn elements(&self) -> usize;
    fn context(&self) -> &CudaContext;
    fn extent(&self) -> Result<Extent>;
    fn read<'a>(&'a self, stream: &'a CudaStream) -> Access<'a>;
}

pub trait Writable: Readable {
    fn write<'a>(&'a mut self, stream: &'a CudaStream) -> Access<'a>;
}

macro_rules! readable {
    ($($buffer:ty: $extent:expr),+) => {$(
        impl<T: Element> Buffer<T> for $buffer {}

        impl<T: Send + Sync> Readable for $buffer {
            fn elements(&self) -> usize {
                self.len()
            }

            fn context(&self) -> &CudaContext {
                DeviceSlice::stream(self).context()
            }

            fn extent(&self) -> Result<Extent> {
                let (elements, element_bytes) = (self.len(), size_of::<T>());
                let bytes = elements.checked_mul(element_bytes);
                bytes.map($extent).ok_or(Error::LengthOverflow { elements, element_bytes })
            }

            fn read<'a>(&'a self, stream: &'a CudaStream) -> Access<'a> {
                self.device_ptr(stream)
            }
        }
    )+};
}

macro_rules! writable {
    ($($buffer:ty),+) => {$(
        impl<T: Element> BufferMut<T> for $buffer {}

        impl<T: Send + Sync> Writable for $buffer {
            fn write<'a>(&'a mut self, stream: &'a CudaStream) -> Access<'a> {
                self.device_ptr_mut(stream)
            }
        }
    )+};
}

readable! {
    CudaSlice<T>: |_| Extent::Allocated,
    CudaView<'_, T>: |bytes| Extent::View { bytes },
    CudaViewMut<'_, T>: |bytes| Extent::View { bytes }
}
writable!(CudaSlice<T>, CudaViewMut<'_, T>);

impl<T: Element, B: BufferMut<T>> Buffer<T> for &mut B {}

impl<T: Element, B: BufferMut<T>> BufferMut<T> for &mut B {}

impl<B: Writable> Readable for &mut B {
    fn elements(&self) -> usize {
        B::elements(self)
    }

    fn context(&self) -> &CudaContext {
        B::context(self)
    }

    fn extent(&self) -> Result<Extent> {
        B::extent(self)
    }

    fn read<'a>(&'a self, stream: &'a CudaStream) -> Access<'a> {
        B::read(self, stream)
    }
}

impl<B: Writable> Writable for &mut B {
    fn write<'a>(&'a mut self, stream: &'a CudaStream) -> Access<'a> {
        B::write(self, stream)
    }
}

/// The same memory as `i32`s, for the offsets of experts and for attention's lists. Nothing is copied.
/// A number of 2³¹ or more reads as a negative one, which those kernels refuse.
///
/// ```no_run
/// # fn example(offsets: &cutlass_rs::cudarc::driver::CudaSlice<u32>) {
/// let offsets = cutlass_rs::as_i32(offsets.as_view());
/// # }
/// ```
pub fn as_i32(view: CudaView<'_, u32>) -> CudaView<'_, i32> {
    // SAFETY: any bits are an `i32`.
    unsafe { view.transmute(view.len()) }.expect("the two types have one size")
}

/// Device memory that cudarc did not allocate.
#[derive(Debug)]
pub struct RawBuffer<T> {
    context: Arc<CudaContext>,
    address: CUdeviceptr,
    len: usize,
    element: PhantomData<T>,
}

impl<T: Element> RawBuffer<T> {
    /// Wraps `len` elements at `address`.
    ///
    /// # Safety
    /// The memory must be accessible from `context`, and stay allocated until every kernel that was
    /// given it has finished. If it is used as an output it must be writable. Nothing orders access
    /// to it between streams: that is the caller's job.
    pub unsafe fn new(context: &Arc<CudaContext>, address: CUdeviceptr, len: usize) -> Self {
        Self { context: context.clone(), address, len, element: PhantomData }
    }
}

impl RawBuffer<u8> {
    /// The same memory as whole `T`s. Calls check its alignment.
    pub(crate) fn cast<T: Element>(self) -> RawBuffer<T> {
        let Self { context, address, len, .. } = self;
        RawBuffer { context, address, len: len / size_of::<T>(), element: PhantomData }
    }
}

impl<T: Element> Buffer<T> for RawBuffer<T> {}

impl<T: Element> BufferMut<T> for RawBuffer<T> {}

impl<T: Element> Readable for RawBuffer<T> {
    fn elements(&self) -> usize {
        self.len
    }

    fn context(&self) -> &CudaContext {
        &self.context
    }

    fn extent(&self) -> Result<Extent> {
        Ok(Extent::Allocated)
    }

    fn read<'a>(&'a self, _: &'a CudaStream) -> Access<'a> {
        (self.address, SyncOnDrop::Record(None))
    }
}

impl<T: Element> Writable for RawBuffer<T> {
    fn write<'a>(&'a mut self, stream: &'a CudaStream) -> Access<'a> {
        Self::read(self, stream)
    }
}
