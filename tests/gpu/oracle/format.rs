//! What each quantized format's bytes stand for, worked out apart from `Checkpoint::dequantize`.

use anyhow::{Result, ensure};
use cutlass_rs::config::{DataType, Scaling};
use cutlass_rs::quant::{Blockwise, Checkpoint, Format, Groupwise, Mxfp4, Mxfp8, Nvfp4, Scaled};
use cutlass_rs::{EightBit, Fp8};

use crate::oracle::number::{decode, encode, exponent_of, power_of_two};

/// Which elements share a scale.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sharing {
    Tensor,
    Rows,
    Groups,
    Blocks,
    Nvfp4,
    Mx,
}

impl Sharing {
    /// Those of A and of B's transpose.
    pub fn of(scaling: Scaling, per_tensor: [bool; 2]) -> Option<[Self; 2]> {
        match scaling {
            Scaling::Rows => {
                Some(per_tensor.map(|one| if one { Self::Tensor } else { Self::Rows }))
            }
            Scaling::Blockwise => Some([Self::Groups, Self::Blocks]),
            Scaling::Nvfp4 => Some([Self::Nvfp4; 2]),
            Scaling::Mx => Some([Self::Mx; 2]),
            _ => None,
        }
    }

    /// The row and the column of the scale of the element at `row` and `col`.
    fn place(self, row: usize, col: usize) -> [usize; 2] {
        match self {
            Self::Tensor => [0, 0],
            Self::Rows => [row, 0],
            Self::Groups => [row, col / 128],
            Self::Blocks => [row / 128, col / 128],
            Self::Nvfp4 => [row, col / 16],
            Self::Mx => [row, col / 32],
        }
    }

    /// The rows and the columns of scales that a matrix has.
    fn counts(self, rows: usize, cols: usize) -> [usize; 2] {
        let last = self.place(rows - 1, cols.saturating_sub(1));
        let has_none = cols == 0 && !matches!(self, Self::Tensor | Self::Rows);
        [last[0] + 1, if has_none { 0 } else { last[1] + 1 }]
    }
}

/// The scales of one matrix.
#[derive(Clone, Debug)]
pub struct Scales {
    pub sharing: Sharing,
    /// Row-major.
    pub values: Vec<f64>,
    groups: usize,
    /// NVFP4's second scale. Other formats have a 1.
    pub tensor: f64,
}

impl Scales {
    /// From ¼ to 4, and each unlike its neighbours and unlike that of another `variant`.
    pub fn powers_of_two(sharing: Sharing, [rows, cols]: [usize; 2], variant: usize) -> Self {
        let [rows, groups] = sharing.counts(rows, cols);
        let power = |turn: usize| power_of_two((turn % 5) as i32 - 2);
        let row = |row| (0..groups).map(move |group| power(row + row / 5 + 2 * group + variant));
        let tensor = if sharing == Sharing::Nvfp4 { power(variant + 3) } else { 1.0 };
        Self { sharing, values: (0..rows).flat_map(row).collect(), groups, tensor }
    }

    /// The index in `values` of an element's scale.
    pub fn index(&self, row: usize, col: usize) -> usize {
        let [row, group] = self.sharing.place(row, col);
        row * self.groups + group
    }

    pub fn at(&self, row: usize, col: usize) -> f64 {
        self.values[self.index(row, col)] * self.tensor
    }
}

/// A checkpoint's contents, as numbers.
#[derive(Debug)]
pub struct Decoded {
    pub data_type: DataType,
    cols: usize,
    numbers: Vec<f64>,
    pub scales: Scales,
}

impl Decoded {
    pub fn new<F: KnownFormat>(checkpoint: &Checkpoint<F>, sharing: Sharing) -> Result<Self> {
        let (rows, cols) = (checkpoint.rows(), checkpoint.cols());
        let [scaled_rows, groups] = sharing.counts(rows, cols);
        let values = Vec::from_iter(checkpoint.scales().iter().copied().map(F::decode_scale));
        ensure!(values.len() == scaled_rows * groups, "there are {} scales", values.len());

        let bits = F::DATA_TYPE.bits();
        let numbers = checkpoint.values().iter().flat_map(|&byte| {
            let part = move |shift: u32| u64::from(byte) >> shift & ((1 << bits) - 1);
            (0..8).step_by(bits as usize).map(move |shift| decode(F::DATA_TYPE, part(shift)))
        });
        let scales = Scales { sharing, values, groups, tensor: F::tensor_scale(checkpoint) };
        Ok(Self { data_type: F::DATA_TYPE, cols, numbers: numbers.collect(), scales })
    }

    /// The element before it is scaled.
    pub fn number(&self, row: usize, col: usize) -> f64 {
        self.numbers[row * self.cols + col]
    }

    pub fn get(&self, row: usize, col: usize) -> f64 {
        self.number(row, col) * self.scales.at(row, col)
    }
}

pub trait KnownFormat: Format + Sized {
    /// What a quantizer makes unless it is told otherwise.
    const SHARING: Sharing;

    fn encode_scale(scale: f64) -> Self::Scale;

    fn decode_scale(stored: Self::Scale) -> f64;

    fn tensor_scale(_: &Checkpoint<Self>) -> f64 {
        1.0
    }

    fn with_tensor_scale(checkpoint: Checkpoint<Self>, _: f64) -> Checkpoint<Self> {
        checkpoint
    }
}

macro_rules! with_f32_scales {
    ($($format:ident<$bound:ident>: $sharing:ident),+) => {$(
        impl<T: $bound> KnownFormat for $format<T> {
            const SHARING: Sharing = Sharing::$sharing;

            fn encode_scale(scale: f64) -> f32 {
                scale as f32
            }

            fn decode_scale(stored: f32) -> f64 {
                stored.into()
            }
        }
    )+};
}

with_f32_scales!(Scaled<EightBit>: Rows, Groupwise<Fp8>: Groups, Blockwise<Fp8>: Blocks);

impl KnownFormat for Mxfp4 {
    const SHARING: Sharing = Sharing::Mx;

    fn encode_scale(scale: f64) -> u8 {
        (exponent_of(scale) + 127) as u8
    }

    fn decode_scale(stored: u8) -> f64 {
        if stored == u8::MAX { f64::NAN } else { power_of_two(i32::from(stored) - 127) }
    }
}

impl<T: Fp8> KnownFormat for Mxfp8<T> {
    const SHARING: Sharing = Sharing::Mx;

    fn encode_scale(scale: f64) -> u8 {
        Mxfp4::encode_scale(scale)
    }

    fn decode_scale(stored: u8) -> f64 {
        Mxfp4::decode_scale(stored)
    }
}

impl KnownFormat for Nvfp4 {
    const SHARING: Sharing = Sharing::Nvfp4;

    fn encode_scale(scale: f64) -> u8 {
        encode(DataType::E4m3, scale) as u8
    }

    fn decode_scale(stored: u8) -> f64 {
        decode(DataType::E4m3, stored.into())
    }

    fn tensor_scale(checkpoint: &Checkpoint<Self>) -> f64 {
        checkpoint.tensor_scales()[0].into()
    }

    fn with_tensor_scale(checkpoint: Checkpoint<Self>, scale: f64) -> Checkpoint<Self> {
        checkpoint.with_tensor_scale(scale as f32)
    }
}
