//! The plain structs that cross to C++. cxx generates the C++ definitions from these.
//!
//! Precompiled kernels depend on their layout. Changing one needs a new manifest format.

pub(crate) use ffi::{
    Activation, Arguments, Blocks, Decomposition, Groups, Launch, Matrix, Traits, Vector,
    VectorElement, Vectors,
};

#[cxx::bridge(namespace = "cutlass_rs")]
mod ffi {
    /// An operand in device memory. Strides count elements.
    #[derive(Clone, Copy, Default)]
    struct Matrix {
        address: u64,
        ld: i64,
        batch_stride: i64,
    }

    #[derive(Default)]
    enum VectorElement {
        #[default]
        F32,
        F16,
        Bf16,
        F64,
    }

    /// Numbers in device memory. An address of zero is none, and a stride of zero repeats one.
    #[derive(Clone, Copy, Default)]
    struct Vector {
        address: u64,
        stride_bytes: u8,
        element: VectorElement,
    }

    /// What the epilogue reads. Tokens are the caller's M and channels its N, whatever is swapped.
    #[derive(Clone, Copy, Default)]
    struct Vectors {
        token_scales: Vector,
        channel_scales: Vector,
        bias: Vector,
        alpha: Vector,
        output_scale: Vector,
    }

    /// An operand's scales along K. The strides count scales: between rows that have their own, and
    /// between groups along K. In the padded layout, a row is 128 rows of the operand.
    #[derive(Clone, Copy, Default)]
    struct Blocks {
        address: u64,
        row_stride: i32,
        group_stride: i32,
    }

    #[derive(Default)]
    enum Activation {
        #[default]
        Identity,
        Relu,
        Gelu,
        GeluTanh,
        Silu,
    }

    /// How a stream-K kernel divides K.
    #[derive(Default)]
    enum Decomposition {
        #[default]
        DataParallel,
        Heuristic,
        StreamK,
        SplitK,
    }

    /// Where the problems of a grouped product come from. There are `batch` of them in all.
    #[derive(Clone, Copy, Default)]
    struct Groups {
        /// The experts' offsets in device memory, or zero if the problems are listed.
        offsets: u64,
        /// Where to say which offset is bad, or zero.
        report: u64,
        /// The host address of the `Arguments` of `count` listed problems, from number `first` on.
        listed: usize,
        first: i32,
        count: i32,
    }

    /// One call, as the template sees it: any swap of the operands has been applied.
    #[derive(Clone, Copy, Default)]
    struct Arguments {
        m: i32,
        n: i32,
        k: i32,
        batch: i32,
        a: Matrix,
        b: Matrix,
        c: Matrix,
        d: Matrix,
        token_blocks: Blocks,
        channel_blocks: Blocks,
        vectors: Vectors,
        groups: Groups,
        alpha: f64,
        beta: f64,
        activation: Activation,
        raster_along_m: bool,
        decomposition: Decomposition,
        swizzle: i32,
        splits: i32,
        /// How many rows of its tile a decode block takes.
        block_rows: i32,
        /// Steps along K whose weights a block pulls into L2 before it waits for the previous kernel.
        prefetch_steps: i32,
        driver_version: i32,
        workspace: u64,
        sm_count: i32,
        max_active_clusters: i32,
        /// The address of the driver's `cuTensorMapEncodeTiled`.
        encode_tiled: usize,
        /// The host address of the values that a user's own code takes, each in a `u64`.
        custom: usize,
    }

    /// What a kernel needs enqueued for one call.
    #[repr(align(128))]
    struct Launch {
        /// The kernel's one parameter.
        params: [u8; 4096],
        grid: [u32; 3],
        /// Why a TMA descriptor could not be made, or zero.
        driver_error: u32,
        /// A range of the workspace to zero first.
        clear_address: u64,
        clear_bytes: usize,
    }

    /// What the C++ compiler made of a spec.
    #[derive(Clone, Copy, Debug)]
    struct Traits {
        threads: u32,
        shared_bytes: u32,
        stages: u32,
        params_bytes: u32,
    }
}

// If one of these fails, raise the manifest's format before you update it.
const _: () = assert!(
    size_of::<Arguments>() == 328 && size_of::<Launch>() == 4224 && size_of::<Traits>() == 16
);
