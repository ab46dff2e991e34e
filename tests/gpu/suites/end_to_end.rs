//! From bf16 to a result, as a model would go: quantizing, interleaving and tuning.

use anyhow::{Context, Result, ensure};
use cutlass_rs::config::{DataType, Order};
use cutlass_rs::float8::F8E4M3;
use cutlass_rs::half::bf16;
use cutlass_rs::quant::{Blockwise, Checkpoint, Mxfp4, Mxfp8, Nvfp4, Quantized, Quantizer, Scaled};
use cutlass_rs::{
    Activation, Builder, ColMajor, Epilogue, Error, Gated, Gemm, Inputs, Layout, LinearLayouts,
    MatMut, MatRef, RowMajor, Shape, interleave,
};

use crate::harness::backend::Backend;
use crate::harness::check::check;
use crate::harness::erased::{AnyGemm, ErasedGemm};
use crate::harness::factor::DeviceMatrix;
use crate::harness::kernels;
use crate::harness::rig::Rig;
use crate::harness::trial::Trial;
use crate::oracle::format::{Decoded, KnownFormat};
use crate::oracle::host_matrix::{HostMatrix, Placement};
use crate::oracle::problem::{Fusion, Problem};
use crate::oracle::quantized_reference::verify;
use crate::oracle::reference::{Reference, sum_error};
use crate::suites::quantizers;

pub fn trials(backend: Backend) -> Vec<Trial> {
    let int8 =
        Gemm::builder::<Scaled<i8>>().layouts::<RowMajor, ColMajor, ColMajor>().with_source();
    let nvfp4_kernels =
        kernels::automatic(backend.arch(), Gemm::<Nvfp4>::SIGNATURE).unwrap_or_default();
    let trials = [
        quantizing(backend, "scaled_e4m3", Gemm::builder::<Scaled<F8E4M3>>()),
        quantizing(backend, "scaled_i8", int8),
        quantizing(backend, "blockwise", Gemm::builder::<Blockwise>()),
        quantizing(backend, "mxfp8", Gemm::builder::<Mxfp8>()),
        quantizing(backend, "mxfp4", Gemm::builder::<Mxfp4>()),
        quantizing(backend, "nvfp4", Gemm::builder::<Nvfp4>()),
        quantizing(backend, "mxfp8_with_mxfp4", Gemm::builder::<(Mxfp8, Mxfp4)>()),
        backend
            .automatic_trial(
                "an_nvfp4_output_feeds_the_next_product",
                Gemm::<Nvfp4, Nvfp4, LinearLayouts, Gated>::SIGNATURE,
                an_nvfp4_output_feeds_the_next_product,
            )
            .map(|trial| trial.running(nvfp4_kernels)),
        backend.automatic_trial(
            "interleaved_weights_and_biases_gate",
            Gemm::<bf16, bf16, LinearLayouts, Gated>::SIGNATURE,
            interleaved_weights_and_biases_gate,
        ),
        backend.automatic_trial(
            "interleaved_blocks_need_a_gated_product",
            Gemm::<Blockwise>::SIGNATURE,
            interleaved_blocks_need_a_gated_product,
        ),
        Some(backend.trial(
            "a_batch_is_interleaved_and_padded_matrix_by_matrix",
            None,
            move || interleave_a_batch(&Rig::new(backend)?),
        )),
        tuning(backend, "blockwise", Gemm::builder::<Blockwise>()),
        tuning(backend, "gated", Gemm::builder::<bf16>().gated()),
    ];
    trials.into_iter().flatten().collect()
}

/// A linear layer, whose output may have either order.
type Layer<I, O, E> = Gemm<I, bf16, (RowMajor, ColMajor, O), E>;

fn quantizing<I, O: Layout, E: Epilogue>(
    backend: Backend,
    name: &str,
    builder: Builder<Layer<I, O, E>>,
) -> Option<Trial>
where
    I: Inputs<A: KnownFormat, B: KnownFormat>,
{
    backend.automatic_trial(&format!("from_bf16::{name}"), Layer::<I, O, E>::SIGNATURE, |rig| {
        quantize_and_multiply(rig, &rig.automatic(builder)?)
    })
}

/// The quantized operands are compared with the inputs, and the result with their product.
fn quantize_and_multiply<I, O: Layout, E: Epilogue>(rig: &Rig, gemm: &Layer<I, O, E>) -> Result<()>
where
    I: Inputs<A: KnownFormat, B: KnownFormat>,
{
    let (capacity, n, k) = (200, 192, 330);
    let rows = |count| Placement::new(Order::RowMajor, [count, k, 1], 1, 0);
    let (token_quantizer, weight_quantizer) = (quantizers::load(rig)?, quantizers::load(rig)?);
    let w = quantizers::varied(DataType::Bf16, rows(n));
    let mut weights = Quantized::<I::B>::zeros(&rig.stream, n, k)?;
    quantize(rig, &weight_quantizer, &w, &mut weights)?;
    // What this leaves in the rows that a later step does not fill must not show.
    let mut tokens = Quantized::<I::A>::zeros(&rig.stream, capacity, k)?;
    quantize(
        rig,
        &token_quantizer,
        &HostMatrix::poisoned(DataType::Bf16, rows(capacity)),
        &mut tokens,
    )?;

    for m in [3, 130] {
        let x = quantizers::varied(DataType::Bf16, rows(m));
        quantize(rig, &token_quantizer, &x, &mut tokens)?;
        let (a, b) = (verified(rig, &x, &tokens)?, verified(rig, &w, &weights)?);
        multiply(rig, gemm, (&tokens, &a), (&weights, &b)).with_context(|| format!("M = {m}"))?;
    }
    Ok(())
}

