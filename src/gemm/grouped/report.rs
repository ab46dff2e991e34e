//! How a caller learns that offsets on the device were bad.

use std::sync::Arc;

use cudarc::driver::{CudaSlice, CudaStream};

use crate::runtime::abi::Report;
use crate::{Error, Result};

/// Device memory in which a call of [`GroupedGemm::experts`](crate::GroupedGemm::experts) says whether
/// its offsets were good. Each call that is [given it](crate::Matmul::report) replaces what it said.
#[derive(Debug)]
pub struct OffsetReport {
    pub(super) memory: CudaSlice<Report>,
}

impl OffsetReport {
    /// A report that all is well.
    ///
    /// # Errors
    /// If the device is out of memory.
    pub fn new(stream: &Arc<CudaStream>) -> Result<Self> {
        Ok(Self { memory: stream.alloc_zeros(1)? })
    }

    /// Waits for `stream`, and reads the report.
    ///
    /// # Errors
    /// [`Error::BadOffset`] for the first bad offset of the latest call.
    pub fn check(&self, stream: &Arc<CudaStream>) -> Result<()> {
        let mut report = [Report::default()];
        stream.memcpy_dtoh(&self.memory, &mut report)?;
        stream.synchronize()?;
        match report {
            [Report { is_bad: 0, .. }] => Ok(()),
            [Report { index, value, rows, .. }] => {
                Err(Error::BadOffset { index: index as usize, value, rows: rows as usize })
            }
        }
    }
}
