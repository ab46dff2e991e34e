//! Seeded cases of every operation. CuTe refuses at compile time, so these are ones that we accept.

use std::fmt::Display;
use std::str::FromStr;

use cutlass_rs_cute::{
    Error, IntTuple, Layout, Result, SwizzledLayout, layout_left, layout_right, make_ordered_layout,
};
use proptest::prelude::*;

use super::source::Cpp;
use crate::generate::{
    Operand, indexed_layouts, layouts, ordered_shapes, samples, shapes, sliced_layouts, swizzles,
    tilers, tiles, tilings, tuples,
};

/// For an operation with little to decide, and for one with many branches.
const FEW: usize = 4;
const MANY: usize = 12;

pub struct Case {
    pub expression: String,
    pub ours: String,
    /// Parses CuTe's text as the type of our result, and prints it as we do.
    pub reprint: fn(&str) -> Result<String>,
}

/// The C++ that calls a function on some operands.
macro_rules! call {
    ($function:expr, $($operand:expr),+) => {
        format!("{}({})", $function, [$($operand.cpp()),+].join(", "))
    };
}

/// Each operation starts further into the seeded stream, so that they see different operands.
#[derive(Default)]
struct Cases(Vec<Case>);

impl Cases {
    fn add<S: Strategy, T: Display + FromStr<Err = Error>>(
        &mut self,
        count: usize,
        operands: S,
        case: impl Fn(S::Value) -> (String, Result<T>),
    ) {
        let reprint = |text: &str| Ok(text.parse::<T>()?.to_string());
        let before = self.0.len();
        let tried = samples(operands).skip(before).take(100 * count).map(case);
        let accepted = tried.filter_map(|(expression, ours)| {
            Some(Case { expression, ours: ours.ok()?.to_string(), reprint })
        });
        self.0.extend(accepted.take(count));
        assert_eq!(self.0.len() - before, count, "too few cases were accepted");
    }

    fn add_structure(&mut self) {
        self.add(FEW, shapes(), |shape| (call!("make_layout", shape), layout_left(shape)));
        self.add(FEW, shapes(), |shape| {
            (format!("make_layout({}, LayoutRight{{}})", shape.cpp()), layout_right(shape))
        });
        self.add(FEW, ordered_shapes(), |(shape, order)| {
            (call!("make_ordered_layout", shape, order), make_ordered_layout(shape, order))
        });
        self.add(FEW, layouts(), |a| {
            let measures = ["size", "cosize", "rank", "depth"].map(|measure| call!(measure, a));
            let ours = IntTuple::new((a.size(), a.cosize(), a.rank(), a.depth()));
            (format!("cute::make_tuple({})", measures.join(", ")), ours)
        });
        self.add(FEW, layouts(), |a| (call!("get<1>", a), a.mode(1)));
        self.add(FEW, layouts(), |a| (call!("flatten", a), Ok(a.flatten())));
        self.add(FEW, (layouts(), 0..2usize, 1..4usize), |(a, start, end)| {
            (call!(format!("group<{start},{end}>"), a), a.group(start..end))
        });
        self.add(FEW, (layouts(), tiles()), |(a, b)| (call!("append", a, b), a.append(&b)));
        self.add(FEW, (layouts(), tiles()), |(a, b)| (call!("prepend", a, b), a.prepend(&b)));
        self.add(FEW, (layouts(), tiles()), |(a, b)| {
            (call!("make_layout", a, b), Layout::concat([a, b]))
        });
    }

    fn add_coordinates(&mut self) {
        self.add(FEW, indexed_layouts(), |(a, index)| {
            (call!("crd2idx", index, a), a.crd2idx(index).and_then(IntTuple::new))
        });
        self.add(FEW, indexed_layouts(), |(a, index)| {
            (call!("idx2crd", index, a.shape()), a.shape().idx2crd(index))
        });
        self.add(MANY, sliced_layouts(), |(a, coord)| (call!("slice", coord, a), a.slice(coord)));
        self.add(FEW, sliced_layouts(), |(a, coord)| {
            let offset = a.slice_and_offset(&coord).and_then(|(_, offset)| IntTuple::new(offset));
            (format!("get<1>({})", call!("slice_and_offset", coord, a)), offset)
        });
    }

    fn add_algebra(&mut self) {
        self.add(MANY, layouts(), |a| (call!("coalesce", a), Ok(a.coalesce())));
        self.add(FEW, (layouts(), tuples(Just(1), 2)), |(a, profile)| {
            (call!("coalesce", a, profile), a.coalesce_by(profile))
        });
        self.add(MANY, layouts(), |a| (call!("filter", a), Ok(a.filter())));
        self.add(2 * MANY, (layouts(), tiles()), |(a, b)| {
            (call!("composition", a, b), a.composition(b))
        });
        self.add(MANY, layouts(), |a| (call!("complement", a), a.complement()));
        self.add(MANY, (tiles(), shapes()), |(a, cotarget)| {
            (call!("complement", a, cotarget), a.complement_in(cotarget))
        });
        self.add(MANY, layouts(), |a| (call!("right_inverse", a), Ok(a.right_inverse())));
        self.add(MANY, layouts(), |a| (call!("left_inverse", a), a.left_inverse()));
    }

