//! Random checkpoints of narrow weights, in any format.

use cutlass_rs::config::DataType;
use cutlass_rs::float8::{F8E4M3, F8E5M2};
use cutlass_rs::half::{bf16, f16};
use cutlass_rs::weights::{PackQuantized, Tensor, WeightFormat, Weights};
use cutlass_rs_spec::packing::{Code, Offset, Packing, Scale};
use rand::rngs::SmallRng;
use rand::seq::SliceRandom;
use rand::{Rng, RngExt, SeedableRng};

/// What a checkpoint's numbers are like.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Numbers {
    /// Every weight has few bits, so it is exact in 16 and its sums are in 32.
    Short,
    /// Scales have all their bits, and weights are near 1.
    Any,
    /// As `Any`, with each row moved to somewhere in its scales' whole range.
    Extreme,
}

struct Stored {
    dtype: &'static str,
    shape: Vec<usize>,
    bytes: Vec<u8>,
}

/// The tensors of one N×K matrix.
pub struct RandomCheckpoint {
    packing: Packing,
    tensors: Vec<(&'static str, Stored)>,
}

impl RandomCheckpoint {
    /// The least K from `k` up that a checkpoint with this packing can have.
    pub fn depth(packing: Packing, k: usize) -> usize {
        // An empty weight is refused. This keeps an aligned K aligned.
        let k = if k == 0 { 8 } else { k };
        match packing.scale {
            Scale::TwoLevel => k.next_multiple_of(256),
            Scale::E8m0 => k.next_multiple_of(32),
            Scale::E5m3 => k.next_multiple_of(2),
            // Fewer columns would make the group a whole row.
            Scale::F16 | Scale::Bf16 | Scale::F32 if k <= packing.group.into() => {
                k + usize::from(packing.group)
            }
            _ => k,
        }
    }

    /// Whether a checkpoint with this packing can have act-order.
    pub fn can_reorder(packing: Packing) -> bool {
        matches!(packing.code, Code::U4 | Code::U8)
            && matches!(packing.scale, Scale::F16 | Scale::Bf16 | Scale::F32)
    }

    /// `k` is a [`depth`](Self::depth). Checkpoints with the same `seeds[0]` have the same act-order.
    pub fn new(
        format: WeightFormat,
        [n, k]: [usize; 2],
        numbers: Numbers,
        seeds: [u64; 2],
    ) -> Self {
        let packing = format.packing();
        let random = SmallRng::seed_from_u64(seeds[0] << 32 | seeds[1]);
        let mut maker = Maker { packing, n, k, numbers, random };
        let mut tensors = match (packing.code, packing.scale) {
            (_, Scale::TwoLevel) => maker.k_quant(),
            (Code::U4 | Code::U8, _) => maker.integers(),
            (Code::E2m1, _) => maker.fp4(),
            (Code::E4m3 | Code::E5m2, _) => maker.fp8(),
        };
        if format.has_act_order() {
            let mut groups = Vec::from_iter((0..k as u32).map(|at| at / u32::from(packing.group)));
            groups.shuffle(&mut SmallRng::seed_from_u64(seeds[0]));
            let bytes = groups.into_iter().flat_map(u32::to_le_bytes).collect();
            tensors.push(("g_idx", Stored { dtype: "I32", shape: vec![k], bytes }));
        }
        Self { packing, tensors }
    }

    /// The size of its tensors.
    pub fn bytes(&self) -> usize {
        self.tensors.iter().map(|(_, stored)| stored.bytes.len()).sum()
    }

