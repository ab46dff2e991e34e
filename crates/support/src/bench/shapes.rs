//! The shapes that are measured.

use clap::ValueEnum;
use cutlass_rs::Shape;

/// N and K of Llama-3-8B's four linear layers.
const LLAMA: [(usize, usize); 4] = [(6144, 4096), (4096, 4096), (28672, 4096), (4096, 14336)];

/// The shape at which the two reference sm100 configurations are compared, in f16.
pub const REFERENCE: Shape = Shape::new(16384, 16384, 2048);

/// Far above real layers, and low enough that no count of elements overflows.
const MAX_EXTENT: usize = 1 << 24;

fn llama(tokens: &[usize]) -> impl Iterator<Item = Shape> {
    tokens.iter().flat_map(|&m| LLAMA.map(|(n, k)| Shape::new(m, n, k)))
}

/// Llama-3-8B's MLP, as tokens × intermediate × hidden.
pub fn llama_mlp() -> Vec<Shape> {
    [16, 256, 4096].map(|tokens| Shape::new(tokens, 14336, 4096)).into()
}

/// An expert's two layers in Qwen3-30B-A3B, as tokens × N × K.
pub fn qwen_experts() -> Vec<Shape> {
    let at_each_m = |(n, k)| [8, 256, 4096].map(|tokens| Shape::new(tokens, n, k));
    [(1536, 2048), (2048, 768)].map(at_each_m).concat()
}

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum Set {
    /// Llama-3-8B's layers at M from 1 to 4096, and three squares.
    Suite,
    /// The same layers at awkward M, and GPT-2's head.
    Ragged,
}

impl Set {
    pub fn shapes(self) -> Vec<Shape> {
        match self {
            Self::Suite => {
                let squares = [1024, 2048, 8192].map(|side| Shape::new(side, side, side));
                llama(&[1, 16, 64, 128, 256, 512, 1024, 4096]).chain(squares).collect()
            }
            Self::Ragged => {
                let head = [1, 128, 1024].map(|m| Shape::new(m, 50257, 768));
                llama(&[3, 17, 129, 1000, 2049]).chain(head).collect()
            }
        }
    }
}

pub fn parse(text: &str) -> Result<Shape, String> {
    let extent = |number: &str| {
        number.trim().parse().ok().filter(|extent| (1..=MAX_EXTENT).contains(extent))
    };
    match text.split(['x', 'X', '×']).map(extent).collect::<Vec<_>>()[..] {
        [Some(m), Some(n), Some(k)] => Ok(Shape::new(m, n, k)),
        _ => Err(format!("expected MxNxK, such as 4096x4096x4096, each from 1 to {MAX_EXTENT}")),
    }
}
