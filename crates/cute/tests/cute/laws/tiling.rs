//! The divides and the products.

use std::collections::BTreeSet;

use cutlass_rs_cute::{Layout, Result};

use super::{extended, holds, image, mode_sizes, offsets};
use crate::generate::{layouts, tiles, tilings};

fn pair(layout: &Layout) -> [Layout; 2] {
    layout.modes().collect::<Vec<_>>().try_into().unwrap()
}

#[test]
fn a_divide_has_the_tile_first_and_each_element_once() {
    holds(35, (layouts(), tiles()), |(layout, tile)| {
        let [first, rest] = pair(&layout.logical_divide(&tile)?);
        assert!(first.offsets().eq(tile.offsets().map(|index| extended(&layout, index))));

        let tiles = rest.offsets();
        let once = layout.composition(tile.filter()).unwrap();
        let mut found: Vec<_> = tiles.flat_map(|at| once.offsets().map(move |x| at + x)).collect();
        assert!(found.len() as i64 >= layout.size());
        let mut all: Vec<_> = (0..found.len() as i64).map(|i| extended(&layout, i)).collect();
        found.sort_unstable();
        all.sort_unstable();
        assert_eq!(found, all);
        Ok(())
    });
}

/// Checks the zipped, tiled and flat forms against the logical one, for a tiler of two modes.
fn assert_regrouped(logical: &Layout, [zipped, tiled, flat]: [Result<Layout>; 3]) {
    let modes: Vec<_> = logical.modes().collect();
    let ([tile_m, rest_m], [tile_n, rest_n]) = (pair(&modes[0]), pair(&modes[1]));
    let tiles = vec![tile_m, tile_n];
    let rests = [&[rest_m, rest_n], &modes[2..]].concat();
    let (tile, rest) = (Layout::concat(&tiles).unwrap(), Layout::concat(&rests).unwrap());
    assert_eq!(zipped, Layout::concat([&tile, &rest]));
    assert_eq!(tiled, rest.prepend(&tile));
    assert_eq!(flat, Layout::concat([tiles, rests].concat()));
}

#[test]
fn the_other_divides_regroup_the_logical_one() {
    holds(20, (layouts(), tiles(), 1..=4i64), |(layout, tile, extent)| {
        let tiler = (&tile, extent);
        let logical = layout.logical_divide(tiler)?;
        assert_eq!(logical.mode(0), layout.mode(0).unwrap().logical_divide(&tile));
        assert!(logical.modes().skip(2).eq(layout.modes().skip(2)));
        let forms = [Layout::zipped_divide, Layout::tiled_divide, Layout::flat_divide];
        assert_regrouped(&logical, forms.map(|divide| divide(&layout, tiler)));
        Ok(())
    });
}

#[test]
fn a_product_has_a_disjoint_copy_for_each_offset_of_the_tiler() {
    holds(50, (tiles(), tiles()), |(block, tiler)| {
        let product = block.logical_product(&tiler)?;
        let [first, starts] = pair(&product);
        assert_eq!((&first, starts.size()), (&block, tiler.size()));
        assert_eq!(image(&product).len(), image(&block).len() * image(&tiler).len());
        let places: BTreeSet<_> = tiler.offsets().zip(starts.offsets()).collect();
        assert!(places.iter().is_sorted_by(|a, b| a.0 < b.0 && a.1 < b.1));
        Ok(())
    });
}

#[test]
fn the_other_products_regroup_the_logical_one() {
    holds(20, (layouts(), tiles(), 1..=4i64), |(block, tile, extent)| {
        let tiler = (&tile, extent);
        let logical = block.logical_product(tiler)?;
        assert_eq!(logical.mode(0), block.mode(0).unwrap().logical_product(&tile));
        let forms = [Layout::zipped_product, Layout::tiled_product, Layout::flat_product];
        assert_regrouped(&logical, forms.map(|product| product(&block, tiler)));
        Ok(())
    });
}

#[test]
fn blocked_and_raked_products_pair_the_modes_of_the_logical_one() {
    holds(50, (tiles(), tiles()), |(block, tiler)| {
        let (blocked, raked) = (block.blocked_product(&tiler)?, block.raked_product(&tiler)?);
        assert_eq!(blocked.rank(), block.rank().max(tiler.rank()));
        let (blocks, starts): (Vec<_>, Vec<_>) = blocked.modes().map(|m| pair(&m).into()).unzip();
        let swapped = starts.iter().zip(&blocks).map(|(a, b)| Layout::concat([a, b]).unwrap());
        assert!(raked.modes().eq(swapped));
        let regrouped = Layout::concat([blocks, starts].concat()).unwrap();
        assert_eq!(offsets(&regrouped), offsets(&block.logical_product(&tiler).unwrap()));
        Ok(())
    });
}

#[test]
fn tiling_to_a_shape_repeats_the_block_in_order() {
    holds(60, tilings(), |(block, shape, order)| {
        let tiled = block.tile_to_shape_ordered(&shape, &order)?;
        assert_eq!(mode_sizes(&tiled), shape);
        let copies = (tiled.size() / block.size()) as usize;
        assert_eq!(image(&tiled).len(), image(&block).len() * copies);

        let (blocks, starts): (Vec<_>, Vec<_>) = tiled.modes().map(|m| pair(&m).into()).unzip();
        assert_eq!(offsets(&Layout::concat(blocks).unwrap()), offsets(&block));
        let mut starts: Vec<_> = order.iter().zip(starts).collect();
        starts.sort_by_key(|&(place, _)| place);
        let starts = Layout::concat(starts.into_iter().map(|(_, mode)| mode)).unwrap();
        assert!(offsets(&starts).is_sorted_by(|a, b| a < b));
        Ok(())
    });
}
