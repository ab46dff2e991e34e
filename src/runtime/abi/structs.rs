//! The plain structs that cross to C++. cxx generates the C++ definitions from these.
//!
//! Precompiled kernels depend on their layout. An operation's arguments grow only as [`super`] says,
//! and changing any other struct needs a new manifest format.

use cudarc::driver::{DeviceRepr, ValidAsZeroBits};
pub(crate) use ffi::{
    Activation, Blocks, Constant, CustomArguments, Decomposition, Driver, Elastic, Groups, Launch,
    Matrix, OutputScales, Problem, ProductArguments, QuantizerArguments, Report, Scratch, Traits,
    Vector, VectorElement, Vectors,
};

#[cxx::bridge(namespace = "cutlass_rs")]
mod ffi {
    /// Numbers that both languages need.
    #[repr(i32)]
    enum Constant {
        /// A gated weight has this many gate rows, then as many up rows, and so on.
        GateRun = 8,
        /// The most problems in the parameters of one setup kernel.
        ListedProblems = 12,
        /// The rows of a blockwise block, and of a tile of NVFP4 or MX scales.
        ScaleRows = 128,
        /// The most blocks that measure a whole tensor, each of which stores its largest number.
        Maxima = 1024,
        /// The start of the scratch memory, which holds its lock.
        ScratchLockBytes = 128,
    }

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
    #[derive(Clone, Copy, Debug, Default)]
    struct Blocks {
        address: u64,
        row_stride: i32,
        group_stride: i32,
    }

    /// Those of an NVFP4 D.
    #[derive(Clone, Copy, Debug, Default)]
    struct OutputScales {
        blocks: Blocks,
        /// Where to store `tensor_scale`.
        tensor: u64,
        tensor_scale: f32,
        /// D's first row among those of `blocks`.
        first_row: i32,
    }

    #[derive(Default)]
    enum Activation {
        #[default]
        Identity,
        Relu,
        Gelu,
        GeluTanh,
        Silu,
        /// Only in a gated product, with `Problem::swiglu_limit`.
        ClampedSwiglu,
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
        /// The host address of `count` listed `Problem`s, from number `first` on.
        listed: usize,
        first: i32,
        count: i32,
    }

    /// What a setup kernel found in the experts' offsets.
    #[derive(Clone, Copy, Debug, Default)]
    struct Report {
        /// Unless this is zero, the other fields describe the first bad offset.
        is_bad: i32,
        index: i32,
        value: i32,
        rows: i32,
    }

    /// The context's memory for partial sums, and a number that no other launch has.
    #[derive(Clone, Copy, Default)]
    struct Scratch {
        address: u64,
        ticket: u64,
    }

    /// The rest of an elastic kernel's tiling.
    #[derive(Clone, Copy, Default)]
    struct Elastic {
        /// Blocks of a cluster that take different rows of the weights, and share their tokens.
        cluster_rows: i32,
        /// Those that take different tokens, and share their weights.
        cluster_tokens: i32,
        /// They may lie over the epilogue's buffers, if no block has a second tile.
        stages: i32,
        /// Whether the consumers take turns at whole tiles, instead of sharing each.
        is_pingpong: bool,
    }

    /// What is multiplied, as the template sees it: any swap of the operands has been applied.
    #[derive(Clone, Copy, Default)]
    struct Problem {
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
        alpha: f64,
        beta: f64,
        activation: Activation,
        /// How many of a gated B's last gates and ups only pad their runs, and have no place in D.
        padded_outputs: u8,
        /// How many of B's first columns are the previous expert's, and have no place in D.
        lead: u8,
        /// The rows that each expert takes of B's blockwise scales: its own, and any padding.
        expert_scale_rows: i32,
        swiglu_limit: f32,
        /// The host address of the words that a custom epilogue takes, or zero.
        custom: usize,
        output_scales: OutputScales,
    }

    /// One call of a product: its problem, and how the kernel is to run it.
    #[derive(Clone, Copy, Default)]
    struct ProductArguments {
        problem: Problem,
        groups: Groups,
        workspace: u64,
        raster_along_m: bool,
        decomposition: Decomposition,
        swizzle: i32,
        splits: i32,
        /// How many rows of its tile a block takes.
        block_rows: i32,
        /// Steps along K whose weights a block pulls into L2 before it waits for the previous kernel.
        prefetch_steps: i32,
        sm_count: i32,
        max_active_clusters: i32,
        /// How many columns of its tile a block takes.
        block_columns: i32,
        elastic: Elastic,
        scratch: Scratch,
    }

    /// One pass of a quantizer.
    #[derive(Default)]
    struct QuantizerArguments {
        input: Matrix,
        values: Matrix,
        /// Where the scales along each row go.
        blocks: Blocks,
        /// Where each row's scale goes, or the tensor's.
        scales: u64,
        /// Room for `Constant::Maxima` numbers.
        maxima: u64,
        rows: i32,
        columns: i32,
        /// The tensor's scale, or zero if it is measured.
        fixed_scale: f32,
    }

    /// One call of a user's kernel.
    struct CustomArguments {
        /// Each argument is in the low bytes of a word.
        words: [u64; 12],
    }

    /// What CUTLASS's host code would ask of the driver.
    #[derive(Clone, Copy, Debug)]
    struct Driver {
        /// The address of `cuTensorMapEncodeTiled`.
        encode_tiled: usize,
        version: i32,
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

impl Constant {
    pub const fn get(self) -> usize {
        self.repr as usize
    }
}

impl Launch {
    pub const EMPTY: Self =
        Self { params: [0; _], grid: [0; _], driver_error: 0, clear_address: 0, clear_bytes: 0 };
}

// SAFETY: it is four integers, with no padding.
unsafe impl DeviceRepr for Report {}
// SAFETY: as for `DeviceRepr`.
unsafe impl ValidAsZeroBits for Report {}
