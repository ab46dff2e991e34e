//! A quantized matrix as the output of a kernel that rounds to its format.

use std::fmt;

use cudarc::driver::result;

use super::Scheme;
use super::arrangement::{Arrangement, Contents};
use super::checkpoint::ALL_ROWS;
use super::layout::BLOCK;
use crate::matrix::{Geometry, Parts, Writable};
use crate::runtime::abi::{Blocks, Matrix, QuantizerArguments};
use crate::runtime::checks::{self, Span, TMA_ALIGNMENT};
use crate::runtime::{Placed, Queue};
use crate::{Operand, Result};

/// The kernels count chunks of 16 elements in 32 bits, with rows padded to 128.
const MAX_ELEMENTS: u64 = 1 << 34;

/// A [`Quantized`](super::Quantized), owned or lent, with its types erased.
pub(crate) struct Destination<'a> {
    pub(super) memory: &'a mut dyn Writable,
    pub(super) arrangement: &'a mut Arrangement,
    /// Whether the kernel writes one scale for all rows, in place of one for each.
    pub(super) is_per_tensor: bool,
}

impl Destination<'_> {
    /// Checks that `input` fits, and that the matrix overlaps neither it nor the kernel's `others`.
    /// Unless `input` is empty, `launch` then gets the arguments that write it here, with a measured
    /// scale. The matrix takes `input`'s rows.
    ///
    /// It may enqueue a clearing of the matrix, so make every other check first.
    pub fn fill<'o>(
        self,
        queue: Queue<'_>,
        input: &Placed,
        others: impl IntoIterator<Item = Span<'o>>,
        launch: impl FnOnce(QuantizerArguments) -> Result<()>,
    ) -> Result<()> {
        let Self { memory, arrangement, is_per_tensor } = self;
        let Arrangement { scheme, layout, starts, .. } = *arrangement;
        let Geometry { rows, cols, batch, .. } = input.geometry();
        check_fit(input.geometry(), arrangement)?;
        let (address, _guard) = queue.write(Operand::Quantized, memory)?;
        checks::aligned_address(Operand::Quantized, address, TMA_ALIGNMENT)?;
        let at = |start: usize| address + start as u64;
        let bytes = address..at(starts.end);
        let apart = |other: Span<'_>| checks::apart((Operand::Quantized, &bytes), other);
        apart(input.span())?;
        others.into_iter().try_for_each(apart)?;

        if rows > 0 && arrangement.has_stray_padding() {
            // SAFETY: the bytes lie within the buffer, whose guard is alive.
            unsafe { result::memset_d8_async(address, 0, starts.maxima, queue.handle()) }?;
        }
        if rows > 0 && cols > 0 {
            let strides = layout.strides(false);
            launch(QuantizerArguments {
                rows: rows as i32,
                columns: cols as i32,
                input: input.to_abi(),
                values: Matrix { address, ld: arrangement.geometry().ld as i64, batch_stride: 0 },
                blocks: Blocks {
                    address: at(starts.scales),
                    row_stride: strides.rows[0].unwrap_or_default(),
                    group_stride: strides.groups,
                },
                scales: at(arrangement.row_scales_start()),
                maxima: at(starts.maxima),
                fixed_scale: 0.0,
            })?;
        }
        let parts = Parts::new(batch, rows).if_ragged();
        arrangement.contents = Contents { parts, ..Contents::plain(scheme, batch * rows) };
        if is_per_tensor && scheme == Scheme::Rows {
            arrangement.contents.rows_per_scale = ALL_ROWS;
        }
        Ok(())
    }
}

fn check_fit(Geometry { rows, cols, batch, .. }: Geometry, output: &Arrangement) -> Result<()> {
    let capacity = output.capacity as u64;
    if output.scheme == Scheme::Blocks && batch > 1 {
        let padded = (rows as u128).next_multiple_of(BLOCK as u128).saturating_mul(batch as u128);
        checks::at_most(Operand::Input, "rows in whole blocks", padded, capacity)?;
    } else {
        checks::exactly(Operand::Input, "matrices", batch, 1)?;
    }
    checks::exactly(Operand::Input, "columns", cols, output.cols)?;
    checks::at_most(Operand::Input, "rows", rows as u128, capacity)?;
    let padded = rows as u128 * cols.next_multiple_of(128) as u128;
    checks::at_most(Operand::Input, "elements", padded, MAX_ELEMENTS)
}

impl fmt::Debug for Destination<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.arrangement.fmt(f)
    }
}
