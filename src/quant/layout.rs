//! Where a quantized matrix's scales lie on the device.

use cutlass_rs_spec::Scheme;

use super::Format;
use super::arrangement::is_tiled;
use crate::cute::{Layout, layout_left, make_layout};
use crate::interleave::GATE_RUN;
use crate::matrix::{BlockStrides, Readable, VectorRef};
use crate::runtime::abi::Constant;
use crate::runtime::checks::{self, TMA_ALIGNMENT};
use crate::{Operand, Result};

/// The side of a blockwise block, and the rows of a tile of the padded layout.
pub(super) const BLOCK: usize = Constant::ScaleRows.get();
const _: () = assert!(BLOCK == Scheme::Blocks.rows_per_scale());
/// Kernels index scales in an `int`.
const MAX_SCALES: u64 = (1 << 31) - 1;

/// The layout of any matrix of up to `rows` rows.
///
/// - Groups and blocks lie a column of scales after another. A block's scale is repeated for every 8
///   of its rows, so that interleaving can part them.
/// - The 8-bit scales lie in tiles of 128 rows by 4 groups, as the tensor cores read them.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ScaleLayout {
    scheme: Scheme,
    /// Both padded, and at least one.
    rows: usize,
    groups: usize,
}

impl ScaleLayout {
    pub fn new(scheme: Scheme, rows: usize, cols: usize) -> Result<Self> {
        checks::at_most(Operand::Quantized, "rows", rows as u128, checks::MAX_EXTENT)?;
        checks::at_most(Operand::Quantized, "columns", cols as u128, checks::MAX_EXTENT)?;
        let group_step = if is_tiled(scheme) { 4 } else { 1 };
        let layout = Self {
            scheme,
            rows: rows.max(1).next_multiple_of(row_padding(scheme)),
            groups: scheme.groups(cols).max(1).next_multiple_of(group_step),
        };
        checks::at_most(Operand::Quantized, "scales", layout.len() as u128, MAX_SCALES)?;
        Ok(layout)
    }

    /// The distance between the rows that have an entry of their own.
    pub fn row_step(&self) -> usize {
        if self.scheme == Scheme::Blocks { GATE_RUN } else { 1 }
    }

    pub fn len(&self) -> usize {
        self.rows / self.row_step() * self.groups
    }

    /// The scales along K, which lie in `buffer` from byte `start`. Kernels load several at a time.
    pub fn vector<'a>(&self, buffer: &'a dyn Readable, start: usize) -> VectorRef<'a> {
        let (len, element_bytes) = (self.len(), self.scheme.scale_bytes());
        VectorRef { buffer, start, len, element_bytes, alignment: TMA_ALIGNMENT as u8 }
    }

    /// From a row and a group along it to their scale's index.
    pub fn cute(&self) -> Layout {
        let (Self { rows, groups, .. }, step) = (*self, self.row_step());
        let layout = match self.scheme {
            Scheme::Nvfp4 | Scheme::Mx => make_layout(((32, 4), 4), ((16, 4), 1))
                .and_then(|tile| tile.tile_to_shape_ordered((rows, groups), (1, 0))),
            Scheme::Blocks => make_layout(((step, rows / step), groups), ((0, 1), rows / step)),
            Scheme::Rows | Scheme::Groups => layout_left((rows, groups)),
        };
        layout.expect("it is whole tiles, within the limit on scales")
    }

    /// The same as a function that only adds, since it is called for millions of scales.
    pub fn indexer(&self) -> impl Fn(usize, usize) -> usize + use<> {
        let offsets: Vec<Vec<_>> =
            self.cute().modes().map(|mode| mode.offsets().collect()).collect();
        move |row, group| (offsets[0][row] + offsets[1][group]) as usize
    }

    /// Interleaved blocks have a scale for every 8 rows, which only a gated kernel reads.
    pub fn strides(&self, is_interleaved: bool) -> BlockStrides {
        let column = (self.rows / self.row_step()) as i32;
        let (rows, groups) = match self.scheme {
            Scheme::Blocks => {
                ([(!is_interleaved).then_some((BLOCK / GATE_RUN) as i32), Some(1)], column)
            }
            Scheme::Nvfp4 | Scheme::Mx => ([Some((BLOCK * self.groups) as i32); 2], 1),
            Scheme::Rows | Scheme::Groups => ([Some(1); 2], column),
        };
        BlockStrides { rows, groups }
    }
}

