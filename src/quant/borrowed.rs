//! Quantized operands in buffers that the caller already has.

use super::layout::BLOCK;
use super::{Blockwise, Scaled};
use crate::matrix::{BlockStrides, Parts, Scales, VectorRef};
use crate::runtime::checks;
use crate::{Buffer, EightBit, Error, Fp8, MatRef, Operand, Result};

impl<'a, T: EightBit> MatRef<'a, T> {
    /// The matrix times `scales`: one for each row, or one for all. A batch shares them.
    ///
    /// # Errors
    /// If there is another number of them.
    pub fn with_scales(self, scales: &'a impl Buffer<f32>) -> Result<MatRef<'a, Scaled<T>>> {
        let rows = VectorRef::whole::<f32>(scales);
        check_row_scales(rows.len, self.rows(), self.cols())?;
        let scales = Scales { rows: Some(rows), ..Scales::default() };
        Ok(MatRef::from_parts(self.buffer, self.geometry, scales))
    }
}

impl<'a, T: Fp8> MatRef<'a, T> {
    /// The matrix times a scale for each 128×128 block. They lie row-major, as in a checkpoint.
    /// For a batch of [experts](crate::GroupedGemm::experts), each matrix's follow the last one's.
    ///
    /// # Errors
    /// Unless there are `⌈rows / 128⌉ · ⌈cols / 128⌉` of them, in all or for each matrix.
    pub fn with_block_scales(
        self,
        scales: &'a impl Buffer<f32>,
    ) -> Result<MatRef<'a, Blockwise<T>>> {
        let (blocks, rows, cols) = (VectorRef::whole::<f32>(scales), self.rows(), self.cols());
        let groups = cols.div_ceil(BLOCK);
        let each = rows.div_ceil(BLOCK).saturating_mul(groups);
        let matrices = if blocks.len == each && each > 0 { 1 } else { self.batch() };
        let needs = each.saturating_mul(matrices);
        if blocks.len != needs {
            return Err(Error::WrongScales {
                rows,
                cols,
                has: blocks.len,
                needs: needs.to_string(),
            });
        }
        checks::at_most(Operand::B, "scales", needs.max(groups) as u128, i32::MAX as u64)?;
        let strides = BlockStrides { rows: [Some(groups as i32), None], groups: 1 };
        let parts = Parts::new(matrices, rows);
        let scales = Scales { blocks: Some(blocks), strides, parts, ..Scales::default() };
        Ok(MatRef::from_parts(self.buffer, self.geometry, scales))
    }
}

pub(super) fn check_row_scales(has: usize, rows: usize, cols: usize) -> Result<()> {
    if has == 1 || has == rows {
        return Ok(());
    }
    Err(Error::WrongScales { rows, cols, has, needs: format!("1 or {rows}") })
}
