//! Seeded random operands, small enough that a test can visit every coordinate.

use std::iter;

use cutlass_rs_cute::{
    Coord, IntTuple, Layout, Result, Swizzle, Tiler, ToCoord, ToTiler, make_layout,
};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::strategy::ValueTree;
use proptest::test_runner::{Config, RngSeed, TestRunner};

const MAX_SIZE: i64 = 512;

pub fn runner(cases: u32) -> TestRunner {
    let rng_seed = RngSeed::Fixed(0xc07e);
    TestRunner::new(Config { cases, rng_seed, failure_persistence: None, ..Config::default() })
}

/// Endless values, the same on every run.
pub fn samples<S: Strategy>(strategy: S) -> impl Iterator<Item = S::Value> {
    let mut runner = runner(0);
    iter::repeat_with(move || strategy.new_tree(&mut runner).unwrap().current())
}

/// A tuple that nests as `profile` does.
pub fn nested_like(profile: &IntTuple, leaves: &mut dyn Iterator<Item = i64>) -> IntTuple {
    let tuple = match profile.as_int() {
        Some(_) => IntTuple::new(leaves.next().unwrap()),
        None => IntTuple::new(
            profile.modes().map(|mode| nested_like(&mode, leaves)).collect::<Vec<_>>(),
        ),
    };
    tuple.unwrap()
}

/// Tuples of up to `rank` modes, each a leaf or a flat tuple, and some bare leaves.
pub fn tuples(
    leaves: impl Strategy<Value = i64> + Clone,
    rank: usize,
) -> impl Strategy<Value = IntTuple> {
    let leaf = leaves.prop_map(|leaf| IntTuple::new(leaf).unwrap());
    let tuple = |modes: Vec<IntTuple>| IntTuple::new(modes).unwrap();
    let mode = (vec(leaf.clone(), 1..=2), 0..3)
        .prop_map(move |(modes, dice)| if dice == 0 { tuple(modes) } else { modes[0].clone() });
    (vec(mode, 1..=rank), leaf, 0..6)
        .prop_map(move |(modes, leaf, dice)| if dice == 0 { leaf } else { tuple(modes) })
}

fn shapes_of_rank(rank: usize) -> BoxedStrategy<IntTuple> {
    tuples(select(&[2, 2, 2, 4, 4, 8, 1, 3, 6]), rank)
        .prop_filter("too large", |shape| shape.size().unwrap() <= MAX_SIZE)
        .boxed()
}

pub fn shapes() -> BoxedStrategy<IntTuple> {
    shapes_of_rank(3)
}

/// Shapes with a shuffled order of their extents.
pub fn ordered_shapes() -> impl Strategy<Value = (IntTuple, IntTuple)> {
    shapes().prop_flat_map(|shape| {
        let places = Just((0..shape.leaves().count() as i64).collect::<Vec<_>>()).prop_shuffle();
        places.prop_map(move |places| (shape.clone(), nested_like(&shape, &mut places.into_iter())))
    })
}

/// Layouts whose modes lie one above another in any order, at times with a gap or with padding.
fn stacked(shapes: BoxedStrategy<IntTuple>) -> impl Strategy<Value = Layout> {
    let spacings =
        select(&[(1, 0), (1, 0), (1, 0), (1, 0), (1, 0), (2, 0), (2, 0), (3, 0), (1, 1)]);
    (shapes, vec((any::<u8>(), spacings), 6)).prop_map(|(shape, placements)| {
        let mut axes: Vec<_> = placements.into_iter().zip(shape.leaves().enumerate()).collect();
        axes.sort_unstable();
        let (mut strides, mut span) = (vec![0; axes.len()], 1);
        for ((_, (factor, padding)), (index, extent)) in axes {
            strides[index] = span * factor + padding;
            span = strides[index] * extent;
        }
        make_layout(&shape, nested_like(&shape, &mut strides.into_iter())).unwrap()
    })
}

/// Layouts whose modes can overlap, stand still or run backwards.
fn scattered(shapes: BoxedStrategy<IntTuple>) -> impl Strategy<Value = Layout> {
    let strides = vec(select(&[1, 1, 2, 2, 4, 8, 16, 0, 0, 3, 5, 6, 12, -1, -2, -4]), 6);
    (shapes, strides).prop_map(|(shape, strides)| {
        make_layout(&shape, nested_like(&shape, &mut strides.into_iter())).unwrap()
    })
}

