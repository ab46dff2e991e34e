//! The formats in which narrow weights are packed. `cpp/cutlass_rs/narrow/packing.h` lays them out.

use std::fmt;
use std::str::FromStr;

/// The rows that one record holds.
pub const RECORD_ROWS: u32 = 16;
/// Its columns.
pub const RECORD_DEPTH: u32 = 128;

/// What a weight is stored as.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs, reason = "the names are the types'")]
pub enum Code {
    U4,
    U8,
    E2m1,
    E4m3,
    E5m2,
}

/// What a group's scale is stored as.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs, reason = "the names are the types'")]
pub enum Scale {
    /// The row has one scale, which the epilogue applies.
    None,
    F16,
    Bf16,
    F32,
    E8m0,
    /// NVFP4's E4M3, with no sign and no subnormals.
    E5m3,
    /// A K-quant's byte, under an f16 for the record.
    TwoLevel,
}

/// What else a group has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Offset {
    /// Nothing.
    None,
    /// A zero point.
    Zero,
    /// A K-quant's minimum.
    Minimum,
}

/// All that a kernel knows of a [`WeightFormat`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs, reason = "the types explain the fields")]
pub struct Packing {
    pub code: Code,
    pub scale: Scale,
    /// The columns that share a scale, within a record.
    pub group: u8,
    pub offset: Offset,
}

impl Packing {
    /// Symmetric int4 in groups of 128, with bf16 scales.
    pub const INT4: Self = Self::new(Code::U4, Scale::Bf16, 128, Offset::None);
    /// The formats that have names of their own.
    const NAMED: [(Self, &str); 5] = [
        (Self::new(Code::E2m1, Scale::E8m0, 32, Offset::None), "mxfp4"),
        (Self::new(Code::E2m1, Scale::E5m3, 16, Offset::None), "nvfp4"),
        (Self::new(Code::U4, Scale::TwoLevel, 32, Offset::Minimum), "q4_k"),
        (Self::new(Code::U8, Scale::TwoLevel, 32, Offset::Minimum), "q5_k"),
        (Self::new(Code::U8, Scale::TwoLevel, 16, Offset::None), "q6_k"),
    ];

    const fn new(code: Code, scale: Scale, group: u8, offset: Offset) -> Self {
        Self { code, scale, group, offset }
    }

    /// Every packing that the kernels take.
    pub fn all() -> impl Iterator<Item = Self> {
        let mut all = Vec::from_iter(Self::NAMED.map(|(packing, _)| packing));
        for code in [Code::U4, Code::U8] {
            for offset in [Offset::None, Offset::Zero] {
                all.push(Self::new(code, Scale::None, 128, offset));
                for scale in [Scale::F16, Scale::Bf16, Scale::F32] {
                    all.extend([32, 64, 128].map(|group| Self::new(code, scale, group, offset)));
                }
            }
        }
        for code in [Code::E4m3, Code::E5m2] {
            all.extend(
                [Scale::None, Scale::F32].map(|scale| Self::new(code, scale, 128, Offset::None)),
            );
        }
        all.into_iter()
    }

    /// The width of a code.
    pub const fn bits(self) -> u32 {
        if matches!(self.code, Code::U4 | Code::E2m1) { 4 } else { 8 }
    }

    /// The groups in a row of a record.
    pub const fn groups(self) -> u32 {
        RECORD_DEPTH / self.group as u32
    }

    /// The size of a record.
    pub const fn record_bytes(self) -> u32 {
        let scale = match self.scale {
            Scale::None => 0,
            Scale::E8m0 | Scale::E5m3 | Scale::TwoLevel => 1,
            Scale::F16 | Scale::Bf16 => 2,
            Scale::F32 => 4,
        };
        let per_group = scale + !matches!(self.offset, Offset::None) as u32;
        let halves = matches!(self.scale, Scale::TwoLevel) as u32
            + matches!(self.offset, Offset::Minimum) as u32;
        RECORD_ROWS * (RECORD_DEPTH * self.bits() / 8 + self.groups() * per_group + 2 * halves)
    }

    /// The size of the records of this many rows, at one step along K.
    pub const fn span_bytes(self, rows: usize) -> usize {
        rows.div_ceil(RECORD_ROWS as usize).saturating_mul(self.record_bytes() as usize)
    }

    pub(crate) fn cpp(self) -> String {
        let (Self { code, scale, group, offset }, within) = (self, "cutlass_rs::narrow");
        format!(
            "{within}::Fixed<{within}::Code::{code:?}, {within}::Scale::{scale:?}, {group}, \
             {within}::Offset::{offset:?}, {}>",
            self.record_bytes()
        )
    }
}

impl fmt::Display for Packing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some((_, name)) = Self::NAMED.iter().find(|(named, _)| named == self) {
            return f.write_str(name);
        }
        let lower = |word: &dyn fmt::Debug| format!("{word:?}").to_ascii_lowercase();
        f.write_str(&lower(&self.code).replace('u', "int"))?;
        match self.scale {
            Scale::None => f.write_str("_row")?,
            scale => write!(f, "_g{}_{}", self.group, lower(&scale))?,
        }
        f.write_str(if self.offset == Offset::Zero { "_zeros" } else { "" })
    }
}

/// How a packed weight is stored, which decides the kernels that multiply it. Checkpoints that
/// differ only in how their files are laid out have the same format.
///
/// It prints and parses as a name such as `int4_g128_f16_zeros`, `e4m3_row`, `mxfp4` or `q4_k`.
/// `_actorder` follows if the columns are in act-order.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct WeightFormat {
    packing: Packing,
    has_act_order: bool,
}

impl WeightFormat {
    /// # Panics
    /// If the kernels do not take `packing`.
    #[doc(hidden)]
    pub fn new(packing: Packing, has_act_order: bool) -> Self {
        assert!(Packing::all().any(|known| known == packing), "no kernel takes {packing:?}");
        Self { packing, has_act_order }
    }

    #[doc(hidden)]
    pub const fn packing(self) -> Packing {
        self.packing
    }

    /// Whether each call reorders the activations' columns first, which needs a workspace.
    pub const fn has_act_order(self) -> bool {
        self.has_act_order
    }
}

const ACT_ORDER: &str = "_actorder";

impl fmt::Display for WeightFormat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{}{}", self.packing, if self.has_act_order { ACT_ORDER } else { "" }))
    }
}

impl fmt::Debug for WeightFormat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Text that is not the name of a [`WeightFormat`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "{found:?} is not a format of weights; one is named like int4_g128_f16_zeros, int8_row, \
     e4m3_g128_f32, mxfp4 or q4_k"
)]
pub struct ParseFormatError {
    found: String,
}

impl FromStr for WeightFormat {
    type Err = ParseFormatError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let name = text.trim().to_ascii_lowercase();
        let plain = name.strip_suffix(ACT_ORDER);
        (Packing::all().find(|packing| packing.to_string() == plain.unwrap_or(&name)))
            .map(|packing| Self { packing, has_act_order: plain.is_some() })
            .ok_or_else(|| ParseFormatError { found: text.to_owned() })
    }
}
