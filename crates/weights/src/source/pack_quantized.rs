//! compressed-tensors' packed integers.

use super::groups::{packed_across_rows, packing};
use super::{CODES, SCALES, ZEROS};
use crate::error::Result;
use crate::tensor::Dtype;
use crate::{Cause, Field, Layout, Tensor, Weights};

/// A compressed-tensors layer in the `pack-quantized` format: keys of its group's `weights`, and
/// its tensors. It has G groups, and P codes fill a word. Shapes round up.
#[derive(Clone, Copy, Debug)]
pub struct PackQuantized<'header, 'a> {
    /// 4 or 8.
    pub num_bits: u32,
    /// 32, 64 or 128, or −1 for the `channel` strategy.
    pub group_size: i64,
    /// If this is set, `weight_zero_point` is not read.
    pub symmetric: bool,
    /// `I32`, N by K/P.
    pub weight_packed: Tensor<'header, 'a>,
    /// `I64` or `I32`. Its two elements are N and K.
    pub weight_shape: Tensor<'header, 'a>,
    /// `F16`, `BF16` or `F32`, N by G.
    pub weight_scale: Tensor<'header, 'a>,
    /// `I32`, N/P by G.
    pub weight_zero_point: Option<Tensor<'header, 'a>>,
    /// `I32`, K. Give it whenever the file has it.
    pub weight_g_idx: Option<Tensor<'header, 'a>>,
}

impl<'a> Weights<'a> {
    /// Reads a layer of compressed-tensors' packed integers.
    ///
    /// # Errors
    /// If the layer is damaged or unsupported.
    pub fn pack_quantized(layer: PackQuantized<'_, 'a>) -> Result<Self> {
        let packed = layer.weight_packed;
        let (width, per_word) = packing(packed, "num_bits", layer.num_bits)?;
        let (n, k) = unpacked_shape(layer.weight_shape)?;
        let mut weights = Self::over(packed, 1, n, k)?;
        let groups = weights.set_group_size(packed, layer.group_size)?;

        let words = k.div_ceil(per_word);
        let word = weights.add(CODES, packed, &[Dtype::I32], &[n, words])?;
        weights.description.code = Field { width, ..word }.row_major(words * per_word);
        let scale = weights.add(SCALES, layer.weight_scale, &Dtype::FLOATS, &[n, groups])?;
        weights.description.scale = scale.row_major(groups);
        if layer.symmetric {
            weights.description.fixed_zero = 1 << (width - 1);
        } else {
            let zeros = layer.weight_zero_point.ok_or_else(|| packed.error(Cause::MissingZeros))?;
            let word = weights.add(ZEROS, zeros, &[Dtype::I32], &[n.div_ceil(per_word), groups])?;
            weights.description.zero = Field { width, ..word }
                .laid_out(packed_across_rows(width, groups), Layout::strided(32));
        }
        weights.set_group_index(layer.weight_g_idx)?;
        Ok(weights)
    }
}

fn unpacked_shape(shape: Tensor) -> Result<(u64, u64)> {
    shape.check(&[Dtype::I64, Dtype::I32], &[2])?;
    let extent = |what, bytes: &[u8]| {
        let sign = i128::from(bytes[bytes.len() - 1].cast_signed() >> 7);
        let value = bytes.iter().rev().fold(sign, |value, &byte| value << 8 | i128::from(byte));
        shape.extent(what, value).map(u64::from)
    };
    let (n, k) = shape.bytes.split_at(shape.bytes.len() / 2);
    Ok((extent("rows", n)?, extent("columns", k)?))
}
