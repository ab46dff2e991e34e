//! The scales that a view of a quantized matrix carries.

use super::Readable;

/// The start of a buffer, which a kernel reads as a vector.
#[derive(Clone, Copy)]
pub(crate) struct VectorRef<'a> {
    pub buffer: &'a dyn Readable,
    /// At most the buffer's.
    pub len: usize,
    pub element_bytes: u8,
}

impl<'a> VectorRef<'a> {
    pub fn whole<T>(buffer: &'a dyn Readable) -> Self {
        Self { buffer, len: buffer.elements(), element_bytes: size_of::<T>() as u8 }
    }
}

/// Where the scales along K lie, as the kernels' `Blocks` counts it.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct BlockStrides {
    /// For a kernel that is not gated, and for one that is. `None` if they do not suit it.
    pub rows: [Option<i32>; 2],
    pub groups: i32,
}

/// They belong to the rows as they are stored, so a transpose leaves them as they are.
#[derive(Clone, Copy, Default)]
pub(crate) struct Scales<'a> {
    /// An `f32` for each row, or one for all.
    pub rows: Option<VectorRef<'a>>,
    pub blocks: Option<VectorRef<'a>>,
    pub strides: BlockStrides,
}
