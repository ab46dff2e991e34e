//! Storage orders as types.

use cutlass_rs_spec::Order;

use crate::sealed::Sealed;

/// [`RowMajor`] or [`ColMajor`].
pub trait Layout: Sealed + 'static {
    /// The layout of the same memory read as the transposed matrix.
    type Transposed: Layout<Transposed = Self>;
    /// The layout as a value.
    const ORDER: Order;
}

/// The elements of a row are adjacent.
#[derive(Debug)]
pub enum RowMajor {}

/// The elements of a column are adjacent.
#[derive(Debug)]
pub enum ColMajor {}

impl Sealed for RowMajor {}

impl Layout for RowMajor {
    type Transposed = ColMajor;
    const ORDER: Order = Order::RowMajor;
}

impl Sealed for ColMajor {}

impl Layout for ColMajor {
    type Transposed = RowMajor;
    const ORDER: Order = Order::ColMajor;
}

/// The layouts of A, B and D, as a tuple.
pub trait Layouts: Sealed + 'static {
    /// A's layout.
    type A: Layout;
    /// B's layout.
    type B: Layout;
    /// The layout of C and D.
    type D: Layout;
}

impl<A: Layout, B: Layout, D: Layout> Sealed for (A, B, D) {}

impl<A: Layout, B: Layout, D: Layout> Layouts for (A, B, D) {
    type A = A;
    type B = B;
    type D = D;
}

/// The layouts of a linear layer's `Y = X·Wᵀ`, where X, W and Y are all stored row-major.
pub type LinearLayouts = (RowMajor, ColMajor, RowMajor);
