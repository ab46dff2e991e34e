//! What a `Packer` makes, read back by multiplying it with an identity matrix.

use anyhow::{Context, Result, ensure};
use cutlass_rs::config::{Config, DataType, KernelSpec, Schedule, Signature};
use cutlass_rs::half::{bf16, f16};
use cutlass_rs::weights::{
    Awq, Gptq, Layer, PackedWeight, Rounding, Tensor, WeightFormat, Weights,
};
use cutlass_rs::{Gemm, MatMut, MatRef, Shape, SixteenBit, Traversal, WeightOnly};
use cutlass_rs_spec::packing::{Code, Offset, Packing, Scale};
use cutlass_rs_support::checkpoints::{Numbers, RandomCheckpoint};
use rand::rngs::SmallRng;
use rand::{Rng, RngExt, SeedableRng};
use rand_distr::StandardNormal;

use crate::harness::backend::Backend;
use crate::harness::factor::PACKER;
use crate::harness::rig::Rig;
use crate::harness::trial::Trial;
use crate::oracle::number::power_of_two;

/// It scales each group's sums.
const EXACT: Config = Config::new(Schedule::Streaming, 64, 16, 256);
/// It rounds each weight to the activations' type.
const ROUNDING: Config = Config::new(Schedule::Streaming, 128, 64, 128);

pub fn trials(backend: Backend) -> Vec<Trial> {
    let mut trials = Vec::new();
    for (index, packing) in Packing::all().enumerate() {
        // The integer formats differ little, so they take turns at the two types.
        let is_plain = RandomCheckpoint::can_reorder(packing);
        for (turn, config) in [EXACT, ROUNDING].into_iter().enumerate() {
            let both = [DataType::Bf16, DataType::F16];
            let one = (index / 3 + turn) % 2;
            for &input in if is_plain { &both[one..=one] } else { &both[..] } {
                let spec = kernel(input, packing, config);
                let test = move || match input {
                    DataType::F16 => keeps_every_weight::<f16>(&Rig::new(backend)?, spec),
                    _ => keeps_every_weight::<bf16>(&Rig::new(backend)?, spec),
                };
                trials.push(backend.kernel_trial("packing", spec, test));
            }
        }
    }
    macro_rules! add {
        ($($test:ident),+) => {$(
            let name = concat!("packing::", stringify!($test));
            trials.push(backend.trial(name, None, move || $test(&Rig::new(backend)?)));
        )+};
    }
    add!(
        each_kind_of_file_is_read_where_it_lies,
        slices_are_concatenated_and_interleaved,
        a_matrix_is_rounded_to_nearest,
        a_row_that_is_not_finite_gives_nans,
        a_weight_takes_at_most_a_tenth_more_memory
    );
    trials
}

fn kernel(input: DataType, packing: Packing, config: Config) -> KernelSpec {
    KernelSpec::expect(Signature::new(input, DataType::F32).with_packing(packing), config)
}

/// Each row of `weight`, as a kernel of `config` sees it.
fn read_back<T: SixteenBit>(
    rig: &Rig,
    weight: &PackedWeight,
    config: Config,
) -> Result<Vec<Vec<f64>>> {
    let (n, k, stream) = (weight.rows(), weight.cols(), &rig.stream);
    let builder = Gemm::builder::<WeightOnly<T>>().output::<f32>().weight_format(weight.format());
    let gemm = builder.runtime_config(config).build(&rig.context)?;
    let identity = (0..k * k).map(|at| if at / k == at % k { T::one() } else { T::zero() });
    let x = stream.clone_htod(&Vec::from_iter(identity))?;
    let mut y = stream.alloc_zeros::<f32>(k * n)?;
    let bytes = gemm.workspace_bytes(Shape::new(k, n, k), Traversal::AUTO)?;
    let mut workspace = stream.alloc_zeros::<u8>(bytes.max(1))?;
    (gemm.matmul(
        MatRef::row_major(&x, k, k)?,
        weight.view().t(),
        MatMut::row_major(&mut y, k, n)?,
    ))
    .workspace(&mut workspace)
    .launch(stream)?;
    let y = stream.clone_dtoh(&y)?;
    stream.synchronize()?;
    Ok((0..n).map(|row| (0..k).map(|col| y[col * n + row].into()).collect()).collect())
}

