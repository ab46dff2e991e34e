//! Results from CuTe's documentation, and layouts that CUTLASS's kernels use.

use std::collections::BTreeSet;

use cutlass_rs_cute::{SwizzledLayout, layout_left, layout_right, make_layout};

use crate::layout;

#[test]
fn default_strides() {
    assert_eq!(layout_left((2, (2, 2))), Ok(layout("(2,(2,2)):(1,(2,4))")));
    assert_eq!(layout_right((2, (2, 2))), Ok(layout("(2,(2,2)):(4,(2,1))")));
    assert_eq!(layout_left([4, 1, 2]), Ok(layout("(4,1,2):(1,0,4)")));
}

#[test]
fn slices() {
    let a = layout("((3,2),(2,5,2)):((4,1),(2,13,100))");
    assert_eq!(a.slice_and_offset((2, ..)), Ok((layout("((2,5,2)):((2,13,100))"), 8)));
    assert_eq!(a.slice_and_offset(((.., ..), 5)), Ok((layout("(3,2):(4,1)"), 28)));
    assert_eq!(a.slice_and_offset(((2, ..), (.., 3, ..))), Ok((layout("(2,2,2):(1,2,100)"), 47)));
    assert_eq!(a.slice_and_offset((2, 0)), Ok((layout("():()"), 8)));
}

#[test]
fn compositions() {
    for [outer, inner, composed] in [
        ["(6,2):(8,2)", "(4,3):(3,1)", "((2,2),3):((24,2),8)"],
        ["20:2", "(5,4):(4,1)", "(5,4):(8,2)"],
        ["(10,2):(16,4)", "(5,4):(1,5)", "(5,(2,2)):(16,(80,4))"],
        ["(4,1):(1,100)", "8:1", "(4,2):(1,100)"],
        ["4:-1", "4:-1", "4:1"],
    ] {
        assert_eq!(layout(outer).composition(layout(inner)), Ok(layout(composed)));
    }
    let a = layout("(12,(4,8)):(59,(13,1))");
    assert_eq!(a.composition([layout("3:4"), layout("8:2")]), Ok(layout("(3,(2,4)):(236,(26,1))")));
    assert_eq!(a.composition((3, 8)), Ok(layout("(3,(4,2)):(59,(13,1))")));
}

#[test]
fn complements() {
    for [a, complement] in [
        ["4:1", "6:4"],
        ["6:4", "4:1"],
        ["(4,6):(1,4)", "1:0"],
        ["4:2", "(2,3):(1,8)"],
        ["(2,4):(1,6)", "3:2"],
        ["(2,2):(1,6)", "(3,2):(2,12)"],
    ] {
        assert_eq!(layout(a).complement_in(24), Ok(layout(complement)));
    }
}

#[test]
fn divides() {
    let divided = layout("(4,2,3):(2,1,8)").logical_divide(layout("4:2"));
    assert_eq!(divided, Ok(layout("((2,2),(2,3)):((4,1),(2,8))")));
    assert_eq!(layout("6:1").logical_divide(4), Ok(layout("(4,2):(1,4)")));

    let (a, tiler) = (layout("(9,(4,8)):(59,(13,1))"), [layout("3:3"), layout("(2,4):(1,8)")]);
    let logical = layout("((3,3),((2,4),(2,2))):((177,59),((13,2),(26,1)))");
    let zipped = layout("((3,(2,4)),(3,(2,2))):((177,(13,2)),(59,(26,1)))");
    assert_eq!((a.logical_divide(&tiler), a.zipped_divide(&tiler)), (Ok(logical), Ok(zipped)));
}

#[test]
fn products() {
    let product = layout("(2,2):(4,1)").logical_product(layout("(4,2):(2,1)"));
    assert_eq!(product, Ok(layout("((2,2),(4,2)):((4,1),(8,2))")));

    let (block, tiler) = (layout("(2,5):(5,1)"), layout("(3,4):(1,3)"));
    assert_eq!(block.blocked_product(&tiler), Ok(layout("((2,3),(5,4)):((5,10),(1,30))")));
    assert_eq!(block.raked_product(&tiler), Ok(layout("((3,2),(4,5)):((10,5),(30,1))")));
}

#[test]
fn a_padded_block_tiles_with_its_padding() {
    let tiled = layout("(8,8):(1,9)").tile_to_shape((16, 128));
    assert_eq!(tiled, Ok(layout("((8,2),(8,16)):((1,72),(9,144))")));
}

#[test]
fn block_scales_lie_in_tiles_of_128_rows_by_4_scales() {
    let atom = make_layout(((32, 4), (16, 4)), ((16, 4), (0, 1))).unwrap();
    let scales = atom.tile_to_shape_ordered((256, 192), (2, 1)).unwrap();
    assert_eq!(scales.cosize(), 256 * 192 / 16);
    for (row, k) in (0..256).flat_map(|row| (0..192).map(move |k| (row, k))) {
        let tile = row / 128 * 3 + k / 64;
        let within = row % 32 * 16 + row % 128 / 32 * 4 + k % 64 / 16;
        assert_eq!(scales.crd2idx((row, k)), Ok(tile * 512 + within));
    }
}

#[test]
fn the_128_byte_swizzle_spreads_a_column_over_every_bank() {
    let atom: SwizzledLayout = "Sw<3,4,3> o smem_ptr[16b](unset) o (8,64):(64,1)".parse().unwrap();
    let tile = atom.tile_to_shape((128, 64, 4)).unwrap();
    assert_eq!(
        tile.to_string(),
        "Sw<3,3,3> o _0 o ((8,16),(64,1),(1,4)):((64,512),(1,0),(0,8192))"
    );
    let column = tile.slice((.., 8, 3)).unwrap();
    let chunks: BTreeSet<_> = column.offsets().take(8).map(|offset| offset % 64 / 8).collect();
    assert_eq!(chunks.len(), 8);
}
