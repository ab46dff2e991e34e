//! A layer whose format is a value gives the bits of its typed product.

use anyhow::{Result, ensure};
use cudarc::driver::{CudaSlice, CudaViewMut};
use cutlass_rs::config::Arch;
use cutlass_rs::float8::F8E4M3;
use cutlass_rs::half::bf16;
use cutlass_rs::linear::{Format, InputNorm, Linear, Weight};
use cutlass_rs::quant::{self, Blockwise, Checkpoint, Mxfp4, Nvfp4, Quantized, Quantizer, Scaled};
use cutlass_rs::weights::{Layer, Tensor, WeightFormat, Weights};
use cutlass_rs::{
    Activation, Builder, Gemm, Inputs, MatMut, MatRef, RmsNorm, Shape, Traversal, WeightOnly,
};
use cutlass_rs_spec::packing::Packing;
use cutlass_rs_support::checkpoints::{Numbers, RandomCheckpoint};

use crate::harness::backend::Backend;
use crate::harness::check::with_guarded_workspace;
use crate::harness::factor::PACKER;
use crate::harness::rig::Rig;
use crate::harness::trial::Trial;

const N: usize = 256;
/// It ends within a block of scales, and within a tile of MX's.
const K: usize = 576;
const TOKENS: [usize; 3] = [1, 19, 200];

pub fn trials(backend: Backend) -> Vec<Trial> {
    let trial = |format: Format, test: fn(&Rig, Format) -> Result<()>| {
        let specs = builder(format).kernels(backend.target()).unwrap_or_default();
        let obstacle = specs.iter().find_map(|spec| backend.obstacle(spec));
        let run = move || test(&Rig::new(backend)?, format);
        backend.trial(&format!("linear::{format}"), obstacle, run).running(specs)
    };
    match backend.arch() {
        Arch::Sm90 => {
            let specs = builder(Format::Fp8).gated().grouped().kernels(backend.target());
            let experts = move || gated_experts(&Rig::new(backend)?);
            vec![
                trial(Format::Dense, dense),
                trial(Format::Fp8, quantized::<Scaled<F8E4M3>>),
                trial(Format::BlockwiseFp8, quantized::<Blockwise>),
                trial(Format::Int8, quantized::<Scaled<i8>>),
                trial(Format::WeightOnly(WeightFormat::new(Packing::INT4, true)), weight_only),
                backend.trial("linear::experts", None, experts).running(specs.unwrap_or_default()),
            ]
        }
        Arch::Sm100 | Arch::Sm120 => {
            vec![trial(Format::Nvfp4, quantized::<Nvfp4>), trial(Format::Mxfp4, quantized::<Mxfp4>)]
        }
        _ => Vec::new(),
    }
}

fn builder(format: Format) -> Builder<Linear<bf16>> {
    Linear::builder::<bf16>(format).layers([(N, K)])
}

fn typed<I: Inputs>() -> Builder<Gemm<I, bf16>> {
    Gemm::builder::<I>().output::<bf16>().layers([(N, K)])
}

/// `typed` is given x, y and a bias, and applies a ReLU.
fn compare(
    rig: &Rig,
    weight: &Weight<bf16>,
    mut typed: impl FnMut(MatRef<'_, bf16>, MatMut<'_, bf16>, &CudaSlice<bf16>) -> Result<()>,
) -> Result<()> {
    let layer = rig.backend.emulate(builder(weight.format())).build(&rig.context)?;
    let bias = rig.normal(N)?;
    for m in TOKENS {
        let x = rig.normal(m * K)?;
        let x = MatRef::row_major(&x, m, K)?;
        let run = |y: MatMut<'_, bf16>, workspace: &mut CudaViewMut<'_, u8>| {
            let call = layer.forward(x, weight, y).bias(&bias).activation(Activation::Relu);
            Ok(call.launch(workspace, &rig.stream)?)
        };
        let bytes = layer.workspace_bytes(Shape::new(m, N, K))?;
        same_bits(rig, [m, N], bytes, run, |y| typed(x, y, &bias))?;
    }
    if weight.format() == Format::Nvfp4 {
        Ok(())
    } else {
        norm_changes_no_bits(rig, &layer, weight)
    }
}

