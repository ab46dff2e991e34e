//! A layout as a table of its offsets.

mod svg;
mod text;

use crate::{Error, Layout, Result, SwizzledLayout};

/// How many cells a [`Drawing`] can have: those of a 512 by 512 tile.
pub const MAX_CELLS: usize = 1 << 18;

/// The offsets of a layout, with mode 0 down the rows and mode 1 across. Rank 1 makes one row.
///
/// It prints as the text grid of CuTe's `print_layout`, and converts [to SVG](Self::to_svg).
///
/// ```
/// let drawing = cutlass_rs_cute::layout_right((2, 3))?.draw()?;
/// assert_eq!(drawing.to_string(), "\
/// (2,3):(3,1)
///       0   1   2
///     +---+---+---+
///  0  | 0 | 1 | 2 |
///     +---+---+---+
///  1  | 3 | 4 | 5 |
///     +---+---+---+
/// ");
/// # Ok::<(), cutlass_rs_cute::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Drawing {
    title: String,
    rows: usize,
    /// Column by column.
    offsets: Vec<i64>,
    /// Characters enough for any offset and any column's number.
    cell_width: usize,
}

impl Layout {
    /// The table of this layout's offsets, to print or to save as SVG.
    ///
    /// # Errors
    /// If the rank is not 1 or 2, or the size is over [`MAX_CELLS`].
    #[doc(alias = "print_layout", alias = "print_svg")]
    pub fn draw(&self) -> Result<Drawing> {
        Drawing::new(self.to_string(), self, self.offsets())
    }
}

impl SwizzledLayout {
    /// The table of the swizzled offsets.
    ///
    /// # Errors
    /// As for [`Layout::draw`].
    pub fn draw(&self) -> Result<Drawing> {
        Drawing::new(self.to_string(), self.layout(), self.offsets())
    }
}

impl Drawing {
    fn new(title: String, layout: &Layout, offsets: impl Iterator<Item = i64>) -> Result<Self> {
        let rows = match layout.rank() {
            1 => 1,
            2 => layout.mode(0)?.size(),
            _ => {
                let requirement = "only ranks 1 and 2 can be drawn";
                return Err(Error::Rank { layout: layout.clone(), requirement });
            }
        };
        let cells = layout.size();
        if cells > MAX_CELLS as i64 {
            return Err(Error::TooManyCells { cells });
        }
        let offsets: Vec<_> = offsets.collect();
        // CuTe makes room for the cosize, which a negative or swizzled offset can outgrow.
        let numbers = offsets.iter().copied().chain([layout.cosize(), cells / rows - 1]);
        let cell_width = numbers.map(width).fold(1, usize::max);
        Ok(Self { title, rows: rows as usize, offsets, cell_width })
    }

    fn columns(&self) -> usize {
        self.offsets.len() / self.rows
    }

    fn row(&self, row: usize) -> impl Iterator<Item = i64> {
        self.offsets[row..].iter().copied().step_by(self.rows)
    }

    fn row_number_width(&self) -> usize {
        width(self.rows - 1)
    }
}

fn width(number: impl ToString) -> usize {
    number.to_string().len()
}
