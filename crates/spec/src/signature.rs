//! What a kernel computes, apart from how.

use crate::packing::{Packing, RECORD_DEPTH, RECORD_ROWS};
use crate::{DataType, Scheme};

const RECORD_WEIGHTS: f32 = (RECORD_ROWS * RECORD_DEPTH) as f32;

/// The scales that a product's operands carry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Scaling {
    /// There are none.
    Unscaled,
    /// An `f32` for each row of A and each column of B, or one for all of either.
    Rows,
    /// An `f32` for each 1×128 of A and each 128×128 of B.
    Blockwise,
    /// An E4M3 for each 16 elements along K, and an `f32` for each operand.
    Nvfp4,
    /// A power of two for each 32 elements along K.
    Mx,
}

impl Scaling {
    /// Every scaling.
    pub const ALL: &[Self] = &[Self::Unscaled, Self::Rows, Self::Blockwise, Self::Nvfp4, Self::Mx];

    /// The word for it in a kernel's name.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Unscaled => "unscaled",
            Self::Rows => "scaled",
            Self::Blockwise => "blockwise",
            Self::Nvfp4 => "nvfp4",
            Self::Mx => "mx",
        }
    }

    /// How many elements along K share a scale, if not all of them do.
    pub const fn group(self) -> Option<u32> {
        match Scheme::of(self) {
            [_, None | Some(Scheme::Rows)] => None,
            [_, Some(weights)] => Some(weights.columns_per_scale() as u32),
        }
    }

    /// Whether the tensor cores apply the scales.
    #[doc(hidden)]
    pub const fn is_micro(self) -> bool {
        matches!(self, Self::Nvfp4 | Self::Mx)
    }

    /// Whether the epilogue applies a scale to each row and each column.
    pub(crate) const fn has_row_scales(self) -> bool {
        matches!(self, Self::Rows | Self::Nvfp4)
    }
}

/// Which of a matrix's dimensions is contiguous.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Order {
    /// The elements of a row are adjacent.
    RowMajor,
    /// The elements of a column are adjacent.
    ColMajor,
}

impl Order {
    /// The order of the same memory read as the transposed matrix.
    pub const fn transposed(self) -> Self {
        match self {
            Self::RowMajor => Self::ColMajor,
            Self::ColMajor => Self::RowMajor,
        }
    }
}

/// The types and layouts of `D = alpha·A·B + beta·C`. C has D's type and order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Signature {
    /// A's elements.
    pub a: DataType,
    /// B's elements.
    pub b: DataType,
    /// D's elements.
    pub d: DataType,
    /// The order of A, which is M×K.
    pub a_order: Order,
    /// The order of B, which is K×N.
    pub b_order: Order,
    /// The order of D, which is M×N.
    pub d_order: Order,
    /// Whether the kernel can read a C.
    pub source: bool,
    /// Whether B interleaves gates and ups, so that D has half its columns.
    pub gated: bool,
    /// The scales of A and B.
    pub scaling: Scaling,
    /// Whether Hopper may add up all of K in its tensor cores' 14 or so bits. It applies to FP8.
    pub fast_accumulation: bool,
    /// Whether one launch takes many problems, each with its own sizes.
    pub grouped: bool,
    /// How B is stored, if it is narrow weights. They are expanded to `b`, and have row scales.
    #[doc(hidden)]
    pub packing: Option<Packing>,
}

impl Signature {
    /// A linear layer's `X·Wᵀ`: row-major A and D, column-major B, and no C.
    pub const fn new(input: DataType, output: DataType) -> Self {
        Self {
            a: input,
            b: input,
            d: output,
            a_order: Order::RowMajor,
            b_order: Order::ColMajor,
            d_order: Order::RowMajor,
            source: false,
            gated: false,
            scaling: Scaling::Unscaled,
            fast_accumulation: false,
            grouped: false,
            packing: None,
        }
    }

    /// The same types in other orders.
    pub const fn with_orders(self, a_order: Order, b_order: Order, d_order: Order) -> Self {
        Self { a_order, b_order, d_order, ..self }
    }

