//! The shapes that are measured.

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

pub fn suite() -> Vec<Shape> {
    let squares = [1024, 2048, 8192].map(|side| Shape::new(side, side, side));
    llama(&[1, 16, 64, 128, 256, 512, 1024, 4096]).chain(squares).collect()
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
