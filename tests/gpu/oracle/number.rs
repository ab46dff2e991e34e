//! The bits of each type of number. The narrow ones are worked out here, and share no code with the
//! crate's.

use cutlass_rs::config::DataType;
use cutlass_rs::half::{bf16, f16};

/// The nearest number of the type. Those of a byte or less saturate, unless `value` is an infinity
/// that they have.
pub fn encode(data_type: DataType, value: f64) -> u64 {
    match data_type {
        DataType::F16 => f16::from_f32(round_to_odd(value)).to_bits().into(),
        DataType::Bf16 => bf16::from_f32(round_to_odd(value)).to_bits().into(),
        DataType::F64 => value.to_bits(),
        DataType::E4m3 => E4M3.encode(value),
        DataType::E5m2 => E5M2.encode(value),
        DataType::E2m1 => E2M1.encode(value),
        DataType::I8 => (value.round_ties_even() as i8).cast_unsigned().into(),
        DataType::I4 => encode(DataType::I8, value.clamp(-8.0, 7.0)) & 0xf,
        DataType::B1And | DataType::B1Xor => (value > 0.0).into(),
        DataType::I32 => (value as i32).cast_unsigned().into(),
        _ => (value as f32).to_bits().into(),
    }
}

pub fn decode(data_type: DataType, bits: u64) -> f64 {
    match data_type {
        DataType::F16 => f16::from_bits(bits as u16).into(),
        DataType::Bf16 => f32::from_bits((bits as u32) << 16).into(),
        DataType::F64 => f64::from_bits(bits),
        DataType::E4m3 => E4M3.decode(bits),
        DataType::E5m2 => E5M2.decode(bits),
        DataType::E2m1 => E2M1.decode(bits),
        DataType::I8 => (bits as i8).into(),
        DataType::I4 => ((bits as i8) << 4 >> 4).into(),
        DataType::B1And | DataType::B1Xor => (bits & 1) as f64,
        DataType::I32 => (bits as i32).into(),
        _ => f32::from_bits(bits as u32).into(),
    }
}

/// Whether a kernel would store `got` for some number within `error` of `value`.
pub fn is_rounding_of(data_type: DataType, got: f64, value: f64, error: f64) -> bool {
    let stored = |value: f64| {
        // A kernel saturates even an infinity.
        let limit = if data_type == DataType::E5m2 { f64::MAX } else { f64::INFINITY };
        decode(data_type, encode(data_type, value.clamp(-limit, limit)))
    };
    if error > 0.0 && value.is_finite() {
        return (stored(value - error)..=stored(value + error)).contains(&got);
    }
    let expected = stored(value);
    got == expected || (got.is_nan() && expected.is_nan())
}

pub fn largest(data_type: DataType) -> f64 {
    match data_type {
        DataType::F16 => f16::MAX.into(),
        DataType::Bf16 => bf16::MAX.into(),
        DataType::F32 => f32::MAX.into(),
        _ => decode(data_type, encode(data_type, f64::MAX)),
    }
}

/// The smallest and the largest.
pub fn subnormals(data_type: DataType) -> [f64; 2] {
    let mantissa_bits = match data_type {
        DataType::F16 => f16::MANTISSA_DIGITS - 1,
        DataType::Bf16 => bf16::MANTISSA_DIGITS - 1,
        DataType::F32 => f32::MANTISSA_DIGITS - 1,
        DataType::E4m3 => E4M3.mantissa_bits,
        DataType::E5m2 => E5M2.mantissa_bits,
        _ => unimplemented!("no test has subnormals of {data_type}"),
    };
    [1, (1 << mantissa_bits) - 1].map(|bits| decode(data_type, bits))
}

/// `exponent` is that of a normal `f64`.
pub const fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits(((exponent + 1023) as u64) << 52)
}

pub const fn exponent_of(value: f64) -> i32 {
    (value.abs().to_bits() >> 52) as i32 - 1023
}

struct Minifloat {
    sign: u64,
    mantissa_bits: u32,
    /// That of the smallest normal number.
    least_exponent: i32,
    /// The bits of the largest finite number. Any above them are NaN, or the `infinity`.
    largest: u64,
    infinity: Option<u64>,
}

const E4M3: Minifloat =
    Minifloat { sign: 0x80, mantissa_bits: 3, least_exponent: -6, largest: 0x7e, infinity: None };
const E5M2: Minifloat = Minifloat {
    sign: 0x80,
    mantissa_bits: 2,
    least_exponent: -14,
    largest: 0x7b,
    infinity: Some(0x7c),
};
const E2M1: Minifloat =
    Minifloat { sign: 0x8, mantissa_bits: 1, least_exponent: 0, largest: 0x7, infinity: None };

impl Minifloat {
    fn encode(&self, value: f64) -> u64 {
        let magnitude = if value.is_nan() {
            self.sign - 1
        } else if value.is_infinite() {
            self.infinity.unwrap_or(self.largest)
        } else {
            let exponent = exponent_of(value).max(self.least_exponent);
            let steps = (value.abs() / self.step(exponent)).round_ties_even() as u64;
            let binades = (exponent - self.least_exponent) as u64;
            ((binades << self.mantissa_bits) + steps).min(self.largest)
        };
        magnitude | if value.is_sign_negative() { self.sign } else { 0 }
    }

    fn decode(&self, bits: u64) -> f64 {
        let magnitude = match bits & (self.sign - 1) {
            code if Some(code) == self.infinity => f64::INFINITY,
            code if code > self.largest => f64::NAN,
            code => {
                let binades = (code >> self.mantissa_bits).saturating_sub(1);
                let steps = code - (binades << self.mantissa_bits);
                steps as f64 * self.step(self.least_exponent + binades as i32)
            }
        };
        if bits & self.sign == 0 { magnitude } else { -magnitude }
    }

    /// The distance between neighbours that have this exponent.
    fn step(&self, exponent: i32) -> f64 {
        power_of_two(exponent - self.mantissa_bits as i32)
    }
}

/// An `f32` that rounds to any narrower type as `value` does. `half` converts an `f64` by dropping
/// its low word, which makes a tie of a value just past one.
fn round_to_odd(value: f64) -> f32 {
    let nearest = value as f32;
    if f64::from(nearest) == value || nearest.to_bits() % 2 == 1 {
        nearest
    } else if f64::from(nearest) < value {
        nearest.next_up()
    } else {
        nearest.next_down()
    }
}
