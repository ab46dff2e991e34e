//! How a caller learns that offsets on the device were bad.

use std::sync::Arc;

use cudarc::driver::{CudaSlice, CudaStream};

use crate::{Error, Result};

/// Device memory in which a call of [`GroupedGemm::experts`](crate::GroupedGemm::experts) says whether
/// its offsets were good. Each call that is [given it](crate::Matmul::report) replaces what it said.
#[derive(Debug)]
pub struct OffsetReport {
    /// As `group_setup.h` writes them: whether an offset is bad, its index, its value, and A's rows.
    pub(super) words: CudaSlice<i32>,
}

impl OffsetReport {
    /// A report that all is well.
    ///
    /// # Errors
    /// If the device is out of memory.
    pub fn new(stream: &Arc<CudaStream>) -> Result<Self> {
        Ok(Self { words: stream.alloc_zeros(4)? })
    }

    /// Waits for `stream`, and reads the report.
    ///
    /// # Errors
    /// [`Error::BadOffset`] for the first bad offset of the latest call.
    pub fn check(&self, stream: &Arc<CudaStream>) -> Result<()> {
        let mut words = [0; 4];
        stream.memcpy_dtoh(&self.words, &mut words)?;
        stream.synchronize()?;
        match words {
            [0, ..] => Ok(()),
            [_, index, value, rows] => {
                Err(Error::BadOffset { index: index as usize, value, rows: rows as usize })
            }
        }
    }
}
