//! The shapes that are measured.

use std::iter::repeat_with;

use clap::ValueEnum;
use cutlass_rs::Shape;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

/// N and K of Llama-3-8B's four linear layers.
const LLAMA: [[usize; 2]; 4] = [[6144, 4096], [4096, 4096], [28672, 4096], [4096, 14336]];

/// The shape at which the two reference sm100 configurations are compared, in f16.
pub const REFERENCE: Shape = Shape::new(16384, 16384, 2048);

const SMALL: [Shape; 9] = [
    Shape::new(1500, 384, 384),
    Shape::new(4096, 384, 1536),
    Shape::new(512, 768, 3072),
    Shape::new(4096, 128, 2048),
    Shape::new(2048, 4096, 16),
    Shape::new(256, 256, 65536),
    Shape::new(64, 64, 262_144),
    Shape::new(4, 1024, 128).batched(256),
    Shape::new(16, 512, 128).batched(128),
];

const MISALIGNED: [Shape; 6] = [
    Shape::new(2048, 1152, 4300),
    Shape::new(2, 1152, 4300),
    Shape::new(16, 4096, 4097),
    Shape::new(1024, 1024, 1023),
    Shape::new(197, 768, 588),
    Shape::new(3, 96, 65537),
];

const ROW_MAJOR_B: [Shape; 4] = [
    Shape::new(1, 4096, 4096),
    Shape::new(16, 4096, 14336),
    Shape::new(128, 4096, 4096),
    Shape::new(4096, 4096, 4096),
];

/// Far above real layers, and low enough that no count of bytes overflows.
const MAX_EXTENT: usize = 1 << 24;
const MAX_BATCH: usize = 1 << 12;

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Set {
    /// Llama-3-8B's layers at M from 1 to 4096, and three squares.
    Suite,
    /// The same layers at awkward M, and GPT-2's head.
    Ragged,
    /// 150 shapes from the seed. For an MLP, 20 numbers of tokens.
    Random,
    /// Three layers at M from 160 to 900, between those of the suite.
    Between,
    /// Small products, narrow ones with a long K, and two batches.
    Small,
    /// Six products whose K leaves the rows of 16-bit X and W off 16-byte boundaries.
    Misaligned,
    /// Four products whose weights are stored K×N, in bf16 or f16.
    RowMajorB,
}

impl Set {
    /// Only the random set depends on `seed`.
    pub fn shapes(self, seed: u64) -> Vec<Shape> {
        match self {
            Self::Suite => {
                let squares = [1024, 2048, 8192].map(|side| Shape::new(side, side, side));
                grid([1, 16, 64, 128, 256, 512, 1024, 4096], &LLAMA).chain(squares).collect()
            }
            Self::Ragged => {
                let head = grid([1, 128, 1024], &[[50257, 768]]);
                grid([3, 17, 129, 1000, 2049], &LLAMA).chain(head).collect()
            }
            Self::Random => {
                let mut draw = Draw::new(seed);
                let shapes = repeat_with(|| Shape::new(draw.tokens(), draw.width(), draw.width()));
                sorted(shapes.filter(|shape| shape.n * shape.k <= 1 << 28).take(150))
            }
            Self::Between => {
                let tokens = [160, 200, 272, 300, 320, 400, 448, 576, 700, 900];
                grid(tokens, &[[10240, 8192], [4096, 4096], [5120, 13824]]).collect()
            }
            Self::Small => SMALL.into(),
            Self::Misaligned => MISALIGNED.into(),
            Self::RowMajorB => ROW_MAJOR_B.into(),
        }
    }
}

/// One layer at every M from 1 to 1024.
pub fn sweep(layer: [usize; 2]) -> Vec<Shape> {
    grid(1..=1024, &[layer]).collect()
}

/// Llama-3-8B's MLP, as tokens × intermediate × hidden. A seed draws the numbers of tokens.
pub fn llama_mlp(seed: Option<u64>) -> Vec<Shape> {
    let tokens = match seed.map(Draw::new) {
        Some(mut draw) => sorted(repeat_with(|| draw.tokens()).take(20)),
        None => vec![16, 256, 4096],
    };
    grid(tokens, &[[14336, 4096]]).collect()
}