fn layouts_of_rank(rank: usize) -> BoxedStrategy<Layout> {
    prop_oneof![3 => stacked(shapes_of_rank(rank)), 2 => scattered(shapes_of_rank(rank))].boxed()
}

pub fn layouts() -> BoxedStrategy<Layout> {
    layouts_of_rank(3)
}

/// Small layouts, for the right-hand side of an operation.
pub fn tiles() -> BoxedStrategy<Layout> {
    layouts_of_rank(2).prop_filter("too large", |tile| tile.size() <= 32).boxed()
}

pub fn swizzles() -> impl Strategy<Value = Swizzle> {
    (0..4u32, 0..5u32, 0..3u32, select(&[1, -1])).prop_map(|(bits, base, apart, sign)| {
        Swizzle::new(bits, base, sign * (bits + apart) as i32).unwrap()
    })
}

/// A tiler or a coordinate, in a form that a test can take apart.
#[derive(Clone, Debug)]
pub enum Operand {
    Integer(i64),
    Layout(Layout),
    Underscore,
    Tuple(Vec<Operand>),
}

impl ToTiler for Operand {
    fn to_tiler(&self) -> Result<Tiler> {
        match self {
            Self::Integer(extent) => extent.to_tiler(),
            Self::Layout(layout) => layout.to_tiler(),
            Self::Underscore => (..).to_tiler(),
            Self::Tuple(modes) => modes.to_tiler(),
        }
    }
}

impl ToCoord for Operand {
    fn to_coord(&self) -> Result<Coord> {
        match self {
            Self::Integer(index) => index.to_coord(),
            Self::Layout(layout) => panic!("{layout} is not a coordinate"),
            Self::Underscore => (..).to_coord(),
            Self::Tuple(modes) => modes.to_coord(),
        }
    }
}

pub fn tilers() -> BoxedStrategy<Operand> {
    let leaf = prop_oneof![
        3 => (1..=4i64).prop_map(Operand::Integer),
        3 => tiles().prop_map(Operand::Layout),
        1 => Just(Operand::Underscore),
    ];
    let mode =
        prop_oneof![6 => leaf.clone(), 1 => vec(leaf.clone(), 1..=2).prop_map(Operand::Tuple)];
    prop_oneof![1 => leaf, 3 => vec(mode, 1..=2).prop_map(Operand::Tuple)].boxed()
}

/// Coordinates within `shape`, at any depth, with underscores.
pub fn coords(shape: &IntTuple) -> BoxedStrategy<Operand> {
    let index = (0..shape.size().unwrap()).prop_map(Operand::Integer);
    let leaf = prop_oneof![index, Just(Operand::Underscore)];
    if shape.as_int().is_some() {
        return leaf.boxed();
    }
    let modes: Vec<_> = shape.modes().map(|mode| coords(&mode)).collect();
    prop_oneof![1 => leaf, 3 => modes.prop_map(Operand::Tuple)].boxed()
}

/// Layouts with the index of one of their coordinates.
pub fn indexed_layouts() -> impl Strategy<Value = (Layout, i64)> {
    layouts().prop_flat_map(|layout| (Just(layout.clone()), 0..layout.size()))
}

/// Layouts with a coordinate to slice them by.
pub fn sliced_layouts() -> impl Strategy<Value = (Layout, Operand)> {
    layouts().prop_flat_map(|layout| (Just(layout.clone()), coords(&layout.shape())))
}

/// A block, a shape that it divides, and an order of that shape's modes.
pub fn tilings() -> impl Strategy<Value = (Layout, Vec<i64>, Vec<i64>)> {
    (tiles(), vec(1..=3i64, 3), 0..=1usize).prop_flat_map(|(block, counts, added_modes)| {
        let sizes = block.modes().map(|mode| mode.size()).chain(vec![1; added_modes]);
        let shape: Vec<_> = sizes.zip(counts).map(|(size, count)| size * count).collect();
        let order = Just((0..shape.len() as i64).collect::<Vec<_>>()).prop_shuffle();
        (Just(block), Just(shape), order)
    })
}
