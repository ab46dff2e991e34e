//! The two roofs of the roofline, measured on this card in this run.

use std::sync::Arc;

use anyhow::Result;
use cudarc::driver::CudaStream;
use cudarc::driver::sys::CUevent_flags::CU_EVENT_DEFAULT;
use cutlass_rs::Shape;
use cutlass_rs::internal::{Replay, median, medians};
use serde::Serialize;

#[derive(Serialize)]
pub struct Ceilings {
    /// Bytes read and written by a copy of 1 GiB.
    pub terabytes_per_second: f64,
    /// cuBLASLt's in a burst, before the card lowers its clocks.
    pub teraflops: f64,
}

impl Ceilings {
    pub const BURST_SHAPE: Shape = Shape::new(4096, 4096, 8192);

    /// `multiply` launches a product of [`Self::BURST_SHAPE`].
    pub fn measure(
        stream: &Arc<CudaStream>,
        multiply: impl FnMut(usize) -> Result<()>,
    ) -> Result<Self> {
        let product = medians(stream, &[&Replay::capture(stream, 2, multiply)?], 3)?[0];
        Ok(Self {
            terabytes_per_second: copy_rate(stream)?,
            teraflops: 1e-6 * operations(Self::BURST_SHAPE) / product,
        })
    }

    /// The microseconds that the lower roof allows, given the sizes of the elements.
    pub fn floor(&self, shape: Shape, input_bytes: usize, output_bytes: usize) -> f64 {
        let bytes = (shape.m + shape.n) * shape.k * input_bytes + shape.m * shape.n * output_bytes;
        1e-6 * f64::max(
            (shape.batch * bytes) as f64 / self.terabytes_per_second,
            operations(shape) / self.teraflops,
        )
    }
}

/// The terabytes a second that a copy of 1 GiB reads and writes.
pub fn copy_rate(stream: &Arc<CudaStream>) -> Result<f64> {
    let bytes = 1 << 30;
    let (from, mut to) = (stream.alloc_zeros::<u8>(bytes)?, stream.alloc_zeros::<u8>(bytes)?);
    // In a graph, a copy goes to a copy engine that is far slower than the memory.
    let mut time_copy = || -> Result<f64> {
        let start = stream.record_event(Some(CU_EVENT_DEFAULT))?;
        stream.memcpy_dtod(&from, &mut to)?;
        Ok(1e3 * f64::from(start.elapsed_ms(&stream.record_event(Some(CU_EVENT_DEFAULT))?)?))
    };
    let copy = median((0..7).map(|_| time_copy()).collect::<Result<_>>()?);
    Ok(2e-6 * bytes as f64 / copy)
}

pub fn operations(shape: Shape) -> f64 {
    2.0 * shape.m as f64 * shape.n as f64 * shape.k as f64 * shape.batch as f64
}
