//! The buffers of one call. It takes their addresses, and refuses an output that overlaps another.

use std::ops::Range;

use super::abi::Matrix;
use super::checks::{self, Span, TMA_ALIGNMENT};
use super::placed::{Placed, Workspace};
use super::queue::Queue;
use super::report::OffsetReport;
use crate::matrix::{Access, Geometry, Readable, Writable};
use crate::{MatMut, MatRef, Number, Operand, Result};

/// The most buffers that one call has.
const MOST: usize = 16;

struct Entry<'s> {
    operand: Operand,
    bytes: Range<u64>,
    is_written: bool,
    _access: Access<'s>,
}

/// It must live until the kernels are enqueued.
pub(crate) struct Held<'s> {
    pub queue: Queue<'s>,
    entries: [Option<Entry<'s>>; MOST],
}

impl<'s> Held<'s> {
    pub fn new(queue: Queue<'s>) -> Self {
        Self { queue, entries: Default::default() }
    }

    /// One matrix, whose rows are whole aligned runs of 16 bytes.
    pub fn read_rows<T: Number>(
        &mut self,
        operand: Operand,
        rows: MatRef<'s, T>,
    ) -> Result<Matrix> {
        self.hold_rows::<T>(operand, self.queue.read(operand, rows.buffer)?, rows.geometry, false)
    }

    pub fn write_rows<T: Number>(
        &mut self,
        operand: Operand,
        rows: MatMut<'s, T>,
    ) -> Result<Matrix> {
        self.hold_rows::<T>(operand, self.queue.write(operand, rows.buffer)?, rows.geometry, true)
    }

    /// The address of some `T`s, or zero if there are none.
    pub fn read_list<T>(
        &mut self,
        operand: Operand,
        list: Option<&'s dyn Readable>,
    ) -> Result<u64> {
        let Some(list) = list else { return Ok(0) };
        self.hold_elements::<T>(operand, self.queue.read(operand, list)?, 0..list.elements(), false)
    }

    pub fn write_list<T>(&mut self, operand: Operand, list: &'s mut dyn Writable) -> Result<u64> {
        let len = list.elements();
        self.hold_elements::<T>(operand, self.queue.write(operand, list)?, 0..len, true)
    }

    /// The address of a matrix that is read by the element, and the stride of its rows.
    pub fn read_table<T>(&mut self, operand: Operand, table: MatRef<'s, T>) -> Result<(u64, i64)> {
        let (geometry, access) = (table.geometry, self.queue.read(operand, table.buffer)?);
        checks::exactly(operand, "matrices", geometry.batch, 1)?;
        checks::at_most(operand, "elements", geometry.span(), i32::MAX as u64)?;
        let elements = geometry.offset..geometry.offset + geometry.span() as usize;
        let address = self.hold_elements::<T>(operand, access, elements, false)?;
        Ok((address, geometry.strides().0 as i64))
    }

    pub fn report(&mut self, report: Option<&'s mut OffsetReport>) -> Result<u64> {
        report.map_or(Ok(0), |report| self.write_list::<i32>(Operand::Report, &mut report.memory))
    }

    pub fn workspace(&mut self, buffer: &'s mut dyn Writable, needs: usize) -> Result<u64> {
        let (workspace, access) = Workspace::place(buffer, self.queue)?;
        self.hold(Operand::Workspace, access, workspace.first(needs)?, true)
    }

    pub fn spans(&self) -> impl Iterator<Item = Span<'_>> {
        self.entries.iter().flatten().map(|entry| (entry.operand, &entry.bytes))
    }

    /// Keeps `access`, and returns the start of the `bytes` that kernels use through it.
    pub fn hold(
        &mut self,
        operand: Operand,
        access: Access<'s>,
        bytes: Range<u64>,
        is_written: bool,
    ) -> Result<u64> {
        let new = Entry { operand, bytes, is_written, _access: access };
        for old in self.entries.iter().flatten().filter(|old| old.is_written || new.is_written) {
            let (written, other) = if new.is_written { (&new, old) } else { (old, &new) };
            // Some engines keep keys and values side by side, and pass them as raw buffers.
            let may_interleave =
                (other.operand, written.operand) == (Operand::Keys, Operand::Values);
            if !may_interleave {
                checks::apart((written.operand, &written.bytes), (other.operand, &other.bytes))?;
            }
        }
        let free = self.entries.iter_mut().find(|slot| slot.is_none());
        Ok(free.expect("a call has no more buffers").insert(new).bytes.start)
    }

    fn hold_rows<T: Number>(
        &mut self,
        operand: Operand,
        access: Access<'s>,
        geometry: Geometry,
        is_written: bool,
    ) -> Result<Matrix> {
        checks::exactly(operand, "matrices", geometry.batch, 1)?;
        let placed = Placed::new(operand, access.0, geometry, T::DATA_TYPE);
        placed.check_alignment(TMA_ALIGNMENT, true)?;
        self.hold(operand, access, placed.span().1.clone(), is_written)?;
        Ok(placed.to_abi())
    }

    fn hold_elements<T>(
        &mut self,
        operand: Operand,
        access: Access<'s>,
        elements: Range<usize>,
        is_written: bool,
    ) -> Result<u64> {
        let at = |index: usize| access.0 + (index * size_of::<T>()) as u64;
        let bytes = at(elements.start)..at(elements.end);
        checks::aligned_address(operand, bytes.start, size_of::<T>() as u32)?;
        self.hold(operand, access, bytes, is_written)
    }
}
