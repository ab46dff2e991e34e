//! Our results against those of CuTe itself, compiled for the host.

mod cases;
mod program;
mod source;

use cutlass_rs_cute::{Error, Layout, SwizzledLayout};

use self::program::print_each;
use self::source::Cpp;
use crate::layout;

#[test]
fn every_operation_agrees_with_cute() {
    let cases = cases::all();
    let printed = print_each(cases.iter().map(|case| format!("print({})", case.expression)));
    let differences: Vec<_> = (cases.iter().zip(printed))
        .filter(|(case, theirs)| (case.reprint)(theirs).as_ref() != Ok(&case.ours))
        .map(|(case, theirs)| {
            format!("{}\n  CuTe: {theirs}\n  ours: {}", case.expression, case.ours)
        })
        .collect();
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}

#[test]
fn grids_are_those_of_print_layout() {
    let plain = ["(2,(2,2)):(4,(2,1))", "(2,5):(5,1)", "((3,4),11):((1,0),12)"].map(layout);
    let swizzled: SwizzledLayout = "Sw<3,0,3> o _0 o (8,8):(8,1)".parse().unwrap();
    let (operands, drawings): (Vec<_>, Vec<_>) = (plain.iter().map(|l| (l.cpp(), l.draw())))
        .chain([(swizzled.cpp(), swizzled.draw())])
        .unzip();
    let printed = print_each(operands.iter().map(|operand| format!("print_layout({operand})")));
    for (theirs, ours) in printed.iter().zip(drawings) {
        let ours = ours.unwrap().to_string().replace('_', "");
        let theirs = theirs.replace('_', "");
        assert!(ours.lines().eq(theirs.lines().map(str::trim_end)), "{ours}\n{theirs}");
    }
}

#[test]
fn where_cute_breaks_the_law_of_composition_we_refuse() {
    let outer = layout("(4,6):(1,10)");
    let inners = ["4:3", "(3,3):(1,1)", "(2,2):(4,-1)"].map(layout);
    let compose = |inner: &Layout| format!("print(composition({}, {}))", outer.cpp(), inner.cpp());
    for (inner, theirs) in inners.iter().zip(print_each(inners.iter().map(compose))) {
        let mut offsets = inner.offsets().zip(layout(&theirs).offsets());
        assert!(offsets.any(|(middle, offset)| outer.crd2idx(middle).is_ok_and(|x| x != offset)));
        let ours = outer.composition(inner);
        assert!(matches!(ours, Err(Error::Indivisible { .. } | Error::Carry { .. })), "{ours:?}");
    }
}
