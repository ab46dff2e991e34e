//! Each quantizer, on inputs of every shape and on the ends of their range.

use anyhow::{Context, Result, ensure};
use cutlass_rs::config::{DataType, Order};
use cutlass_rs::float8::{F8E4M3, F8E5M2};
use cutlass_rs::half::{bf16, f16};
use cutlass_rs::quant::{
    Blockwise, Groupwise, Mxfp4, Mxfp8, Nvfp4, Quantize, Quantized, Quantizer, Scaled, TensorScaled,
};
use cutlass_rs::{EightBit, Float, MatRef};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use rand_distr::StandardNormal;
use tempfile::tempdir;

use crate::harness::backend::Backend;
use crate::harness::factor::DeviceMatrix;
use crate::harness::rig::Rig;
use crate::harness::trial::Trial;
use crate::oracle::format::{Decoded, KnownFormat, Sharing};
use crate::oracle::host_matrix::{HostMatrix, Placement};
use crate::oracle::number::{largest, power_of_two, subnormals};
use crate::oracle::quantized_reference::verify;

macro_rules! quantizers {
    ($($name:ident: $input:ty => $format:ty: $($test:ident),+;)+) => {
        pub fn trials(backend: Backend) -> Vec<Trial> {
            vec![$($({
                let name = concat!("quantizer::", stringify!($name), "::", stringify!($test));
                let trial = backend.trial(name, None, move || {
                    let rig = Rig::new(backend)?;
                    $test(&rig, &load::<$input, $format>(&rig)?)
                });
                let builder = Quantizer::builder::<$input, $format>;
                trial.compiling(move || Ok(builder().precompile(backend.target(), tempdir()?)?))
            }),+),+]
        }
    };
}

quantizers! {
    scaled_e4m3: bf16 => Scaled<F8E4M3>:
        usual, per_tensor, fixed_scale, late_input, the_last_of_millions_is_measured,
        a_refusal_leaves_the_output_intact;
    scaled_e5m2: bf16 => Scaled<F8E5M2>: usual, per_tensor, fixed_scale;
    scaled_i8: bf16 => Scaled<i8>: usual, per_tensor, fixed_scale;
    groupwise: bf16 => Groupwise: usual, late_input;
    blockwise: bf16 => Blockwise: usual;
    mxfp8: bf16 => Mxfp8: usual;
    mxfp4: bf16 => Mxfp4: usual;
    nvfp4: bf16 => Nvfp4: usual, fixed_scale, late_input;
    groupwise_e5m2_from_f16: f16 => Groupwise<F8E5M2>: usual;
    mxfp8_e5m2_from_f32: f32 => Mxfp8<F8E5M2>: usual;
}

pub fn load<X: Float, F: KnownFormat>(rig: &Rig) -> Result<Quantizer<X, F>> {
    Ok(Quantizer::builder::<X, F>().build(&rig.context)?)
}

fn usual<X: Float, F: KnownFormat>(rig: &Rig, quantizer: &Quantizer<X, F>) -> Result<()> {
    on_every_input(rig, quantizer, F::SHARING, None, |call| call)
}

fn per_tensor<T: EightBit>(rig: &Rig, quantizer: &Quantizer<bf16, Scaled<T>>) -> Result<()> {
    on_every_input(rig, quantizer, Sharing::Tensor, None, |call| call.per_tensor())
}

fn fixed_scale<F: KnownFormat + TensorScaled>(
    rig: &Rig,
    quantizer: &Quantizer<bf16, F>,
) -> Result<()> {
    let (sharing, range) = match F::SHARING {
        Sharing::Rows => (Sharing::Tensor, largest(F::DATA_TYPE)),
        nvfp4 => (nvfp4, largest(F::DATA_TYPE) * largest(DataType::E4m3)),
    };
    // Numbers over 10 saturate, and most inputs have some.
    let scale = (10.0 / range) as f32;
    on_every_input(rig, quantizer, sharing, Some(scale), |call| call.tensor_scale(scale))
}

