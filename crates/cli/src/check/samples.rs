//! Random weights, stored as each kind of checkpoint stores them.

use cutlass_rs::half::f16;
use cutlass_rs::weights::{Awq, CheckpointError, Tensor, Weights};
use rand::RngExt;

use super::numbers::{self, Random};

type Reader = for<'a> fn(&[Tensor<'a, 'a>]) -> Result<Weights<'a>, CheckpointError>;

/// A quantized layer's tensors.
pub struct Sample {
    tensors: Vec<Owned>,
    read: Reader,
}

struct Owned {
    dtype: &'static str,
    shape: Vec<usize>,
    bytes: Vec<u8>,
}

impl Sample {
    /// One of each kind, with `n` rows and `k` columns. Both are multiples of 256.
    pub fn all(n: usize, k: usize) -> Vec<Self> {
        let mut draw = Draw(numbers::random());
        let sample = |tensors, read| Self { tensors, read };
        let fp8: Reader = |all| Weights::fp8(all[0], all[1]);
        let gguf: Reader = |all| Weights::gguf(all[0]);
        // These E4M3 numbers are from 1/8 to 2, and so none is a NaN.
        let signed = |byte| byte & 0x9f | 0x20;
        let positive = |byte| byte & 0x1f | 0x20;
        vec![
            sample(vec![draw.bytes("F8_E4M3", [n, k], signed), draw.f32s(&[n, 1], 0.05)], fp8),
            sample(
                vec![draw.bytes("F8_E4M3", [n, k], signed), draw.f32s(&[n / 128, k / 128], 0.05)],
                fp8,
            ),
            sample(vec![draw.bytes("I8", [n, k], |byte| byte), draw.f32s(&[n, 1], 5e-4)], |all| {
                Weights::int8(all[0], all[1])
            }),
            sample(
                vec![
                    draw.bytes("U8", [n, k / 2], |byte| byte),
                    draw.bytes("F8_E4M3", [n, k / 16], positive),
                    draw.f32s(&[1], 0.02),
                ],
                |all| Weights::nvfp4_modelopt(all[0], all[1], all[2]),
            ),
            sample(
                vec![
                    draw.bytes("U8", [n, k / 2], |byte| byte),
                    draw.bytes("U8", [n, k / 32], |byte| 120 + byte % 4),
                ],
                |all| Weights::mxfp4_compressed_tensors(all[0], all[1]),
            ),
            sample(
                vec![draw.words([k, n / 8]), draw.words([k / 128, n / 8]), draw.f16s([k / 128, n])],
                |all| {
                    let [qweight, qzeros, scales] = [0, 1, 2].map(|index| all[index]);
                    Weights::awq(Awq {
                        version: "gemm",
                        bits: 4,
                        group_size: 128,
                        qweight,
                        qzeros,
                        scales,
                    })
                },
            ),
            sample(vec![draw.blocks("Q8_0", [n, k], [32, 34], &[0])], gguf),
            sample(vec![draw.blocks("Q4_K", [n, k], [256, 144], &[0, 2])], gguf),
            sample(vec![draw.blocks("Q6_K", [n, k], [256, 210], &[208])], gguf),
        ]
    }

    pub fn weights(&self) -> Result<Weights<'_>, CheckpointError> {
        let tensors = self.tensors.iter().map(|Owned { dtype, shape, bytes }| Tensor {
            name: "sample",
            dtype,
            shape,
            bytes,
        });
        (self.read)(&Vec::from_iter(tensors))
    }
}

struct Draw(Random);

impl Draw {
    fn raw(&mut self, count: usize) -> Vec<u8> {
        (0..count).map(|_| self.0.random()).collect()
    }

    fn scale(&mut self, least: f32) -> f32 {
        self.0.random_range(least..2.0 * least)
    }

    fn bytes(&mut self, dtype: &'static str, [rows, cols]: [usize; 2], fix: fn(u8) -> u8) -> Owned {
        let bytes = self.raw(rows * cols).into_iter().map(fix).collect();
        Owned { dtype, shape: vec![rows, cols], bytes }
    }

    fn words(&mut self, [rows, cols]: [usize; 2]) -> Owned {
        Owned { dtype: "I32", shape: vec![rows, cols], bytes: self.raw(4 * rows * cols) }
    }

    fn f32s(&mut self, shape: &[usize], least: f32) -> Owned {
        let bytes =
            (0..shape.iter().product::<usize>()).flat_map(|_| self.scale(least).to_le_bytes());
        Owned { dtype: "F32", shape: shape.to_vec(), bytes: bytes.collect() }
    }

    fn f16s(&mut self, [rows, cols]: [usize; 2]) -> Owned {
        let bytes = (0..rows * cols).flat_map(|_| f16::from_f32(self.scale(5e-3)).to_le_bytes());
        Owned { dtype: "F16", shape: vec![rows, cols], bytes: bytes.collect() }
    }

    /// GGUF's blocks of `columns` in `size` bytes, each with an f16 at each of `scales`.
    fn blocks(
        &mut self,
        dtype: &'static str,
        [rows, cols]: [usize; 2],
        [columns, size]: [usize; 2],
        scales: &[usize],
    ) -> Owned {
        let mut bytes = self.raw(rows * cols / columns * size);
        for block in bytes.chunks_mut(size) {
            for &at in scales {
                block[at..at + 2].copy_from_slice(&f16::from_f32(self.scale(1e-4)).to_le_bytes());
            }
        }
        Owned { dtype, shape: vec![rows, cols], bytes }
    }
}

#[cfg(test)]
mod tests {
    use cutlass_rs::config::Target;
    use cutlass_rs::linear::Format;

    use super::*;

    #[test]
    fn each_sample_has_a_format_of_its_own_and_ordinary_numbers() {
        let mut formats = Vec::new();
        for sample in Sample::all(256, 256) {
            let weights = sample.weights().unwrap();
            let format = Format::fastest(weights.format(), true, Target::Sm100a);
            let mean = weights.row(255).unwrap().iter().map(|w| w.abs()).sum::<f64>() / 256.0;
            assert!((1e-3..1.0).contains(&mean), "{format} has weights of {mean}");
            formats.push(format.to_string());
        }
        assert_eq!(
            formats.join(" "),
            "w8a8_fp8 w8a8_fp8_block w8a8_int8 w4a4_nvfp4 w4a4_mxfp4 int4_g128_f16_zeros \
             int8_g32_f16 q4_k q6_k"
        );
    }
}
