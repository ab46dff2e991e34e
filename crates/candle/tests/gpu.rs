//! The layers against candle's CPU operations in `f64`. With no CUDA device, they show as ignored.

mod checkpoints;

use std::collections::HashMap;
use std::f64::consts::LN_2;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use candle_core::{DType, Device, Module, Shape, Tensor};
use candle_nn::VarBuilder;
use checkpoints::{Fixture, exact, mixed_gguf, run};
use cutlass_rs_candle::cutlass_rs::linear::Format;
use cutlass_rs_candle::{
    Activation, Fp8GatedLinear, Fp8Linear, GatedLinear, Linear, Quantize, matmul, prepare,
    set_batch_invariant, tune,
};
use libtest_mimic::{Arguments, Trial};

fn main() -> ExitCode {
    let has_gpu = cfg!(feature = "cuda") && cutlass_rs_candle::cutlass_rs::gpu_count() > 0;
    macro_rules! on_gpu {
        ($($test:ident),+) => {vec![$(
            Trial::test(stringify!($test), || Ok($test(&Device::new_cuda(0)?).map_err(|error| format!("{error:#}"))?))
                .with_ignored_flag(!has_gpu)
        ),+]};
    }
    let trials = on_gpu![
        matmul_reads_strided_tensors_in_place,
        linear_fuses_a_bias_an_activation_and_a_residual,
        gated_linear_is_swiglu,
        fp8_checkpoints_load_with_channel_and_block_scales,
        fp8_parts_may_end_within_a_block,
        a_quantized_layer_stays_close,
        mismatched_tensors_are_refused,
        checkpoints_load_in_each_format,
        gguf_types_can_be_mixed,
        a_prepared_layer_takes_any_tensor,
        int4_layers_can_be_tuned_and_batch_invariant
    ];
    // Dropping a device waits for the whole GPU, which would spoil another test's capture.
    let arguments = Arguments { test_threads: Some(1), ..Arguments::from_args() };
    libtest_mimic::run(&arguments, trials).exit_code()
}

/// Integers from -3 to 3, which every type here holds.
fn integers(shape: impl Into<Shape>, seed: usize, device: &Device) -> Result<Tensor> {
    let shape = shape.into();
    let value = |index: usize| {
        (((index + seed).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40) % 7) as f32 - 3.0
    };
    let values = Tensor::from_iter((0..shape.elem_count()).map(value), &Device::Cpu)?;
    Ok(values.reshape(shape)?.to_dtype(DType::BF16)?.to_device(device)?)
}

fn affine(x: &Tensor, weight: &Tensor, bias: &Tensor) -> Result<Tensor> {
    Ok(exact(x)?.broadcast_matmul(&exact(weight)?.t()?)?.broadcast_add(&exact(bias)?)?)
}

/// Each element must be within bf16's rounding, and `slack` of the result's typical size.
fn expect(got: &Tensor, expected: &Tensor, slack: f64) -> Result<()> {
    ensure!(got.dims() == expected.dims(), "{:?} should be {:?}", got.dims(), expected.dims());
    let [got, expected] =
        [&exact(got)?, expected].map(|tensor| tensor.flatten_all()?.to_vec1::<f64>());
    let (got, expected) = (got?, expected?);
    let typical =
        (expected.iter().map(|value| value * value).sum::<f64>() / expected.len() as f64).sqrt();
    for (index, (got, expected)) in got.into_iter().zip(expected).enumerate() {
        let bound = expected.abs() / 256.0 + slack * typical;
        ensure!(
            (got - expected).abs() <= bound,
            "element {index} is {got}, and should be {expected}"
        );
    }
    Ok(())
}

