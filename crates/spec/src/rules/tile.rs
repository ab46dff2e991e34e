//! The tile against the instruction, the types and the layouts.

use super::{Verdict, is_multiple_up_to, nearest_multiple, usual_n_step};
use crate::resources::epilogue_warps_along_n;
use crate::staging::StagedTile;
use crate::{Arch, DataType, KernelSpec, Order, Schedule};

/// The longest side of a TMA box.
const MAX_BOX: u32 = 256;
/// Far deeper than any tile of which two stages fit. It keeps the model's arithmetic in range.
const MAX_DEPTH: u32 = 4096;

pub(super) const fn rows(spec: &KernelSpec) -> Verdict {
    let config = spec.config();
    let m = config.tile.m;
    match spec.arch() {
        Arch::Sm80 | Arch::Sm90 => {
            require!(
                is_multiple_up_to(m, 64, MAX_BOX),
                TileM,
                "# is not a multiple of wgmma's 64 rows, up to the 256 that one TMA load covers; use #",
                m,
                nearest_multiple(
                    m,
                    if matches!(config.schedule, Schedule::Cooperative) { 128 } else { 64 },
                    MAX_BOX
                ),
            );
            require!(
                !matches!(config.schedule, Schedule::Cooperative) || m.is_multiple_of(128),
                Warpgroups,
                "two consumer warpgroups of 128 threads share a cooperative tile, 64 rows at a \
                 time, and # rows do not divide between them; use #",
                m,
                m + 64,
            );
        }
        Arch::Sm100 => {
            let least = 64 * config.schedule.blocks_per_tile();
            require!(
                is_multiple_up_to(m, least, 2 * least),
                TileM about config.schedule.name(),
                "a @ tcgen05.mma has # or # rows, not #; use #",
                least,
                2 * least,
                m,
                nearest_multiple(m, least, 2 * least),
            );
        }
    }
    Ok(())
}

pub(super) const fn columns(spec: &KernelSpec) -> Verdict {
    let config = spec.config();
    let (n, blocks) = (config.tile.n, config.schedule.blocks_per_tile());
    let narrow = if matches!(spec.arch(), Arch::Sm90) { 32 } else { 8 };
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

/// What the epilogue asks of the tile's N.
pub(super) const fn stored_width(spec: &KernelSpec) -> Verdict {
    let (config, signature) = (spec.config(), spec.template_signature());
    let (n, warps) = (config.tile.n, epilogue_warps_along_n(spec));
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

pub(super) const fn depth(spec: &KernelSpec) -> Verdict {
    let (k, input) = (spec.config().tile.k, spec.signature().a);
    let step = input.per_line() / 4;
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

pub(super) const fn operand_layout(spec: &KernelSpec) -> Verdict {
    let (config, signature) = (spec.config(), spec.template_signature());
    let (n, k) = (config.tile.n, config.tile.k);
    require!(
        (signature.a_is_k_major() && signature.b_is_k_major()) || k <= MAX_BOX,
        OperandLayout,
        "where K is not contiguous one TMA load covers the tile's K, and # is over its limit; use #",
        k,
        MAX_BOX,
    );
    if spec.loads_a_into_registers() {
        require!(
            !signature.a_is_k_major(),
            OperandLayout,
            "swapping these tf32 operands gives wgmma an N-major B, which it cannot read; \
             remove Swapped",
        );
        require!(
            k.is_multiple_of(32),
            OperandLayout,
            "tf32 whose K is not contiguous passes through registers, and that mainloop frees a \
             stage only after several instructions: tile K must be a multiple of 32, not #; use #",
            k,
            k.next_multiple_of(32),
        );
        require!(
            signature.b_is_k_major() || (k == 32 && n.is_multiple_of(32)),
            OperandLayout,
            "with neither tf32 operand contiguous in K, B is transposed in 32x32 blocks, which \
             do not make a tile of N = # and K = #; use N = # and K = 32",
            n,
            k,
            n.next_multiple_of(32),
        );
    }
    if matches!((spec.arch(), signature.b), (Arch::Sm100, DataType::Tf32)) {
        let step = 32 * config.schedule.blocks_per_tile();
        require!(
            signature.b_is_k_major() || n.is_multiple_of(step),
            OperandLayout,
            "N-major tf32 is staged in runs of 128 bytes, so tile N must be a multiple of #, not #; use #",
            step,
            n,
            n.next_multiple_of(step),
        );
    }
    Ok(())
}

pub(super) const fn swizzle(spec: &KernelSpec) -> Verdict {
    let (config, b) = (spec.config(), StagedTile::b(spec));
    // CuTe drops the swizzle from TMA's view of so small a stage but not from the MMA's.
    require!(
        b.span == 16 || config.staged_columns() * config.tile.k > 128,
        Swizzle,
        "a stage of B that is only #x# loses its swizzle in CuTe, and gives wrong results; use a tile K of 32",
        config.staged_columns(),
        config.tile.k
    );
    let k_step = if spec.template_signature().b_is_k_major() {
        StagedTile::a(spec).period
    } else {
        b.period
    };
    require!(
        b.fits_period() || !spec.template_signature().b_is_k_major(),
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
