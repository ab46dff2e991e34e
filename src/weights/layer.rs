//! A layer's weights before they are packed, and the ways to put them together.

use std::fmt;

use cutlass_rs_spec::WeightFormat;
use cutlass_rs_weights::Weights;

use super::rounding::Rounding;
use super::source::Source;
use crate::interleave::GATE_RUN;
use crate::runtime::checks::{self, MAX_EXTENT};
use crate::{Error, MatRef, Operand, Result, SixteenBit};

/// What a [`Packer`](super::Packer) packs: one checkpoint's [`Weights`], a matrix to round, or
/// several of those put together. It only borrows them.
///
/// The parts must have the same format. Those that are concatenated or interleaved must also have the
/// same act-order, as the parts of a fused layer do.
#[derive(Clone)]
pub struct Layer<'a> {
    pub(crate) parts: Vec<Part<'a>>,
    pub(crate) experts: usize,
    /// Those of each expert.
    pub(super) rows: usize,
    pub(crate) cols: usize,
    format: WeightFormat,
    pub(super) is_interleaved: bool,
}

#[derive(Clone)]
pub(crate) struct Part<'a> {
    pub(super) source: Source<'a>,
    pub first_expert: usize,
    /// Among the gates or the ups, if it is one of those.
    pub first_row: usize,
    pub role: Role,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Role {
    Plain,
    Gate,
    Up,
}

impl<'a> Part<'a> {
    /// Whether it has rows of this expert, in this role.
    pub fn has(&self, expert: usize, role: Role) -> bool {
        let experts = self.first_expert..self.first_expert + self.source.shape()[0];
        self.role == role && experts.contains(&expert)
    }

    /// `None` if it is yet to be rounded.
    pub fn weights(&self) -> Option<Weights<'a>> {
        match &self.source {
            Source::Checkpoint(weights) => Some(**weights),
            Source::Matrix { .. } => None,
        }
    }
}

impl<'a> From<Weights<'a>> for Layer<'a> {
    fn from(weights: Weights<'a>) -> Self {
        Self::of(Source::Checkpoint(Box::new(weights)))
    }
}

impl<'a> Layer<'a> {
    fn of(source: Source<'a>) -> Self {
        let ([experts, rows, cols], format) = (source.shape(), source.format());
        let parts = vec![Part { source, first_expert: 0, first_row: 0, role: Role::Plain }];
        Self { parts, experts, rows, cols, format, is_interleaved: false }
    }

    /// A matrix on the device, or a batch of experts, that will be rounded to nearest.
    pub fn rounded<T: SixteenBit>(matrix: MatRef<'a, T>, rounding: Rounding) -> Self {
        let MatRef { buffer, geometry, .. } = matrix;
        Self::of(Source::Matrix { buffer, geometry, element: T::DATA_TYPE, rounding })
    }

    /// The rows of each part after those of the one before, such as q, k and v.
    ///
    /// # Errors
    /// If there are no parts, one is interleaved, or they differ in anything but their rows.
    pub fn concatenate(parts: impl IntoIterator<Item = impl Into<Self>>) -> Result<Self> {
        Self::join(parts, |whole, next| {
            same("number of experts", next.experts, whole.experts)?;
            whole.require_plain().and(next.require_plain())?;
            next.parts.iter_mut().for_each(|part| part.first_row += whole.rows);
            whole.rows += next.rows;
            Ok(())
        })
    }

    /// The weight of a [gated](crate::Builder::gated) product. Each expert's last run of 8 rows is padded.
    ///
    /// # Errors
    /// If the two differ in their format or shape, or one is interleaved already.
    pub fn interleave(gate: impl Into<Self>, up: impl Into<Self>) -> Result<Self> {
        Self::join([gate.into(), up.into()], |gate, up| {
            same("number of experts", up.experts, gate.experts)?;
            same("number of rows", up.rows, gate.rows)?;
            gate.require_plain().and(up.require_plain())?;
            gate.parts.iter_mut().for_each(|part| part.role = Role::Gate);
            up.parts.iter_mut().for_each(|part| part.role = Role::Up);
            gate.rows = 2 * gate.rows.next_multiple_of(GATE_RUN);
            gate.is_interleaved = true;
            Ok(())
        })
    }

