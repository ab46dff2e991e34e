//! How a 16-bit matrix is rounded to integers.

use cutlass_rs_spec::WeightFormat;
use cutlass_rs_spec::packing::{Code, Offset, Packing, Scale};

use crate::{Error, Result};

/// The integers that [`Layer::rounded`](super::Layer::rounded) rounds to.
///
/// Each group gets the least bf16 scale with which its numbers fit, and each number the nearest code.
/// A row with an infinity or a NaN gives NaNs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Rounding(Packing);

impl Rounding {
    /// From -8 to 7, in groups of 128.
    pub const INT4: Self = Self(Packing::INT4);
    /// From -128 to 127, in groups of 128.
    pub const INT8: Self = Self(Packing { code: Code::U8, ..Packing::INT4 });

    /// Has `size` columns share each scale.
    ///
    /// # Errors
    /// Unless it is 32, 64 or 128.
    pub fn in_groups_of(self, size: usize) -> Result<Self> {
        match size {
            32 | 64 | 128 => Ok(Self(Packing { scale: Scale::Bf16, group: size as u8, ..self.0 })),
            has => Err(Error::BadGroupSize { has }),
        }
    }

    /// Has each row share one scale.
    pub const fn by_row(self) -> Self {
        Self(Packing { scale: Scale::None, group: Packing::INT4.group, ..self.0 })
    }

    /// Gives each group a zero point, so that its codes span its own range.
    pub const fn with_zeros(self) -> Self {
        Self(Packing { offset: Offset::Zero, ..self.0 })
    }

    /// The format of the result.
    pub fn format(self) -> WeightFormat {
        WeightFormat::new(self.0, false)
    }
}
