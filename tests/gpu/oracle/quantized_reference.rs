//! What a quantizer must make of its input: every scale, and every number given its scale.

use anyhow::{Result, ensure};
use cutlass_rs::config::DataType;

use crate::oracle::format::{Decoded, Scales, Sharing};
use crate::oracle::host_matrix::HostMatrix;
use crate::oracle::number::{is_rounding_of, largest, power_of_two};

/// Of a quotient that is made in `f32` from reciprocals: four roundings, or two and a division that
/// is within 2 units in the last place.
const QUOTIENT_ERROR: f64 = power_of_two(-21);
/// The floors that keep a scale's reciprocal finite. NVFP4's leaves room for a group's 2⁻⁹.
const LEAST_SCALE: f64 = power_of_two(-126);
const LEAST_NVFP4_SCALE: f64 = power_of_two(-117);

/// `fixed_scale` is the one that the quantizer was given for the tensor.
pub fn verify(input: &HostMatrix, output: &Decoded, fixed_scale: Option<f32>) -> Result<()> {
    verify_scales(input, output, fixed_scale.map(f64::from))?;
    // Dividing by a power of two is exact, so ties must go to even.
    let error = if output.scales.sharing == Sharing::Mx { 0.0 } else { QUOTIENT_ERROR };
    for position @ [_, row, col] in input.placement.positions() {
        let (x, scale, got) =
            (input.get(position), output.scales.at(row, col), output.number(row, col));
        let quotient = if scale == 0.0 { 0.0 } else { x / scale };
        ensure!(
            scale.is_nan()
                || is_rounding_of(output.data_type, got, quotient, error * quotient.abs()),
            "{x:e} at row {row} and column {col} became {got}, with a scale of {scale:e}"
        );
    }
    Ok(())
}

fn verify_scales(input: &HostMatrix, output: &Decoded, fixed_scale: Option<f64>) -> Result<()> {
    let (Scales { sharing, values, tensor, .. }, limit) =
        (&output.scales, largest(output.data_type));
    let mut maxima = vec![0.0; values.len()];
    for position @ [_, row, col] in input.placement.positions() {
        let most = &mut maxima[output.scales.index(row, col)];
        *most = larger(*most, input.get(position));
    }
    // One division in `f32`.
    let is_scale = |got, needed: f64, floor: f64| match fixed_scale {
        Some(fixed) => got == fixed,
        None if needed < floor => got == floor,
        None => is_rounding_of(DataType::F32, got, needed, 0.0),
    };
    if *sharing == Sharing::Nvfp4 {
        let needed = maxima.iter().copied().fold(0.0, larger) / (limit * largest(DataType::E4m3));
        ensure!(
            is_scale(*tensor, needed, LEAST_NVFP4_SCALE),
            "the tensor's scale is {tensor:e}, not {needed:e}"
        );
    }
    for (index, (&got, most)) in values.iter().zip(maxima).enumerate() {
        let needed = most / limit / tensor;
        let is_right = match sharing {
            Sharing::Nvfp4 => is_rounding_of(DataType::E4m3, got, needed, QUOTIENT_ERROR * needed),
            Sharing::Mx if needed.is_nan() => got.is_nan(),
            Sharing::Mx => got >= needed && (got / 2.0 < needed || got <= LEAST_SCALE),
            _ => is_scale(got, needed, LEAST_SCALE),
        };
        ensure!(is_right, "scale {index} is {got:e}, where {needed:e} would just do");
    }
    Ok(())
}

/// The larger magnitude, or NaN unless both are finite.
fn larger(most: f64, number: f64) -> f64 {
    if most.is_finite() && number.is_finite() { most.max(number.abs()) } else { f64::NAN }
}
