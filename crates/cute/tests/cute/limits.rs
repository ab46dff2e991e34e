//! Input that is too deep, too wide or too large is an error, and never a crash.

use cutlass_rs_cute::{
    Coord, Error, IntTuple, Layout, MAX_DEPTH, MAX_LEAVES, MAX_TEXT_BYTES, Result, Swizzle,
    SwizzledLayout, Tiler, layout_left, layout_right, make_layout,
};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use crate::generate::{nested_like, samples, tuples};
use crate::{assert_refused, layout};

fn parenthesized(text: &str, depth: usize) -> String {
    format!("{}{text}{}", "(".repeat(depth), ")".repeat(depth))
}

#[test]
fn text_nests_to_the_limit_and_no_further() {
    assert_eq!(parenthesized("4", MAX_DEPTH).parse::<IntTuple>().unwrap().depth(), MAX_DEPTH);
    for depth in [MAX_DEPTH + 1, 100_000] {
        let text = parenthesized("4", depth);
        let message = "at byte 32: tuples nest deeper than the limit of 32";
        assert_refused(text.parse::<IntTuple>(), message);
        assert_refused(text.parse::<Coord>(), message);
        assert_refused(text.parse::<Layout>(), message);
        assert_refused(text.parse::<Tiler>(), message);
        assert_refused("<".repeat(depth).parse::<Tiler>(), message);
    }
}

#[test]
fn code_and_results_nest_to_the_limit_and_no_further() {
    let nest = |depth| (0..depth).try_fold(IntTuple::new(4)?, |inner, _| IntTuple::new((inner,)));
    assert_eq!(nest(MAX_DEPTH + 1), Err(Error::TooDeep));

    let deepest = layout_left(nest(MAX_DEPTH).unwrap()).unwrap();
    assert_eq!(layout(&deepest.to_string()), deepest);
    assert_eq!(deepest.group(0..1), Err(Error::TooDeep));
    assert_eq!(deepest.logical_product(2), Err(Error::TooDeep));
    assert_eq!(layout("(2,2):(1,8)").composition(&deepest), Err(Error::TooDeep));
}

#[test]
fn tuples_widen_to_the_limit_and_no_further() {
    let widest = layout_left([1; MAX_LEAVES]).unwrap();
    assert_eq!(widest.append(&layout("2:1")), Err(Error::TooManyLeaves));
    assert_eq!(Layout::concat(std::iter::repeat(layout("():()"))), Err(Error::TooManyLeaves));

    let row = vec![1; MAX_LEAVES];
    let table = vec![&row; MAX_LEAVES];
    assert_eq!(IntTuple::new(vec![&table; MAX_LEAVES]), Err(Error::TooManyLeaves));
    assert_refused(
        format!("({}1)", "1,".repeat(100_000)).parse::<IntTuple>(),
        "at byte 0: a tuple has more leaves than the limit of 1024",
    );
}

#[test]
fn the_layouts_in_a_tiler_share_its_leaves() {
    let half = layout_left([1; MAX_LEAVES / 2]).unwrap();
    let widest = Tiler::new((&half, &half)).unwrap();
    assert_eq!(widest.to_string().parse().as_ref(), Ok(&widest));
    assert_eq!(Tiler::new((&widest, ..)), Err(Error::TooManyLeaves));
    assert_eq!(Tiler::new(vec![&half; MAX_LEAVES]), Err(Error::TooManyLeaves));
    assert_refused(
        format!("<{half},{half},2>").parse::<Tiler>(),
        "at byte 0: a tuple has more leaves than the limit of 1024",
    );
}