fn matmul_reads_strided_tensors_in_place(gpu: &Device) -> Result<()> {
    let (x, w) = (integers((3, 40, 4, 72), 1, gpu)?, integers((3, 56, 4, 72), 2, gpu)?);
    let (heads, keys) = (x.transpose(1, 2)?, w.transpose(1, 2)?);
    let flat = w.reshape(((), 72))?;
    for (index, (a, b)) in [
        (heads.clone(), keys.t()?),
        (heads.narrow(2, 5, 1)?, keys.narrow(0, 1, 1)?.t()?),
        (x.narrow(3, 3, 41)?, flat.narrow(0, 7, 33)?.narrow(1, 1, 41)?.t()?),
        (heads.clone(), flat.narrow(0, 0, 72)?),
        (heads.t()?, keys.narrow(2, 8, 40)?),
        (heads.t()?, keys.narrow(3, 8, 40)?.t()?),
        (flat.narrow(0, 3, 1)?.broadcast_as((5, 72))?, flat.t()?),
        (flat.narrow(1, 0, 1)?, flat.narrow(0, 9, 1)?),
    ]
    .into_iter()
    .enumerate()
    {
        let expected = exact(&a)?.broadcast_matmul(&exact(&b)?)?;
        expect(&matmul(&a, &b)?, &expected, 0.0)
            .map_err(|error| error.context(format!("case {index}")))?;
    }
    ensure!(matmul(&flat.narrow(0, 0, 0)?, &flat.t()?)?.dims() == [0, 672]);
    let half = flat.to_dtype(DType::F16)?;
    expect(&matmul(&half, &half.t()?)?, &exact(&flat)?.matmul(&exact(&flat)?.t()?)?, 0.0)
}

fn linear_fuses_a_bias_an_activation_and_a_residual(gpu: &Device) -> Result<()> {
    let (weight, bias) = (integers((88, 64), 1, gpu)?, integers(100, 2, gpu)?.narrow(0, 3, 88)?);
    let layer = Linear::from(candle_nn::Linear::new(weight.clone(), Some(bias.clone())));
    let (whole, wide) = (integers((3, 50, 64), 3, gpu)?, integers((3, 50, 96), 4, gpu)?);
    for tokens in [50, 7, 1] {
        let (x, residual) =
            (whole.narrow(1, 0, tokens)?, wide.narrow(1, 50 - tokens, tokens)?.narrow(2, 8, 88)?);
        let sums = affine(&x, &weight, &bias)?;
        expect(&layer.forward(&x)?, &sums, 0.0)?;
        let fused = layer.clone().with_activation(Activation::Relu).forward_add(&x, &residual)?;
        expect(&fused, &(sums.relu()? + exact(&residual)?)?, 0.0)?;
    }
    Ok(())
}

fn gated_linear_is_swiglu(gpu: &Device) -> Result<()> {
    [40, 1370].into_iter().try_for_each(|width| swiglu(width, gpu))
}

fn swiglu(width: usize, gpu: &Device) -> Result<()> {
    let (gate, up, bias) = (
        integers((width, 64), 1, gpu)?,
        integers((width, 64), 9000, gpu)?,
        integers(width, 3, gpu)?,
    );
    let layer = GatedLinear::new(
        &Linear::new(gate.clone(), None),
        &Linear::new(up.clone(), Some(bias.clone())),
    )?;
    let x = (integers((2, 9, 64), 4, gpu)? / 16.0)?;
    let expected = (affine(&x, &gate, &bias.zeros_like()?)?.silu()? * affine(&x, &up, &bias)?)?;
    expect(&layer.forward(&x)?, &expected, 1e-4)
}

