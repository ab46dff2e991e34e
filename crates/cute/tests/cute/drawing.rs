//! Text grids and SVG.

use cutlass_rs_cute::{MAX_CELLS, SwizzledLayout, layout_left};

use crate::{assert_refused, layout};

#[test]
fn rank_one_is_a_row_with_room_for_signs() {
    let expected = "\
3:-1
       0    1    2
    +----+----+----+
 0  |  0 | -1 | -2 |
    +----+----+----+
";
    assert_eq!(layout("3:-1").draw().unwrap().to_string(), expected);
}

#[test]
fn long_numbers_keep_the_grid_aligned() {
    let grid = layout("(101,101):(0,0)").draw().unwrap().to_string();
    let widths: Vec<_> = grid.lines().skip(2).map(str::len).collect();
    assert_eq!(widths, [3 + 2 + 101 * 6 + 1; 2 * 101 + 1]);
}

fn between<'a>(text: &'a str, before: &str, after: &str) -> &'a str {
    text.split_once(before).unwrap().1.split_once(after).unwrap().0
}

#[test]
fn an_svg_has_each_offset_in_its_place_and_its_colour() {
    let swizzled: SwizzledLayout = "Sw<2,0,2> o _0 o (4,4):(4,1)".parse().unwrap();
    let svg = swizzled.draw().unwrap().to_svg();
    assert!(
        svg.starts_with(r#"<svg xmlns="http://www.w3.org/2000/svg""#) && svg.ends_with("</svg>\n")
    );
    assert_eq!(between(&svg, "<title>", "</title>"), "Sw&lt;2,0,2&gt; o _0 o (4,4):(4,1)");

    let number = |cell, before, after| between(cell, before, after).parse::<i64>().unwrap();
    let mut cells: Vec<_> = svg.lines().filter(|line| line.starts_with("<rect x=")).collect();
    cells.sort_by_key(|cell| (number(cell, " y=\"", "\""), number(cell, " x=\"", "\"")));
    let offsets: Vec<_> = cells.iter().map(|cell| number(cell, "\">", "</text>")).collect();
    assert_eq!(offsets, [0, 1, 2, 3, 5, 4, 7, 6, 10, 11, 8, 9, 15, 14, 13, 12]);

    let coloured = || cells.iter().map(|cell| between(cell, "fill=\"", "\"")).zip(&offsets);
    for ((colour_a, a), (colour_b, b)) in coloured().flat_map(|a| coloured().map(move |b| (a, b))) {
        assert_eq!(colour_a == colour_b, a % 8 == b % 8);
    }
}

#[test]
fn only_small_layouts_of_rank_one_or_two_are_drawn() {
    let largest = layout_left((512, 512)).unwrap().draw().unwrap();
    assert_eq!(largest.to_svg().matches("<rect x=").count(), MAX_CELLS);
    for cells in [MAX_CELLS as i64 + 1, i64::MAX] {
        let message = format!("a drawing of {cells} cells is over the limit of 262144");
        assert_refused(layout_left(cells).unwrap().draw(), &message);
    }
    assert_refused(
        layout("(2,2,2):(1,2,4)").draw(),
        "(2,2,2):(1,2,4) has rank 3, but only ranks 1 and 2 can be drawn",
    );
}
