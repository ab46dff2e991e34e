//! Each failed precondition, and what its error says.

use cutlass_rs_cute::{
    IntTuple, Swizzle, SwizzledLayout, Tiler, layout_left, layout_right, make_layout,
    make_ordered_layout,
};

use crate::{assert_refused, layout};

#[test]
fn constructors() {
    assert_refused(
        make_layout((2, 3), (1, (2, 4))),
        "(1,(2,4)) is not nested like the shape (2,3)",
    );
    assert_refused(make_layout((2, 3), 1), "1 is not nested like the shape (2,3)");
    assert_refused(make_layout((2, 0), (1, 2)), "an extent must be positive, not 0");
    assert_refused(layout_right((2, -3)), "an extent must be positive, not -3");
    assert_refused(Tiler::new((4, 0)), "an extent must be positive, not 0");
    assert_refused(make_ordered_layout((2, 3), [0]), "(0) is not nested like the shape (2,3)");
    assert_refused(
        make_ordered_layout((2, 3), (1, 1)),
        "the order (1,1) gives two modes the place 1",
    );
}

#[test]
fn coordinates_and_modes() {
    let a = layout("(4,(2,3)):(1,(4,8))");
    assert_refused(a.crd2idx(24), "coordinate 24 is outside a mode of size 24");
    assert_refused(a.crd2idx((0, (2, 0))), "coordinate 2 is outside a mode of size 2");
    assert_refused(a.slice((-1, ..)), "coordinate -1 is outside a mode of size 4");
    assert_refused(a.shape().idx2crd((0, 6)), "coordinate 6 is outside a mode of size 6");
    assert_refused(a.slice((.., 0, 0)), "(_,0,0) is not nested like the shape (4,(2,3))");
    assert_refused(a.group(a.rank()..1), "the range of modes 2..1 is reversed");

    let missing = "(4,(2,3)) has rank 2, so it has no mode 2";
    assert_refused(a.shape().mode(2), missing);
    let results = [a.mode(2), a.group(0..3), a.coalesce_by([1; 3]), a.logical_divide([2; 3])];
    results.into_iter().for_each(|result| assert_refused(result, missing));
}

#[test]
fn composition() {
    let a = layout("(4,6):(1,10)");
    let stride = "in composition's stride condition";
    assert_refused(a.composition(layout("2:6")), &format!("{stride}, 4 must divide 6"));
    assert_refused(a.composition(layout("4:3")), &format!("{stride}, 3 must divide 4"));
    assert_refused(a.composition(6), "in composition's shape condition, 4 must divide 6");
    assert_refused(
        a.composition(layout("(3,3):(1,1)")),
        "(4,6):(1,10) cannot be composed with (3,3):(1,1), whose modes together carry from one \
         mode of the first into the next",
    );
}

#[test]
fn complement_and_left_inverse() {
    let overlapping = "(4,2):(1,2) is not injective, or its modes interleave: the stride 2 falls \
                       within a mode that spans 4";
    let backwards = "4:-1 has the negative stride -1, so it has no complement or left inverse";
    for (a, message) in [("(4,2):(1,2)", overlapping), ("4:-1", backwards)] {
        assert_refused(layout(a).complement(), message);
        assert_refused(layout(a).left_inverse(), message);
    }
    assert_refused(
        layout("(2,2):(2,5)").left_inverse(),
        "in left_inverse's stride condition, 2 must divide 5",
    );
    assert_refused(layout("4:1").complement_in(0), "an extent must be positive, not 0");
}

#[test]
fn holes() {
    let message = "copies of (2,2):(2,7) leave holes, so they cannot fill 12 offsets";
    let a = layout("(2,2):(2,7)");
    assert_refused(a.complement_in(12), message);
    assert_refused(a.logical_product(3), message);
    assert_refused(layout("12:1").logical_divide(a), message);
}

#[test]
fn tiling() {
    let a = layout("(8,4):(4,1)");
    assert_refused(a.tile_to_shape((20, 4)), "in tile_to_shape, 8 must divide 20");
    assert_refused(a.tile_to_shape(32), "32 has rank 1, so it has no mode 1");
    assert_refused(
        a.zipped_divide((2, ..)),
        "4:1 has rank 1, but a mode under `_` must have rank 2 to be split into a tile and a rest",
    );
}

#[test]
fn swizzles() {
    let needs = "needs B >= 0, M >= 0, |S| >= B and B + M + |S| <= 63";
    assert_refused(Swizzle::new(3, 4, -2), &format!("Sw<3,4,-2> {needs}"));
    assert_refused(Swizzle::new(1, 62, 1), &format!("Sw<1,62,1> {needs}"));
    assert_refused(Swizzle::new(0, 0, i32::MIN), &format!("Sw<0,0,-2147483648> {needs}"));
    let highest = Swizzle::new(1, 61, -1).unwrap();
    assert_eq!(highest.apply(1 << 61), 3 << 61);
    assert_refused(highest.recast(8, 4), &format!("Sw<1,62,-1> {needs}"));
    assert_refused(
        highest.recast(8, 6),
        "a swizzled element's width must be a power of two, not 6 bits",
    );
}

#[test]
fn overflows() {
    let overflows = |expression: &str| format!("{expression} overflows a signed 64-bit integer");
    assert_refused(IntTuple::new(u64::MAX), &overflows("18446744073709551615"));
    assert_refused(layout_left([1u64 << 32; 2]), &overflows("4294967296 * 4294967296"));
    assert_refused(make_layout(2, i64::MAX), &overflows("1 + 9223372036854775807"));
    assert_refused(make_layout(2, i64::MIN), &overflows("-9223372036854775808 * -1"));

    let wide = make_layout(2, 1i64 << 40).unwrap();
    assert_refused(wide.composition(&wide), &overflows("1099511627776 * 1099511627776"));
    let swizzled = SwizzledLayout::new(Swizzle::new(1, 0, 1).unwrap(), layout("2:1"));
    assert_refused(swizzled.with_offset(i64::MAX), &overflows("9223372036854775807 + 1"));
}
