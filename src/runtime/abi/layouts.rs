//! Holds every struct to the layout that precompiled kernels read.

use std::mem::offset_of;

use cutlass_rs_spec::ArgumentLayout;

use super::attention::*;
use super::layer::*;
use super::structs::*;
use super::weights::*;

/// Asserts the offset of every field of a struct. For an operation's arguments the fields are listed
/// by the version that added them, and the last version must be the current one.
macro_rules! pin {
    ($name:ident { $($field:ident: $offset:literal),+ } in $bytes:literal bytes) => {
        pin!(@fields $name $($field $offset)+);
        const _: () = assert!(size_of::<$name>() == $bytes);
    };
    ($name:ident is $layout:ident $(, version $version:literal { $($field:ident: $offset:literal),* })+) => {
        pin!(@fields $name $($($field $offset)*)+);
        const _: () = assert!(matches!([$($version),+], [.., last] if last == ArgumentLayout::$layout.version));
    };
    (@fields $name:ident $($field:ident $offset:literal)+) => {
        $(const _: () = assert!(offset_of!($name, $field) == $offset);)+
        const _: fn($name) = |$name { $($field: _),+ }| ();
    };
}

pin! {
    ProductArguments is PRODUCT,
    version 1 {
        problem: 0, groups: 296, workspace: 328, raster_along_m: 336, decomposition: 337,
        swizzle: 340, splits: 344, block_rows: 348, prefetch_steps: 352, sm_count: 356,
        max_active_clusters: 360, block_columns: 364, elastic: 368, scratch: 384
    }
}

pin! {
    QuantizerArguments is QUANTIZER,
    version 1 {
        input: 0, values: 24, blocks: 48, scales: 64, maxima: 72, rows: 80, columns: 84,
        fixed_scale: 88
    }
}

pin! { CustomArguments is CUSTOM, version 1 { words: 0 } }

pin! { PackArguments is PACK, version 1 { from: 0, to: 544 } }

pin! {
    GatherArguments is GATHER,
    version 1 {
        from: 0, ld: 8, batch_stride: 16, to: 24, order: 32, offsets: 40, experts: 48, batch: 52,
        rows: 56, columns: 60
    }
}

pin! {
    AttentionArguments is ATTENTION,
    version 1 {
        sequences: 0, queries: 72, keys: 104, values: 136, output: 168, new_keys: 200,
        new_values: 232, rotation: 264, sinks: 304, log_sum_exp: 312, report: 320,
        tile_counter: 328, split_headers: 336, partials: 344, key_heads: 352, group: 356,
        head_size: 360, window: 364, scores: 372, key_scale: 380, value_scale: 384, schedule: 388,
        norms: 464
    }
}

// Its end is a quantizer's arguments, so its version rises with theirs.
pin! {
    NormArguments is NORM,
    version 1 {
        input: 0, residual: 24, sum: 48, output: 72, weight: 96, rows: 104, columns: 108,
        epsilon: 112, quantizer: 120
    }
}
const _: () = assert!(ArgumentLayout::NORM.version == ArgumentLayout::QUANTIZER.version);

pin! {
    RoutingArguments is ROUTING,
    version 1 {
        logits: 0, by_token: 24, by_expert: 48, route_experts: 72, route_rows: 80,
        route_weights: 88, offsets: 96, tokens: 104, experts: 108, top_k: 112, columns: 116,
        renormalizes: 120
    }
}