fn rows_of(weights: Weights<'_>) -> Vec<Vec<f64>> {
    (0..weights.rows()).filter_map(|row| weights.row(row)).collect()
}

/// A weight may be off by `relative` of itself, and by `absolute` of its row's largest.
fn compare(got: &[Vec<f64>], expected: &[Vec<f64>], relative: f64, absolute: f64) -> Result<()> {
    ensure!(got.len() == expected.len(), "{} rows, and {} expected", got.len(), expected.len());
    for (row, (got, expected)) in got.iter().zip(expected).enumerate() {
        let largest = expected.iter().fold(0.0, |most: f64, weight| most.max(weight.abs()));
        for (col, (&got, &expected)) in got.iter().zip(expected).enumerate() {
            // The last term is for an f32 that is subnormal.
            let limit = relative * expected.abs() + absolute * largest + power_of_two(-149);
            ensure!((got - expected).abs() <= limit, "({row}, {col}) is {got:e}, not {expected:e}");
        }
    }
    Ok(())
}

/// As f32 arithmetic leaves them.
fn expect_exactly<'a>(rig: &Rig, layer: impl Into<Layer<'a>>, expected: &[Vec<f64>]) -> Result<()> {
    let weight = PACKER.pack(&rig.stream, layer)?;
    let has_minimums = weight.format().packing().offset == Offset::Minimum;
    let error = power_of_two(-22);
    let got = read_back::<bf16>(rig, &weight, EXACT)?;
    compare(&got, expected, error, if has_minimums { error } else { 0.0 })
        .with_context(|| format!("{weight:?}"))
}

fn keeps_every_weight<T: SixteenBit>(rig: &Rig, spec: KernelSpec) -> Result<()> {
    let (packing, config) = (spec.signature().packing.context("it is narrow")?, spec.config());
    let is_f16 = T::DATA_TYPE == DataType::F16;
    let rounds =
        config.tile == ROUNDING.tile && packing.scale != Scale::None && packing.code != Code::E2m1;
    // A scale in two parts adds a small second rounding.
    let half_ulp = 1.01 * power_of_two(if is_f16 { -11 } else { -8 });
    let relative = if rounds { half_ulp } else { power_of_two(-22) };
    let absolute = match packing.offset {
        // The middle of a group is rounded too, twice.
        Offset::Minimum => 2.0 * relative,
        // FP8's range is wider than what f16 has left below the row's largest.
        _ if is_f16 && rounds => power_of_two(-30),
        _ => 0.0,
    };
    for (numbers, k) in [(Numbers::Any, 328), (Numbers::Extreme, 136)] {
        let format = WeightFormat::new(
            packing,
            numbers == Numbers::Any && RandomCheckpoint::can_reorder(packing),
        );
        let shape = [139, RandomCheckpoint::depth(packing, k)];
        let checkpoint = RandomCheckpoint::new(format, shape, numbers, [1, 0]);
        let weight = PACKER.pack(&rig.stream, checkpoint.weights())?;
        ensure!(weight.format() == format, "{weight:?} should be {format}");
        let got = read_back::<T>(rig, &weight, config)?;
        compare(&got, &rows_of(checkpoint.weights()), relative, absolute)
            .with_context(|| format!("{numbers:?}"))?;
    }
    Ok(())
}

