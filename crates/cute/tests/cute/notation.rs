//! Parsing and printing.

use std::fmt::{Debug, Display};
use std::str::FromStr;

use cutlass_rs_cute::{
    Coord, Error, IntTuple, Layout, Swizzle, SwizzledLayout, Tiler, make_layout,
};
use proptest::collection::vec;
use proptest::sample::select;

use crate::assert_refused;
use crate::generate::{samples, sliced_layouts, swizzles, tilers};

#[track_caller]
fn assert_round_trips<T: Display + Debug + PartialEq + FromStr<Err = Error>>(value: T) {
    assert_eq!(value.to_string().parse(), Ok(value));
}

#[test]
fn printing_round_trips() {
    let operands = (sliced_layouts(), tilers(), swizzles(), -9..9i64);
    for ((layout, coord), tiler, swizzle, offset) in samples(operands).take(1000) {
        assert_round_trips(layout.stride());
        assert_round_trips(layout.slice(&coord).unwrap());
        assert_round_trips(Coord::new(coord).unwrap());
        assert_round_trips(Tiler::new(tiler).unwrap());
        assert_round_trips(swizzle);
        assert_round_trips(SwizzledLayout::new(swizzle, layout).with_offset(offset).unwrap());
    }
    assert_round_trips(IntTuple::new([i64::MIN, i64::MAX]).unwrap());
}

#[test]
fn static_integers_and_white_space_are_accepted() {
    for text in ["(_4,(2)):(_-1,(_0))", " ( 4 , ( 2 ) ) :\t( -1,\r\n(0))\r\n"] {
        assert_eq!(text.parse(), make_layout((4, (2,)), (-1, (0,))));
    }
}

#[test]
fn every_spelling_of_a_swizzled_layout_is_accepted() {
    let expected = SwizzledLayout::new(Swizzle::new(3, 4, 3).unwrap(), crate::layout("8:64"));
    for start in [
        "Sw<3,4,3> o _0 o",
        "SW< 3, 4, 3 >o 0 o",
        "sw<3,4,3> o",
        "Sw<3,4,3> o smem_ptr[8b](unset) o",
        "Sw<3,6,3> o smem_ptr[32b](unset) o",
        "Sw<3,3,3> o smem_ptr[4b](unset) o",
    ] {
        assert_eq!(format!("{start} _8:_64\n").parse().as_ref(), Ok(&expected), "{start}");
    }
}

#[test]
fn a_plain_layout_is_one_with_no_swizzle() {
    let swizzled: SwizzledLayout = "(_8,_4):(_4,_1)".parse().unwrap();
    assert_eq!(swizzled.to_string(), "Sw<0,0,0> o _0 o (8,4):(4,1)");
}

#[test]
fn a_colon_tells_a_layout_from_a_tuple_of_tilers() {
    let layout = crate::layout("(2,4):(1,8)");
    assert_eq!("(2,4):(1,8)".parse(), Tiler::new(&layout));
    assert_eq!("((2,4),(_2,_4):(_1,_8),_)".parse(), Tiler::new(((2, 4), &layout, ..)));
}

#[test]
fn an_error_names_its_position_and_cause() {
    for (text, message) in [
        ("", "at byte 0: expected an integer but found the end of the text"),
        ("(2,3)", "at byte 5: expected ':' but found the end of the text"),
        ("(2,3:(1,2)", "at byte 4: expected ',' or ')' but found ':'"),
        ("(2,):(1,)", "at byte 3: expected an integer but found ')'"),
        ("(2,×):(1,2)", "at byte 3: expected an integer but found '×'"),
        ("4:1 2", "at byte 4: expected the end of the text but found '2'"),
        (" (2,3):1", "at byte 1: 1 is not nested like the shape (2,3)"),
        ("0:1", "at byte 0: an extent must be positive, not 0"),
        (
            "2:9223372036854775808",
            "at byte 2: 9223372036854775808 overflows a signed 64-bit integer",
        ),
    ] {
        assert_refused(text.parse::<Layout>(), message);
    }
    assert_refused(
        "9".repeat(1_000_000).parse::<IntTuple>(),
        &format!("at byte 0: {}... overflows a signed 64-bit integer", "9".repeat(40)),
    );
    assert_refused("(4, -2)".parse::<Tiler>(), "at byte 4: an extent must be positive, not -2");
    assert_refused(
        "Sw<3,-1,3>".parse::<Swizzle>(),
        "at byte 0: Sw<3,-1,3> needs B >= 0, M >= 0, |S| >= B and B + M + |S| <= 63",
    );
    assert_refused(
        "Sw<3,4,3> o smem_ptr[6b](unset) o 8:1".parse::<SwizzledLayout>(),
        "at byte 12: a swizzled element's width must be a power of two, not 6 bits",
    );
}

fn assert_parses_or_is_located<T>(text: &str)
where
    T: Display + Debug + PartialEq + FromStr<Err = Error>,
{
    match text.parse::<T>() {
        Ok(value) => assert_round_trips(value),
        Err(Error::Parse { position, .. }) => assert!(text.is_char_boundary(position), "{text}"),
        Err(error) => panic!("{text:?} has an error with no position: {error}"),
    }
}

#[test]
fn any_text_parses_or_has_an_error_with_a_position() {
    const TOKENS: &[&str] = &[
        "(",
        ")",
        "()",
        ",",
        ":",
        "_",
        "-",
        "<",
        ">",
        "0",
        "4",
        "9223372036854775807",
        " ",
        "é",
        "o",
        "Sw<",
        "Sw<1,0,1> o",
        "smem_ptr[",
        "b](unset) o",
        "4:1",
    ];
    for tokens in samples(vec(select(TOKENS), 0..7)).take(20_000) {
        let text = tokens.concat();
        assert_parses_or_is_located::<Coord>(&text);
        assert_parses_or_is_located::<Layout>(&text);
        assert_parses_or_is_located::<Tiler>(&text);
        assert_parses_or_is_located::<SwizzledLayout>(&text);
    }
}
