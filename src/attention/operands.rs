//! The addresses of a call's heads, and the checks that their shapes agree.

use std::ops::Range;

use super::heads::{HeadsMut, HeadsRef, Layout};
use crate::matrix::Access;
use crate::runtime::Held;
use crate::runtime::abi::attention::Heads;
use crate::runtime::checks::{self, MAX_STRIDE_BYTES, TMA_ALIGNMENT};
use crate::{Error, Operand, Result};

impl<'s> Held<'s> {
    pub(super) fn read_heads<T>(
        &mut self,
        operand: Operand,
        heads: HeadsRef<'s, T>,
    ) -> Result<Heads> {
        self.hold_heads::<T>(operand, self.queue.read(operand, heads.buffer)?, heads.layout, false)
    }

    pub(super) fn write_heads<T>(
        &mut self,
        operand: Operand,
        heads: HeadsMut<'s, T>,
    ) -> Result<Heads> {
        self.hold_heads::<T>(operand, self.queue.write(operand, heads.buffer)?, heads.layout, true)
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
        self.hold(operand, access, bytes, is_written)?;
        let [batch_stride, token_stride, head_stride] = strides.map(|stride| stride as i64);
        Ok(Heads { address, batch_stride, token_stride, head_stride })
    }
}

/// How many query heads read each key head. With no query heads it is zero.
pub(super) fn group(query_heads: usize, key_heads: usize) -> Result<usize> {
    checks::multiple(Operand::Queries, "heads", query_heads, key_heads)?;
    Ok(query_heads.checked_div(key_heads).unwrap_or(0))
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