/// `RandomCheckpoint` writes the other kinds.
fn each_kind_of_file_is_read_where_it_lies(rig: &Rig) -> Result<()> {
    let (n, k, groups) = (40, 256, 2);
    let mut noise = vec![0; 2 * n * k];
    SmallRng::seed_from_u64(1).fill_bytes(&mut noise);
    // No f16 then has the exponent of a NaN.
    let finite = Vec::from_iter(noise.iter().map(|byte| byte & 0xbf));
    let tensor = |dtype, shape: &'static [usize], bytes: &'static [u8]| {
        let size = if dtype == "F16" { 2 } else { 4 };
        // It starts at an odd address.
        Tensor {
            name: "w",
            dtype,
            shape,
            bytes: &bytes[1..][..size * shape.iter().product::<usize>()],
        }
    };
    let (noise, finite) = (&*noise.leak(), &*finite.leak());
    let shape = |rows, cols| &*vec![rows, cols].leak();
    let scales = tensor("F16", shape(groups, n), finite);
    let gptq = |checkpoint_format, bits: u32| {
        let per_word = 32 / bits as usize;
        Weights::gptq(Gptq {
            checkpoint_format,
            bits,
            group_size: 128,
            qweight: tensor("I32", shape(k / per_word, n), noise),
            qzeros: tensor("I32", shape(groups, n / per_word), &noise[99..]),
            scales,
            g_idx: None,
        })
    };
    let awq = Weights::awq(Awq {
        version: "gemm",
        bits: 4,
        group_size: 128,
        qweight: tensor("I32", shape(k, n / 8), noise),
        qzeros: tensor("I32", shape(groups, n / 8), &noise[99..]),
        scales,
    });
    let gguf = |dtype, block: usize| {
        let byte = |at: usize| if at % block == 1 { finite[at] } else { noise[at] };
        let bytes = Vec::from_iter((0..n * k / 32 * block).map(byte)).leak();
        Weights::gguf(Tensor { name: "w", dtype, shape: &[n, k], bytes })
    };
    let gptqs = [gptq("gptq", 4), gptq("gptq_v2", 4), gptq("gptq", 8)];
    for weights in
        gptqs.into_iter().chain([awq, gguf("Q4_0", 18), gguf("Q5_0", 22), gguf("Q8_0", 34)])
    {
        let weights = weights?;
        expect_exactly(rig, weights, &rows_of(weights))?;
    }

    let (codes, scales) =
        (&noise[..n * k / 2], Vec::from_iter(finite[..n * k / 16].iter().copied()));
    let divided = Weights::nvfp4_compressed_tensors(
        Tensor { name: "w", dtype: "U8", shape: &[n, k / 2], bytes: codes },
        Tensor { name: "s", dtype: "F8_E4M3", shape: &[n, k / 16], bytes: &scales },
        Tensor { name: "g", dtype: "F32", shape: &[1], bytes: const { &2688.7f32.to_le_bytes() } },
    )?;
    expect_exactly(rig, divided, &rows_of(divided))
}

/// No part starts or ends where a record does.
fn slices_are_concatenated_and_interleaved(rig: &Rig) -> Result<()> {
    for name in ["int4_g32_f16_zeros", "int8_row", "nvfp4", "q4_k", "e4m3_g128_f32"] {
        let format: WeightFormat = name.parse()?;
        let make = |seed| RandomCheckpoint::new(format, [300, 512], Numbers::Any, [0, seed]);
        let checkpoints = [0, 1].map(make);
        let columns = if name == "int8_row" { 101..301 } else { 128..424 };
        let [first, second] =
            [0, 1].map(|at| checkpoints[at].weights().slice_cols(columns.clone()));
        let (first, second) = (first?, second?);
        let parts =
            [first.slice_rows(3..8)?, second.slice_rows(100..137)?, first.slice_rows(290..300)?];
        expect_exactly(rig, Layer::concatenate(parts)?, &parts.map(rows_of).concat())?;

        let [gate, up] = first.slice_rows(7..49)?.deinterleave();
        let (gates, ups, padding) = (rows_of(gate), rows_of(up), vec![0.0; columns.len()]);
        let woven = (0..48).map(|row| [&gates, &ups][row / 8 % 2].get(row / 16 * 8 + row % 8));
        let expected = Vec::from_iter(woven.map(|row| row.unwrap_or(&padding).clone()));
        let gate = Layer::concatenate([gate.slice_rows(0..11)?, gate.slice_rows(11..21)?])?;
        expect_exactly(rig, Layer::interleave(gate, up)?, &expected)?;
    }
    Ok(())
}