fn fp8_checkpoints_load_with_channel_and_block_scales(gpu: &Device) -> Result<()> {
    let (rows, cols, cpu) = (256, 320, &Device::Cpu);
    // Each token and each group then has a largest number of 3.5, so its scale is 2⁻⁷ and nothing rounds.
    let x = (integers((2, 5, cols), 1, gpu)? + 0.5)?;
    for (scale_name, scale_shape, spread) in
        [("weight_scale", (rows, 1), (1, cols)), ("weight_scale_inv", (2, 3), (128, 128))]
    {
        let (mut tensors, mut sums) = (HashMap::new(), Vec::new());
        for (seed, name) in [(7000, "gate"), (500_000, "up")] {
            let (values, bias) = (integers((rows, cols), seed, cpu)?, integers(rows, seed, cpu)?);
            let scales = ((integers(scale_shape, seed, cpu)? + 4.0)? / 256.0)?;
            let spread_out = scales
                .reshape((scale_shape.0, 1, scale_shape.1, 1))?
                .broadcast_as((scale_shape.0, spread.0, scale_shape.1, spread.1))?;
            let weight =
                (exact(&values)? * exact(&spread_out.reshape((rows, ()))?.narrow(1, 0, cols)?)?)?;
            sums.push(affine(&x, &weight, &bias)?);
            tensors.insert(format!("{name}.weight"), values.to_dtype(DType::F8E4M3)?);
            tensors.insert(format!("{name}.{scale_name}"), scales);
            tensors.insert(format!("{name}.bias"), bias);
        }
        let file = tempfile::NamedTempFile::new()?;
        candle_core::safetensors::save(&tensors, &file)?;
        let vb = VarBuilder::from_buffered_safetensors(std::fs::read(&file)?, DType::BF16, gpu)?;

        let both =
            Fp8Linear::load_concatenated(cols, &[(rows, vb.pp("gate")), (rows, vb.pp("up"))])?;
        expect(&both.forward(&x)?, &Tensor::cat(&sums, 2)?, 1e-3)?;
        let residual = integers((2, 5, rows), 5, gpu)?;
        let by_columns = x.t()?.contiguous()?.t()?;
        let added =
            Fp8Linear::load(cols, rows, vb.pp("up"))?.forward_add(&by_columns, &residual)?;
        expect(&added, &(&sums[1] + exact(&residual)?)?, 1e-3)?;
        let gated = Fp8GatedLinear::load(cols, rows, vb.pp("gate"), vb.pp("up"))?;
        expect(&gated.forward(&x)?, &(sums[0].silu()? * &sums[1])?, 1e-3)?;
    }
    Ok(())
}

fn fp8_parts_may_end_within_a_block(gpu: &Device) -> Result<()> {
    let (cols, cpu, parts) = (256, &Device::Cpu, [("a", 5440), ("b", 1370), ("c", 1370)]);
    let x = (integers((2, 5, cols), 1, gpu)? + 0.5)?;
    let (mut tensors, mut sums) = (HashMap::new(), Vec::new());
    for (seed, (name, rows)) in (7000..).step_by(3_000_000).zip(parts) {
        let (values, bias) = (integers((rows, cols), seed, cpu)?, integers(rows, seed, cpu)?);
        let powers = (exact(&integers((usize::div_ceil(rows, 128), 2), seed, cpu)?)? - 7.0)?;
        let blocks = |len: usize| Tensor::from_iter((0..len as u32).map(|index| index / 128), cpu);
        let spread = powers.index_select(&blocks(rows)?, 0)?.index_select(&blocks(cols)?, 1)?;
        sums.push(affine(&x, &(exact(&values)? * (spread * LN_2)?.exp()?)?, &bias)?);
        tensors.insert(format!("{name}.weight"), values.to_dtype(DType::F8E4M3)?);
        tensors.insert(format!("{name}.weight_scale_inv"), (powers + 127.0)?.to_dtype(DType::U8)?);
        tensors.insert(format!("{name}.bias"), bias);
    }
    for kind in ["weight", "weight_scale_inv", "bias"] {
        let each = parts.map(|(name, _)| &tensors[&format!("{name}.{kind}")]);
        tensors.insert(format!("fused.{kind}"), Tensor::cat(&each, 0)?);
    }
    let (vb, all) = (VarBuilder::from_tensors(tensors, DType::BF16, gpu), Tensor::cat(&sums, 2)?);

    let concatenated =
        Fp8Linear::load_concatenated(cols, &parts.map(|(name, rows)| (rows, vb.pp(name))))?;
    expect(&concatenated.forward(&x)?, &all, 1e-3)?;
    let fused = Fp8Linear::load_fused(cols, &parts.map(|(_, rows)| rows), vb.pp("fused"))?;
    let residual = integers(all.shape(), 5, gpu)?;
    expect(&fused.forward_add(&x, &residual)?, &(all + exact(&residual)?)?, 1e-3)?;
    let gated = Fp8GatedLinear::load(cols, 1370, vb.pp("b"), vb.pp("c"))?;
    expect(&gated.forward(&x)?, &(sums[1].silu()? * &sums[2])?, 1e-2)
}

