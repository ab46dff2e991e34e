//! No input panics: a layer is refused, or it can be sliced and read to its end.

use rand::rngs::Xoshiro256PlusPlus as Generator;
use rand::{RngExt, SeedableRng};

use crate::layer::Layer;

const ROUNDS: usize = 1500;
const DTYPES: [&str; 12] =
    ["U8", "I32", "I64", "F16", "BF16", "F32", "F8_E4M3", "F8_E5M2", "F8_E8M0", "Q4_0", "Q6_K", ""];

fn pick<T: Copy>(random: &mut Generator, choices: &[T]) -> T {
    choices[random.random_range(..choices.len())]
}

/// A size beside `old`, or one where arithmetic could overflow.
fn size(random: &mut Generator, old: usize) -> usize {
    let power = 1 << random.random_range(..usize::BITS);
    let largest = i32::MAX as usize >> random.random_range(..6u32);
    let near = [old.wrapping_sub(1), old.wrapping_add(1), old / 2, old.wrapping_mul(2)];
    pick(random, [near, [0, power, largest, usize::MAX]].as_flattened())
}

fn damage(layer: Layer, random: &mut Generator) -> Layer {
    let name = pick(random, &layer.tensors.keys().collect::<Vec<_>>()).clone();
    match random.random_range(..10u32) {
        0 => layer.set("bits", pick(random, &[0, 3, 4, 8, 32, u32::MAX])),
        1 => layer.set("group_size", pick(random, &[i64::MIN, -1, 0, 32, 64, 128, 1 << 32])),
        kind => layer.change(&name, |tensor| {
            let (shape, bytes) = (&mut tensor.shape, &mut tensor.bytes);
            let (dim, byte) =
                (random.random_range(..=shape.len()), random.random_range(..=bytes.len()));
            match kind {
                2 => tensor.dtype = pick(random, &DTYPES).into(),
                3 => shape.insert(dim, size(random, 2)),
                4 => shape.truncate(dim),
                5 => shape.reverse(),
                6 => shape.iter_mut().skip(dim).for_each(|dim| *dim = size(random, *dim)),
                7 => bytes.resize(size(random, bytes.len()) % (1 << 15), 0),
                _ => bytes.iter_mut().skip(byte).take(9).for_each(|byte| *byte = random.random()),
            }
            // A length that follows the shape reaches the checks behind the length's.
            let elements = shape.iter().try_fold(1usize, |all, &dim| all.checked_mul(dim));
            if let Some(elements @ ..10_000) = elements
                && random.random_bool(0.3)
            {
                bytes.resize(elements * pick(random, &[1, 2, 4]), 0);
            }
        }),
    }
}

#[test]
fn damaged_layers_are_refused_or_read() {
    let random = &mut Generator::seed_from_u64(1);
    for original in Layer::all() {
        let mut accepted = 0;
        for _ in 0..ROUNDS {
            let changes = 0..random.random_range(1..4);
            let layer = changes.fold(original.clone(), |layer, _| damage(layer, random));
            let Ok(whole) = layer.read() else { continue };
            accepted += 1;
            let mut range = |all| pick(random, &[0, 1, 32, all])..size(random, all);
            let slices = [
                whole.slice_experts(range(whole.experts())),
                whole.slice_rows(range(whole.rows())),
                whole.slice_cols(range(whole.cols())),
            ];
            for weights in slices.into_iter().flatten().chain([whole]) {
                let (rows, cols) = (weights.rows(), weights.cols());
                // A tensor that is too short shows at its end.
                let last = (rows.wrapping_sub(1), cols.wrapping_sub(1));
                for (row, col) in [last, (size(random, rows), size(random, cols))] {
                    assert_eq!(weights.get(row, col).is_some(), row < rows && col < cols);
                }
            }
        }
        assert!((ROUNDS / 50..ROUNDS * 3 / 4).contains(&accepted), "{}: {accepted}", original.name);
    }
}
