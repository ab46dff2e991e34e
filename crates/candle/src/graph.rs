//! CUDA graphs.

use std::fmt;
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, Mutex, PoisonError};

use candle_core::{Device, Result, bail};
use cutlass_rs::cudarc::driver::sys::{
    CUgraphInstantiate_flags, CUstreamCaptureMode, CUstreamCaptureStatus,
};
use cutlass_rs::cudarc::driver::{CudaEvent, CudaGraph, CudaStream};

use crate::cuda::{self, InCandle};
use crate::memory::{self, Kept};

/// A recorded sequence of kernels, such as a decode step, which one call launches again.
///
/// It keeps every tensor and weight that this crate's layers read or wrote in it. So the layers can be
/// dropped, and it can be replayed and dropped on any thread. Dropping it waits for its last replay.
pub struct Graph {
    /// It is dropped first, since some of it may be the graph's own memory.
    _kept: Kept,
    graph: Mutex<Executable>,
    stream: Arc<CudaStream>,
    replayed: CudaEvent,
}

struct Executable(CudaGraph);

// SAFETY: any thread may use a CUDA graph, so long as two do not at once.
unsafe impl Send for Executable {}

impl Graph {
    /// Records the kernels that `work` launches on `device`, and returns them with what `work` returned.
    /// Each replay reads what the input tensors hold by then, and overwrites the returned tensors.
    ///
    /// `work` is called twice: as usual, which loads its kernels, and then to be recorded. The graph is
    /// then replayed once, so the returned tensors hold a result. If `work` updates one of its own
    /// inputs, set that again afterwards.
    ///
    /// # Safety
    /// `work` may use candle's own operations too, but the graph cannot see which tensors they use.
    ///
    /// - A tensor that was made before the capture, and that one of candle's operations reads or
    ///   writes, must live until the last replay has finished. An embedding's table is one.
    /// - If `work` uploads from the host, this thread must live that long, because candle keeps the data
    ///   in the thread's cache. `Tensor::new` uploads, and so does comparing a tensor with a number.
    ///   Make such tensors before the capture.
    /// - If the capture fails, no tensor that `work` made in its second call may be used.
    ///
    /// # Errors
    /// If `work` fails, reads a tensor back to the host, or differs between its two calls. Also if `device`
    /// is not CUDA, is being captured, or tracks events between streams. The device is still usable.
    pub unsafe fn capture<R>(
        device: &Device,
        mut work: impl FnMut() -> Result<R>,
    ) -> Result<(Self, R)> {
        let stream = cuda::stream(device)?;
        check_capturable(&stream)?;
        // candle uploads an operation's strides, which it can do in a capture only from this cache.
        let _caching = cuda::cache_uploads(device)?;
        work()?;
        let captured = Self::record(&stream, work);
        if captured.is_err() {
            // cudarc has failed to free what a graph that never ran allocated, and would blame the next call.
            let _ = stream.context().check_err();
        }
        captured
    }

    fn record<R>(stream: &Arc<CudaStream>, work: impl FnOnce() -> Result<R>) -> Result<(Self, R)> {
        let context = stream.context();
        let replayed = context.new_event(None).in_candle()?;
        stream.begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED).in_candle()?;
        memory::start_keeping();
        let outcome = panic::catch_unwind(AssertUnwindSafe(work));
        // A destructor's failure waits in the context, and `end_capture` would return it without ending.
        let destructors = context.check_err();
        // What candle allocated and is still in use is freed by the next replay.
        let ended = stream
            .end_capture(CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH);
        let kept = memory::stop_keeping();
        let result = match outcome {
            Ok(result) => result?,
            Err(payload) => {
                drop(kept);
                let _ = context.check_err();
                panic::resume_unwind(payload)
            }
        };
        let Some(graph) = destructors.and(ended).in_candle()? else {
            bail!("the capture gave no graph")
        };
        let graph = Mutex::new(Executable(graph));
        let graph = Self { graph, stream: stream.clone(), replayed, _kept: kept };
        graph.replay()?;
        Ok((graph, result))
    }

    /// Enqueues the kernels on the device's stream, and does not wait for them.
    ///
    /// candle's usual stream is a different one on each thread. As with any tensor, call
    /// `Device::synchronize` before another thread takes over.
    ///
    /// # Errors
    /// If the driver refuses the launch.
    pub fn replay(&self) -> Result<()> {
        let graph = self.graph.lock().unwrap_or_else(PoisonError::into_inner);
        graph.0.launch().and_then(|()| self.replayed.record(&self.stream)).in_candle()
    }
}

fn check_capturable(stream: &CudaStream) -> Result<()> {
    if stream.capture_status().in_candle()? != CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE
    {
        bail!("this device's stream is already being captured");
    }
    if stream.context().is_managing_stream_synchronization() {
        bail!(
            "this device has a stream of its own, so cudarc waits for events that a graph cannot hold; \
             use Device::new_cuda, or call CudaDevice::disable_event_tracking"
        );
    }
    Ok(())
}

impl Drop for Graph {
    fn drop(&mut self) {
        // The last replay may be on another thread's stream, which freeing on this one's would not wait for.
        let context = self.stream.context();
        let stale = context.check_err();
        context.record_err(self.replayed.synchronize().and(stale));
    }
}

impl fmt::Debug for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Graph").finish_non_exhaustive()
    }
}