fn on_every_input<X: Float, F: KnownFormat>(
    rig: &Rig,
    quantizer: &Quantizer<X, F>,
    sharing: Sharing,
    fixed_scale: Option<f32>,
    adjust: impl Fn(Quantize<'_, X, F>) -> Quantize<'_, X, F>,
) -> Result<()> {
    let check = |input: &HostMatrix| {
        let Placement { rows, cols, .. } = input.placement;
        let device_input = DeviceMatrix::upload(&rig.stream, input)?;
        // The scales are laid out for the capacity, which only sometimes is the number of rows.
        let mut output = Quantized::zeros(&rig.stream, rows + rows % 2 * 133, cols)?;
        adjust(quantizer.quantize(device_input.elements().view()?, &mut output))
            .launch(&rig.stream)?;
        let checkpoint = output.download(&rig.stream)?;
        ensure!(checkpoint.rows() == rows, "the output has {} rows", checkpoint.rows());
        verify(input, &Decoded::new(&checkpoint, sharing)?, fixed_scale)?;

        let copy = Quantized::upload(&rig.stream, &checkpoint)?.download(&rig.stream)?;
        verify(input, &Decoded::new(&copy, sharing)?, fixed_scale).context("after a round trip")
    };
    let per_byte = 8 / F::DATA_TYPE.bits() as usize;
    for (name, input) in inputs(X::DATA_TYPE, per_byte) {
        check(&input).with_context(|| format!("{name}: {:?}", input.placement))?;
    }
    Ok(())
}

/// Normally distributed, with a deviation that changes from row to row and every 16 columns.
pub fn varied(data_type: DataType, placement: Placement) -> HostMatrix {
    let mut random = SmallRng::seed_from_u64((placement.rows + placement.cols) as u64);
    HostMatrix::filled(data_type, placement, |[_, row, col]| {
        random.sample::<f64, _>(StandardNormal)
            * power_of_two(((row + col / 16 * 3) % 7) as i32 - 3)
    })
}

fn inputs(data_type: DataType, columns_per_byte: usize) -> Vec<(&'static str, HostMatrix)> {
    let place = |rows, cols: usize, granule, padding| {
        let sizes = [rows, cols.next_multiple_of(columns_per_byte), 1];
        Placement::new(Order::RowMajor, sizes, granule, padding)
    };
    let (aligned, ragged) = (place(128, 256, 8, 0), place(261, 331, 8, 0));
    let ordinary = varied(data_type, ragged);
    let filled = |value: &dyn Fn(usize, usize) -> Option<f64>| {
        HostMatrix::filled(data_type, ragged, |position @ [_, row, col]| {
            value(row, col).unwrap_or_else(|| ordinary.get(position))
        })
    };
    let (largest, [least, greatest]) = (largest(data_type), subnormals(data_type));
    let subnormal = |col: usize| [least, -greatest, 0.0, 5.0 * least][col % 4];
    // The second is in the last row and the last whole pair of columns.
    let with = |first: f64, second: f64| {
        filled(&|row, col| match (row, col) {
            (3, 17) => Some(first),
            (260, 329) => Some(second),
            _ => None,
        })
    };
    let long = varied(data_type, place(3, 8192 + 2051, 8, 0));
    let peaks_late = HostMatrix::filled(data_type, long.placement, |position @ [_, row, col]| {
        if col == 10_000 + row { 99.0 } else { long.get(position) }
    });
    vec![
        ("one number", varied(data_type, place(1, 1, 1, 0))),
        ("whole blocks", varied(data_type, aligned)),
        (
            "a misaligned start",
            varied(data_type, Placement { offset: aligned.offset + 1, ..aligned }),
        ),
        ("misaligned rows", varied(data_type, place(130, 71, 1, 1))),
        ("padded rows", varied(data_type, place(5, 320, 8, 24))),
        ("long rows", peaks_late),
        ("zeros", filled(&|_, _| Some(0.0))),
        ("rows of zeros", filled(&|row, _| (row % 3 == 0 || row >= 256).then_some(0.0))),
        ("subnormals", filled(&|_, col| Some(subnormal(col)))),
        ("rows of subnormals", filled(&|row, col| (row % 3 == 0).then(|| subnormal(col)))),
        ("the largest numbers", with(largest, -largest)),
        ("infinities", with(f64::INFINITY, f64::NEG_INFINITY)),
        ("a NaN", with(1.0, f64::NAN)),
        ("partial blocks", ordinary),
    ]
}

/// The previous kernel lets the quantizer start, and only then writes its input.
fn late_input<F: KnownFormat>(rig: &Rig, quantizer: &Quantizer<bf16, F>) -> Result<()> {
    let (rows, cols) = (40, 256);
    let (mut input, mut output) =
        (rig.upload(rows * cols, |_| 0.0)?, Quantized::zeros(&rig.stream, rows, cols)?);
    rig.fill_late(&mut input, 3.0)?;
    quantizer.quantize(MatRef::row_major(&input, rows, cols)?, &mut output).launch(&rig.stream)?;
    let placement = Placement::new(Order::RowMajor, [rows, cols, 1], 1, 0);
    let threes = HostMatrix::filled(DataType::Bf16, placement, |_| 3.0);
    verify(&threes, &Decoded::new(&output.download(&rig.stream)?, F::SHARING)?, None)
}

/// Past 2²⁴ numbers, the blocks that measure a tensor each take several parts of it.
fn the_last_of_millions_is_measured(
    rig: &Rig,
    quantizer: &Quantizer<bf16, Scaled<F8E4M3>>,
) -> Result<()> {
    let (rows, cols) = (2100, 8192);
    let mut input = rig.stream.alloc_zeros(rows * cols)?;
    rig.stream.memcpy_htod(&[bf16::from_f32(-896.0)], &mut input.slice_mut(rows * cols - 1..))?;
    let mut output = Quantized::zeros(&rig.stream, rows, cols)?;
    quantizer
        .quantize(MatRef::row_major(&input, rows, cols)?, &mut output)
        .per_tensor()
        .launch(&rig.stream)?;
    let checkpoint = output.download(&rig.stream)?;
    ensure!(checkpoint.scales() == [2.0], "{:?}", checkpoint.scales());
    Ok(())
}

fn a_refusal_leaves_the_output_intact(
    rig: &Rig,
    quantizer: &Quantizer<bf16, Scaled<F8E4M3>>,
) -> Result<()> {
    let (ones, mut output) = (rig.upload(1024, |_| 1.0)?, Quantized::zeros(&rig.stream, 8, 32)?);
    let input = |rows, cols| MatRef::row_major(&ones, rows, cols);
    let bad_scale =
        |scale| format!("a scale must be finite and at least 1.1754944e-38, and {scale} is not");
    for (input, scale, expected) in [
        (input(9, 32)?, 1.0, "the input has 9 rows, and this kernel takes at most 8".to_owned()),
        (input(4, 16)?, 1.0, "the input has 16 columns, and needs 32".to_owned()),
        (input(4, 32)?.batched(2, 128)?, 1.0, "the input has 2 matrices, and needs 1".to_owned()),
        (input(4, 32)?, 0.0, bad_scale("0e0")),
        (input(4, 32)?, -2.0, bad_scale("-2e0")),
        (input(4, 32)?, 1e-40, bad_scale("1e-40")),
        (input(4, 32)?, f32::NAN, bad_scale("NaN")),
    ] {
        let outcome =
            quantizer.quantize(input, &mut output).tensor_scale(scale).launch(&rig.stream);
        let refusal = outcome.map_err(|error| error.to_string());
        ensure!(refusal == Err(expected), "{refusal:?}");
    }
    let untouched = output.download(&rig.stream)?;
    ensure!(untouched.values() == [0; 8 * 32] && untouched.scales() == [0.0; 8]);
    Ok(())
}
