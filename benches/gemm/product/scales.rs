//! The scales of FP8 operands.

use std::sync::Arc;

use anyhow::Result;
use cudarc::driver::{CudaSlice, CudaStream, CudaView};
use cutlass_rs_support::cublaslt::ScaleMode;

/// A quantizer brings the largest of some normal numbers, which is near four standard deviations, to
/// E4M3's 448.
pub const FP8_DEVIATION: f32 = 448.0 / 4.0;

/// In elements. It gives every copy the alignment of a separate allocation.
const ALIGNMENT: usize = 64;

#[derive(Clone, Copy)]
pub enum Side {
    X,
    W,
}

/// One operand's scales. They differ enough that reading the wrong one fails the check.
#[derive(Clone, Copy)]
pub struct Scales {
    pub side: Side,
    pub mode: ScaleMode,
}

impl Scales {
    /// X's and W's.
    pub fn pair([x, w]: [ScaleMode; 2]) -> [Self; 2] {
        [Self { side: Side::X, mode: x }, Self { side: Side::W, mode: w }]
    }

    pub fn of_element(self, row: usize, col: usize) -> f64 {
        let [height, width] = self.mode.block();
        self.at(row / height, col / width).into()
    }

    /// Those of a `rows`×`cols` matrix, row-major.
    pub fn plain(self, rows: usize, cols: usize) -> Vec<f32> {
        let [rows, groups] = self.mode.grid(rows, cols);
        (0..rows).flat_map(|row| (0..groups).map(move |group| self.at(row, group))).collect()
    }

    /// A function of the place alone, so that padding a matrix changes none of its scales.
    fn at(self, row: usize, group: usize) -> f32 {
        let place = (row as u64) << 32 | (group as u64) << 2 | (self.side as u64 + 1);
        let scramble = |bits: u64| (bits ^ bits >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let fraction = (scramble(scramble(place)) >> 48) as f32 / 65536.0;
        (0.5 + fraction) / FP8_DEVIATION
    }
}

/// Copies of some scales on the device, which take turns with those of their matrix.
pub struct Copies {
    buffer: CudaSlice<f32>,
    len: usize,
    count: usize,
}

impl Copies {
    pub fn new(stream: &Arc<CudaStream>, mut scales: Vec<f32>, count: usize) -> Result<Self> {
        let len = scales.len();
        scales.resize(len.next_multiple_of(ALIGNMENT), 0.0);
        Ok(Self { buffer: stream.clone_htod(&scales.repeat(count))?, len, count })
    }

    pub fn for_call(&self, call: usize) -> CudaView<'_, f32> {
        let start = call % self.count * self.len.next_multiple_of(ALIGNMENT);
        self.buffer.slice(start..start + self.len)
    }
}