/// Each input comes with what it is known to hold.
fn multiply<I: Inputs<A: KnownFormat, B: KnownFormat>, O: Layout, E: Epilogue>(
    rig: &Rig,
    gemm: &Layer<I, O, E>,
    (tokens, a): (&Quantized<I::A>, &Decoded),
    (weights, b): (&Quantized<I::B>, &Decoded),
) -> Result<()> {
    let (m, n, k) = (tokens.rows(), weights.rows(), tokens.cols());
    let mut y = HostMatrix::poisoned(DataType::Bf16, Placement::new(O::ORDER, [m, n, 1], 1, 0));
    let mut device_y = DeviceMatrix::upload(&rig.stream, &y)?;
    device_y.lend_mut(&mut |mut y| {
        Ok(gemm.matmul(tokens.view(), weights.view().t(), y.reborrow()).launch(&rig.stream)?)
    })?;
    y.bytes = rig.stream.clone_dtoh(&device_y.bytes)?;
    let signature = Layer::<I, O, E>::SIGNATURE;
    let reference = Reference {
        signature,
        shape: Shape::new(m, n, k),
        a: &|[_, row, col]| a.get(row, col),
        weights: &|[_, row, col]| b.get(row, col),
        sum_error: sum_error(signature, rig.backend.arch(), k),
        alpha: 1.0,
        bias: None,
        activation: Activation::Identity,
        swiglu_limit: None,
        addend: &|_| 0.0,
        output_scale: 1.0,
    };
    reference.compare(&y)
}

/// The hidden layer ends within a tile of scales, and is first filled with more rows than it then has.
fn an_nvfp4_output_feeds_the_next_product(rig: &Rig) -> Result<()> {
    let (width, hidden_width, quantizer) = (136, 176, quantizers::load(rig)?);
    let gate_and_up = rig.automatic(Gemm::builder::<Nvfp4>().output::<Nvfp4>().gated())?;
    let down = rig.automatic(Gemm::builder::<Nvfp4>())?;
    let random = |rows, cols| {
        let numbers = rig.normal(rows * cols)?;
        let mut quantized = Quantized::<Nvfp4>::zeros(&rig.stream, rows, cols)?;
        let numbers = MatRef::row_major(&numbers, rows, cols)?;
        quantizer.quantize(numbers, &mut quantized).launch(&rig.stream)?;
        anyhow::Ok(quantized)
    };
    let decoded =
        |matrix: &Quantized<_>| Decoded::new(&matrix.download(&rig.stream)?, Nvfp4::SHARING);
    let (first, second) = (random(2 * hidden_width, width)?, random(width, hidden_width)?);
    let mut hidden = Quantized::zeros(&rig.stream, 200, hidden_width)?;
    for m in [200, 3, 130] {
        let x = random(m, width)?;
        let d = hidden.as_output(m, 0.7)?;
        gate_and_up.matmul(x.view(), first.view().t(), d).launch(&rig.stream)?;
        let stored = decoded(&hidden)?;
        let filled = (0..hidden_width).filter(|&col| stored.get(m - 1, col) != 0.0).count();
        ensure!(filled > hidden_width / 8, "the last of {m} rows has only {filled} numbers");
        multiply(rig, &down, (&hidden, &stored), (&second, &decoded(&second)?))
            .with_context(|| format!("M = {m}"))?;
    }
    Ok(())
}

fn quantize<F: KnownFormat>(
    rig: &Rig,
    quantizer: &Quantizer<bf16, F>,
    input: &HostMatrix,
    output: &mut Quantized<F>,
) -> Result<()> {
    let input = DeviceMatrix::upload(&rig.stream, input)?;
    Ok(quantizer.quantize(input.elements().view()?, output).launch(&rig.stream)?)
}

fn verified<F: KnownFormat>(
    rig: &Rig,
    input: &HostMatrix,
    output: &Quantized<F>,
) -> Result<Decoded> {
    let decoded = Decoded::new(&output.download(&rig.stream)?, F::SHARING)?;
    verify(input, &decoded, None).map(|()| decoded)
}

fn interleaved_weights_and_biases_gate(rig: &Rig) -> Result<()> {
    let gemm = rig.automatic(Gemm::builder::<bf16>().gated())?;
    [72, 1370, 3].into_iter().try_for_each(|n| gate(rig, &gemm, n).context(format!("width {n}")))
}

