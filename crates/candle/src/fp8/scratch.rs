//! Room for a call's quantized input. Allocating it at every call would cost more than a decode step's product.

use std::any::{Any, TypeId};
use std::cell::RefCell;
use std::collections::btree_map::{BTreeMap, Entry};
use std::sync::Arc;

use candle_core::{Result, bail};
use cutlass_rs::cudarc::driver::CudaStream;
use cutlass_rs::cudarc::driver::sys::CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;
use cutlass_rs::quant::{Format, Quantized};

use crate::cuda::InCandle;

/// The stream's address, the format, and the rows and columns.
type Key = (usize, TypeId, usize, usize);

thread_local! {
    /// Each thread has its own, as candle's usual stream is a different one on each. Sizes double, and
    /// none is freed while the thread lives, since a captured graph may still use it.
    static BUFFERS: RefCell<BTreeMap<Key, Box<dyn Any>>> = const { RefCell::new(BTreeMap::new()) };
}

pub fn with<F: Format, R>(
    stream: &Arc<CudaStream>,
    [rows, cols]: [usize; 2],
    work: impl FnOnce(&mut Quantized<F>) -> Result<R>,
) -> Result<R> {
    let capacity = rows.next_power_of_two();
    let key = (Arc::as_ptr(stream) as usize, TypeId::of::<F>(), capacity, cols);
    BUFFERS.with_borrow_mut(|buffers| {
        let buffer = match buffers.entry(key) {
            Entry::Occupied(entry) => entry.into_mut(),
            // The memory would belong to the graph, and not exist until that is launched.
            Entry::Vacant(_) if stream.capture_status().in_candle()? != CU_STREAM_CAPTURE_STATUS_NONE => {
                bail!("run an FP8 layer on {rows} rows, on this thread, before capturing it in a graph")
            }
            Entry::Vacant(entry) => {
                entry.insert(Box::new(Quantized::<F>::zeros(stream, capacity, cols).in_candle()?))
            }
        };
        work(buffer.downcast_mut().expect("the key has the format"))
    })
}
