//! The device memory that a layer's call reads and writes.
//!
//! Ordinarily it comes from the stream, as candle's does. While a [`Graph`](crate::Graph) is being
//! captured, that would put a node between two kernels, which could then not overlap. So it is
//! allocated at once, and the graph keeps it, with all else that the call used.

use std::cell::RefCell;
use std::sync::Arc;

use candle_core::{Device, Layout, Result, Shape, StorageRef, Tensor, bail};
use cutlass_rs::RawBuffer;
use cutlass_rs::cudarc::driver::{CudaSlice, CudaStream, CudaView, DevicePtrMut, result};

use crate::cuda::{self, Element, InCandle};

/// What a graph's kernels use.
#[derive(Default)]
pub struct Kept {
    values: Vec<Box<dyn Send + Sync>>,
    /// The calls run one after another, so they share it.
    workspace: Option<CudaSlice<u8>>,
}

thread_local! {
    /// That of the capture which this thread has open.
    static KEPT: RefCell<Option<Kept>> = const { RefCell::new(None) };
}

pub fn start_keeping() {
    KEPT.set(Some(Kept::default()));
}

pub fn stop_keeping() -> Kept {
    KEPT.take().unwrap_or_default()
}

fn with_kept<R>(work: impl FnOnce(&mut Kept) -> R) -> Option<R> {
    KEPT.with_borrow_mut(|kept| kept.as_mut().map(work))
}

/// Gives the graph that is being captured, if any, a clone of `shared`: a tensor, or an `Arc` of a weight.
pub fn keep<T: Clone + Send + Sync + 'static>(shared: &T) {
    with_kept(|kept| kept.values.push(Box::new(shared.clone())));
}

/// A tensor that a kernel reads, which is [kept](keep).
pub fn input(tensor: &Tensor) -> Input<'_> {
    keep(tensor);
    let (storage, layout) = tensor.storage_and_layout();
    Input { storage, layout }
}

pub struct Input<'t> {
    pub storage: StorageRef<'t>,
    pub layout: &'t Layout,
}

impl Input<'_> {
    /// From its first element to its last.
    pub fn view<T: Element>(&self) -> Result<CudaView<'_, T>> {
        let steps = self.layout.dims().iter().zip(self.layout.stride());
        let span = match self.layout.shape().elem_count() {
            0 => 0,
            _ => 1 + steps.map(|(size, stride)| (size - 1) * stride).sum::<usize>(),
        };
        let rest = cuda::view(&self.storage, self.layout.start_offset())?;
        Ok(rest.slice(..span.min(rest.len())))
    }
}

/// A new contiguous tensor, whose elements are unspecified until `write` launches what writes them.
/// If it has none, the slice still has one.
pub fn output<T: Element>(
    shape: impl Into<Shape>,
    device: &Device,
    write: impl FnOnce(&mut CudaSlice<T>) -> Result<()>,
) -> Result<Tensor> {
    let shape = shape.into();
    let Some(len) = shape.dims().iter().try_fold(1usize, |len, &size| len.checked_mul(size)) else {
        bail!("a result of shape {shape:?} is too large")
    };
    let mut slice = allocate(&cuda::stream(device)?, len.max(1))?;
    let outcome = write(&mut slice);
    // Even after a failure, it must not be freed within the capture.
    let tensor = cuda::tensor(slice, shape, device)?;
    keep(&tensor);
    outcome.map(|()| tensor)
}

/// Lends `bytes` of scratch memory to the kernels that `launch` enqueues on `stream`.
pub fn workspace<R>(
    stream: &Arc<CudaStream>,
    bytes: usize,
    launch: impl FnOnce(&mut RawBuffer<u8>) -> Result<R>,
) -> Result<R> {
    workspaces(stream, [bytes], |[whole]| launch(&mut whole.of()))
}

/// A part of a workspace.
pub struct Scratch<'a> {
    stream: &'a CudaStream,
    address: u64,
    bytes: usize,
}

impl Scratch<'_> {
    pub fn of<T: cutlass_rs::Element>(self) -> RawBuffer<T> {
        // SAFETY: the memory is this context's. It is freed in the stream's order, or after the graph's last replay.
        unsafe { RawBuffer::new(self.stream.context(), self.address, self.bytes / size_of::<T>()) }
    }
}

/// As [`workspace`], in aligned parts of these `sizes` in bytes.
pub fn workspaces<const N: usize, R>(
    stream: &Arc<CudaStream>,
    sizes: [usize; N],
    launch: impl FnOnce([Scratch<'_>; N]) -> Result<R>,
) -> Result<R> {
    const ALIGNMENT: usize = 256;
    let mut bytes = 0;
    let parts = sizes.map(|size| {
        let start = usize::next_multiple_of(bytes, ALIGNMENT);
        bytes = start + size;
        (start as u64, size)
    });
    let lend = |base: u64| {
        launch(parts.map(|(start, bytes)| Scratch { stream, address: base + start, bytes }))
    };
    if bytes == 0 {
        return lend(0);
    }
    let suits = |old: &mut CudaSlice<u8>| old.len() >= bytes && Arc::ptr_eq(old.stream(), stream);
    let shared = with_kept(|kept| kept.workspace.take_if(suits)).flatten();
    let mut slice = shared.map_or_else(|| allocate(stream, bytes), Ok)?;
    let outcome = lend(slice.device_ptr_mut(stream).0);
    with_kept(|kept| {
        if let Some(outgrown) = kept.workspace.replace(slice) {
            kept.values.push(Box::new(outgrown));
        }
    });
    outcome
}

fn allocate<T: Element>(stream: &Arc<CudaStream>, len: usize) -> Result<CudaSlice<T>> {
    let Some(bytes) = len.checked_mul(size_of::<T>()) else {
        bail!("{len} elements of {:?} are too many to allocate", T::DTYPE)
    };
    if KEPT.with_borrow(Option::is_none) {
        // SAFETY: any bits are a `T`.
        return unsafe { stream.alloc(len) }.in_candle();
    }
    stream.context().bind_to_thread().in_candle()?;
    // SAFETY: as above, and the allocation has `len` of them. A relaxed capture allows `cuMemAlloc`,
    // and the slice's `cuMemFreeAsync` takes what that gave.
    Ok(unsafe { stream.upgrade_device_ptr(result::malloc_sync(bytes).in_candle()?, len) })
}
