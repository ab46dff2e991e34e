//! Matrices as borrowed views of device buffers.

mod buffer;
mod geometry;
mod layout;
mod packed;
mod scales;

use std::fmt;
use std::marker::PhantomData;
use std::ops::Range;

pub(crate) use buffer::{Access, Extent, Readable, Writable};
pub use buffer::{Buffer, BufferMut, RawBuffer, as_i32};
pub(crate) use geometry::{Geometry, may_overlap, span};
pub use layout::{ColMajor, Layout, Layouts, LinearLayouts, RowMajor};
pub use packed::{Bit, I4};
pub(crate) use scales::{BlockStrides, Narrow, Parts, Scales, ScalesMut, VectorRef};

use crate::{Element, Result};

/// A matrix, or a batch of them, to read. It lies wholly within its buffer. `T` is the type of its
/// elements or, if it is quantized and carries scales, its [`Format`](crate::quant::Format).
///
/// ```no_run
/// # use cutlass_rs::{MatRef, cudarc::driver::CudaSlice, half::bf16};
/// # fn example(qkv: &CudaSlice<bf16>, tokens: usize) -> cutlass_rs::Result<()> {
/// // The keys of 8 heads of 128, in rows that hold Q, K and V side by side.
/// let keys = MatRef::row_major(qkv, tokens, 6144)?.submatrix(0..tokens, 4096..4224)?.batched(8, 128)?;
/// # Ok(()) }
/// ```
pub struct MatRef<'a, T, L = RowMajor> {
    pub(crate) buffer: &'a dyn Readable,
    pub(crate) geometry: Geometry,
    pub(crate) scales: Scales<'a>,
    types: PhantomData<fn() -> (T, L)>,
}

/// A matrix, or a batch of them, to write. It lies wholly within its buffer, and no two of its
/// elements share an address.
pub struct MatMut<'a, T, L = RowMajor> {
    pub(crate) buffer: &'a mut dyn Writable,
    pub(crate) geometry: Geometry,
    pub(crate) scales: Option<ScalesMut>,
    types: PhantomData<fn() -> (T, L)>,
}

impl<'a, T, L> MatRef<'a, T, L> {
    fn new(buffer: &'a dyn Readable, geometry: Geometry) -> Result<Self> {
        buffer.extent()?;
        Ok(Self::from_parts(buffer, geometry.within(buffer.elements())?, Scales::default()))
    }

    /// `geometry` must lie within `buffer`, and `scales` must be `T`'s for it.
    pub(crate) fn from_parts(
        buffer: &'a dyn Readable,
        geometry: Geometry,
        scales: Scales<'a>,
    ) -> Self {
        Self { buffer, geometry, scales, types: PhantomData }
    }
}

impl<'a, T, L: Layout> MatRef<'a, T, L> {
    /// The transpose. Nothing is copied.
    pub fn t(self) -> MatRef<'a, T, L::Transposed> {
        MatRef::from_parts(self.buffer, self.geometry.transposed(), self.scales)
    }
}

impl<T, L> Clone for MatRef<'_, T, L> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T, L> Copy for MatRef<'_, T, L> {}

impl<'a, T, L> MatMut<'a, T, L> {
    fn new(buffer: &'a mut dyn Writable, geometry: Geometry) -> Result<Self> {
        buffer.extent()?;
        let geometry = geometry.within(buffer.elements())?.without_overlap()?;
        Ok(Self::from_parts(buffer, geometry, None))
    }

    /// `geometry` must lie within `buffer` and not overlap itself, and `scales` must be `T`'s for it.
    pub(crate) fn from_parts(
        buffer: &'a mut dyn Writable,
        geometry: Geometry,
        scales: Option<ScalesMut>,
    ) -> Self {
        Self { buffer, geometry, scales, types: PhantomData }
    }

    /// The same matrix for a shorter time, which a borrow to write does not become by itself.
    pub(crate) fn shorten<'b>(self) -> MatMut<'b, T, L>
    where
        'a: 'b,
    {
        MatMut::from_parts(self.buffer, self.geometry, self.scales)
    }

