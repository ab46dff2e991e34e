//! Swizzles, alone and over layouts.

use cutlass_rs_cute::SwizzledLayout;
use proptest::prelude::*;

use super::{extended, holds};
use crate::generate::{layouts, sliced_layouts, swizzles, tiles};

#[test]
fn a_swizzle_is_an_involution_that_xors_one_field_into_another() {
    holds(100, (swizzles(), any::<i64>()), |(swizzle, offset)| {
        let mut expected = offset;
        for lower in swizzle.base()..swizzle.base() + swizzle.bits() {
            let upper = lower + swizzle.shift().unsigned_abs();
            let (from, to) = if swizzle.shift() > 0 { (upper, lower) } else { (lower, upper) };
            expected ^= (offset >> from & 1) << to;
        }
        assert_eq!(swizzle.apply(offset), expected);
        assert_eq!(swizzle.apply(expected), offset);
        Ok(())
    });
}

#[test]
fn a_recast_swizzle_finds_the_element_that_holds_the_same_bits() {
    holds(100, (swizzles(), 0..8u32, 0..1_000_000i64), |(on_bytes, log2_bits, element)| {
        let bits = 2i64.pow(log2_bits);
        let (byte, bit) = (element * bits / 8, element * bits % 8);
        let expected = (on_bytes.apply(byte) * 8 + bit) / bits;
        assert_eq!(on_bytes.recast(8, bits as u32)?.apply(element), expected);
        Ok(())
    });
}

#[test]
fn a_composition_stays_beneath_the_swizzle() {
    holds(50, (swizzles(), 0..64i64, layouts(), tiles()), |(swizzle, offset, outer, inner)| {
        let swizzled = SwizzledLayout::new(swizzle, outer.clone()).with_offset(offset).unwrap();
        let composed = swizzled.composition(&inner)?;
        let expected =
            inner.offsets().map(|middle| swizzle.apply(offset + extended(&outer, middle)));
        assert!(composed.offsets().eq(expected));
        Ok(())
    });
}

#[test]
fn a_slice_starts_beneath_the_swizzle() {
    holds(100, (swizzles(), sliced_layouts()), |(swizzle, (layout, coord))| {
        let (plain, start) = layout.slice_and_offset(&coord)?;
        let slice = SwizzledLayout::new(swizzle, layout).slice(&coord)?;
        for (index, offset) in (0..).zip(plain.offsets()) {
            assert_eq!(slice.crd2idx(index)?, swizzle.apply(start + offset));
        }
        Ok(())
    });
}
