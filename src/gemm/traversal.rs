//! The order in which blocks take their work. It changes speed, and needs no recompiling.

use cutlass_rs_spec::select::{Raster, Swizzle};

/// How a tile's K range is divided between blocks. The result does not depend on timing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Split {
    /// Each tile is one block's work. This needs no workspace.
    Off,
    /// Stream-K: the last, partial wave of tiles is spread evenly over all SMs.
    StreamK,
    /// Split-K: every tile is divided this many ways, or as many as K and the SMs allow. The elastic
    /// kernel rounds that down to 2, 3, 4, 6, 8 or 16.
    Ways(u16),
}

/// A call's raster order, swizzle and split. What is left unset is chosen for the call's shape.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[must_use]
pub struct Traversal {
    pub(super) raster: Option<Raster>,
    pub(super) swizzle: Option<Swizzle>,
    pub(super) split: Option<Split>,
}

impl Traversal {
    /// Leaves everything to be chosen.
    pub const AUTO: Self = Self { raster: None, swizzle: None, split: None };

    /// Sets the raster order.
    pub const fn raster(self, raster: Raster) -> Self {
        Self { raster: Some(raster), ..self }
    }

    /// Sets the swizzle.
    pub const fn swizzle(self, swizzle: Swizzle) -> Self {
        Self { swizzle: Some(swizzle), ..self }
    }

    /// Sets the split. Anything but [`Split::Off`] needs a [`StreamK`](crate::config::StreamK)
    /// configuration, or for [`Split::Ways`] a [`Decode`](crate::config::Decode) or an elastic one.
    pub const fn split(self, split: Split) -> Self {
        Self { split: Some(split), ..self }
    }
}
