//! How a caller learns that offsets on the device were bad.

use std::sync::Arc;

use cudarc::driver::{CudaSlice, CudaStream};

use super::abi::Report;
use super::abi::attention::Fault;
use crate::{Error, Operand, Result};

/// Device memory in which a call says whether the offsets that it read on the device were good. For
/// attention that covers lengths and page numbers too. Each call that is given it, by
/// [`Matmul::report`](crate::Matmul::report) or its like, replaces what it said.
#[derive(Debug)]
pub struct OffsetReport {
    pub(crate) memory: CudaSlice<Report>,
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
    /// [`Error::BadOffset`] for the latest call's first bad offset of an expert, or [`Error::BadIndex`] for
    /// the first bad number of its sequences.
    pub fn check(&self, stream: &Arc<CudaStream>) -> Result<()> {
        let mut report = [Report::default()];
        stream.memcpy_dtoh(&self.memory, &mut report)?;
        stream.synchronize()?;
        let [Report { is_bad, index, value, rows }] = report;
        let index = index as usize;
        let operand = match (Fault { repr: is_bad }) {
            Fault { repr: 0 } => return Ok(()),
            Fault::QueryOffset => Operand::QueryOffsets,
            Fault::KeyOffset => Operand::KeyOffsets,
            Fault::KeyLength => Operand::KeyLengths,
            Fault::Page => Operand::PageTable,
            _ => return Err(Error::BadOffset { index, value, rows: rows as usize }),
        };
        Err(Error::BadIndex { operand, index, value, limit: rows })
    }
}
