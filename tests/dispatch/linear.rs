//! A layer whose format is a value.

use std::sync::Arc;

use cudarc::driver::CudaContext;
use cutlass_rs::config::Target;
use cutlass_rs::half::{bf16, f16};
use cutlass_rs::linear::{Format, InputNorm, Linear, Weight, WeightRef};
use cutlass_rs::weights::QuantizationConfig;
use cutlass_rs::{Error, MatMut, MatRef, Result, RmsNorm, Shape};
use cutlass_rs_support::checkpoints::{Numbers, RandomCheckpoint};

use crate::recorder::{assert_refused, buffer, context, journal, vector};

const SHAPE: Shape = Shape::new(3, 64, 256);

fn load(gpu: &Arc<CudaContext>, stored: &str, format: Format) -> Result<Weight<bf16>> {
    let extents = [SHAPE.n, SHAPE.k];
    let checkpoint = RandomCheckpoint::new(stored.parse().unwrap(), extents, Numbers::Any, [0, 0]);
    Weight::load(&gpu.default_stream(), checkpoint.weights(), format, || {
        panic!("{format} needs no packer")
    })
}

#[test]
fn a_configuration_and_a_device_give_a_format() -> Result<()> {
    let config = QuantizationConfig::parse(r#"{"quantization_config": {"quant_method": "fp8"}}"#)?;
    let format = |gpu, layer| {
        let target = cutlass_rs::target_of(&context(gpu));
        target.map(|target| Format::of_layer(&config, layer, 4096, target).to_string())
    };
    let formats = [format(86, "mlp.up_proj")?, format(90, "mlp.up_proj")?, format(90, "lm_head")?];
    assert_eq!(formats, ["e4m3_row", "w8a8_fp8", "dense"]);
    Ok(())
}

#[test]
fn a_format_that_cannot_be_had_is_refused_before_anything_compiles() {
    let builder = Linear::builder::<bf16>(Format::Nvfp4).forbid_compiling();
    assert!(matches!(builder.clone().build(&context(90)), Err(Error::UnsupportedTypes { .. })));
    let folder = tempfile::tempdir().unwrap();
    let refusal = builder.grouped().precompile(Target::Sm89, &folder);
    assert!(matches!(refusal, Err(Error::UnsupportedTypes { .. })));
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);

    assert_refused(
        load(&context(90), "nvfp4", Format::Fp8),
        "the weight is nvfp4, and w8a8_fp8 is needed",
    );
    let other = Format::WeightOnly("q4_k".parse().unwrap());
    assert_refused(load(&context(90), "nvfp4", other), "the weight is nvfp4, and q4_k is needed");
}

#[test]
fn a_call_quantizes_into_its_workspace_and_takes_only_its_own_format() -> Result<()> {
    let (gpu, Shape { m, n, k, .. }) = (context(89), SHAPE);
    let stream = gpu.default_stream();
    let layer = Linear::builder::<bf16>(Format::Fp8).layers([(n, k)]).build(&gpu)?;
    let fp8 = load(&gpu, "e4m3_row", Format::Fp8)?;
    let int8 = load(&gpu, "int8_row", Format::Int8)?;
    let (input, mut output) = (buffer::<bf16>(&gpu, 1 << 50), buffer::<bf16>(&gpu, 2 << 50));
    let mut launch = |weight: WeightRef<'_>, bytes| {
        let (x, y) = (MatRef::row_major(&input, m, k)?, MatMut::row_major(&mut output, m, n)?);
        journal();
        layer.forward(x, weight, y).launch(&mut vector(&gpu, 3 << 50, bytes), &stream)
    };

    let needs = layer.workspace_bytes(SHAPE)?;
    launch(fp8.view(), needs)?;
    assert_eq!(journal().iter().filter(|line| line.starts_with("launch")).count(), 2);
    assert_refused(
        launch(fp8.view(), needs - 1),
        &format!(
            "the workspace has {} bytes, and this call needs {needs}; see workspace_bytes",
            needs - 1
        ),
    );
    assert_refused(launch(int8.view(), needs), "the weight is w8a8_int8, and w8a8_fp8 is needed");
    let dense = MatRef::row_major(&input, n, k)?;
    assert_refused(launch(dense.into(), needs), "the weight is dense, and w8a8_fp8 is needed");
    Ok(())
}

#[test]
fn a_norm_takes_the_quantizers_launch_and_must_be_for_the_format() -> Result<()> {
    let (gpu, Shape { m, n, k, .. }) = (context(89), SHAPE);
    let layer = Linear::builder::<bf16>(Format::Fp8).layers([(n, k)]).build(&gpu)?;
    let (weight, gains) = (load(&gpu, "e4m3_row", Format::Fp8)?, vector(&gpu, 1 << 50, k));
    let (input, mut output) = (buffer::<bf16>(&gpu, 1 << 50), buffer::<bf16>(&gpu, 2 << 50));
    let mut launch = |format| {
        let norm = RmsNorm::builder::<bf16>().feeding(format).build(&gpu)?;
        let bytes = layer.workspace_bytes(SHAPE)? + norm.workspace_bytes(m, k);
        let (x, y) = (MatRef::row_major(&input, m, k)?, MatMut::row_major(&mut output, m, n)?);
        journal();
        let call = layer.forward(x, &weight, y).normalized(InputNorm::new(&norm, &gains, 0.0));
        call.launch(&mut vector(&gpu, 3 << 50, bytes), &gpu.default_stream())
    };
    launch(Format::Fp8)?;
    assert_eq!(journal().iter().filter(|line| line.starts_with("launch")).count(), 2);
    assert_refused(
        launch(Format::BlockwiseFp8),
        "the norm was not built for this layer's format, w8a8_fp8; see Builder::feeding",
    );
    Ok(())
}

#[test]
fn a_dense_layer_needs_no_workspace_and_takes_only_its_own_type() -> Result<()> {
    let (gpu, Shape { m, n, k, .. }) = (context(90), SHAPE);
    let layer = Linear::builder::<bf16>(Format::Dense).layers([(4096, 4096)]).build(&gpu)?;
    assert_eq!(layer.workspace_bytes(SHAPE)?, 0);
    let (input, halves) = (buffer::<bf16>(&gpu, 1 << 50), buffer::<f16>(&gpu, 1 << 50));
    let mut output = buffer::<bf16>(&gpu, 2 << 50);
    let mut launch = |weight: WeightRef<'_>| {
        let (x, y) = (MatRef::row_major(&input, m, k)?, MatMut::row_major(&mut output, m, n)?);
        journal();
        layer.forward(x, weight, y).launch(&mut vector(&gpu, 0, 0), &gpu.default_stream())
    };
    launch(MatRef::row_major(&input, n, k)?.into())?;
    assert_eq!(journal().iter().filter(|line| line.starts_with("launch")).count(), 1);
    let other = MatRef::row_major(&halves, n, k)?;
    assert_refused(launch(other.into()), "the weight is f16, and bf16 is needed");
    Ok(())
}