fn a_quantized_layer_stays_close(gpu: &Device) -> Result<()> {
    let (weight, bias) = (integers((64, 200), 1, gpu)?, integers(64, 2, gpu)?);
    let layer = Fp8Linear::quantize(&Linear::new(weight.clone(), Some(bias.clone())))?;
    for tokens in [3, 100, 4] {
        let x = integers((tokens, 200), 70_000, gpu)?;
        // Each factor is within 2⁻⁴, and the errors of 200 terms mostly cancel.
        expect(&layer.forward(&x)?, &affine(&x, &weight, &bias)?, 0.15)?;
    }
    Ok(())
}

fn refusal(outcome: candle_core::Result<Tensor>, cause: &str) -> Result<()> {
    let message = outcome.err().map(|error| error.to_string()).unwrap_or_default();
    ensure!(message.contains(cause), "{message:?} does not say {cause:?}");
    Ok(())
}

fn mismatched_tensors_are_refused(gpu: &Device) -> Result<()> {
    let x = integers((8, 8), 1, gpu)?;
    refusal(matmul(&x, &x.to_dtype(DType::F16)?), "dtype mismatch")?;
    refusal(matmul(&x, &integers((8, 8), 1, &Device::new_cuda(0)?)?), "device mismatch")?;
    refusal(
        Linear::new(x.clone(), Some(integers(7, 1, gpu)?)).forward(&x),
        "the bias has shape [7]",
    )?;
    let bytes = x.to_dtype(DType::U8)?;
    refusal(matmul(&bytes, &bytes), "unsupported dtype U8")
}

/// A weight is rounded to bf16 at most once, and so is a result.
const TWO_ROUNDINGS: f64 = 1.0 / 128.0;

fn checkpoints_load_in_each_format(gpu: &Device) -> Result<()> {
    let (awq, int8) = (Fixture::open("awq_int4")?, Fixture::int8()?);
    let mut cases = vec![awq.gated(DType::BF16, gpu)?];
    for dim in [0, 1] {
        cases.extend(awq.halves(dim, DType::BF16, gpu)?);
    }
    let names = [
        "gptq_v1_int4",
        "gptq_v1_int4_odd_sizes",
        "gptq_v2_int4_act_order",
        "pack_int4_symmetric",
        "mxfp4",
        "nvfp4_modelopt",
        "nvfp4_compressed_tensors",
    ];
    for fixture in names.map(Fixture::open) {
        cases.extend(fixture?.whole(DType::BF16, gpu)?);
    }
    for (fixture, format) in [(awq, "int4_g32_f16_zeros"), (int8, "w8a8_int8")] {
        let layer = Linear::load(64, 32, fixture.builder(DType::BF16, gpu)?)?;
        let formats = Vec::from_iter(layer.formats());
        ensure!(formats == [Some(format.parse()?)], "{} became {formats:?}", fixture.name);
        cases.extend(fixture.whole(DType::BF16, gpu)?);
    }
    run(&cases, DType::BF16, gpu, TWO_ROUNDINGS)
}