    /// The same product, with or without a C.
    pub const fn with_source(self, source: bool) -> Self {
        Self { source, ..self }
    }

    /// Whether `beta·C` is added to the finished result. A gated product adds it before the activation.
    pub(crate) const fn stores_with_source(self) -> bool {
        self.source && !self.gated
    }

    /// The same product, with or without gating.
    pub const fn with_gating(self, gated: bool) -> Self {
        Self { gated, ..self }
    }

    /// The same product of operands that carry these scales.
    pub const fn with_scaling(self, scaling: Scaling) -> Self {
        Self { scaling, ..self }
    }

    /// The same product, with or without fast accumulation.
    pub const fn with_fast_accumulation(self, fast_accumulation: bool) -> Self {
        Self { fast_accumulation, ..self }
    }

    /// The same product, of one problem or of many.
    pub const fn with_grouping(self, grouped: bool) -> Self {
        Self { grouped, ..self }
    }

    /// The same product with another type of B.
    pub const fn with_b(self, b: DataType) -> Self {
        Self { b, ..self }
    }

    /// The same product with another type of C and D.
    pub const fn with_output(self, d: DataType) -> Self {
        Self { d, ..self }
    }

    /// The same product with narrow weights for B.
    #[doc(hidden)]
    pub const fn with_packing(self, packing: Packing) -> Self {
        Self { packing: Some(packing), scaling: Scaling::Rows, ..self }
    }

    /// Whether A is quantized, and so has padded rows unless it is borrowed.
    #[doc(hidden)]
    pub const fn has_quantized_a(self) -> bool {
        !matches!(self.scaling, Scaling::Unscaled) && self.packing.is_none()
    }

    /// The bits that each of B's elements takes, with its share of any scales in its record.
    pub(crate) fn weight_bits(self) -> f32 {
        let packed = |packing: Packing| packing.record_bytes() as f32 * 8.0 / RECORD_WEIGHTS;
        self.packing.map_or(self.b.bits() as f32, packed)
    }

    /// The bits that an element of either input takes in shared memory. FP4 that multiplies FP8 is padded.
    pub(crate) const fn staged_bits(self) -> u32 {
        if self.a.bits() > self.b.bits() { self.a.bits() } else { self.b.bits() }
    }

    /// The kernel's K is a multiple of this. TMA pads only whole lines of FP4, and MX rows end in
    /// enough zeros.
    #[doc(hidden)]
    pub const fn depth_step(self) -> usize {
        if self.a.bits() == self.b.bits() { 1 } else { Scheme::Mx.row_step() }
    }

    /// Whether D is NVFP4, with its scales.
    #[doc(hidden)]
    pub const fn stores_nvfp4(self) -> bool {
        matches!(self.d, DataType::E2m1)
    }

    /// How many of B's columns make one of D's.
    #[doc(hidden)]
    pub const fn columns_per_output(self) -> u32 {
        1 + self.gated as u32
    }

    /// `Dᵀ = Bᵀ·Aᵀ` over the same memory.
    pub(crate) const fn transposed(self) -> Self {
        Self {
            a: self.b,
            b: self.a,
            a_order: self.b_order.transposed(),
            b_order: self.a_order.transposed(),
            d_order: self.d_order.transposed(),
            ..self
        }
    }

    /// A and B, each on its own.
    pub(crate) const fn inputs(self) -> [Input; 2] {
        [
            Input { data_type: self.a, is_k_major: matches!(self.a_order, Order::RowMajor) },
            Input { data_type: self.b, is_k_major: matches!(self.b_order, Order::ColMajor) },
        ]
    }

    /// Whether both inputs are contiguous along K.
    pub(crate) const fn is_k_major(self) -> bool {
        let [a, b] = self.inputs();
        a.is_k_major && b.is_k_major
    }

    /// Whether the layouts are those of a linear layer, as [`new`](Self::new) gives them.
    pub(crate) const fn is_linear(self) -> bool {
        self.is_k_major() && matches!(self.d_order, Order::RowMajor)
    }
}

/// One of a product's two inputs.
#[derive(Clone, Copy)]
pub(crate) struct Input {
    pub data_type: DataType,
    pub is_k_major: bool,
}
