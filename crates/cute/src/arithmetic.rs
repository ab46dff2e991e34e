//! Arithmetic that reports an overflow or a remainder, with its operands.

use std::fmt::Display;

use crate::{Error, Result};

pub(crate) fn overflow(expression: impl Display) -> Error {
    Error::Overflow { expression: expression.to_string() }
}

pub(crate) fn to_i64(value: impl TryInto<i64> + Display + Copy) -> Result<i64> {
    value.try_into().map_err(|_| overflow(value))
}

pub(crate) fn add(a: i64, b: i64) -> Result<i64> {
    a.checked_add(b).ok_or_else(|| overflow(format_args!("{a} + {b}")))
}

pub(crate) fn mul(a: i64, b: i64) -> Result<i64> {
    a.checked_mul(b).ok_or_else(|| overflow(format_args!("{a} * {b}")))
}

pub(crate) fn abs(a: i64) -> Result<i64> {
    mul(a, a.signum())
}

/// Both must be positive.
pub(crate) fn ceil_div(dividend: i64, divisor: i64) -> i64 {
    (dividend - 1) / divisor + 1
}

/// The divisor must be positive.
pub(crate) fn exact_div(dividend: i64, divisor: i64, operation: &'static str) -> Result<i64> {
    if dividend % divisor != 0 {
        return Err(Error::Indivisible { operation, dividend, divisor });
    }
    Ok(dividend / divisor)
}

pub(crate) fn positive(extent: i64) -> Result<i64> {
    if extent > 0 { Ok(extent) } else { Err(Error::NonPositiveExtent { extent }) }
}