fn gguf_types_can_be_mixed(gpu: &Device) -> Result<()> {
    // The gated layer multiplies two results, and rounds once more.
    run(&mixed_gguf(DType::BF16, gpu)?, DType::BF16, gpu, 2.5 * TWO_ROUNDINGS)
}

/// The sets of kernels that `prepare` builds.
fn prepared(gpu: &Device) -> Result<Vec<String>> {
    let mut names = Vec::new();
    prepare(gpu, |progress| names.extend(progress.finished))?;
    names.sort();
    Ok(names)
}

fn a_prepared_layer_takes_any_tensor(gpu: &Device) -> Result<()> {
    let weight = integers((88, 64), 1, &Device::Cpu)?.clamp(-1.0, 1.0)?.to_device(gpu)?;
    let bias = integers(88, 2, gpu)?;
    let plain = Linear::new(weight.clone(), Some(bias.clone()));
    let adding = plain.clone().with_residual();
    drop(GatedLinear::new(&plain, &plain)?);
    let names = prepared(gpu)?;
    ensure!(names == ["linear_dense_bf16", "residual_dense_bf16"], "it prepared {names:?}");

    let (wide, residual) = (integers((3, 7, 80), 3, gpu)?, integers((3, 7, 99), 4, gpu)?);
    let (x, residual) = (wide.narrow(2, 8, 64)?, residual.narrow(2, 3, 88)?);
    let by_columns = x.t()?.contiguous()?.t()?;
    for (index, x) in [x, wide.narrow(2, 3, 64)?, by_columns].iter().enumerate() {
        // Every result is a whole number of at most 66 · 3, so rounding it twice loses nothing.
        let sums = affine(x, &weight, &bias)?;
        for layer in [&plain, &adding] {
            let check = || {
                expect(&layer.forward(x)?, &sums, 0.0)?;
                expect(&layer.forward_add(x, &residual)?, &(&sums + exact(&residual)?)?, 0.0)
            };
            check().map_err(|error| error.context(format!("input {index}")))?;
        }
    }
    ensure!(prepared(gpu)?.is_empty(), "a second prepare had work to do");
    Ok(())
}

fn int4_layers_can_be_tuned_and_batch_invariant(gpu: &Device) -> Result<()> {
    // Each group's largest number is 7, so its scale is 1 and nothing is rounded.
    let sevens = (Tensor::ones((64, 2, 1), DType::BF16, gpu)? * 7.0)?;
    let weight = Tensor::cat(&[sevens, integers((64, 2, 127), 1, gpu)?], 2)?.reshape((64, 256))?;
    let layer = Linear::new(weight.clone(), None).quantize(Quantize::Int4)?;
    ensure!(matches!(layer.formats().next(), Some(Some(Format::WeightOnly(_)))));
    let (x, zeros) = (integers((150, 256), 9000, gpu)?, Tensor::zeros(64, DType::BF16, gpu)?);

    set_batch_invariant(gpu, true)?;
    let folder = tempfile::tempdir()?;
    tune(gpu, &[5], &folder, |_| ())?;
    let saved = Vec::from_iter(folder.path().read_dir()?.map(|file| Some(file.ok()?.file_name())));
    ensure!(saved == [Some("linear_int4_g128_bf16_bf16.json".into())], "it saved {saved:?}");
    expect(&layer.forward(&x)?, &affine(&x, &weight, &zeros)?, 0.0)?;

    let x = Tensor::randn(0f32, 1.0, (150, 256), &Device::Cpu)?
        .to_dtype(DType::BF16)?
        .to_device(gpu)?;
    let all = exact(&layer.forward(&x)?)?.to_vec2::<f64>()?;
    for tokens in [1, 5, 40] {
        let few = exact(&layer.forward(&x.narrow(0, 0, tokens)?)?)?.to_vec2::<f64>()?;
        ensure!(few == all[..tokens], "{tokens} tokens differ from the first of 150");
    }
    Ok(())
}
