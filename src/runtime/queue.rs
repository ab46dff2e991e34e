//! The sequence that every operation follows to enqueue work: make the context current, take each
//! buffer's address, launch, and only then tell cudarc of the accesses.

use std::ptr;

use cudarc::driver::sys::{self, CUpointer_attribute::*, CUstreamCaptureStatus};
use cudarc::driver::{CudaStream, result};

use super::device::{Device, in_context};
use crate::matrix::{Access, Extent, Readable, Writable};
use crate::{Error, Operand, Result};

/// A stream whose context is current. It is the only source of buffers' addresses.
#[derive(Clone, Copy)]
pub(crate) struct Queue<'s> {
    stream: &'s CudaStream,
}

impl Device {
    /// Runs `work`, which launches kernels that are loaded on this device.
    pub fn submit<T>(
        &self,
        stream: &CudaStream,
        work: impl FnOnce(Queue<'_>) -> Result<T>,
    ) -> Result<T> {
        if *stream.context() != self.context {
            let (has, needs) = (stream.context().ordinal(), self.context.ordinal());
            return Err(Error::WrongStream { has, needs });
        }
        Queue::with(stream, work)
    }
}

impl<'s> Queue<'s> {
    /// Runs `work`, which launches no kernel of ours.
    pub fn with<T>(stream: &CudaStream, work: impl FnOnce(Queue<'_>) -> Result<T>) -> Result<T> {
        in_context(stream.context(), || work(Queue { stream }))
    }

    pub fn handle(self) -> sys::CUstream {
        self.stream.cu_stream()
    }

    /// Makes the stream wait for other streams' writes to `buffer`. The guard must live until the
    /// work is enqueued, and cudarc then frees the buffer only after that work.
    pub fn read(self, operand: Operand, buffer: &'s dyn Readable) -> Result<Access<'s>> {
        let extent = self.admit(operand, buffer)?;
        self.confirm(operand, extent, buffer.read(self.stream))
    }

    /// As [`read`](Self::read), and it waits for their reads too.
    pub fn write(self, operand: Operand, buffer: &'s mut dyn Writable) -> Result<Access<'s>> {
        let extent = self.admit(operand, buffer)?;
        self.confirm(operand, extent, buffer.write(self.stream))
    }

    fn admit(self, operand: Operand, buffer: &dyn Readable) -> Result<Extent> {
        let (owner, ours) = (buffer.context(), &**self.stream.context());
        // The same object, not just the same handle: each `CudaContext` tracks only its own streams.
        if !ptr::eq(owner, ours) {
            return Err(Error::WrongContext {
                operand,
                has: owner.ordinal(),
                needs: ours.ordinal(),
            });
        }
        buffer.extent()
    }

    fn confirm(self, operand: Operand, extent: Extent, access: Access<'s>) -> Result<Access<'s>> {
        // cudarc leaves a failure to wait in the context.
        self.stream.context().check_err()?;
        if let Extent::View { bytes: needs @ 1.. } = extent {
            match allocated_from(access.0)? {
                Some(has) if has >= needs => {}
                // What is allocated during a capture has no memory until the graph runs.
                None if self.is_capturing()? => {}
                has => return Err(Error::NotAllocated { operand, has: has.unwrap_or(0), needs }),
            }
        }
        Ok(access)
    }

    fn is_capturing(self) -> Result<bool> {
        // SAFETY: the stream is borrowed, so its handle is valid.
        let status = unsafe { result::stream::is_capturing(self.handle()) }?;
        Ok(status != CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE)
    }
}

/// The bytes from `address` to the end of its allocation, if it is in one.
fn allocated_from(address: u64) -> Result<Option<usize>> {
    let (mut start, mut bytes) = (0u64, 0usize);
    let mut attributes = [CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, CU_POINTER_ATTRIBUTE_RANGE_SIZE];
    let mut answers = [(&raw mut start).cast(), (&raw mut bytes).cast()];
    // SAFETY: each answer is a live local of its attribute's type. The address is only looked up.
    unsafe {
        sys::cuPointerGetAttributes(2, attributes.as_mut_ptr(), answers.as_mut_ptr(), address)
    }
    .result()?;
    let end = start + bytes as u64;
    Ok((start..end).contains(&address).then(|| (end - address) as usize))
}
