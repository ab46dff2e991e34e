//! The refusals that every operation makes of its sizes and addresses.

use std::ops::Range;

use crate::{Error, Operand, Result};

/// CUTLASS holds extents in an `int`, and rounds them up to whole swizzled clusters of tiles.
pub(crate) const MAX_EXTENT: u64 = (1 << 31) - (1 << 16);
/// The most that any kernel needs of an address or a stride.
pub(crate) const TMA_ALIGNMENT: u32 = 16;
/// The longest stride that TMA takes.
pub(crate) const MAX_STRIDE_BYTES: u64 = (1 << 40) - 1;

pub(crate) fn at_most(operand: Operand, what: &'static str, has: u128, limit: u64) -> Result<()> {
    if has > limit.into() { Err(Error::TooLarge { operand, what, has, limit }) } else { Ok(()) }
}

pub(crate) fn exactly(
    operand: Operand,
    what: &'static str,
    has: usize,
    needs: usize,
) -> Result<()> {
    if has == needs { Ok(()) } else { Err(Error::WrongSize { operand, what, has, needs }) }
}

pub(crate) fn multiple(
    operand: Operand,
    what: &'static str,
    has: usize,
    needs: usize,
) -> Result<()> {
    if has.is_multiple_of(needs) {
        Ok(())
    } else {
        Err(Error::NotAMultiple { operand, what, has, needs })
    }
}

pub(crate) fn aligned(operand: Operand, what: &'static str, has: u64, needs: u32) -> Result<()> {
    let needs = needs.into();
    if has.is_multiple_of(needs) {
        Ok(())
    } else {
        Err(Error::Misaligned { operand, what, has, needs })
    }
}

pub(crate) fn aligned_address(operand: Operand, address: u64, needs: u32) -> Result<()> {
    aligned(operand, "offset from an aligned address", address % u64::from(TMA_ALIGNMENT), needs)
}

/// An RMS norm's weight has an element for each of the `columns`, and its epsilon is not negative.
pub(crate) fn norm(weights: usize, columns: usize, epsilon: f32) -> Result<()> {
    exactly(Operand::NormWeight, "elements", weights, columns)?;
    if !(0.0..f32::INFINITY).contains(&epsilon) {
        let (what, needs) = ("the epsilon", "finite and not negative");
        return Err(Error::BadParameter { what, has: epsilon, needs });
    }
    Ok(())
}

/// An operand and its bytes.
pub(crate) type Span<'a> = (Operand, &'a Range<u64>);

/// The borrow checker keeps cudarc's buffers apart, but not raw ones.
pub(crate) fn apart((written, ours): Span<'_>, (other, theirs): Span<'_>) -> Result<()> {
    if ours.start.max(theirs.start) < ours.end.min(theirs.end) {
        return Err(Error::Aliased { written, other });
    }
    Ok(())
}