#[test]
fn text_is_read_to_the_limit_and_no_further() {
    let padded = |text: &str, len: usize| " ".repeat(len - text.len()) + text;
    assert_eq!(padded("4:1", MAX_TEXT_BYTES).parse(), Ok(layout("4:1")));

    let long = |text| padded(text, MAX_TEXT_BYTES + 1);
    let message = "at byte 1048576: the text is longer than the limit of 1048576 bytes";
    assert_refused(long("4").parse::<IntTuple>(), message);
    assert_refused(long("_").parse::<Coord>(), message);
    assert_refused(long("4:1").parse::<Layout>(), message);
    assert_refused(long("<4:1>").parse::<Tiler>(), message);
    assert_refused(long("Sw<3,3,3>").parse::<Swizzle>(), message);
    assert_refused(long("Sw<3,3,3> o 4:1").parse::<SwizzledLayout>(), message);
}

#[test]
fn the_longest_layout_that_prints_can_be_read() {
    let longest = |leaf| {
        let mode = parenthesized(leaf, MAX_DEPTH - 1);
        format!("({})", vec![mode; MAX_LEAVES].join(","))
    };
    let text = format!("{}:{}", longest("1"), longest("-9223372036854775808"));
    assert_eq!(layout(&text).to_string(), text);
}

/// Layouts at the edges of `i64`, and some with an empty mode.
fn extreme_layouts() -> impl Strategy<Value = Layout> {
    const EXTENTS: &[i64] = &[1, 1, 2, 2, 3, 4, 1 << 20, 1 << 31, 1 << 61, 1 << 62, i64::MAX];
    const STRIDES: &[i64] = &[
        0,
        1,
        1,
        -1,
        2,
        4,
        1 << 31,
        -(1 << 31),
        1 << 61,
        1 << 62,
        i64::MAX - 1,
        i64::MAX,
        i64::MIN,
    ];
    let candidates = (tuples(select(EXTENTS), 2), vec(select(STRIDES), 4), 0..16);
    candidates.prop_map(|(shape, strides, dice)| {
        let empty = layout("():()");
        let built = make_layout(&shape, nested_like(&shape, &mut strides.into_iter()));
        if dice == 0 { built.and_then(|a| a.append(&empty)) } else { built }.unwrap_or(empty)
    })
}

fn every_operation(a: &Layout, b: &Layout) -> Vec<Result<Layout>> {
    let modes: Vec<_> = b.modes().collect();
    let swizzled = SwizzledLayout::new(Swizzle::new(3, 4, -56).unwrap(), a.clone());
    let swizzled = swizzled.with_offset(b.stride().leaves().next().unwrap_or(0));
    vec![
        Ok(a.coalesce()),
        Ok(a.filter()),
        Ok(a.flatten()),
        Ok(a.right_inverse()),
        a.left_inverse(),
        a.complement(),
        a.complement_in(b.shape()),
        a.coalesce_by(b.shape()),
        a.append(b),
        a.slice(b.stride()),
        a.composition(b),
        a.composition(b.shape()),
        a.logical_divide(b),
        a.flat_divide(&modes),
        a.logical_product(b),
        a.tiled_product(&modes),
        a.blocked_product(b),
        a.raked_product(b),
        a.tile_to_shape_ordered(b.shape(), b.stride()),
        a.tile_to_shape(b.shape()),
        a.shape().idx2crd(a.size() - 1).and_then(layout_right),
        swizzled.and_then(|s| s.slice(a.size() - 1)).map(|s| s.layout().clone()),
    ]
}

#[test]
fn extreme_operands_give_an_error_or_a_valid_layout() {
    let (mut accepted, mut overflowed) = (0, 0);
    for (a, b) in samples((extreme_layouts(), extreme_layouts())).take(10_000) {
        for result in every_operation(&a, &b) {
            overflowed += usize::from(matches!(result, Err(Error::Overflow { .. })));
            if let Ok(result) = result {
                accepted += 1;
                assert_eq!(make_layout(result.shape(), result.stride()).as_ref(), Ok(&result));
                assert!(result.crd2idx(result.size() - 1).unwrap().abs() < result.cosize());
            }
        }
    }
    assert!(accepted > 50_000 && overflowed > 2_000, "{accepted} and {overflowed}");
}
