//! What the families that are built from CUTLASS's collectives have: its TMA epilogue and its tags.

use crate::cpp::{alias, constant, tile_and_cluster};
use crate::resources::min;
use crate::select::{Tiling, when};
use crate::shared_memory::Extent;
use crate::staging::swizzle_span;
use crate::{KernelSpec, Order};

fitted! {
    LAUNCH = 2700.0;
    STORED_ELEMENT = 0.043;
    DIRECT_ELEMENT = 0.33;
}

/// The launch, and the stores that no mainloop hides. Each element takes `unhidden` cycles more.
pub fn cycles_besides_steps(spec: &KernelSpec, tiling: &Tiling, unhidden: f32) -> f32 {
    LAUNCH.get() + tiling.elements(spec) * (STORED_ELEMENT.get() + unhidden)
}

/// The same for a dense kernel, whose direct store is slow.
pub fn exposed_cycles(spec: &KernelSpec, tiling: &Tiling, unhidden: f32) -> f32 {
    let direct = when(spec.config().direct_store, tiling.waves() as f32 * DIRECT_ELEMENT.get());
    cycles_besides_steps(spec, tiling, unhidden + direct)
}

/// The part of a tile that the TMA epilogue moves at a time.
#[derive(Clone, Copy)]
pub struct Subtile {
    pub rows: u32,
    pub columns: u32,
    /// The warps that share its columns.
    pub warps_along_n: u32,
    /// The rows in one period of its swizzle.
    pub swizzle_rows: u32,
}

impl Subtile {
    /// The epilogue's buffers, and the depth of its pipeline for C.
    pub const fn buffers(self, spec: &KernelSpec) -> (Extent, u32) {
        let (signature, Self { rows, columns, .. }) = (spec.template_signature(), self);
        let subtiles = spec.config().block_rows() / rows * (spec.stored_columns() / columns);
        let store_stages = min(subtiles, 2);
        let (source_stages, buffers) = match (signature.stores_with_source(), subtiles) {
            (false, _) => (min(subtiles, 4), store_stages),
            // C and D share their buffers, and need one more than the stores in flight.
            (true, ..=2) => (store_stages + 1, store_stages + 1),
            (true, _) => (min(subtiles, 4), min(subtiles, 4)),
        };
        let contiguous = match signature.d_order {
            Order::ColMajor => rows,
            Order::RowMajor if columns == spec.stored_columns() => columns,
            Order::RowMajor => columns / self.warps_along_n,
        };
        let align = self.swizzle_rows * swizzle_span(contiguous * signature.d.bytes());
        let bytes = buffers * rows * columns * signature.d.bytes();
        (Extent::new(bytes as u64, align as u64), source_stages)
    }
}

/// The largest power of two that divides both.
pub const fn common_power_of_two(a: u32, b: u32) -> u32 {
    1 << (a | b).trailing_zeros()
}

/// How many blockwise scales a tile's channels have, for each 128 elements of K.
pub const fn channel_scales(spec: &KernelSpec) -> u32 {
    let channels = spec.tokens_and_channels().1;
    channels / common_power_of_two(channels, 128) * spec.signature().columns_per_output()
}

pub fn schedule_tag(is_array: bool, suffix: &str) -> String {
    let array = if is_array { "PtrArray" } else { "" };
    format!("cutlass::gemm::Kernel{array}TmaWarpSpecialized{suffix}")
}

/// `mainloop` ends the name of CUTLASS's schedule tag, and `epilogue` is the whole of one.
pub fn members(spec: &KernelSpec, mainloop: &str, epilogue: &str) -> Vec<String> {
    let config = spec.config();
    let scheduler = if config.stream_k { "cutlass::gemm::StreamKScheduler" } else { "void" };
    let members = vec![
        alias("MainloopSchedule", schedule_tag(spec.signature().grouped, mainloop)),
        alias("EpilogueSchedule", format!("cutlass::epilogue::{epilogue}")),
        alias("Scheduler", scheduler),
        constant("kDirectStore", config.direct_store),
    ];
    [tile_and_cluster(spec), members].concat()
}