    pub fn weights(&self) -> Weights<'_> {
        let optional = |wanted| {
            let (name, Stored { dtype, shape, bytes }) =
                self.tensors.iter().find(|(name, _)| *name == wanted)?;
            Some(Tensor { name, dtype, shape, bytes })
        };
        let tensor = |name| optional(name).expect("the format has this tensor");
        let Packing { code, scale, group, offset } = self.packing;
        match (code, scale) {
            (_, Scale::TwoLevel) => Weights::gguf(tensor("codes")),
            (_, Scale::E8m0) => Weights::mxfp4(tensor("codes"), tensor("scales")),
            (_, Scale::E5m3) => {
                Weights::nvfp4_modelopt(tensor("codes"), tensor("scales"), tensor("tensor_scale"))
            }
            (Code::E4m3 | Code::E5m2, _) => Weights::fp8(tensor("codes"), tensor("scales")),
            _ => Weights::pack_quantized(PackQuantized {
                num_bits: self.packing.bits(),
                group_size: if scale == Scale::None { -1 } else { group.into() },
                symmetric: offset == Offset::None,
                weight_packed: tensor("codes"),
                weight_shape: tensor("shape"),
                weight_scale: tensor("scales"),
                weight_zero_point: optional("zeros"),
                weight_g_idx: optional("g_idx"),
            }),
        }
        .expect("a random checkpoint is well formed")
    }
}

struct Maker {
    packing: Packing,
    n: usize,
    k: usize,
    numbers: Numbers,
    random: SmallRng,
}