    fn add_tiling(&mut self) {
        type Operation = fn(&Layout, Operand) -> Result<Layout>;
        let with_tilers: [(&str, usize, Operation); 9] = [
            ("composition", MANY, Layout::composition),
            ("logical_divide", MANY, Layout::logical_divide),
            ("zipped_divide", FEW, Layout::zipped_divide),
            ("tiled_divide", FEW, Layout::tiled_divide),
            ("flat_divide", FEW, Layout::flat_divide),
            ("logical_product", MANY, Layout::logical_product),
            ("zipped_product", FEW, Layout::zipped_product),
            ("tiled_product", FEW, Layout::tiled_product),
            ("flat_product", FEW, Layout::flat_product),
        ];
        for (name, count, operation) in with_tilers {
            self.add(count, (layouts(), tilers()), |(a, b)| (call!(name, a, b), operation(&a, b)));
        }
        // At rank 1, CuTe compiles only some mixtures of integer shapes and tuples.
        let zippable =
            || (tiles(), tiles()).prop_filter("not zippable", |(a, b)| a.rank().max(b.rank()) > 1);
        self.add(FEW, zippable(), |(a, b)| (call!("blocked_product", a, b), a.blocked_product(&b)));
        self.add(FEW, zippable(), |(a, b)| (call!("raked_product", a, b), a.raked_product(&b)));
        self.add(FEW, tilings(), |(a, shape, _)| {
            (call!("tile_to_shape", a, shape), a.tile_to_shape(shape))
        });
        self.add(MANY, tilings(), |(a, shape, order)| {
            (call!("tile_to_shape", a, shape, order), a.tile_to_shape_ordered(shape, order))
        });
    }

    fn add_swizzles(&mut self) {
        self.add(MANY, (swizzles(), 0..4096i64), |(swizzle, offset)| {
            (call!(swizzle.cpp(), offset), IntTuple::new(swizzle.apply(offset)))
        });
        self.add(FEW, (swizzles(), indexed_layouts()), |(swizzle, (a, index))| {
            let a = SwizzledLayout::new(swizzle, a);
            (call!(a.cpp(), index), a.crd2idx(index).and_then(IntTuple::new))
        });
        self.add(FEW, (swizzles(), layouts(), tilers()), |(swizzle, a, b)| {
            let a = SwizzledLayout::new(swizzle, a);
            (call!("composition", a, b), a.composition(b).map(without_empty_swizzle))
        });
        self.add(FEW, (swizzles(), tilings()), |(swizzle, (a, shape, order))| {
            let a = SwizzledLayout::new(swizzle, a);
            let ours = a.tile_to_shape_ordered(&shape, &order).map(without_empty_swizzle);
            (call!("tile_to_shape", a, shape, order), ours)
        });
        self.add(FEW, flagged_layouts(), |(flagged, ours)| (flagged, ours));
        self.add(MANY, flagged_layouts(), |(flagged, ours)| {
            let converted = format!("as_position_independent_swizzle_layout({flagged})");
            (converted, ours.map(without_empty_swizzle))
        });
    }
}

/// The C++ of layouts whose swizzle acts on a pointer's bytes, each with ours on elements.
fn flagged_layouts() -> impl Strategy<Value = (String, Result<SwizzledLayout>)> {
    (swizzles(), 2..8u32, tiles()).prop_map(|(swizzle, log2_bits, layout)| {
        let bits = 2u32.pow(log2_bits);
        let flag = format!("smem_ptr_flag_bits<{bits}>{{}}");
        let flagged = format!("composition({}, {flag}, {})", swizzle.cpp(), layout.cpp());
        (flagged, swizzle.recast(8, bits).map(|swizzle| SwizzledLayout::new(swizzle, layout)))
    })
}

/// CuTe makes a plain layout of one whose swizzle has no bits.
fn without_empty_swizzle(swizzled: SwizzledLayout) -> SwizzledLayout {
    if swizzled.swizzle().bits() == 0 { swizzled.layout().clone().into() } else { swizzled }
}

pub fn all() -> Vec<Case> {
    let mut cases = Cases::default();
    cases.add_structure();
    cases.add_coordinates();
    cases.add_algebra();
    cases.add_tiling();
    cases.add_swizzles();
    cases.0
}