// These cannot grow: they lie inside other structs, or in arrays, or a kernel writes them whole.
pin! {
    Problem {
        m: 0, n: 4, k: 8, batch: 12, a: 16, b: 40, c: 64, d: 88, token_blocks: 112,
        channel_blocks: 128, vectors: 144, alpha: 224, beta: 232, activation: 240,
        padded_outputs: 241, lead: 242, expert_scale_rows: 244, swiglu_limit: 248, custom: 256,
        output_scales: 264
    } in 296 bytes
}
pin! { OutputScales { blocks: 0, tensor: 16, tensor_scale: 24, first_row: 28 } in 32 bytes }
pin! { Elastic { cluster_rows: 0, cluster_tokens: 4, stages: 8, is_pingpong: 12 } in 16 bytes }
pin! { Scratch { address: 0, ticket: 8 } in 16 bytes }
pin! { Driver { encode_tiled: 0, version: 8 } in 16 bytes }
pin! { Packing { code: 0, scale: 1, offset: 2, group: 3 } in 4 bytes }
pin! { Modes { shifts: 0, strides: 6, outer_stride: 16 } in 24 bytes }
pin! {
    Field { address: 0, matrix_stride: 8, rows: 16, columns: 40, offset: 64, width: 68, encoding: 69 }
    in 72 bytes
}
pin! {
    Source {
        code: 0, code_high: 72, zero: 144, scale: 216, second_scale: 288, minimum: 360,
        minimum_scale: 432, experts: 504, expert_rows: 508, expert_stride: 512, row_step: 516,
        columns: 520, first_row: 524, first_column: 528, group_size: 532, fixed_zero: 536,
        second_scale_divides: 537
    } in 544 bytes
}
pin! {
    Destination {
        records: 0, factors: 8, order: 16, packing: 24, rows: 28, first_row: 32, run_stride: 36,
        run_offset: 40
    } in 48 bytes
}
pin! { Heads { address: 0, batch_stride: 8, token_stride: 16, head_stride: 24 } in 32 bytes }
pin! {
    Sequences {
        query_offsets: 0, key_offsets: 8, key_lengths: 16, page_table: 24, table_stride: 32,
        count: 40, query_tokens: 44, key_tokens: 48, pages: 52, most_keys: 56, page_size: 60
    } in 72 bytes
}
pin! { Divisor { value: 0, multiplier: 4, shift: 8 } in 12 bytes }
pin! { Norms { queries: 0, keys: 8, epsilon: 16 } in 24 bytes }
pin! { Scores { factor: 0, cap: 4 } in 8 bytes }
pin! { Window { before: 0, after: 4 } in 8 bytes }
pin! {
    Schedule {
        blocks: 0, most_items: 4, packed_heads: 8, short_queries: 20, section_keys: 24,
        wave_blocks: 28, waves: 32, least_steps: 36, usual_steps: 40, most_splits: 44,
        partial_rows: 48, early_blocks: 52, prefetched_keys: 56, merge_ways: 60, tile_rows: 64
    } in 76 bytes
}
pin! {
    Rotation {
        cosines: 0, sines: 8, cosine_stride: 16, sine_stride: 24, size: 32, is_interleaved: 36
    } in 40 bytes
}

// Format 1 has these too.
pin! { Matrix { address: 0, ld: 8, batch_stride: 16 } in 24 bytes }
pin! { Vector { address: 0, stride_bytes: 8, element: 9 } in 16 bytes }
pin! { Blocks { address: 0, row_stride: 8, group_stride: 12 } in 16 bytes }
pin! { Groups { offsets: 0, report: 8, listed: 16, first: 24, count: 28 } in 32 bytes }
pin! { Report { is_bad: 0, index: 4, value: 8, rows: 12 } in 16 bytes }
pin! { Traits { threads: 0, shared_bytes: 4, stages: 8, params_bytes: 12 } in 16 bytes }
pin! {
    Vectors { token_scales: 0, channel_scales: 16, bias: 32, alpha: 48, output_scale: 64 }
    in 80 bytes
}
pin! {
    Launch { params: 0, grid: 4096, driver_error: 4108, clear_address: 4112, clear_bytes: 4120 }
    in 4224 bytes
}

// Kernels were compiled with these numbers, as they were with the offsets.
const _: () = {
    use Constant as C;
    assert!(C::GateRun.repr == 8 && C::ScaleRows.repr == 128);
    assert!(C::ListedProblems.repr == 12 && C::Maxima.repr == 1024);

    use Activation as A;
    assert!(matches!(
        [A::Identity.repr, A::Relu.repr, A::Gelu.repr, A::GeluTanh.repr, A::Silu.repr],
        [0, 1, 2, 3, 4]
    ));
    assert!(A::ClampedSwiglu.repr == 5);
    use Decomposition as D;
    assert!(matches!(
        [D::DataParallel.repr, D::Heuristic.repr, D::StreamK.repr, D::SplitK.repr],
        [0, 1, 2, 3]
    ));
    use VectorElement as V;
    assert!(matches!([V::F32.repr, V::F16.repr, V::Bf16.repr, V::F64.repr], [0, 1, 2, 3]));

    // These grow only at their ends.
    assert!(Code::E5m2.repr == 4 && Scale::TwoLevel.repr == 6 && Offset::Minimum.repr == 2);
    assert!(Encoding::KQuantMinimum.repr == 12);
    assert!(Fault::QueryOffset.repr == 2 && Fault::Page.repr == 5);
};