/// An expert's two layers in Qwen3-30B-A3B, as tokens × N × K.
pub fn qwen_experts() -> Vec<Shape> {
    let at_each_m = |(n, k)| [8, 256, 4096].map(|tokens| Shape::new(tokens, n, k));
    [(1536, 2048), (2048, 768)].map(at_each_m).concat()
}

/// Every layer at each number of tokens.
fn grid(
    tokens: impl IntoIterator<Item = usize>,
    layers: &[[usize; 2]],
) -> impl Iterator<Item = Shape> {
    tokens.into_iter().flat_map(|m| layers.iter().map(move |&[n, k]| Shape::new(m, n, k)))
}

fn sorted<T: Ord>(items: impl Iterator<Item = T>) -> Vec<T> {
    let mut items = Vec::from_iter(items);
    items.sort();
    items
}

/// Random extents. The generator is named, so that a seed means the same in every version of rand.
pub struct Draw(Xoshiro256PlusPlus);

impl Draw {
    pub fn new(seed: u64) -> Self {
        Self(Xoshiro256PlusPlus::seed_from_u64(seed))
    }

    fn tokens(&mut self) -> usize {
        self.log_uniform(1.0, 8192.0)
    }

    /// An N or a K.
    fn width(&mut self) -> usize {
        128 * self.log_uniform(4.0, 256.0)
    }

    pub fn log_uniform(&mut self, least: f64, most: f64) -> usize {
        (least * (most / least).powf(self.0.random())).round() as usize
    }
}

/// Reads a shape as it prints.
pub fn parse(text: &str) -> Result<Shape, String> {
    match extents(text).as_deref() {
        Some(&[m, n, k]) => Ok(Shape::new(m, n, k)),
        Some(&[m, n, k, batch]) if batch <= MAX_BATCH => Ok(Shape::new(m, n, k).batched(batch)),
        _ => Err(format!(
            "expected MxNxK, such as 4096x4096x4096, each from 1 to {MAX_EXTENT}, \
             or MxNxKxB for a batch of up to {MAX_BATCH}"
        )),
    }
}

/// Reads a layer's N and K.
pub fn parse_layer(text: &str) -> Result<[usize; 2], String> {
    let layer = extents(text).and_then(|extents| extents.try_into().ok());
    layer.ok_or(format!("expected NxK, such as 4096x4096, each from 1 to {MAX_EXTENT}"))
}

fn extents(text: &str) -> Option<Vec<usize>> {
    let extent = |number: &str| {
        number.trim().parse().ok().filter(|extent| (1..=MAX_EXTENT).contains(extent))
    };
    text.split(['x', 'X', '×']).map(extent).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_seed_decides_the_random_shapes() {
        assert_eq!(Set::Random.shapes(1), Set::Random.shapes(1));
        assert_ne!(Set::Random.shapes(1), Set::Random.shapes(2));
        assert_eq!(llama_mlp(Some(1)).len(), 20);
        assert_ne!(llama_mlp(Some(1)), llama_mlp(Some(2)));
    }

    #[test]
    fn random_shapes_are_log_uniform_within_their_limits() {
        let shapes = Vec::from_iter((0..100).flat_map(|seed| Set::Random.shapes(seed)));
        assert_eq!(shapes.len(), 100 * 150);
        for &Shape { m, n, k, .. } in &shapes {
            let is_width =
                |width: usize| width.is_multiple_of(128) && (512..=32768).contains(&width);
            assert!((1..=8192).contains(&m) && is_width(n) && is_width(k) && n * k <= 1 << 28);
        }
        // Six of the thirteen doublings.
        let decode = shapes.iter().filter(|shape| shape.m <= 64).count() as f64;
        assert!((decode / shapes.len() as f64 - 6.0 / 13.0).abs() < 0.02, "{decode}");
    }

    #[test]
    fn every_shape_is_read_as_it_prints() {
        for shape in Set::value_variants().iter().flat_map(|set| set.shapes(1)) {
            assert_eq!(parse(&shape.to_string()), Ok(shape));
        }
        for text in ["", "8x8", "0x8x8", "8x8x8x0", "8x8x8x4097", "8x8x8x8x8", "16777217x8x8"] {
            assert!(parse(text).is_err(), "{text}");
        }
        assert_eq!(parse_layer("4096x512"), Ok([4096, 512]));
        assert!(parse_layer("1x4096x512").is_err());
    }
}