    /// Declares that the rows already alternate between 8 gates and their 8 ups, as those from
    /// [`interleave`](crate::interleave()) do. A gated product then takes it.
    #[must_use]
    pub fn assume_interleaved(self) -> Self {
        Self { is_interleaved: true, ..self }
    }

    /// The experts of each part after those of the one before.
    ///
    /// # Errors
    /// If there are no parts, or they differ in their format, rows or columns, or only some are interleaved.
    pub fn stack(parts: impl IntoIterator<Item = impl Into<Self>>) -> Result<Self> {
        Self::join(parts, |whole, next| {
            let order = |layer: &Self| if layer.is_interleaved { "interleaved" } else { "plain" };
            same("order of rows", order(next), order(whole))?;
            same("number of rows", next.rows, whole.rows)?;
            next.parts.iter_mut().for_each(|part| part.first_expert += whole.experts);
            whole.experts += next.experts;
            Ok(())
        })
    }

    /// The format that it has once it is packed.
    pub fn format(&self) -> WeightFormat {
        self.format
    }

    /// `arrange` moves the next part to its place, and grows the whole.
    fn join(
        parts: impl IntoIterator<Item = impl Into<Self>>,
        arrange: impl Fn(&mut Self, &mut Self) -> Result<()>,
    ) -> Result<Self> {
        let mut parts = parts.into_iter().map(Into::into);
        let mut whole: Self = parts.next().ok_or(Error::EmptyWeight {})?;
        for mut next in parts {
            whole.check_size().and(next.check_size())?;
            let packing = whole.format.packing();
            same("format", next.format.packing(), packing)?;
            same("number of columns", next.cols, whole.cols)?;
            arrange(&mut whole, &mut next)?;
            // GPTQ's order can by chance be the plain one, for one expert among many.
            if next.format.has_act_order() {
                whole.format = next.format;
            }
            whole.parts.append(&mut next.parts);
        }
        Ok(whole)
    }

    pub(crate) fn check_size(&self) -> Result<()> {
        let rows = self.experts as u128 * self.rows as u128;
        if rows == 0 || self.cols == 0 {
            return Err(Error::EmptyWeight {});
        }
        checks::at_most(Operand::Input, "rows", rows, MAX_EXTENT)?;
        checks::at_most(Operand::Input, "columns", self.cols as u128, MAX_EXTENT)
    }

    /// Each expert's columns in the order that they are packed in, if that is not their own.
    pub(super) fn column_order(&self) -> Result<Option<Vec<u32>>> {
        if !self.format.has_act_order() {
            return Ok(None);
        }
        let mut orders = vec![None; self.experts];
        for Part { source, first_expert, .. } in &self.parts {
            let own = source.column_order();
            for order in &mut orders[*first_expert..][..source.shape()[0]] {
                if *order.get_or_insert_with(|| own.clone()) != own {
                    return Err(Error::ActOrdersDiffer {});
                }
            }
        }
        Ok(Some(orders.into_iter().flatten().flatten().collect()))
    }

    fn require_plain(&self) -> Result<()> {
        if self.is_interleaved { Err(Error::AlreadyInterleaved {}) } else { Ok(()) }
    }
}

fn same<T: PartialEq + fmt::Display>(what: &'static str, has: T, needs: T) -> Result<()> {
    if has == needs {
        return Ok(());
    }
    Err(Error::PartsDiffer { what, has: has.to_string(), needs: needs.to_string() })
}

impl fmt::Debug for Layer<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Layer({}x{}x{} {})", self.experts, self.rows, self.cols, self.format)
    }
}
