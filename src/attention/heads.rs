//! Queries, keys and values as borrowed views of device buffers.

use std::fmt;
use std::marker::PhantomData;

use crate::matrix::{Readable, Writable, may_overlap, span};
use crate::{Buffer, BufferMut, Element, Error, Result};

/// Heads to read, with the shape `[batch, tokens, heads, size]`. They lie wholly within their buffer.
/// In a paged cache the batch counts pages, and the tokens are those of one page.
///
/// ```no_run
/// # use cutlass_rs::{attention::HeadsRef, cudarc::driver::CudaSlice, half::bf16};
/// # fn example(qkv: &CudaSlice<bf16>, tokens: usize) -> cutlass_rs::Result<()> {
/// // Each token has 32 heads of queries, 8 of keys and 8 of values, side by side.
/// let keys = HeadsRef::token_major(qkv, [1, tokens, 48, 128])?.narrow(32..40)?;
/// # Ok(()) }
/// ```
pub struct HeadsRef<'a, T> {
    pub(super) buffer: &'a dyn Readable,
    pub(super) layout: Layout,
    element: PhantomData<fn() -> T>,
}

/// The same, to write. No two of its elements share an address.
pub struct HeadsMut<'a, T> {
    pub(super) buffer: &'a mut dyn Writable,
    pub(super) layout: Layout,
    element: PhantomData<fn() -> T>,
}

/// Everything counts elements.
#[derive(Clone, Copy, Debug)]
pub(super) struct Layout {
    pub offset: usize,
    pub shape: [usize; 4],
    strides: [usize; 3],
}

impl Layout {
    /// One that is never stepped by is zero, since a dimension of size one may carry any stride.
    pub fn strides(&self) -> [usize; 3] {
        self.dimensions().map(|(stride, count)| if count > 1 { stride } else { 0 })
    }

    pub fn span(&self) -> u128 {
        span(self.shape[3], self.dimensions())
    }

    fn dimensions(&self) -> [(usize, usize); 3] {
        [0, 1, 2].map(|index| (self.strides[index], self.shape[index]))
    }

    fn within(self, buffer: &dyn Readable, is_written: bool) -> Result<Self> {
        buffer.extent()?;
        let (has, needs) = (buffer.elements(), self.span());
        if needs > has as u128 {
            return Err(Error::BufferTooShort { matrix: self.to_string(), has, needs });
        }
        if is_written && may_overlap(self.shape[3], self.dimensions()) {
            return Err(Error::SelfOverlap { matrix: self.to_string() });
        }
        Ok(self)
    }
}

impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a view of shape {:?} with strides {:?}", self.shape, self.strides)
    }
}

/// The methods that the two views have in common.
macro_rules! view {
    ($view:ident over $buffer:ty, written: $is_written:literal, refusing $errors:literal) => {
        impl<'a, T: Element> $view<'a, T> {
            /// Heads that are stored in the order of their shape. For a cache, that is called NHD.
            ///
            /// # Errors
            /// If the buffer is too short.
            pub fn token_major(buffer: $buffer, shape: [usize; 4]) -> Result<Self> {
                let [_, tokens, heads, size] = shape;
                let token = heads.saturating_mul(size);
                Self::strided(buffer, shape, [tokens.saturating_mul(token), token, size])
            }

            /// Heads that each keep their tokens together. For a cache, that is called HND. The shape is
            /// still `[batch, tokens, heads, size]`.
            ///
            /// # Errors
            /// If the buffer is too short.
            pub fn head_major(buffer: $buffer, shape: [usize; 4]) -> Result<Self> {
                let [_, tokens, heads, size] = shape;
                let head = tokens.saturating_mul(size);
                Self::strided(buffer, shape, [heads.saturating_mul(head), size, head])
            }

            /// Heads with these `strides`, in elements, for the batch, the tokens and the heads.
            ///
            /// # Errors
            #[doc = $errors]
            pub fn strided(
                buffer: $buffer,
                shape: [usize; 4],
                strides: [usize; 3],
            ) -> Result<Self> {
                let layout = Layout { offset: 0, shape, strides }.within(buffer, $is_written)?;
                Ok(Self { buffer, layout, element: PhantomData })
            }
        }

        impl<T> $view<'_, T> {
            /// These heads of each token.
            ///
            /// # Errors
            /// If the range reaches outside the view.
            pub fn narrow(mut self, heads: std::ops::Range<usize>) -> Result<Self> {
                let (start, end, extent) = (heads.start, heads.end, self.layout.shape[2]);
                if start > end || end > extent {
                    return Err(Error::OutOfBounds { dimension: "heads", start, end, extent });
                }
                self.layout.shape[2] = heads.len();
                // An empty part may start past the buffer's end, so it keeps the old offset.
                if self.layout.span() > 0 {
                    self.layout.offset += start * self.layout.strides[2];
                }
                Ok(self)
            }

            /// The batch, the tokens, the heads and their size.
            pub fn shape(&self) -> [usize; 4] {
                self.layout.shape
            }
        }

        impl<T> fmt::Debug for $view<'_, T> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_tuple(stringify!($view)).field(&self.layout).finish()
            }
        }
    };
}

view!(HeadsRef over &'a impl Buffer<T>, written: false, refusing "If the buffer is too short.");
view!(HeadsMut over &'a mut impl BufferMut<T>, written: true, refusing "If the buffer is too short, or elements would overlap.");

impl<'a, T> HeadsMut<'a, T> {
    /// Lends the heads to one call, and keeps them for the next.
    pub fn reborrow(&mut self) -> HeadsMut<'_, T> {
        HeadsMut { buffer: self.buffer, layout: self.layout, element: PhantomData }
    }

    pub(super) fn shorten<'b>(self) -> HeadsMut<'b, T>
    where
        'a: 'b,
    {
        HeadsMut { buffer: self.buffer, layout: self.layout, element: PhantomData }
    }

    /// The same heads, to read.
    pub fn as_ref(&self) -> HeadsRef<'_, T> {
        HeadsRef { buffer: self.buffer, layout: self.layout, element: PhantomData }
    }
}

impl<T> Clone for HeadsRef<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for HeadsRef<'_, T> {}
