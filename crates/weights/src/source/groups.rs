//! What the integer sources share: their widths, their groups, and act-order.

use super::GROUP_INDEX;
use crate::error::Result;
use crate::field::little_endian;
use crate::tensor::Dtype;
use crate::{Cause, Description, Layout, Tensor, Weights};

/// The width of a code, and how many fill a 32-bit word.
pub(super) fn packing(codes: Tensor, key: &'static str, bits: u32) -> Result<(u8, u64)> {
    match bits {
        4 | 8 => Ok((bits as u8, (32 / bits).into())),
        _ => Err(codes.unsupported(key, bits, "4 or 8")),
    }
}

/// Fields that are packed into words along a tensor's outer dimension. Its rows have `pitch` words.
pub(super) fn packed_across_rows(width: u8, pitch: u64) -> Layout {
    Layout::new(&[(32 / u16::from(width), width.into())], 32 * pitch)
}

impl<'a> Weights<'a> {
    /// Takes the configuration's `group_size`, and returns the number of groups.
    pub(super) fn set_group_size(&mut self, codes: Tensor, group_size: i64) -> Result<u64> {
        let columns = self.description.columns;
        self.description.group_size = match group_size {
            size if size == -1 || size >= columns.into() => Description::WHOLE_ROW,
            32 | 64 | 128 => group_size as u32,
            _ => return Err(codes.unsupported("group_size", group_size, "32, 64, 128 or a row")),
        };
        Ok(columns.div_ceil(self.description.group_size).into())
    }

    /// Checks that sorting the columns by `g_idx` gives whole groups, which a kernel relies on.
    pub(super) fn set_group_index(&mut self, g_idx: Option<Tensor<'_, 'a>>) -> Result<()> {
        let Some(g_idx) = g_idx else { return Ok(()) };
        let [columns, size] =
            [self.description.columns, self.description.group_size].map(u64::from);
        g_idx.check(&[Dtype::I32], &[columns])?;

        let (mut counts, mut is_in_order) = (vec![0; columns.div_ceil(size) as usize], true);
        let groups = counts.len();
        for (column, bytes) in g_idx.bytes.chunks_exact(4).enumerate() {
            let group = little_endian(bytes);
            *counts.get_mut(group as usize).ok_or_else(|| {
                let group = group.cast_signed().into();
                g_idx.error(Cause::GroupOutOfRange { column, group, groups })
            })? += 1;
            is_in_order &= u64::from(group) == column as u64 / size;
        }
        for (group, has) in counts.into_iter().enumerate() {
            let needs = size.min(columns - group as u64 * size);
            if has != needs {
                return Err(g_idx.error(Cause::UnequalGroups { group, has, needs }));
            }
        }
        // GPTQ writes `g_idx` without act-order too. Dropping it lets the columns be sliced.
        if !is_in_order {
            let index = self.add(GROUP_INDEX, g_idx, &[Dtype::I32], &[columns])?;
            self.description.group_index = index.row_major(0);
        }
        Ok(())
    }
}
