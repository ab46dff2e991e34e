//! The checks of a D that is stored as NVFP4.

use cutlass_rs::quant::{Checkpoint, Nvfp4, Quantized};
use cutlass_rs::{Gemm, Result};

use crate::recorder::{assert_refused, context, journal};

#[test]
fn a_refused_output_keeps_its_rows() -> Result<()> {
    let mut d = Quantized::<Nvfp4>::zeros(&context(120).default_stream(), 8, 32)?;
    d.as_output(3, 1.0)?;
    journal();
    assert_refused(
        d.as_output(9, 1.0),
        "the quantized matrix has 9 rows, and this kernel takes at most 8",
    );
    for scale in [0.0, -1.0, f32::MIN_POSITIVE, f32::INFINITY, f32::NAN] {
        let outcome = d.as_output(5, scale);
        assert!(matches!(outcome, Err(cutlass_rs::Error::BadScale { .. })), "{scale}");
    }
    assert_eq!(d.rows(), 3);
    Ok(())
}

#[test]
fn a_stacked_weight_is_no_output() -> Result<()> {
    let expert = |scale| {
        Checkpoint::new(2, 16, vec![0; 16], vec![0; 2])
            .map(|one: Checkpoint<Nvfp4>| one.with_tensor_scale(scale))
    };
    let stack = Checkpoint::stack(&[expert(1.0)?, expert(2.0)?])?;
    let mut weight = Quantized::upload(&context(120).default_stream(), &stack)?;
    journal();
    assert_refused(
        weight.as_output(4, 1.0),
        "the quantized matrix has 4 tensor scales, and this kernel takes at most 1",
    );
    Ok(())
}

#[test]
fn its_rows_are_whole_groups() -> Result<()> {
    let (context, config) = (context(120), "sm120_streaming_32x16x1024".parse().unwrap());
    let gemm = Gemm::builder::<Nvfp4>().output::<Nvfp4>().runtime_config(config).build(&context)?;
    let stream = context.default_stream();
    let launch = |n| {
        let zeros = |rows, cols| Quantized::<Nvfp4>::zeros(&stream, rows, cols);
        let (x, w, mut d) = (zeros(8, 64)?, zeros(n, 64)?, zeros(8, n)?);
        journal();
        gemm.matmul(x.view(), w.view().t(), d.as_output(8, 1.0)?).launch(&stream)
    };
    assert_refused(launch(24), "D has 24 columns, and needs a multiple of 16");
    launch(48)?;
    assert_eq!(journal().iter().filter(|line| line.starts_with("launch")).count(), 1);
    Ok(())
}
