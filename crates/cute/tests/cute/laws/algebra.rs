//! Coalescing, composition, complement and the inverses.

use cutlass_rs_cute::{Error, Layout};

use super::{extended, holds, image, offsets};
use crate::generate::{layouts, samples, tiles};

#[test]
fn coalescing_keeps_the_offsets_and_leaves_nothing_to_merge() {
    holds(100, layouts(), |layout| {
        let coalesced = layout.coalesce();
        assert!(coalesced.depth() <= 1);
        assert_eq!(offsets(&coalesced), offsets(&layout));
        let axes: Vec<_> = coalesced.shape().leaves().zip(coalesced.stride().leaves()).collect();
        assert!(axes.windows(2).all(|pair| pair[0].0 * pair[0].1 != pair[1].1));
        assert!(layout.size() == 1 || axes.iter().all(|&(extent, _)| extent > 1));
        Ok(())
    });
}

#[test]
fn coalescing_by_a_profile_keeps_each_mode() {
    holds(100, layouts(), |layout| {
        let coalesced = layout.coalesce_by(vec![1; layout.rank()])?;
        assert!(coalesced.modes().eq(layout.modes().map(|mode| mode.coalesce())));
        Ok(())
    });
}

#[test]
fn filtering_keeps_the_image_with_no_stride_of_zero() {
    holds(100, layouts(), |layout| {
        let filtered = layout.filter();
        assert_eq!(image(&filtered), image(&layout));
        assert!(filtered.size() == 1 || filtered.stride().leaves().all(|stride| stride != 0));
        Ok(())
    });
}

#[test]
fn a_composition_applies_one_layout_after_the_other() {
    holds(50, (layouts(), tiles()), |(outer, inner)| {
        let composed = outer.composition(&inner)?;
        assert_eq!(composed.size(), inner.size());
        for (index, middle) in (0..).zip(inner.offsets()) {
            let natural = inner.shape().idx2crd(index).unwrap();
            assert_eq!(composed.crd2idx(natural), Ok(extended(&outer, middle)));
        }
        Ok(())
    });
}

#[test]
fn a_composition_is_refused_for_a_carry_only_if_its_modes_do_not_add_up() {
    let mut refusals = 0;
    for (outer, inner) in samples((layouts(), tiles())).take(5000) {
        let is_forward = inner.stride().leaves().all(|stride| stride >= 0);
        if is_forward && matches!(outer.composition(&inner), Err(Error::Carry { .. })) {
            refusals += 1;
            let flat = inner.flatten();
            let sum = Layout::concat(flat.modes().map(|mode| outer.composition(mode).unwrap()));
            let expected = inner.offsets().map(|middle| extended(&outer, middle));
            assert!(sum.unwrap().offsets().ne(expected), "{outer} o {inner}");
        }
    }
    assert!(refusals >= 20, "only {refusals} cases were refused");
}

#[test]
fn a_tuple_composes_mode_by_mode() {
    holds(30, (layouts(), tiles(), 1..=4i64), |(outer, tile, extent)| {
        let composed = outer.composition((&tile, extent))?;
        let first = outer.mode(0).and_then(|mode| mode.composition(&tile));
        assert_eq!((composed.rank(), composed.mode(0)), (2, first));
        let expected = (0..extent).map(|index| extended(&outer.mode(1).unwrap(), index));
        assert!(composed.mode(1).unwrap().offsets().eq(expected));
        Ok(())
    });
}

fn assert_complements(layout: &Layout, complement: &Layout, cotarget: i64) {
    assert!(offsets(complement).is_sorted_by(|a, b| a < b));
    let filled = Layout::concat([&layout.filter(), complement]).unwrap();
    assert_eq!(image(&filled).len() as i64, filled.size(), "the copies are disjoint");
    assert!(filled.cosize() >= cotarget);
    assert!(complement.size() >= cotarget / layout.filter().size());
    assert!(complement.cosize() <= cotarget.max(layout.cosize()) + layout.cosize());
}

#[test]
fn a_complement_fills_its_cotarget_with_disjoint_copies() {
    holds(60, (tiles(), 1..600i64), |(layout, cotarget)| {
        assert_complements(&layout, &layout.complement_in(cotarget)?, cotarget);
        Ok(())
    });
    holds(60, layouts(), |layout| {
        assert_complements(&layout, &layout.complement()?, layout.cosize());
        Ok(())
    });
}

#[test]
fn a_layout_undoes_its_right_inverse() {
    holds(100, layouts(), |layout| {
        let inverse = layout.right_inverse();
        assert!(
            inverse.offsets().map(|index| layout.crd2idx(index)).eq((0..inverse.size()).map(Ok))
        );
        let image = image(&layout);
        if image.len() as i64 == layout.size() && layout.complement().is_ok() {
            assert!(!image.contains(&inverse.size()), "{inverse} could be longer");
        }
        Ok(())
    });
}

#[test]
fn a_left_inverse_undoes_its_layout() {
    holds(60, layouts(), |layout| {
        let inverse = layout.left_inverse()?;
        let is_injective = image(&layout).len() as i64 == layout.size();
        for (index, offset) in (0..).zip(layout.offsets()) {
            let recovered = inverse.crd2idx(offset).unwrap();
            assert_eq!(layout.crd2idx(recovered), Ok(offset));
            assert!(recovered == index || !is_injective);
        }
        Ok(())
    });
}
