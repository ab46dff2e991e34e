//! Constructors, coordinates and rearrangements.

use cutlass_rs_cute::{IntTuple, Layout, layout_left, layout_right, make_ordered_layout};

use super::{extended, holds, image, mode_sizes, offsets};
use crate::generate::{
    Operand, indexed_layouts, layouts, ordered_shapes, shapes, sliced_layouts, tiles,
};

#[test]
fn left_and_right_layouts_count_from_opposite_ends() {
    holds(100, shapes(), |shape| {
        assert!(layout_left(&shape)?.offsets().eq(0..shape.size()?));
        let mut reversed: Vec<_> = layout_right(&shape)?.flatten().modes().collect();
        reversed.reverse();
        assert!(Layout::concat(reversed)?.offsets().eq(0..shape.size()?));
        Ok(())
    });
}

#[test]
fn an_ordered_layout_counts_in_its_order() {
    holds(100, ordered_shapes(), |(shape, order)| {
        let layout = make_ordered_layout(&shape, &order)?;
        assert_eq!(layout.shape(), shape);
        let mut modes: Vec<_> = order.leaves().zip(layout.flatten().modes()).collect();
        modes.sort_by_key(|&(place, _)| place);
        let sorted = Layout::concat(modes.into_iter().map(|(_, mode)| mode))?;
        assert!(sorted.offsets().eq(0..layout.size()));
        Ok(())
    });
}

#[test]
fn the_cosize_spans_the_offsets() {
    holds(100, layouts(), |layout| {
        let image = image(&layout);
        assert_eq!(layout.cosize(), image.last().unwrap() - image.first().unwrap() + 1);
        Ok(())
    });
}

#[test]
fn every_form_of_a_coordinate_has_one_offset() {
    holds(100, indexed_layouts(), |(layout, index)| {
        let natural = layout.shape().idx2crd(index)?;
        let terms = natural.leaves().zip(layout.stride().leaves());
        let offset = terms.map(|(coord, stride)| coord * stride).sum();
        assert_eq!(extended(&layout, index), offset);
        assert_eq!(layout.offsets().nth(index as usize), Some(offset));
        assert_eq!(layout.crd2idx(index)?, offset);
        assert_eq!(layout.crd2idx(&natural)?, offset);
        if layout.depth() > 0 {
            let per_mode = IntTuple::new(mode_sizes(&layout))?.idx2crd(index)?;
            assert_eq!(layout.crd2idx(&per_mode)?, offset);
            assert_eq!(layout.shape().idx2crd(&per_mode)?, natural);
        }
        Ok(())
    });
}

/// `coord` with the digits of `index` in place of its underscores.
fn filled(coord: &Operand, shape: &IntTuple, index: &mut i64) -> IntTuple {
    let tuple = match coord {
        Operand::Integer(fixed) => IntTuple::new(fixed),
        Operand::Tuple(coords) => {
            let modes = coords.iter().zip(shape.modes());
            IntTuple::new(
                modes.map(|(coord, mode)| filled(coord, &mode, index)).collect::<Vec<_>>(),
            )
        }
        _ => {
            let size = shape.size().unwrap();
            let digit = *index % size;
            *index /= size;
            IntTuple::new(digit)
        }
    };
    tuple.unwrap()
}

#[test]
fn a_slice_runs_over_its_underscores() {
    holds(100, sliced_layouts(), |(layout, coord)| {
        let (slice, start) = layout.slice_and_offset(&coord)?;
        for (mut index, offset) in (0..).zip(slice.offsets()) {
            assert_eq!(
                layout.crd2idx(filled(&coord, &layout.shape(), &mut index))?,
                start + offset
            );
        }
        let mut one_past_the_end = slice.size();
        filled(&coord, &layout.shape(), &mut one_past_the_end);
        assert_eq!(one_past_the_end, 1, "the slice is as large as its underscores");
        Ok(())
    });
}

#[test]
fn flattening_and_grouping_keep_the_offsets() {
    holds(40, (layouts(), 0..2usize, 1..3usize), |(layout, start, length)| {
        let flat = layout.flatten();
        assert!(flat.depth() <= 1);
        assert_eq!(offsets(&flat), offsets(&layout));
        let grouped = flat.group(start..start + length)?;
        assert_eq!(grouped.rank(), flat.rank() - length + 1);
        assert_eq!(grouped.mode(start).unwrap().rank(), length);
        assert_eq!(offsets(&grouped), offsets(&layout));
        Ok(())
    });
}

#[test]
fn appending_and_prepending_add_one_mode() {
    holds(100, (layouts(), tiles()), |(layout, mode)| {
        let modes: Vec<_> = layout.prepend(&mode)?.append(&mode)?.modes().collect();
        let added = vec![mode];
        assert_eq!(modes, [added.clone(), layout.modes().collect(), added].concat());
        Ok(())
    });
}
