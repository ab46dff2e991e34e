//! Quantized operands in buffers that the caller already has.

use super::arrangement::is_tiled;
use super::layout::BLOCK;
use super::{Blockwise, Format, Groupwise, Mxfp4, Mxfp8, Nvfp4, ScaleLayout, Scaled};
use crate::matrix::{BlockStrides, Geometry, Parts, Scales, VectorRef};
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

    /// The matrix times a scale for each 128 elements of a row, which lie as
    /// [`scale_layout`](super::scale_layout) says. Their padding can hold anything. A product refuses
    /// scales that do not start at a multiple of 16 bytes.
    ///
    /// # Errors
    /// Unless there are [`scale_count`](super::scale_count) of them, and one matrix.
    pub fn with_group_scales(
        self,
        scales: &'a impl Buffer<f32>,
    ) -> Result<MatRef<'a, Groupwise<T>>> {
        self.with_layout(scales)
    }

    /// The matrix times an E8M0 scale for each 32 elements of a row, under the rules of
    /// [`as_mxfp4`](MatRef::as_mxfp4).
    ///
    /// # Errors
    /// As there.
    pub fn with_mx_scales(self, scales: &'a impl Buffer<u8>) -> Result<MatRef<'a, Mxfp8<T>>> {
        self.with_layout(scales)
    }
}

impl<'a> MatRef<'a, u8> {
    /// The same bytes as a matrix with twice the columns, times an E8M0 scale for each 32 elements of a
    /// row. The first of a byte's two numbers is its low half.
    ///
    /// The scales lie as [`scale_layout`](super::scale_layout) says, from a multiple of 16 bytes. Products
    /// read whole tiles along a row, so each row needs room for a multiple of 128 numbers. What
    /// pads a row, of numbers and of scales, must be zeros. The scales past the last row can be anything.
    ///
    /// # Errors
    /// If the rows lack that room, or unless there are [`scale_count`](super::scale_count) scales and one
    /// matrix.
    pub fn as_mxfp4(self, scales: &'a impl Buffer<u8>) -> Result<MatRef<'a, Mxfp4>> {
        self.packed::<Mxfp4>(2).with_layout(scales)
    }

    /// As [`as_mxfp4`](Self::as_mxfp4), with an E4M3 scale for each 16 elements, and room in each row for a
    /// multiple of 64. They are all multiplied by `tensor_scales`: one for each row, or one for all.
    ///
    /// # Errors
    /// As there, or if there is another number of tensor scales.
    pub fn as_nvfp4(
        self,
        scales: &'a impl Buffer<u8>,
        tensor_scales: &'a impl Buffer<f32>,
    ) -> Result<MatRef<'a, Nvfp4>> {
        let mut matrix = self.packed::<Nvfp4>(2).with_layout(scales)?;
        let rows = VectorRef::whole::<f32>(tensor_scales);
        check_row_scales(rows.len, matrix.rows(), matrix.cols())?;
        matrix.scales.rows = Some(rows);
        Ok(matrix)
    }
}

impl<'a, T> MatRef<'a, T> {
    /// The matrix, whose elements are `F`'s numbers, with scales in the device's layout.
    fn with_layout<F: Format>(self, scales: &'a impl Buffer<F::Scale>) -> Result<MatRef<'a, F>> {
        let Geometry { rows, cols, ld, batch, .. } = self.geometry;
        checks::exactly(Operand::Quantized, "matrices", batch, 1)?;
        let layout = ScaleLayout::new(F::SCHEME, rows, cols)?;
        let (has, needs) = (scales.elements(), layout.len());
        if has != needs {
            return Err(Error::WrongScales { rows, cols, has, needs: needs.to_string() });
        }
        if is_tiled(F::SCHEME) {
            let needs = cols.next_multiple_of(F::SCHEME.row_step());
            let room = self.buffer.elements().saturating_mul(8 / F::DATA_TYPE.bits() as usize);
            let fits = Geometry { cols: needs, ..self.geometry }.within(room).is_ok();
            if !fits || (rows > 1 && ld < needs) {
                return Err(Error::UnpaddedRows { cols, needs });
            }
        }
        let (blocks, strides) = (Some(layout.vector(scales, 0)), layout.strides(false));
        let scales = Scales { blocks, strides, ..Scales::default() };
        Ok(MatRef::from_parts(self.buffer, self.geometry, scales))
    }
}

pub(super) fn check_row_scales(has: usize, rows: usize, cols: usize) -> Result<()> {
    if has == 1 || has == rows {
        return Ok(());
    }
    Err(Error::WrongScales { rows, cols, has, needs: format!("1 or {rows}") })
}
