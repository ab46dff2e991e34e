//! A matrix as the bytes of its whole buffer, with poison wherever there is no element.

use cutlass_rs::config::{DataType, Order};

use crate::oracle::number::{decode, encode};

/// All ones, which is a NaN in every floating-point type.
pub const POISON: u8 = 0xff;
/// Elements before and after the matrix.
pub const GUARD: usize = 256;

/// Where the elements are. Everything counts elements.
#[derive(Clone, Copy, Debug)]
pub struct Placement {
    pub order: Order,
    pub rows: usize,
    pub cols: usize,
    pub batch: usize,
    pub offset: usize,
    pub ld: usize,
    pub batch_stride: usize,
}

impl Placement {
    /// Lines are rounded up to a multiple of `granule`, then lengthened by `padding`.
    pub fn new(
        order: Order,
        [rows, cols, batch]: [usize; 3],
        granule: usize,
        padding: usize,
    ) -> Self {
        let (lines, length) = if order == Order::RowMajor { (rows, cols) } else { (cols, rows) };
        let ld = length.next_multiple_of(granule) + padding;
        Self { order, rows, cols, batch, offset: GUARD, ld, batch_stride: lines * ld + padding }
    }

    /// A matrix that is not batched stands for every matrix of a batch.
    pub fn index(&self, matrix: usize, row: usize, col: usize) -> usize {
        let within =
            if self.order == Order::RowMajor { row * self.ld + col } else { col * self.ld + row };
        self.offset + matrix % self.batch * self.batch_stride + within
    }

    pub fn positions(self) -> impl Iterator<Item = [usize; 3]> {
        (0..self.batch).flat_map(move |matrix| {
            (0..self.rows).flat_map(move |row| (0..self.cols).map(move |col| [matrix, row, col]))
        })
    }
}

/// An element of less than a byte has a byte to itself.
#[derive(Clone)]
pub struct HostMatrix {
    pub data_type: DataType,
    pub placement: Placement,
    pub bytes: Vec<u8>,
}

impl HostMatrix {
    pub fn poisoned(data_type: DataType, placement: Placement) -> Self {
        let elements = placement.offset + placement.batch.max(1) * placement.batch_stride + GUARD;
        Self { data_type, placement, bytes: vec![POISON; elements * data_type.bytes() as usize] }
    }

    pub fn filled(
        data_type: DataType,
        placement: Placement,
        mut value: impl FnMut([usize; 3]) -> f64,
    ) -> Self {
        let mut matrix = Self::poisoned(data_type, placement);
        placement.positions().for_each(|position| matrix.set(position, value(position)));
        matrix
    }

    fn range(&self, [matrix, row, col]: [usize; 3]) -> std::ops::Range<usize> {
        let (index, size) =
            (self.placement.index(matrix, row, col), self.data_type.bytes() as usize);
        index * size..(index + 1) * size
    }

    pub fn set(&mut self, position: [usize; 3], value: f64) {
        let (range, bits) = (self.range(position), encode(self.data_type, value).to_le_bytes());
        self.bytes[range.clone()].copy_from_slice(&bits[..range.len()]);
    }

    pub fn bits(&self, position: [usize; 3]) -> u64 {
        self.bytes[self.range(position)].iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte))
    }

    pub fn get(&self, position: [usize; 3]) -> f64 {
        decode(self.data_type, self.bits(position))
    }

    /// A row-major matrix of packed integers as its bytes. Each row must be whole bytes.
    pub fn packed(&self) -> Self {
        let (bits, at) = (self.data_type.bits(), self.placement);
        let per_byte = 8 / bits as usize;
        let pack = |elements: &[u8]| {
            elements.iter().rfold(0, |byte, element| byte << bits | element & ((1 << bits) - 1))
        };
        let [cols, offset, ld, batch_stride] =
            [at.cols, at.offset, at.ld, at.batch_stride].map(|elements| elements / per_byte);
        Self {
            data_type: DataType::I8,
            placement: Placement { cols, offset, ld, batch_stride, ..at },
            bytes: self.bytes.chunks(per_byte).map(pack).collect(),
        }
    }

    /// How many bytes that belong to no element have been written.
    pub fn trespasses(mut self) -> usize {
        for position in self.placement.positions() {
            let range = self.range(position);
            self.bytes[range].fill(POISON);
        }
        self.bytes.iter().filter(|&&byte| byte != POISON).count()
    }
}
