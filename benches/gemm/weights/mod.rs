//! Products of bf16 activations and narrow weights.

pub mod experts;
pub mod layers;

use anyhow::Result;
use cutlass_rs::half::bf16;
use cutlass_rs::weights::{Layer, PackedWeight, Packer, WeightFormat};
use cutlass_rs::{Builder, Gemm, WeightOnly};
use cutlass_rs_support::bench::harness::Harness;

pub fn builder(harness: &Harness, format: WeightFormat) -> Builder<Gemm<WeightOnly<bf16>>> {
    harness.builder().weight_format(format)
}

/// Enough copies of a layer that each has left L2 before its next turn, if a call reads `bytes` of it.
fn copies(
    harness: &Harness,
    packer: &Packer,
    layer: &Layer<'_>,
    bytes: usize,
) -> Result<Vec<PackedWeight>> {
    (0..harness.copies(bytes)).map(|_| Ok(packer.pack(&harness.stream, layer.clone())?)).collect()
}
