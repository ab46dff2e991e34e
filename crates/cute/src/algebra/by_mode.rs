//! Applying an operation to each mode, and regrouping the pairs that divides and products make.

use crate::tiler::Tile;
use crate::tree::Tree;
use crate::{Error, Layout, Result, Tiler, layout_left};

/// What becomes of the modes beyond the end of a tuple that guides an operation.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Surplus {
    Keep,
    Drop,
}

/// How the pairs (tile, rest) of a divide or a product are arranged.
#[derive(Clone, Copy)]
pub(super) enum Grouping {
    /// `((TileM,RestM),(TileN,RestN),L)`
    Logical,
    /// `((TileM,TileN),(RestM,RestN,L))`
    Zipped,
    /// `((TileM,TileN),RestM,RestN,L)`
    Tiled,
    /// `(TileM,TileN,RestM,RestN,L)`
    Flat,
}

impl Layout {
    /// Applies `operation` to the part of this layout that each leaf of `guide` stands over.
    pub(super) fn by_mode<T>(
        &self,
        guide: &Tree<T>,
        surplus: Surplus,
        operation: &impl Fn(&Self, &T) -> Result<Self>,
    ) -> Result<Self> {
        match guide {
            Tree::Leaf(leaf) => operation(self, leaf),
            Tree::Tuple(guides) => {
                let guided = (guides.iter().enumerate())
                    .map(|(index, guide)| self.mode(index)?.by_mode(guide, surplus, operation));
                let kept = self.modes().skip(guides.len()).filter(|_| surplus == Surplus::Keep);
                Self::try_concat(guided.chain(kept.map(Ok)))
            }
        }
    }

    /// Applies a divide or a product, which makes a pair of modes from a layout and a tile.
    pub(super) fn pair_by_mode(
        &self,
        tiler: &Tiler,
        grouping: Grouping,
        pair: fn(&Self, &Self) -> Result<[Self; 2]>,
    ) -> Result<Self> {
        let logical = self.by_mode(&tiler.0, Surplus::Keep, &|mode, tile| match tile {
            Tile::Layout(tile) => Self::concat(pair(mode, tile)?),
            Tile::Extent(extent) => Self::concat(pair(mode, &layout_left(extent)?)?),
            Tile::All => Ok(mode.clone()),
        })?;
        match grouping {
            Grouping::Logical => Ok(logical),
            Grouping::Zipped => Self::concat(logical.unzip(&tiler.0)?),
            Grouping::Tiled => {
                let [tiles, rests] = logical.unzip(&tiler.0)?;
                Self::concat([vec![tiles], rests.unpack()].concat())
            }
            Grouping::Flat => Self::concat(logical.unzip(&tiler.0)?.map(Self::unpack).concat()),
        }
    }

    /// Gathers the first halves of the pairs under `guide`, and the second halves with the surplus.
    fn unzip(&self, guide: &Tree<Tile>) -> Result<[Self; 2]> {
        let Tree::Tuple(guides) = guide else {
            return self.modes().collect::<Vec<_>>().try_into().map_err(|_| Error::Rank {
                layout: self.clone(),
                requirement: "a mode under `_` must have rank 2 to be split into a tile and a rest",
            });
        };
        let (mut tiles, mut rests) = (Vec::new(), Vec::new());
        for (mode, guide) in self.modes().zip(guides) {
            let [tile, rest] = mode.unzip(guide)?;
            tiles.push(tile);
            rests.push(rest);
        }
        rests.extend(self.modes().skip(guides.len()));
        Ok([Self::concat(tiles)?, Self::concat(rests)?])
    }

    /// The modes. As in CuTe, a tuple of one keeps its parentheses.
    fn unpack(self) -> Vec<Self> {
        if self.rank() == 1 { vec![self] } else { self.modes().collect() }
    }
}
