//! Attention, norms, experts and graphs against plain formulas in `f64`, on the CPU and on a GPU.
//! With no CUDA device, the GPU's show as ignored.

mod attention;
mod cache;
mod experts;
mod graph;
mod norm;

use std::process::ExitCode;
use std::sync::LazyLock;

use anyhow::{Result, ensure};
use candle_core::{DType, Device, Shape, Tensor};
use libtest_mimic::{Arguments, Trial};

type Test = (&'static str, fn(&Device) -> Result<()>);

macro_rules! named {
    ($($test:ident),+ $(,)?) => {
        &[$((stringify!($test), $test)),+]
    };
}
use named;

fn main() -> ExitCode {
    // Kernels are loaded once for each device.
    static GPU: LazyLock<Device> =
        LazyLock::new(|| Device::new_cuda(0).expect("a GPU was counted"));
    let has_gpu = cfg!(feature = "cuda") && cutlass_rs_candle::cutlass_rs::gpu_count() > 0;
    let trial = |prefix: &str, &(name, test): &Test, device: fn() -> Device| {
        let run = move || Ok(test(&device()).map_err(|error| format!("{error:#}"))?);
        Trial::test(format!("{prefix}::{name}"), run)
    };
    let portable = [attention::TESTS, cache::TESTS, norm::TESTS, experts::TESTS].concat();
    let on_cpu = portable
        .iter()
        .chain(experts::CPU_TESTS)
        .chain(graph::CPU_TESTS)
        .map(|test| trial("cpu", test, || Device::Cpu));
    let on_gpu = portable.iter().chain(experts::GPU_TESTS).chain(graph::GPU_TESTS);
    let on_gpu = on_gpu.map(|test| trial("gpu", test, || GPU.clone()).with_ignored_flag(!has_gpu));
    // cudarc keeps a destructor's failure in the device, where another test's call would find it.
    let arguments = Arguments { test_threads: Some(1), ..Arguments::from_args() };
    libtest_mimic::run(&arguments, on_cpu.chain(on_gpu).collect()).exit_code()
}

/// Multiples of 1/8 from -1 to 1 in bf16, which E4M3 also holds.
fn random(shape: impl Into<Shape>, seed: u64, device: &Device) -> Result<Tensor> {
    let shape = shape.into();
    let value = |index: u64| {
        let bits = (index + (seed << 32)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        (((bits ^ bits >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9) >> 40) % 17) as f32 / 8.0 - 1.0
    };
    let values = Tensor::from_iter((0..shape.elem_count() as u64).map(value), &Device::Cpu)?;
    Ok(values.reshape(shape)?.to_dtype(DType::BF16)?.to_device(device)?)
}

fn exact(tensor: &Tensor) -> Result<Tensor> {
    Ok(tensor.to_device(&Device::Cpu)?.to_dtype(DType::F64)?.contiguous()?)
}

/// Each element must be within bf16's rounding, and `slack` of the result's typical size.
fn expect(got: &Tensor, expected: &Tensor, slack: f64) -> Result<()> {
    ensure!(got.dims() == expected.dims(), "{:?} should be {:?}", got.dims(), expected.dims());
    let dims = got.dims();
    let [got, expected] =
        [exact(got)?, exact(expected)?].map(|all| all.flatten_all()?.to_vec1::<f64>());
    let (got, expected) = (got?, expected?);
    let typical = (dot(&expected, &expected) / expected.len() as f64).sqrt();
    for (index, (got, expected)) in got.into_iter().zip(expected).enumerate() {
        ensure!(
            (got - expected).abs() <= expected.abs() / 256.0 + slack * typical,
            "element {index} of {dims:?} is {got}, and should be {expected}; a typical one is {typical}"
        );
    }
    Ok(())
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

fn refusal<T>(outcome: candle_core::Result<T>, cause: &str) -> Result<()> {
    let message = outcome.err().map(|error| error.to_string()).unwrap_or_default();
    ensure!(message.contains(cause), "{message:?} does not say {cause:?}");
    Ok(())
}