fn a_matrix_is_rounded_to_nearest(rig: &Rig) -> Result<()> {
    let ((n, k, ld), mut random) = ((37, 200, 205), SmallRng::seed_from_u64(1));
    // One row is all zeros, and one all positive.
    let number = |at: usize| match (at / ld, random.sample::<f32, _>(StandardNormal)) {
        (0, _) => 0.0,
        (1, value) => value.abs(),
        (row, value) => value * (row as f32 - 24.0).exp2(),
    };
    let numbers = Vec::from_iter((0..n * ld).map(number).map(f16::from_f32));
    let matrix = rig.stream.clone_htod(&numbers)?;
    let matrix = MatRef::row_major_strided(&matrix, n, k, ld)?;
    for (rounding, group) in [
        (Rounding::INT4, 128),
        (Rounding::INT4.in_groups_of(32)?.with_zeros(), 32),
        (Rounding::INT8.by_row(), k),
        (Rounding::INT8.by_row().with_zeros(), k),
    ] {
        let weight = PACKER.pack(&rig.stream, Layer::rounded(matrix, rounding))?;
        let packing = weight.format().packing();
        let half = f64::from(1 << (packing.bits() - 1));
        for (row, got) in read_back::<bf16>(rig, &weight, EXACT)?.iter().enumerate() {
            for (got, own) in got.chunks(group).zip(numbers[row * ld..][..k].chunks(group)) {
                let own = Vec::from_iter(own.iter().map(|&number| f64::from(number)));
                let [low, high] =
                    [f64::min, f64::max].map(|end| own.iter().copied().fold(0.0, end));
                let least_step = match packing.offset {
                    Offset::Zero => (high - low) / (2.0 * half - 1.0),
                    _ => (high / (half - 1.0)).max(-low / half),
                };
                // The step is rounded up to a bf16.
                let limit = least_step * (1.0 + power_of_two(-7)) / 2.0;
                let worst = got.iter().zip(&own).map(|(got, own)| (got - own).abs());
                let within = worst.clone().all(|error| error <= limit);
                ensure!(
                    within,
                    "{weight:?}, row {row}: {:e} > {limit:e}",
                    worst.fold(0.0, f64::max)
                );
            }
        }
    }
    Ok(())
}

fn a_row_that_is_not_finite_gives_nans(rig: &Rig) -> Result<()> {
    let mut codes = [0x38; 3 * 16];
    codes[16 + 5] = 0xff;
    let fp8 = Weights::fp8(
        Tensor { name: "w", dtype: "F8_E4M3", shape: &[3, 16], bytes: &codes },
        Tensor { name: "s", dtype: "F32", shape: &[1], bytes: const { &1f32.to_le_bytes() } },
    )?;
    let matrix = rig.upload(3 * 16, |at| if at == 16 + 5 { f32::INFINITY } else { 7.0 })?;
    let rounded = Layer::rounded(MatRef::row_major(&matrix, 3, 16)?, Rounding::INT4);
    for (layer, others) in [(fp8.into(), 1.0), (rounded, 7.0)] {
        let rows = read_back::<bf16>(rig, &PACKER.pack(&rig.stream, layer)?, EXACT)?;
        ensure!(rows[1].iter().all(|weight| weight.is_nan()), "{:?}", rows[1]);
        ensure!(rows[0] == [others; 16] && rows[2] == [others; 16], "{rows:?}");
    }
    Ok(())
}

fn a_weight_takes_at_most_a_tenth_more_memory(rig: &Rig) -> Result<()> {
    for packing in Packing::all() {
        // gpt-oss's K, whose last record is half empty.
        let (n, k) = (64, RandomCheckpoint::depth(packing, 2880));
        let checkpoint =
            RandomCheckpoint::new(WeightFormat::new(packing, false), [n, k], Numbers::Any, [0, 0]);
        let widened = match (packing.code, packing.scale, packing.offset) {
            (Code::U8, Scale::TwoLevel, Offset::Minimum) => n * k * 3 / 8,
            (Code::U8, Scale::TwoLevel, _) => n * k * 2 / 8,
            _ => 0,
        };
        let (has, had) =
            (PACKER.pack(&rig.stream, checkpoint.weights())?.bytes(), checkpoint.bytes());
        ensure!(10 * has <= 11 * (had + widened), "{packing} takes {has} bytes for {had}");
    }
    Ok(())
}
