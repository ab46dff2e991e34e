//! The tile against the instruction, the types and the layouts.

use super::{Verdict, is_multiple_up_to, nearest_multiple, usual_n_step};
use crate::staging::StagedTile;
use crate::{DataType, KernelSpec, Order};

/// The longest side of a TMA box.
pub(crate) const MAX_BOX: u32 = 256;
/// Far deeper than any tile of which two stages fit. It keeps the model's arithmetic in range.
const MAX_DEPTH: u32 = 4096;

/// Above `narrow` columns, the instructions for i8 come only in every other width.
pub(crate) const fn columns(spec: &KernelSpec, narrow: u32) -> Verdict {
    let config = spec.config();
    let (n, blocks) = (config.tile.n, config.schedule.blocks_per_tile());
    let step =
        8 * blocks * if matches!(spec.signature().a, DataType::I8) && n > narrow { 2 } else { 1 };
    require!(
        is_multiple_up_to(n, step, 256),
        TileN about config.schedule.name(),
        "the @ mainloop's instruction takes a multiple of # columns up to 256, not #; use #",
        step,
        n,
        nearest_multiple(n, usual_n_step(spec), 256),
    );
    Ok(())
}

/// What the epilogue asks of the tile's N, which this many of its `warps` share.
pub(crate) const fn stored_width(spec: &KernelSpec, warps: u32) -> Verdict {
    let (config, signature) = (spec.config(), spec.template_signature());
    let n = config.tile.n;
    require!(
        !signature.gated || config.swapped || n.is_multiple_of(16 * warps),
        Gating,
        "a warp takes 8 gates with their 8 ups, so tile N must be a multiple of #, not #; use #",
        16 * warps,
        n,
        n.next_multiple_of(16 * warps),
    );
    let step = 16 * warps * signature.columns_per_output();
    let is_stored_in_rows = !config.direct_store && matches!(signature.d_order, Order::RowMajor);
    require!(
        !(signature.d.is_fp8() && is_stored_in_rows) || n.is_multiple_of(step),
        TileN,
        "TMA stores 16 bytes of FP8 at a time, so tile N must be a multiple of #, not #; use #",
        step,
        n,
        n.next_multiple_of(step),
    );
    Ok(())
}

pub(crate) const fn depth(spec: &KernelSpec) -> Verdict {
    let (k, input) = (spec.config().tile.k, spec.signature().a);
    let step = input.per_span() / 4;
    require!(
        is_multiple_up_to(k, step, MAX_DEPTH),
        TileK about input.name(),
        "# is not a multiple of the # elements of @ that one instruction takes, up to #; use #",
        k,
        step,
        MAX_DEPTH,
        nearest_multiple(k, step, MAX_BOX),
    );
    Ok(())
}

pub(crate) const fn transposed_depth(spec: &KernelSpec) -> Verdict {
    let k = spec.config().tile.k;
    require!(
        spec.signature().is_k_major() || k <= MAX_BOX,
        OperandLayout,
        "where K is not contiguous one TMA load covers the tile's K, and # is over its limit; use #",
        k,
        MAX_BOX,
    );
    Ok(())
}

pub(crate) const fn swizzle(spec: &KernelSpec) -> Verdict {
    let (config, b) = (spec.config(), StagedTile::b(spec));
    // CuTe drops the swizzle from TMA's view of so small a stage but not from the MMA's.
    require!(
        b.span == 16 || config.staged_columns() * config.tile.k > 128,
        Swizzle,
        "a stage of B that is only #x# loses its swizzle in CuTe, and gives wrong results; use a tile K of 32",
        config.staged_columns(),
        config.tile.k
    );
    let is_k_major = spec.template_signature().inputs()[1].is_k_major;
    let k_step = if is_k_major { StagedTile::a(spec).period } else { b.period };
    require!(
        b.fits_period() || !is_k_major,
        Swizzle,
        "CuTe slices B's swizzle every # rows, and cannot lay out a tile N of #; use #",
        b.period,
        config.tile.n,
        config.tile.n.next_multiple_of(b.period * config.schedule.blocks_per_tile()),
    );
    require!(
        StagedTile::a(spec).fits_period() && b.fits_period(),
        Swizzle,
        "CuTe slices an M- or N-major swizzle every # steps of K, and cannot lay out a tile K of #; use #",
        k_step,
        config.tile.k,
        config.tile.k.next_multiple_of(k_step),
    );
    Ok(())
}
