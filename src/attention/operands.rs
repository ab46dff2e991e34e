//! Takes the addresses of a call's buffers, and checks that kernels can use them.

use std::ops::Range;

use super::heads::{HeadsMut, HeadsRef, Layout};
use crate::matrix::{Access, Readable, Writable};
use crate::runtime::abi::attention::Heads;
use crate::runtime::checks::{self, MAX_STRIDE_BYTES, TMA_ALIGNMENT};
use crate::runtime::{OffsetReport, Queue, Workspace};
use crate::{Error, MatRef, Operand, Result};

/// The most buffers that one call has.
const MOST: usize = 12;

struct Held<'s> {
    operand: Operand,
    bytes: Range<u64>,
    is_written: bool,
    _access: Access<'s>,
}

/// It must live until the kernels are enqueued.
pub(super) struct Operands<'s> {
    queue: Queue<'s>,
    held: [Option<Held<'s>>; MOST],
}

impl<'s> Operands<'s> {
    pub fn new(queue: Queue<'s>) -> Self {
        Self { queue, held: Default::default() }
    }

    pub fn read<T>(&mut self, operand: Operand, heads: HeadsRef<'s, T>) -> Result<Heads> {
        let access = self.queue.read(operand, heads.buffer)?;
        self.hold_heads::<T>(operand, access, heads.layout, false)
    }

    pub fn write<T>(&mut self, operand: Operand, heads: HeadsMut<'s, T>) -> Result<Heads> {
        let access = self.queue.write(operand, heads.buffer)?;
        self.hold_heads::<T>(operand, access, heads.layout, true)
    }

    /// The address of some 32-bit numbers, or zero if there are none.
    pub fn read_list(&mut self, operand: Operand, list: Option<&'s dyn Readable>) -> Result<u64> {
        let Some(list) = list else { return Ok(0) };
        self.hold_words(operand, self.queue.read(operand, list)?, 0, list.elements(), false)
    }

    pub fn write_list(&mut self, operand: Operand, list: &'s mut dyn Writable) -> Result<u64> {
        let len = list.elements();
        self.hold_words(operand, self.queue.write(operand, list)?, 0, len, true)
    }

    /// The address of a matrix of 32-bit numbers, and the stride of its rows.
    pub fn read_table<T>(&mut self, operand: Operand, table: MatRef<'s, T>) -> Result<(u64, i64)> {
        let (geometry, access) = (table.geometry, self.queue.read(operand, table.buffer)?);
        checks::exactly(operand, "matrices", geometry.batch, 1)?;
        checks::at_most(operand, "elements", geometry.span(), i32::MAX as u64)?;
        let len = geometry.span() as usize;
        let address = self.hold_words(operand, access, geometry.offset, len, false)?;
        Ok((address, geometry.strides().0 as i64))
    }

    pub fn report(&mut self, report: Option<&'s mut OffsetReport>) -> Result<u64> {
        report.map_or(Ok(0), |report| self.write_list(Operand::Report, &mut report.memory))
    }

    pub fn workspace(&mut self, buffer: &'s mut dyn Writable, needs: usize) -> Result<u64> {
        let (workspace, _access) = Workspace::place(buffer, self.queue)?;
        let (operand, bytes) = (Operand::Workspace, workspace.first(needs)?);
        self.hold(Held { operand, bytes, is_written: true, _access })
    }

    fn hold_heads<T>(
        &mut self,
        operand: Operand,
        access: Access<'s>,
        layout: Layout,
        is_written: bool,
    ) -> Result<Heads> {
        let bytes_of = |elements: usize| (elements * size_of::<T>()) as u64;
        let address = access.0 + bytes_of(layout.offset);
        // A view with elements lies within its buffer, so none of these overflows.
        let strides = if layout.span() > 0 { layout.strides().map(bytes_of) } else { [0; 3] };
        checks::aligned_address(operand, address, TMA_ALIGNMENT)?;
        for (what, stride) in
            ["batch stride", "token stride", "head stride"].into_iter().zip(strides)
        {
            checks::aligned(operand, what, stride, TMA_ALIGNMENT)?;
            checks::at_most(operand, "bytes in a stride", stride.into(), MAX_STRIDE_BYTES)?;
        }
        let bytes = address..address + bytes_of(layout.span() as usize);
        self.hold(Held { operand, bytes, is_written, _access: access })?;
        let [batch_stride, token_stride, head_stride] = strides.map(|stride| stride as i64);
        Ok(Heads { address, batch_stride, token_stride, head_stride })
    }

    fn hold_words(
        &mut self,
        operand: Operand,
        access: Access<'s>,
        offset: usize,
        len: usize,
        is_written: bool,
    ) -> Result<u64> {
        let [start, end] = [offset, offset + len].map(|words| access.0 + 4 * words as u64);
        checks::aligned_address(operand, start, 4)?;
        self.hold(Held { operand, bytes: start..end, is_written, _access: access })
    }

    fn hold(&mut self, new: Held<'s>) -> Result<u64> {
        for old in self.held.iter().flatten().filter(|old| old.is_written || new.is_written) {
            let (written, other) = if new.is_written { (&new, old) } else { (old, &new) };
            // Some engines keep keys and values side by side, and pass them as raw buffers.
            let may_interleave =
                (other.operand, written.operand) == (Operand::Keys, Operand::Values);
            if !may_interleave {
                checks::apart((written.operand, &written.bytes), (other.operand, &other.bytes))?;
            }
        }
        let free = self.held.iter_mut().find(|slot| slot.is_none());
        Ok(free.expect("a call has no more buffers").insert(new).bytes.start)
    }
}

/// Requires that `has` and `needs` agree in some dimensions of their shapes.
pub(super) fn same(
    (operand, has): (Operand, [usize; 4]),
    (other, needs): (Operand, [usize; 4]),
    dimensions: Range<usize>,
) -> Result<()> {
    let Some(index) = dimensions.into_iter().find(|&index| has[index] != needs[index]) else {
        return Ok(());
    };
    let dimension = ["entries in its batch", "tokens", "heads", "elements in a head"][index];
    Err(Error::ShapeMismatch { operand, dimension, has: has[index], needs: needs[index], other })
}
