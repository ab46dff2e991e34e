//! The scales that a view of a quantized matrix carries.

use std::num::NonZeroUsize;
use std::ops::Range;

use cutlass_rs_spec::{Scheme, WeightFormat};

use super::Readable;

/// A part of a buffer, which a kernel reads as a vector.
#[derive(Clone, Copy)]
pub(crate) struct VectorRef<'a> {
    pub buffer: &'a dyn Readable,
    /// Its first byte.
    pub start: usize,
    /// It ends within the buffer.
    pub len: usize,
    pub element_bytes: u8,
    /// What its address must be a multiple of.
    pub alignment: u8,
}

impl<'a> VectorRef<'a> {
    pub fn whole<T>(buffer: &'a dyn Readable) -> Self {
        Self::part::<T>(buffer, 0, buffer.elements())
    }

    pub fn part<T>(buffer: &'a dyn Readable, start: usize, len: usize) -> Self {
        let element_bytes = size_of::<T>() as u8;
        Self { buffer, start, len, element_bytes, alignment: element_bytes }
    }

    pub fn slice(self, elements: Range<usize>) -> Self {
        assert!(elements.start <= elements.end && elements.end <= self.len);
        let start = self.start + elements.start * usize::from(self.element_bytes);
        Self { start, len: elements.len(), ..self }
    }
}

/// The rows of each matrix of a stack, if each has blocks of its own. Scales then lie as if every matrix
/// were padded to whole blocks.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Parts(Option<NonZeroUsize>);

impl Parts {
    const BLOCK: usize = Scheme::Blocks.rows_per_scale();

    /// Those of `count` matrices. One alone has none, and nor do matrices of no rows.
    pub fn new(count: usize, rows: usize) -> Self {
        Self(NonZeroUsize::new(rows).filter(|_| count > 1))
    }

    /// The same, or none if the stack's own blocks already end where the matrices do.
    pub fn if_ragged(self) -> Self {
        Self(self.0.filter(|rows| !rows.get().is_multiple_of(Self::BLOCK)))
    }

    pub fn rows(self) -> Option<usize> {
        self.0.map(NonZeroUsize::get)
    }

    /// Where a row of the stack is among the padded ones.
    pub fn padded(self, row: usize) -> usize {
        self.rows().map_or(row, |rows| row / rows * rows.next_multiple_of(Self::BLOCK) + row % rows)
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
    pub parts: Parts,
    pub narrow: Option<Narrow<'a>>,
}

/// Those that a product writes in the buffer of an NVFP4 D.
#[derive(Clone, Copy)]
pub(crate) struct ScalesMut {
    /// The first byte of the tiles, which reach to `tensor`.
    pub blocks: usize,
    pub row_stride: i32,
    /// That of the `f32` that gets `tensor_scale`. It is the last that is written.
    pub tensor: usize,
    pub tensor_scale: f32,
}

impl ScalesMut {
    pub fn within(self, buffer: &dyn Readable) -> Scales<'_> {
        let blocks = VectorRef::part::<u8>(buffer, self.blocks, self.tensor - self.blocks);
        Scales {
            rows: Some(VectorRef::part::<f32>(buffer, self.tensor, 1)),
            blocks: Some(VectorRef { alignment: 16, ..blocks }),
            strides: BlockStrides { rows: [Some(self.row_stride); 2], groups: 1 },
            ..Scales::default()
        }
    }
}

/// What else a packed weight brings.
#[derive(Clone, Copy)]
pub(crate) struct Narrow<'a> {
    pub format: WeightFormat,
    /// Whether its rows alternate between gates and ups.
    pub is_interleaved: bool,
    /// An `f32` 1, which scales A's rows.
    pub one: VectorRef<'a>,
    /// With act-order, each expert has a `u32` for each of its columns: A's column for it.
    pub column_order: Option<VectorRef<'a>>,
}
