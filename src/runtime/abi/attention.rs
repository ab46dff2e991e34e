//! What crosses to attention's kernels. It has a header of its own, so that a change here leaves the
//! other kernels' cache alone.

pub(crate) use ffi::{
    AttentionArguments, Divisor, Fault, Heads, Norms, Rotation, Schedule, Scores, Sequences, Window,
};

#[cxx::bridge(namespace = "cutlass_rs::attention")]
mod ffi {
    /// What a `Report` says was bad. An expert's offset is 1.
    #[repr(i32)]
    enum Fault {
        QueryOffset = 2,
        KeyOffset,
        KeyLength,
        Page,
    }

    /// The strides are in bytes. In a paged cache, the batch counts pages.
    #[derive(Clone, Copy, Default)]
    struct Heads {
        address: u64,
        batch_stride: i64,
        token_stride: i64,
        head_stride: i64,
    }

    /// A number below 2³¹ is divided by `value` as `number · multiplier >> shift`.
    #[derive(Clone, Copy, Debug, Default)]
    struct Divisor {
        value: i32,
        multiplier: u32,
        shift: u32,
    }

    /// A score, in base 2, is `factor · p` for the product `p` of a query and a key. With a cap that is
    /// not zero, it is `cap · tanh(factor · p)`.
    #[derive(Clone, Copy, Default)]
    struct Scores {
        factor: f32,
        cap: f32,
    }

    /// An address of zero is a list that the call lacks.
    #[derive(Clone, Copy, Default)]
    struct Sequences {
        query_offsets: u64,
        key_offsets: u64,
        key_lengths: u64,
        page_table: u64,
        table_stride: i64,
        count: i32,
        /// The extents of Q's tokens, and of K's tokens and batch.
        query_tokens: i32,
        key_tokens: i32,
        pages: i32,
        /// The most that a sequence may have. With no offsets or lengths, each has this many.
        most_keys: i32,
        /// By `key_tokens`.
        page_size: Divisor,
    }

    /// How many keys a query sees on each side of its own position.
    #[derive(Clone, Copy, Debug, Default)]
    struct Window {
        before: i32,
        after: i32,
    }

    /// How one kernel divides the call.
    #[derive(Clone, Copy, Debug, Default)]
    struct Schedule {
        blocks: u32,
        /// No good call has more items, and a bad one is cut short here.
        most_items: u32,
        /// The query heads that share a tile.
        packed_heads: Divisor,
        /// A sequence with no more queries is the decode kernel's.
        short_queries: i32,
        /// Prefill: the keys of one head that would fill its share of L2.
        section_keys: i32,
        /// Decode: the blocks that run at once, and the most waves of them that tiles are split into.
        wave_blocks: u32,
        waves: u32,
        /// Decode: the fewest steps in a split, the most unless the waves run out, and the most splits
        /// of a tile.
        least_steps: u32,
        usual_steps: u32,
        most_splits: u32,
        /// Decode: the rows that the workspace has for each item.
        partial_rows: i32,
        /// Decode: the blocks that start before the previous kernel ends, and what each prefetches.
        early_blocks: u32,
        prefetched_keys: i32,
        /// The threads that share a row's splits: 1 or 4.
        merge_ways: u32,
        /// Prefill: the rows of a tile. Hopper's kernel can use fewer than it has room for.
        tile_rows: Divisor,
    }

    #[derive(Clone, Copy, Default)]
    struct Rotation {
        cosines: u64,
        sines: u64,
        cosine_stride: i64,
        sine_stride: i64,
        /// The columns that it rotates.
        size: i32,
        is_interleaved: bool,
    }

    /// The weights of each head's RMS norms, or zeros if there are none.
    #[derive(Clone, Copy, Default)]
    struct Norms {
        queries: u64,
        keys: u64,
        epsilon: f32,
    }

    /// An append reads `queries`, and writes them to `output` rotated. Without those its `group` is 0.
    #[namespace = "cutlass_rs"]
    #[derive(Clone, Copy, Default)]
    struct AttentionArguments {
        sequences: Sequences,
        queries: Heads,
        keys: Heads,
        values: Heads,
        output: Heads,
        new_keys: Heads,
        new_values: Heads,
        rotation: Rotation,
        sinks: u64,
        log_sum_exp: u64,
        report: u64,
        /// These three are in the workspace.
        tile_counter: u64,
        split_headers: u64,
        partials: u64,
        key_heads: i32,
        /// The query heads for each key head.
        group: i32,
        head_size: i32,
        window: Window,
        scores: Scores,
        key_scale: f32,
        value_scale: f32,
        schedule: Schedule,
        norms: Norms,
    }
}

impl Divisor {
    /// `value` is below 2³¹. Zero stands for one.
    pub fn new(value: usize) -> Self {
        let value = value.max(1) as u64;
        let shift = 31 + value.next_power_of_two().ilog2();
        Self { value: value as i32, multiplier: (1u64 << shift).div_ceil(value) as u32, shift }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn a_divisor_divides(value in prop_oneof![1..300u64, 1..1u64 << 31], number in 0..1u64 << 31) {
            let Divisor { multiplier, shift, .. } = Divisor::new(value as usize);
            let whole = number / value * value;
            for number in [number, whole, whole.saturating_sub(1)] {
                prop_assert_eq!((number * u64::from(multiplier)) >> shift, number / value);
            }
        }
    }
}
