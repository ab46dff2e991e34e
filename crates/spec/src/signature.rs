//! What a kernel computes, apart from how.

use std::fmt;

/// The type of an operand's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DataType {
    /// IEEE half precision.
    F16,
    /// bfloat16.
    Bf16,
    /// Stored as `f32`, and rounded to 10 bits of mantissa as it is loaded.
    Tf32,
    /// IEEE single precision.
    F32,
    /// IEEE double precision.
    F64,
}

impl DataType {
    /// The size of one stored element.
    pub const fn bytes(self) -> u32 {
        match self {
            Self::F16 | Self::Bf16 => 2,
            Self::Tf32 | Self::F32 => 4,
            Self::F64 => 8,
        }
    }

    /// The type's name in lower case.
    pub const fn name(self) -> &'static str {
        match self {
            Self::F16 => "f16",
            Self::Bf16 => "bf16",
            Self::Tf32 => "tf32",
            Self::F32 => "f32",
            Self::F64 => "f64",
        }
    }
}

impl fmt::Display for DataType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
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

    /// Whether the layouts are those of a linear layer, as [`new`](Self::new) gives them.
    pub(crate) const fn is_linear(self) -> bool {
        self.a_is_k_major() && self.b_is_k_major() && matches!(self.d_order, Order::RowMajor)
    }

    pub(crate) const fn a_is_k_major(self) -> bool {
        matches!(self.a_order, Order::RowMajor)
    }

    pub(crate) const fn b_is_k_major(self) -> bool {
        matches!(self.b_order, Order::ColMajor)
    }
}