fn gate(rig: &Rig, gemm: &Layer<bf16, RowMajor, Gated>, n: usize) -> Result<()> {
    let (all, k) = (300 + n, 40);
    // Every operand is a window of this: -3 to 3, with no short period.
    let number = |row: usize, col: usize| ((row * k + col).pow(2) % 8191 % 7) as f32 - 3.0;
    let numbers = rig.upload(all * k, |index| number(index / k, index % k))?;
    let rows =
        |first, count| MatRef::row_major(&numbers, all, k)?.submatrix(first..first + count, 0..k);
    let column = |first| MatRef::row_major(&numbers, all * k, 1)?.submatrix(first..first + n, 0..1);
    let (gate, up) = (200, 300);
    let weights = interleave(&rig.stream, rows(gate, n)?, rows(up, n)?)?;
    let bias = interleave(&rig.stream, column(gate)?, column(up)?)?;

    for m in [5, 200] {
        let mut y = rig.upload(m * n, |_| f32::NAN)?;
        let w = MatRef::row_major(&weights, 2 * n.next_multiple_of(8), k)?;
        let matmul = gemm.matmul(rows(0, m)?, w.t(), MatMut::row_major(&mut y, m, n)?);
        matmul.bias(&bias).activation(Activation::Relu).launch(&rig.stream)?;
        for (index, got) in rig.download(&y)?.into_iter().enumerate() {
            let (row, col) = (index / n, index % n);
            let layer = |half: usize| {
                (0..k).map(|inner| number(row, inner) * number(half + col, inner)).sum::<f32>()
                    + number(0, half + col)
            };
            let expected = bf16::from_f32(layer(gate).max(0.0) * layer(up)).to_f32();
            ensure!(got == expected, "at M = {m}, element {index} is {got}, not {expected}");
        }
    }
    Ok(())
}

fn interleave_a_batch(rig: &Rig) -> Result<()> {
    // Each of two experts has 11 gates and then their 11 ups, numbered from 1.
    let numbers = rig.upload(44 * 3, |index| (index / 3 + 1) as f32)?;
    let half = |first| {
        MatRef::row_major(&numbers, 22, 3)?.submatrix(first..first + 11, 0..3)?.batched(2, 22 * 3)
    };
    let woven = rig.download(&interleave(&rig.stream, half(0)?, half(11)?)?)?;
    let expected = (0..64 * 3).map(|index| index / 3).map(|row| {
        let within = row % 32 / 16 * 8 + row % 8;
        if within < 11 { (row / 32 * 22 + row / 8 % 2 * 11 + within + 1) as f32 } else { 0.0 }
    });
    ensure!(woven.iter().copied().eq(expected), "{woven:?}");
    Ok(())
}

fn interleaved_blocks_need_a_gated_product(rig: &Rig) -> Result<()> {
    let (gemm, side) = (rig.automatic(Gemm::builder::<Blockwise>())?, 16);
    let half = Checkpoint::new(side / 2, side, vec![0; side * side / 2], vec![1.0])?;
    let w = Quantized::upload(&rig.stream, &Checkpoint::interleave(&half, &half)?)?;
    let (x, mut y) =
        (Quantized::zeros(&rig.stream, side, side)?, rig.upload(side * side, |_| 7.0)?);
    let refusal = gemm
        .matmul(x.view(), w.view().t(), MatMut::row_major(&mut y, side, side)?)
        .launch(&rig.stream);
    ensure!(matches!(refusal, Err(Error::ScalesDoNotSuitGating { .. })), "{refusal:?}");
    rig.expect_all(&y, 7.0)
}

/// Tuning captures graphs, which another test's waiting for the context would end.
fn tuning<I: Inputs, E: Epilogue>(
    backend: Backend,
    name: &str,
    builder: Builder<Layer<I, RowMajor, E>>,
) -> Option<Trial>
where
    Layer<I, RowMajor, E>: AnyGemm,
{
    let specs = kernels::automatic(backend.arch(), Layer::<I, RowMajor, E>::SIGNATURE)?;
    let obstacle = backend.is_emulated().then_some("too slow under emulation");
    let trial = backend.solo_trial(
        &format!("automatic::a_tuning_is_followed::{name}"),
        obstacle,
        move || {
            let rig = Rig::new(backend)?;
            let (gemm, shapes) =
                (rig.automatic(builder)?, [Shape::new(16, 1040, 1024), Shape::new(600, 528, 328)]);
            let tuned = gemm.with_tuning(&gemm.tune(&shapes, |_| {})?)?;
            shapes.into_iter().try_for_each(|shape| {
                ensure!(tuned.plan(shape)?.tuned, "{}", tuned.plan(shape)?);
                let problem =
                    Problem { packed: true, fusion: Fusion::EXACT, ..Problem::new(shape) };
                check(&ErasedGemm::new(tuned.clone()), &rig.stream, &problem)
            })
        },
    );
    Some(trial.running(specs))
}