fn norm_changes_no_bits(rig: &Rig, layer: &Linear<bf16>, weight: &Weight<bf16>) -> Result<()> {
    let plain = RmsNorm::builder::<bf16>().build(&rig.context)?;
    let feeding = RmsNorm::builder::<bf16>().feeding(weight.format()).build(&rig.context)?;
    let (m, gains) = (TOKENS[1], rig.normal(K)?);
    let (x, residual) = (rig.normal(m * K)?, rig.normal(m * K + 1)?);
    let (x, residual) = (MatRef::row_major(&x, m, K)?, MatRef::row_major(&residual, m, K)?);
    let zeros = || rig.upload(m * K, |_| 0.0);
    let (mut normalized, mut sum, mut fused_sum) = (zeros()?, zeros()?, zeros()?);
    let bytes = layer.workspace_bytes(Shape::new(m, N, K))?;
    let fused = |y: MatMut<'_, bf16>, workspace: &mut CudaViewMut<'_, u8>| {
        let sum = MatMut::row_major(&mut fused_sum, m, K)?;
        let first = InputNorm::new(&feeding, &gains, 0.5).residual(residual, sum);
        Ok(layer.forward(x, weight, y).normalized(first).launch(workspace, &rig.stream)?)
    };
    same_bits(rig, [m, N], bytes + feeding.workspace_bytes(m, K), fused, |y| {
        let mut normalized = MatMut::row_major(&mut normalized, m, K)?;
        let call = plain.normalize(x, &gains, 0.5, normalized.reborrow());
        call.residual(residual, MatMut::row_major(&mut sum, m, K)?).launch(&rig.stream)?;
        let mut workspace = rig.stream.alloc_zeros::<u8>(bytes.max(1))?;
        Ok(layer.forward(normalized.as_ref(), weight, y).launch(&mut workspace, &rig.stream)?)
    })?;
    ensure!(rig.download(&fused_sum)? == rig.download(&sum)?, "the sums differ");
    Ok(())
}

fn same_bits(
    rig: &Rig,
    [m, n]: [usize; 2],
    bytes: usize,
    layer: impl FnOnce(MatMut<'_, bf16>, &mut CudaViewMut<'_, u8>) -> Result<()>,
    typed: impl FnOnce(MatMut<'_, bf16>) -> Result<()>,
) -> Result<()> {
    let (mut got, mut expected) =
        (rig.upload(m * n, |_| f32::NAN)?, rig.upload(m * n, |_| f32::NAN)?);
    typed(MatMut::row_major(&mut expected, m, n)?)?;
    with_guarded_workspace(bytes, &rig.stream, |workspace| {
        layer(MatMut::row_major(&mut got, m, n)?, workspace)
    })?;
    let (got, expected) = (rig.download(&got)?, rig.download(&expected)?);
    ensure!(expected.iter().any(|&value| value != 0.0), "the typed product gave only zeros");
    for (at, (got, expected)) in got.into_iter().zip(expected).enumerate() {
        ensure!(
            got == expected,
            "at M = {m}, element {at} is {got}, and the typed product's is {expected}"
        );
    }
    Ok(())
}

fn dense(rig: &Rig, _: Format) -> Result<()> {
    let (gemm, w) = (rig.automatic(typed::<bf16>())?, rig.normal(N * K)?);
    compare(rig, &Weight::dense(rig.normal(N * K)?, N, K)?, |x, y, bias| {
        let call = gemm.matmul(x, MatRef::row_major(&w, N, K)?.t(), y);
        Ok(call.bias(bias).activation(Activation::Relu).launch(&rig.stream)?)
    })
}

fn weight_only(rig: &Rig, format: Format) -> Result<()> {
    let stored = format.to_string().parse()?;
    let gemm = rig.automatic(typed::<WeightOnly<bf16>>().weight_format(stored))?;
    let checkpoint = RandomCheckpoint::new(stored, [N, K], Numbers::Any, [1, 2]);
    let packed = PACKER.pack(&rig.stream, checkpoint.weights())?;
    let weight = Weight::load(&rig.stream, checkpoint.weights(), format, || Ok(PACKER.clone()))?;
    let bytes = gemm.workspace_bytes(Shape::new(TOKENS[2], N, K), Traversal::AUTO)?;
    let mut workspace = rig.stream.alloc_zeros::<u8>(bytes)?;
    compare(rig, &weight, |x, y, bias| {
        let call = gemm.matmul(x, packed.view().t(), y).workspace(&mut workspace);
        Ok(call.bias(bias).activation(Activation::Relu).launch(&rig.stream)?)
    })
}

fn quantize<F: quant::Format>(rig: &Rig, matrix: MatRef<'_, bf16>) -> Result<Quantized<F>> {
    let quantizer = Quantizer::builder::<bf16, F>().build(&rig.context)?;
    let mut quantized = Quantized::zeros(&rig.stream, matrix.rows(), matrix.cols())?;
    quantizer.quantize(matrix, &mut quantized).launch(&rig.stream)?;
    rig.stream.synchronize()?;
    Ok(quantized)
}

/// A random weight, and its tensors as a file would have them.
struct Stored<F: quant::Format> {
    checkpoint: Checkpoint<F>,
    scales: Vec<u8>,
    tensor_scale: [u8; 4],
}

impl<F: quant::Format> Stored<F> {
    fn new(rig: &Rig, rows: usize, seed: usize) -> Result<Self> {
        let dense = rig.normal(rows * K + seed)?;
        let on_device = quantize::<F>(rig, MatRef::row_major(&dense, rows, K)?)?;
        let checkpoint = on_device.download(&rig.stream)?;
        let bytes = |&scale: &F::Scale| match (size_of::<F::Scale>(), scale.into()) {
            (1, bits) => vec![bits as u8],
            (_, scale) => (scale as f32).to_le_bytes().to_vec(),
        };
        let scales = checkpoint.scales().iter().flat_map(bytes).collect();
        let nvfp4 = (&checkpoint as &dyn std::any::Any).downcast_ref::<Checkpoint<Nvfp4>>();
        let tensor_scale = nvfp4.map_or(1.0, |it| it.tensor_scales()[0]).to_le_bytes();
        Ok(Self { checkpoint, scales, tensor_scale })
    }

    fn weights(&self, format: Format) -> Result<Weights<'_>> {
        let n = self.checkpoint.rows();
        let (dtype, width, scale_type, grid) = match format {
            Format::Fp8 => ("F8_E4M3", K, "F32", [n, 1]),
            Format::BlockwiseFp8 => ("F8_E4M3", K, "F32", [n.div_ceil(128), K.div_ceil(128)]),
            Format::Int8 => ("I8", K, "F32", [n, 1]),
            Format::Nvfp4 => ("U8", K / 2, "F8_E4M3", [n, K / 16]),
            _ => ("U8", K / 2, "U8", [n, K / 32]),
        };
        let shape = [n, width];
        let codes = Tensor { name: "codes", dtype, shape: &shape, bytes: self.checkpoint.values() };
        let scales =
            Tensor { name: "scales", dtype: scale_type, shape: &grid, bytes: &self.scales };
        let second = Tensor { name: "second", dtype: "F32", shape: &[], bytes: &self.tensor_scale };
        Ok(match format {
            Format::Int8 => Weights::int8(codes, scales),
            Format::Nvfp4 => Weights::nvfp4_modelopt(codes, scales, second),
            Format::Mxfp4 => Weights::mxfp4_compressed_tensors(codes, scales),
            _ => Weights::fp8(codes, scales),
        }?)
    }
}

