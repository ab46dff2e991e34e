//! What crosses to the kernels that pack narrow weights and gather columns for them. It has a header
//! of its own, so that a change here leaves the other kernels' cache alone.

use cutlass_rs_spec::packing;
pub(crate) use ffi::{
    Code, Destination, Encoding, Field, GatherArguments, Modes, Offset, PackArguments, Packing,
    Scale, Source,
};

#[cxx::bridge(namespace = "cutlass_rs::narrow")]
mod ffi {
    /// These three are as `narrow/packing.h` describes them.
    enum Code {
        U4,
        U8,
        E2m1,
        E4m3,
        E5m2,
    }

    enum Scale {
        None,
        F16,
        Bf16,
        F32,
        E8m0,
        E5m3,
        TwoLevel,
    }

    enum Offset {
        None,
        Zero,
        Minimum,
    }

    #[derive(Clone, Copy)]
    struct Packing {
        code: Code,
        scale: Scale,
        offset: Offset,
        group: u8,
    }

    /// This and the next three mirror a `Description` of `cutlass-rs-weights`.
    #[derive(Default)]
    enum Encoding {
        #[default]
        Absent,
        Unsigned,
        Int8,
        E2m1,
        E4m3,
        E5m2,
        E8m0,
        F16,
        Bf16,
        F32,
        GptqV1Zero,
        KQuantScale,
        KQuantMinimum,
    }

    #[derive(Clone, Copy, Default)]
    struct Modes {
        /// The base-2 logarithms of the inner modes' extents.
        shifts: [u16; 3],
        strides: [u16; 3],
        outer_stride: u64,
    }

    #[derive(Clone, Copy, Default)]
    struct Field {
        /// That of its tensor.
        address: u64,
        /// The bits from one matrix of a batch to the next.
        matrix_stride: u64,
        rows: Modes,
        columns: Modes,
        offset: u32,
        width: u8,
        encoding: Encoding,
    }

    /// If `code` is a 16-bit float, the kernel rounds it, and first writes `scale` and `zero`.
    #[derive(Clone, Copy, Default)]
    struct Source {
        code: Field,
        code_high: Field,
        zero: Field,
        scale: Field,
        second_scale: Field,
        minimum: Field,
        minimum_scale: Field,
        experts: u32,
        expert_rows: u32,
        expert_stride: u32,
        row_step: u32,
        columns: u32,
        first_row: u32,
        first_column: u32,
        group_size: u32,
        fixed_zero: u8,
        second_scale_divides: bool,
    }

    /// A packed weight that is all zeros where the source's rows will go, from their first expert on.
    #[derive(Clone, Copy)]
    struct Destination {
        records: u64,
        factors: u64,
        /// For each packed column, the source's. Zero if they are the same.
        order: u64,
        packing: Packing,
        /// Those of each expert.
        rows: u32,
        /// The source's row `r` goes to `(first_row + r) / 8 * run_stride + (first_row + r) % 8 + run_offset`.
        first_row: u32,
        run_stride: u32,
        run_offset: u32,
    }

    #[namespace = "cutlass_rs"]
    #[derive(Clone, Copy)]
    struct PackArguments {
        from: Source,
        to: Destination,
    }

    /// Copies rows of 16-bit numbers, with their columns in another order. Strides count elements.
    #[namespace = "cutlass_rs"]
    #[derive(Clone, Copy)]
    struct GatherArguments {
        from: u64,
        ld: i64,
        batch_stride: i64,
        /// Its rows follow one another, each padded to 8 columns.
        to: u64,
        /// Each expert's column of `from`, for each column of `to`.
        order: u64,
        /// Where the experts' rows begin. One expert needs none.
        offsets: u64,
        experts: i32,
        batch: i32,
        rows: i32,
        columns: i32,
    }
}

/// Converts an enum to the bridge's, whose variants have the same names.
macro_rules! mirror {
    ($($from:ty => $to:ident: $($variant:ident),+;)+) => {$(
        impl From<$from> for $to {
            fn from(value: $from) -> Self {
                match value {
                    $(<$from>::$variant => Self::$variant),+
                }
            }
        }
    )+};
}

mirror! {
    packing::Code => Code: U4, U8, E2m1, E4m3, E5m2;
    packing::Scale => Scale: None, F16, Bf16, F32, E8m0, E5m3, TwoLevel;
    packing::Offset => Offset: None, Zero, Minimum;
    cutlass_rs_weights::Encoding => Encoding: Absent, Unsigned, Int8, E2m1, E4m3, E5m2, E8m0, F16, Bf16,
        F32, GptqV1Zero, KQuantScale, KQuantMinimum;
}

impl From<packing::Packing> for Packing {
    fn from(packing::Packing { code, scale, group, offset }: packing::Packing) -> Self {
        Self { code: code.into(), scale: scale.into(), offset: offset.into(), group }
    }
}