    /// Lends the matrix to one call, and keeps it for the next.
    pub fn reborrow(&mut self) -> MatMut<'_, T, L> {
        MatMut::from_parts(self.buffer, self.geometry, self.scales)
    }

    /// The same matrix, to read.
    pub fn as_ref(&self) -> MatRef<'_, T, L> {
        let scales = self.scales.map(|scales| scales.within(self.buffer));
        MatRef::from_parts(self.buffer, self.geometry, scales.unwrap_or_default())
    }
}

impl<'a, T, L: Layout> MatMut<'a, T, L> {
    /// The transpose. Nothing is copied.
    pub fn t(self) -> MatMut<'a, T, L::Transposed> {
        MatMut::from_parts(self.buffer, self.geometry.transposed(), self.scales)
    }
}

/// The methods that the two views have in common.
macro_rules! view {
    ($view:ident over $buffer:ty, refusing $errors:literal) => {
        impl<'a, T: Element> $view<'a, T, RowMajor> {
            /// A matrix whose rows follow one another from the start of `buffer`.
            ///
            /// # Errors
            /// If the buffer is too short.
            pub fn row_major(buffer: $buffer, rows: usize, cols: usize) -> Result<Self> {
                Self::row_major_strided(buffer, rows, cols, cols)
            }

            /// A matrix whose rows start `ld` elements apart.
            ///
            /// # Errors
            #[doc = $errors]
            pub fn row_major_strided(
                buffer: $buffer,
                rows: usize,
                cols: usize,
                ld: usize,
            ) -> Result<Self> {
                Self::strided(buffer, rows, cols, ld)
            }
        }

        impl<'a, T: Element> $view<'a, T, ColMajor> {
            /// A matrix whose columns follow one another from the start of `buffer`.
            ///
            /// # Errors
            /// If the buffer is too short.
            pub fn col_major(buffer: $buffer, rows: usize, cols: usize) -> Result<Self> {
                Self::col_major_strided(buffer, rows, cols, rows)
            }

            /// A matrix whose columns start `ld` elements apart.
            ///
            /// # Errors
            #[doc = $errors]
            pub fn col_major_strided(
                buffer: $buffer,
                rows: usize,
                cols: usize,
                ld: usize,
            ) -> Result<Self> {
                Self::strided(buffer, rows, cols, ld)
            }
        }

        impl<'a, T: Element, L: Layout> $view<'a, T, L> {
            /// A matrix with leading dimension `ld`, for code that is generic over the layout.
            ///
            /// # Errors
            #[doc = $errors]
            pub fn strided(buffer: $buffer, rows: usize, cols: usize, ld: usize) -> Result<Self> {
                Self::new(buffer, Geometry::new(L::ORDER, rows, cols, ld))
            }

            /// `count` matrices like this one, `stride` elements apart, in place of any earlier batch.
            ///
            /// An input that is not batched is used for every matrix of a batched product.
            ///
            /// # Errors
            #[doc = $errors]
            pub fn batched(self, count: usize, stride: usize) -> Result<Self> {
                Self::new(
                    self.buffer,
                    Geometry { batch: count, batch_stride: stride, ..self.geometry },
                )
            }

            /// These rows and columns of each matrix.
            ///
            /// # Errors
            /// If a range reaches outside the matrix.
            pub fn submatrix(self, rows: Range<usize>, cols: Range<usize>) -> Result<Self> {
                Ok(Self { geometry: self.geometry.submatrix(rows, cols)?, ..self })
            }
        }

        impl<T, L> $view<'_, T, L> {
            /// The number of rows.
            pub fn rows(&self) -> usize {
                self.geometry.rows
            }

            /// The number of columns.
            pub fn cols(&self) -> usize {
                self.geometry.cols
            }

            /// The number of matrices.
            pub fn batch(&self) -> usize {
                self.geometry.batch
            }
        }

        impl<T, L> fmt::Debug for $view<'_, T, L> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_tuple(stringify!($view)).field(&self.geometry).finish()
            }
        }
    };
}

view!(MatRef over &'a impl Buffer<T>, refusing "If the buffer is too short.");
view!(MatMut over &'a mut impl BufferMut<T>, refusing "If the buffer is too short, or elements would overlap.");