/// The rows whose scales a kernel may load together.
pub(super) fn row_padding(scheme: Scheme) -> usize {
    match scheme {
        Scheme::Rows => 1,
        Scheme::Groups => 4,
        Scheme::Blocks | Scheme::Nvfp4 | Scheme::Mx => BLOCK,
    }
}

/// Where each scale of a matrix lies on the device: in a [`Quantized`](super::Quantized) of this capacity, or in
/// the buffer that your kernel fills. The layout maps a row, and a group of elements along it, to their scale's
/// index. Both sides are padded, and [`scale_count`] is its length.
///
/// | Format | The index for `row` and `group` |
/// |---|---|
/// | `Scaled` | `row` |
/// | `Groupwise` | `group·R + row`, where R is the rows rounded up to 4 |
/// | `Nvfp4`, `Mxfp4`, `Mxfp8` | `(row/128·T + group/4)·512 + row%32·16 + row%128/32·4 + group%4`, where T is ⌈groups / 4⌉ |
///
/// ```
/// use cutlass_rs::quant::{Nvfp4, scale_layout};
///
/// // Tiles of 128 rows by 4 groups of 16 elements, as the tensor cores read them.
/// let layout = scale_layout::<Nvfp4>(256, 128)?;
/// assert_eq!(layout.to_string(), "(((32,4),2),(4,2)):(((16,4),1024),(1,512))");
/// # Ok::<(), cutlass_rs::Error>(())
/// ```
///
/// # Errors
/// If the matrix is too large.
pub fn scale_layout<F: Format>(rows: usize, cols: usize) -> Result<Layout> {
    Ok(ScaleLayout::new(F::SCHEME, rows, cols)?.cute())
}

/// How many scales that layout has, with its padding.
///
/// # Errors
/// If the matrix is too large.
pub fn scale_count<F: Format>(rows: usize, cols: usize) -> Result<usize> {
    Ok(ScaleLayout::new(F::SCHEME, rows, cols)?.len())
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn every_scale_has_a_place_of_its_own() {
        for scheme in [Scheme::Rows, Scheme::Groups, Scheme::Blocks, Scheme::Nvfp4, Scheme::Mx] {
            let (rows, cols) = (261, 330);
            let layout = ScaleLayout::new(scheme, rows, cols).unwrap();
            let (index, mut seen) = (layout.indexer(), HashSet::new());
            for row in (0..rows).step_by(layout.row_step()) {
                for index in (0..scheme.groups(cols)).map(|group| index(row, group)) {
                    assert!(index < layout.len() && seen.insert(index), "{scheme:?}, row {row}");
                }
            }
        }
    }

    #[test]
    fn kernels_get_the_strides_of_the_layout() {
        use Scheme::*;
        for (scheme, rows) in [(Groups, [1, 1]), (Blocks, [BLOCK, GATE_RUN]), (Mx, [BLOCK, BLOCK])]
        {
            let layout = ScaleLayout::new(scheme, 261, 330).unwrap();
            let (index, strides) = (layout.indexer(), layout.strides(false));
            assert_eq!(strides.rows, rows.map(|row| Some(index(row, 0) as i32)), "{scheme:?}");
            assert_eq!(strides.groups, index(0, 1) as i32, "{scheme:?}");
        }
    }

    #[test]
    fn the_padded_layout_is_the_tensor_cores() {
        // 21 groups pad to 6 tiles. Row 165 is in the second row of tiles, at 1·32 + 5.
        let layout = ScaleLayout::new(Scheme::Nvfp4, 261, 330).unwrap();
        assert_eq!(layout.indexer()(165, 6), (6 + 1) * 512 + 5 * 16 + 4 + 2);
        assert_eq!(layout.len(), 384 * 24);
    }
}