type Tensors = Vec<(&'static str, Stored)>;

impl Maker {
    fn integers(&mut self) -> Tensors {
        let (Self { packing, n, k, .. }, per_word) = (&*self, 32 / self.packing.bits() as usize);
        let (packing, n, k) = (*packing, *n, *k);
        let groups =
            if packing.scale == Scale::None { 1 } else { k.div_ceil(packing.group.into()) };
        let scale = match packing.scale {
            Scale::F16 => DataType::F16,
            Scale::Bf16 => DataType::Bf16,
            _ => DataType::F32,
        };
        let shape = [n, k].into_iter().flat_map(|extent| (extent as u64).to_le_bytes()).collect();
        vec![
            ("codes", self.noise("I32", vec![n, k.div_ceil(per_word)])),
            ("zeros", self.noise("I32", vec![n.div_ceil(per_word), groups])),
            ("scales", self.scales(scale, [n, groups], 1 - packing.bits() as i32)),
            ("shape", Stored { dtype: "I64", shape: vec![2], bytes: shape }),
        ]
        .into_iter()
        .filter(|(name, _)| *name != "zeros" || packing.offset == Offset::Zero)
        .collect()
    }

    fn fp4(&mut self) -> Tensors {
        let (n, k) = (self.n, self.k);
        if self.packing.scale == Scale::E8m0 {
            let mut scales = self.scales(DataType::Bf16, [n, k / 32], -2);
            let exponent = |bits: &[u8; 2]| (u16::from_le_bytes(*bits) >> 7) as u8;
            scales.bytes = scales.bytes.as_chunks().0.iter().map(exponent).collect();
            let scales = Stored { dtype: "U8", ..scales };
            return vec![("codes", self.noise("U8", vec![n, k / 32, 16])), ("scales", scales)];
        }
        let tensor_scale = Stored { shape: vec![1], ..self.scales(DataType::F32, [1, 1], -1) };
        vec![
            ("codes", self.noise("U8", vec![n, k / 2])),
            ("scales", self.scales(DataType::E4m3, [n, k.div_ceil(16)], -1)),
            ("tensor_scale", tensor_scale),
        ]
    }

    fn fp8(&mut self) -> Tensors {
        let (n, k, is_e4m3) = (self.n, self.k, self.packing.code == Code::E4m3);
        let mut codes = self.noise(if is_e4m3 { "F8_E4M3" } else { "F8_E5M2" }, vec![n, k]);
        let recode = |byte: u8| match (self.numbers, is_e4m3) {
            (Numbers::Short, true) => F8E4M3::from_f32(f32::from(byte % 15) - 7.0).to_bits(),
            (Numbers::Short, false) => F8E5M2::from_f32(f32::from(byte % 15) - 7.0).to_bits(),
            (_, true) if byte & 0x7f == 0x7f => 0,
            (_, false) if byte & 0x7c == 0x7c => 0,
            _ => byte,
        };
        let table = Vec::from_iter((0..=255).map(recode));
        codes.bytes.iter_mut().for_each(|byte| *byte = table[usize::from(*byte)]);
        let shape = match self.packing.scale {
            Scale::None => [n, 1],
            _ => [n.div_ceil(128), k.div_ceil(128)],
        };
        let largest = if self.numbers == Numbers::Short {
            3
        } else if is_e4m3 {
            7
        } else {
            14
        };
        vec![("codes", codes), ("scales", self.scales(DataType::F32, shape, -largest))]
    }

    fn k_quant(&mut self) -> Tensors {
        let (n, k) = (self.n, self.k);
        // Where its f16s and its groups' bytes start.
        let (dtype, bytes, halves, groups) = match (self.packing.code, self.packing.offset) {
            (Code::U4, _) => ("Q4_K", 144, 0..4, 4..16),
            (_, Offset::Minimum) => ("Q5_K", 176, 0..4, 4..16),
            _ => ("Q6_K", 210, 208..210, 192..208),
        };
        let is_short = self.numbers == Numbers::Short;
        let exponent = if is_short { -6 } else { -10 };
        let scales = self.scales(DataType::F16, [n, k / 256 * halves.len() / 2], exponent);
        let mut blocks = self.noise("U8", vec![n, k / 256 * bytes]).bytes;
        for (block, scales) in blocks.chunks_mut(bytes).zip(scales.bytes.chunks(halves.len())) {
            block[halves.clone()].copy_from_slice(scales);
            if is_short {
                block.copy_within(halves.start..halves.start + 2, halves.end - 2);
                // Each scale and minimum is then at most 3, or in Q6_K at least -4.
                let shorten = |byte: u8| match dtype {
                    "Q6_K" => (byte.cast_signed() >> 5).cast_unsigned(),
                    _ => byte & 0x03,
                };
                block[groups.clone()].iter_mut().for_each(|byte| *byte = shorten(*byte));
            }
        }
        vec![("codes", Stored { dtype, shape: vec![n, k], bytes: blocks })]
    }

    fn noise(&mut self, dtype: &'static str, shape: Vec<usize>) -> Stored {
        let mut bytes =
            vec![0; shape.iter().product::<usize>() * if dtype == "I32" { 4 } else { 1 }];
        self.random.fill_bytes(&mut bytes);
        Stored { dtype, shape, bytes }
    }

    /// Of either sign, and near 2 to the `exponent` unless they are extreme. A few are zero.
    fn scales(&mut self, element: DataType, [rows, cols]: [usize; 2], exponent: i32) -> Stored {
        let (dtype, range) = match element {
            DataType::E4m3 => ("F8_E4M3", -9..=6),
            DataType::F16 => ("F16", -23..=13),
            // A weight can be 2¹⁶ times its scale, and must fit in an f32.
            DataType::Bf16 => ("BF16", -124..=105),
            _ => ("F32", -124..=105),
        };
        let (random, mut bytes) = (&mut self.random, Vec::new());
        for _ in 0..rows {
            let is_extreme = self.numbers == Numbers::Extreme;
            let least = if is_extreme { random.random_range(range.clone()) } else { exponent - 1 };
            for _ in 0..cols {
                let mantissa = if self.numbers == Numbers::Short {
                    1.0
                } else {
                    random.random_range(1.0..1.7)
                };
                let sign = [0.0, -1.0, -1.0, 1.0][random.random_range(0..32usize).min(3)];
                // A zero would make an E8M0 far smaller than the others.
                let sign = if self.packing.scale == Scale::E8m0 { 1.0 } else { sign };
                let value = sign * mantissa * 2f64.powi(least + random.random_range(0..3));
                match element {
                    DataType::E4m3 => bytes.push(F8E4M3::from_f64(value).to_bits()),
                    DataType::F16 => bytes.extend(f16::from_f64(value).to_le_bytes()),
                    DataType::Bf16 => bytes.extend(bf16::from_f64(value).to_le_bytes()),
                    _ => bytes.extend((value as f32).to_le_bytes()),
                }
            }
        }
        Stored { dtype, shape: vec![rows, cols], bytes }
    }
}
