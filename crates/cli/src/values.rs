//! Reading the values that several commands take.

use std::sync::Arc;

use anyhow::{Result, ensure};
use cutlass_rs::Shape;
use cutlass_rs::config::{Gpu, Target};
use cutlass_rs::cudarc::driver::CudaContext;
use cutlass_rs::linear::Format;
use cutlass_rs::weights::Rounding;

pub fn shape(text: &str) -> Result<Shape, &'static str> {
    let extents = text.split(['x', 'X', '×']).map(|extent| extent.trim().parse().ok());
    match Vec::from_iter(extents)[..] {
        [Some(m @ 1..), Some(n @ 1..), Some(k @ 1..)] => Ok(Shape::new(m, n, k)),
        _ => Err("expected three positive numbers, such as 16x4096x14336"),
    }
}

/// A card by its name, or the typical one of a compute capability.
pub fn gpu(text: &str) -> Result<Gpu, String> {
    let wanted = text.replace([' ', '-', '_'], "");
    let card = Gpu::ALL.iter().find(|gpu| format!("{gpu:?}").eq_ignore_ascii_case(&wanted));
    let typical = || Target::for_device(cutlass_rs_build::compute_capability(text)?);
    card.copied().or_else(|| typical().map(Gpu::typical)).ok_or_else(|| {
        let cards = format!("{:?}", Gpu::ALL).to_ascii_lowercase();
        format!("expected a target such as sm_90a, or its compute capability, or one of {cards}")
    })
}

pub fn target(text: &str) -> Result<Target, String> {
    gpu(text).map(Gpu::target)
}

/// A format that a dense layer can be rounded to.
pub fn rounded(text: &str) -> Result<Format, &'static str> {
    match (text.trim().to_ascii_lowercase().as_str(), text.parse()) {
        ("fp8", _) => Ok(Format::Fp8),
        ("int4", _) => Ok(Format::WeightOnly(Rounding::INT4.format())),
        (name, Ok(format)) if format == Format::Fp8 || name.starts_with("int") => Ok(format),
        _ => Err("expected fp8, int4, or a format of integers such as int8_g64_bf16"),
    }
}

/// The context of the GPU with this number.
pub fn device(ordinal: usize) -> Result<Arc<CudaContext>> {
    let count = cutlass_rs::gpu_count();
    ensure!(count > 0, "found no NVIDIA GPU, or no driver for one");
    ensure!(ordinal < count, "there is no GPU {ordinal}: the last is {}", count - 1);
    Ok(CudaContext::new(ordinal)?)
}
