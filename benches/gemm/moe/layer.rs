//! The operands of one layer of experts.

use anyhow::Result;
use cudarc::driver::{CudaSlice, DevicePtr};
use cutlass_rs::Shape;
use cutlass_rs::half::bf16;
use cutlass_rs_support::bench::harness::Harness;
use cutlass_rs_support::bench::noise::Noise;
use cutlass_rs_support::bench::verify::{Exact, Expected, ROUNDING};
use cutlass_rs_support::cublaslt::Addresses;

use super::routing::EXPERTS;

pub struct Layer {
    /// M counts every expert's rows.
    pub shape: Shape,
    pub offsets: Vec<usize>,
    pub x: CudaSlice<bf16>,
    /// Copies of the stack, which take turns.
    pub weights: Vec<CudaSlice<bf16>>,
    pub y: CudaSlice<bf16>,
    expected: Expected,
}

impl Layer {
    pub fn new(
        harness: &Harness,
        [inputs, weights]: &[Noise<bf16>; 2],
        offsets: Vec<usize>,
        Shape { n, k, .. }: Shape,
    ) -> Result<Self> {
        let m = offsets[EXPERTS];
        let exact = |row, col| {
            let expert = offsets.partition_point(|&offset| offset <= row) - 1;
            Exact::dot(inputs.run(row * k, k), weights.run((expert * n + col) * k, k))
        };
        let mut layer = Self {
            shape: Shape::new(m, n, k).batched(EXPERTS),
            x: inputs.buffer(m * k)?,
            weights: Vec::new(),
            y: harness.stream.alloc_zeros(m * n)?,
            expected: Expected::new([m, n], ROUNDING, exact),
            offsets,
        };
        for _ in 0..harness.copies(layer.active_weight_bytes()) {
            layer.weights.push(weights.buffer(EXPERTS * n * k)?);
        }
        Ok(layer)
    }

    /// The experts that have rows, each with the first of those and their number.
    pub fn active(&self) -> impl Iterator<Item = (usize, usize, usize)> {
        let each = self.offsets.windows(2).enumerate();
        each.map(|(expert, pair)| (expert, pair[0], pair[1] - pair[0]))
            .filter(|expert| expert.2 > 0)
    }

    pub fn active_weight_bytes(&self) -> usize {
        self.active().count() * self.shape.n * self.shape.k * size_of::<bf16>()
    }

    /// For each copy of the weights, each active expert's operands.
    pub fn addresses(&self) -> Vec<Vec<Addresses>> {
        let Shape { n, k, .. } = self.shape;
        let at = |buffer: &CudaSlice<bf16>, index: usize| {
            buffer.device_ptr(buffer.stream()).0 + (index * size_of::<bf16>()) as u64
        };
        let with = |stack| {
            let operands = |(expert, first, _)| Addresses {
                x: at(&self.x, first * k),
                w: at(stack, expert * n * k),
                y: at(&self.y, first * n),
                ..Addresses::default()
            };
            self.active().map(operands).collect()
        };
        self.weights.iter().map(with).collect()
    }

    /// Checks what `launch` makes of a cleared result.
    pub fn verify(&mut self, launch: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        self.y.stream().clone().memset_zeros(&mut self.y)?;
        launch(self)?;
        self.expected.check(&self.y, self.shape.n)
    }
}