fn quantized<I: Inputs<A: quant::Format, B: quant::Format>>(
    rig: &Rig,
    format: Format,
) -> Result<()> {
    let (gemm, stored) = (rig.automatic(typed::<I>())?, Stored::<I::B>::new(rig, N, 0)?);
    let w = Quantized::upload(&rig.stream, &stored.checkpoint)?;
    let weight = Weight::load(&rig.stream, stored.weights(format)?, format, || unreachable!())?;
    compare(rig, &weight, |x, y, bias| {
        let tokens = quantize::<I::A>(rig, x)?;
        let call = gemm.matmul(tokens.view(), w.view().t(), y);
        call.bias(bias).activation(Activation::Relu).launch(&rig.stream)?;
        Ok(rig.stream.synchronize()?)
    })
}

/// The quantized tokens and the experts' tables share the workspace.
fn gated_experts(rig: &Rig) -> Result<()> {
    type Fp8 = Scaled<F8E4M3>;
    let (m, offsets) = (40, rig.stream.clone_htod(&[0, 13, 40])?);
    let halves: Vec<_> =
        (0..4).map(|seed| Stored::<Fp8>::new(rig, N / 2, seed)).collect::<Result<_>>()?;
    let (mut layers, mut checkpoints) = (Vec::new(), Vec::new());
    for [gate, up] in halves.as_chunks().0 {
        layers.push(Layer::interleave(gate.weights(Format::Fp8)?, up.weights(Format::Fp8)?)?);
        checkpoints.push(Checkpoint::interleave(&gate.checkpoint, &up.checkpoint)?);
    }
    let weight =
        Weight::<bf16>::load(&rig.stream, Layer::stack(layers)?, Format::Fp8, || unreachable!())?;
    let w = Quantized::upload(&rig.stream, &Checkpoint::stack(&checkpoints)?)?;
    let layer = builder(Format::Fp8).gated().grouped().build(&rig.context)?;
    let gemm = typed::<Fp8>().gated().grouped().build(&rig.context)?;

    let (x, shape) = (rig.normal(m * K)?, Shape::new(m, N, K).batched(2));
    let x = MatRef::row_major(&x, m, K)?;
    let tokens = quantize::<Fp8>(rig, x)?;
    let mut tables = rig.stream.alloc_zeros::<u8>(gemm.workspace_bytes(shape)?)?;
    same_bits(
        rig,
        [m, N / 2],
        layer.workspace_bytes(shape)?,
        |y, workspace| Ok(layer.forward(x, &weight, y, &offsets).launch(workspace, &rig.stream)?),
        |y| {
            Ok(gemm
                .experts(tokens.view(), w.view().t(), y, &offsets)
                .launch(&mut tables, &rig.stream)?)
        },
    )
}
