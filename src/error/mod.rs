//! Every way in which the crate refuses.

mod operand;
mod tuning;

use std::path::PathBuf;

use cudarc::driver::DriverError;
pub use cutlass_rs_build::Error as ToolchainError;
use cutlass_rs_spec::{
    Arch, ClusterShape, ComputeCapability, KernelSpec, Target, Violation, WeightFormat,
};
use cutlass_rs_weights::{ConfigError, Error as CheckpointError, SliceError};
pub use operand::Operand;
pub use tuning::TuningError;

/// The result of anything in this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a view, a `build` or a `launch` was refused. A refused launch has enqueued no kernel.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what its fields are")]
pub enum Error {
    /// A configuration made at run time breaks a rule.
    #[error(transparent)]
    Config(#[from] Violation),

    /// The device is of no architecture that the crate has kernels for.
    #[error(
        "{device} has compute capability {capability}; kernels exist for 8.x, 9.0, 10.0, 10.3, 11.0 and 12.x"
    )]
    #[non_exhaustive]
    UnsupportedDevice { device: String, capability: ComputeCapability },

    /// The driver is too old for the kernels. Each version is CUDA's major and minor.
    #[error(
        "the NVIDIA driver supports CUDA {}.{}, and these kernels need {}.{}. Upgrade the driver, or \
         compile them with a toolkit that it supports, 12.8 or later, by setting CUDA_HOME",
        has.0, has.1, needs.0, needs.1
    )]
    #[non_exhaustive]
    DriverTooOld { has: (u32, u32), needs: (u32, u32) },

    /// No kernel for the device, or the target, has these types.
    #[error("{device} cannot run this product: {cause}")]
    #[non_exhaustive]
    UnsupportedTypes { device: String, cause: String },

    /// The configuration is for another architecture than the device's, or the target's.
    #[error("an {arch} kernel cannot run on {device}, which has compute capability {capability}")]
    #[non_exhaustive]
    WrongArchitecture { arch: Arch, device: String, capability: ComputeCapability },

    /// A product was restricted to a target whose kernels the device cannot all run.
    #[doc(hidden)]
    #[error("{device} cannot stand in for {target}, because it cannot run all of its kernels")]
    #[non_exhaustive]
    CannotStandIn { device: String, target: Target },

    /// No part of the device has room for one of the kernel's clusters.
    #[error(
        "{device} cannot schedule a cluster of {}x{} blocks with {shared_bytes} bytes of shared \
         memory each; use a smaller cluster",
        cluster.m, cluster.n
    )]
    #[non_exhaustive]
    ClusterTooLarge { device: String, cluster: ClusterShape, shared_bytes: u32 },

    /// The kernel is neither built in nor precompiled, and cannot be compiled now.
    #[error(
        "{kernel} is needed for {target} (compute capability {}), and {}. Build with \
         CUDA_COMPUTE_CAP={} and the type's Cargo feature if it is in the catalogue, or precompile \
         it and set CUTLASS_RS_KERNELS to the folder. It was not compiled now: {reason}",
        target.compute_capability(), existing(built_for), target.compute_capability()
    )]
    #[non_exhaustive]
    KernelUnavailable { kernel: String, target: Target, built_for: Vec<Target>, reason: String },

    /// The kernel comes from a folder that was precompiled before such calls were possible.
    #[error(
        "{kernel} was precompiled by an earlier version of cutlass-rs, and cannot take {feature}. \
         Precompile it again"
    )]
    #[non_exhaustive]
    KernelTooOld { kernel: String, feature: &'static str },

    /// A kernel could not be compiled, or a stored one could not be read.
    #[error(transparent)]
    Toolchain(#[from] ToolchainError),

    /// A custom kernel's blocks would need more shared memory than the device has.
    #[error(
        "the kernel needs {shared_bytes} bytes of shared memory, and {device} has {limit} for a block"
    )]
    #[non_exhaustive]
    SharedMemoryTooLarge { device: String, shared_bytes: u32, limit: u32 },

    /// The kernel would need a grid that no GPU launches.
    #[error(
        "a grid of {grid:?} blocks cannot be launched: it must be whole {}x{} clusters, with at most \
         {limit} blocks along y and z",
        cluster.m, cluster.n
    )]
    #[non_exhaustive]
    BadGrid { grid: [u32; 3], cluster: ClusterShape, limit: u32 },

    /// A cooperative kernel's blocks would wait for others that cannot start.
    #[error(
        "a cooperative launch needs all of its {blocks} blocks to be resident at once, and this GPU \
         holds {limit} of them; see resident_blocks"
    )]
    #[non_exhaustive]
    GridNotResident { blocks: u64, limit: u32 },

    /// No GPU has a cluster of this shape.
    #[error("a cluster has 1 to {limit} blocks, and {}x{} does not", cluster.m, cluster.n)]
    #[non_exhaustive]
    BadCluster { cluster: ClusterShape, limit: u32 },

    /// A [`Source`](crate::custom::Source) does not compile. `code` is the text of the `line`. There is
    /// no line if the source does not match its parameters, or if the assembler refused it.
    #[error("{file}{}: {message}{}", line.map_or(String::new(), |line| format!(":{line}")), quoted(code))]
    #[non_exhaustive]
    Cpp { file: String, line: Option<usize>, message: String, code: String },

    /// The name of a constant or of a type is not one that C++ allows.
    #[error(
        "{name:?} is not a C++ identifier, which is letters, digits and '_', and starts with no digit"
    )]
    #[non_exhaustive]
    NotAnIdentifier { name: String },

    /// A [`Source`](crate::custom::Source) is longer than its limit.
    #[error("the source has {bytes} bytes, and can have at most {limit}")]
    #[non_exhaustive]
    SourceTooLong { bytes: usize, limit: usize },

    /// The system's loader refused a kernel's host code.
    #[error("{} could not be loaded: {cause}", path.display())]
    #[non_exhaustive]
    Load { path: PathBuf, cause: String },

    /// A matrix does not fit in its buffer.
    #[error("{matrix} needs a buffer of {needs} elements, and this one has {has}")]
    #[non_exhaustive]
    BufferTooShort { matrix: String, has: usize, needs: u128 },

    /// cudarc multiplied a buffer's length into bytes without a check, and allocated far too few.
    #[error(
        "a buffer has {elements} elements of {element_bytes} bytes, which overflows a usize, so it was \
         not allocated at that length"
    )]
    #[non_exhaustive]
    LengthOverflow { elements: usize, element_bytes: usize },

    /// A view of such a buffer reaches beyond the memory that was allocated.
    #[error(
        "{operand} is a view of {needs} bytes, and only {has} of them are allocated; its CudaSlice's \
         length may have overflowed"
    )]
    #[non_exhaustive]
    NotAllocated { operand: Operand, has: usize, needs: usize },

    /// A submatrix reaches outside its matrix.
    #[error("{dimension} {start}..{end} are not within the matrix's {extent}")]
    #[non_exhaustive]
    OutOfBounds { dimension: &'static str, start: usize, end: usize, extent: usize },

    /// Two of an output's elements would be at one address.
    #[error("{matrix} overlaps itself, so it cannot be an output")]
    #[non_exhaustive]
    SelfOverlap { matrix: String },

    /// The operands' shapes do not make a product.
    #[error("{operand} has {has} {dimension}, and needs {needs} to match {other}")]
    #[non_exhaustive]
    ShapeMismatch {
        operand: Operand,
        dimension: &'static str,
        has: usize,
        needs: usize,
        other: Operand,
    },

    /// A size is not the only one that would do.
    #[error("{operand} has {has} {what}, and needs {needs}")]
    #[non_exhaustive]
    WrongSize { operand: Operand, what: &'static str, has: usize, needs: usize },

    /// A size does not divide into the runs of a gated weight, or into bytes.
    #[error("{operand} has {has} {what}, and needs a multiple of {needs}")]
    #[non_exhaustive]
    NotAMultiple { operand: Operand, what: &'static str, has: usize, needs: usize },

    /// A quantized matrix has the wrong number of scales.
    #[error("a {rows}x{cols} matrix of this format needs {needs} scales, and has {has}")]
    #[non_exhaustive]
    WrongScales { rows: usize, cols: usize, has: usize, needs: String },

    /// The caller's NVFP4 or MX values end where a kernel would go on reading.
    #[error(
        "rows of {cols} numbers in this format must be padded with zeros to {needs}, the last one too"
    )]
    #[non_exhaustive]
    UnpaddedRows { cols: usize, needs: usize },

    /// A slice of a quantized matrix would part a block or a tile of scales, or an expert's.
    #[error(
        "this matrix's scales can be cut only every {step} {dimension}s, and not at {dimension} {at}"
    )]
    #[non_exhaustive]
    CutInsideScales { dimension: &'static str, at: usize, step: usize },

    /// The tensor cores find a row of tiles of scales from the number of columns.
    #[error(
        "a view of NVFP4 or MX keeps all of its columns, as its scales lie in tiles; slice the \
         Checkpoint before you upload it"
    )]
    #[non_exhaustive]
    TiledColumns {},

    /// Blockwise weights are interleaved and the product is not gated, or the reverse.
    #[error(
        "B's blockwise scales do not suit this Gemm: weights from Checkpoint::interleave need a \
         gated one, and a gated one needs a Quantized"
    )]
    #[non_exhaustive]
    ScalesDoNotSuitGating {},

    /// B's blockwise scales start afresh at other columns than its experts do.
    #[error(
        "B's blockwise scales start afresh every {has} columns, and this call needs that every {needs}. \
         Each expert needs blocks of its own, as from Checkpoint::stack or a batch, and such weights \
         suit only those experts"
    )]
    #[non_exhaustive]
    ScalesDoNotSuitExperts { has: usize, needs: usize },

    /// A fixed scale is one that nothing can be divided by.
    #[error("a scale must be finite and at least {least:e}, and {scale:e} is not")]
    #[non_exhaustive]
    BadScale { scale: f32, least: f32 },

    /// The clamped SwiGLU has no range to clamp to.
    #[error("the SwiGLU's limit must be positive, and is {has}")]
    #[non_exhaustive]
    BadSwigluLimit { has: f32 },

    /// An address or a stride is not one that the kernel can use.
    #[error("{operand}'s {what} is {has} bytes, and this kernel needs a multiple of {needs} bytes")]
    #[non_exhaustive]
    Misaligned { operand: Operand, what: &'static str, has: u64, needs: u64 },

    /// A size is beyond what the kernel can index.
    #[error("{operand} has {has} {what}, and this kernel takes at most {limit}")]
    #[non_exhaustive]
    TooLarge { operand: Operand, what: &'static str, has: u128, limit: u64 },

    /// Memory that the kernel writes is also another operand.
    #[error("{written} overlaps {other} in memory{}", sharing(*written, *other))]
    #[non_exhaustive]
    Aliased { written: Operand, other: Operand },

    /// A buffer belongs to another context than the stream.
    #[error(
        "{operand} belongs to one CudaContext, on device {has}, and the stream to another, on device {needs}"
    )]
    #[non_exhaustive]
    WrongContext { operand: Operand, has: usize, needs: usize },

    /// The stream belongs to another context than the `Gemm` or the `Quantizer`.
    #[error(
        "the stream belongs to a context on device {has}, and the kernels were loaded into another, on device {needs}"
    )]
    #[non_exhaustive]
    WrongStream { has: usize, needs: usize },

    /// The workspace is missing or too small.
    #[error("the workspace has {has} bytes, and this call needs {needs}; see workspace_bytes")]
    #[non_exhaustive]
    WorkspaceTooSmall { has: usize, needs: usize },

    /// K was to be split by a kernel that cannot do so.
    #[error(
        "{kernel} cannot split K as asked; that needs a fixed configuration: StreamK, or for Split::Ways a decode, elastic or streaming one"
    )]
    #[non_exhaustive]
    CannotSplit { kernel: KernelSpec },

    /// There are too few offsets to describe an expert.
    #[error("E experts need E + 1 offsets, and E is at least 1, so {has} is too few")]
    #[non_exhaustive]
    NoExperts { has: usize },

    /// A kernel found an offset that is out of order or out of range, and so computed nothing.
    #[error(
        "offset {index} is {value}, and must lie between the one before it, or 0, and A's {rows} rows"
    )]
    #[non_exhaustive]
    BadOffset { index: usize, value: i32, rows: usize },

    /// One problem of a list, or one weight of a stack, was refused, and with it all the others.
    #[error("problem {index}: {cause}")]
    #[non_exhaustive]
    InProblem { index: usize, cause: Box<Error> },

    /// A tuning could not be saved, read or used.
    #[error(transparent)]
    Tuning(#[from] TuningError),

    /// The CUDA driver reported a failure.
    #[error(transparent)]
    Driver(#[from] DriverError),

    /// A checkpoint's narrow weights are damaged or unsupported.
    #[error(transparent)]
    Checkpoint(#[from] CheckpointError),

    /// They cannot be sliced as asked.
    #[error(transparent)]
    Slice(#[from] SliceError),

    /// A packed weight is not in the format that the product was built for.
    #[error("B is {has}, and this product was built for {needs}; see Builder::weight_format")]
    #[non_exhaustive]
    WrongWeightFormat { has: WeightFormat, needs: WeightFormat },

    /// A weight is not in the format, or of the type, that its layer takes.
    #[error("the weight is {has}, and {needs} is needed")]
    #[non_exhaustive]
    WrongFormat { has: String, needs: String },

    /// Only the packer rounds a matrix as it loads it.
    #[error("a matrix that is yet to be rounded can only be packed; use a weight-only format")]
    #[non_exhaustive]
    NotStored {},

    /// A scale that is measured over all the rows would make each depend on the others.
    #[error(
        "with batch_invariant or a norm, an NVFP4 layer needs its activations' scale; see Weight::with_input_scale"
    )]
    #[non_exhaustive]
    NoInputScale {},

    /// A layer's norm writes what the layer does not read.
    #[error("the norm was not built for this layer's format, {layer}; see Builder::feeding")]
    #[non_exhaustive]
    NormForOtherFormat { layer: String },

    /// A model's configuration is damaged, or cannot be honoured.
    #[error(transparent)]
    ModelConfig(#[from] ConfigError),

    /// A listed problem has no workspace of its own to reorder A in.
    #[error("B has act-order, which a list of problems cannot take; use experts, or a Gemm")]
    #[non_exhaustive]
    ActOrderInList {},

    /// There is nothing to pack.
    #[error("a weight needs at least one expert, one row and one column")]
    #[non_exhaustive]
    EmptyWeight {},

    /// The parts of a layer cannot be put together.
    #[error("a part's {what} is {has}, and must be {needs} like that of those before it")]
    #[non_exhaustive]
    PartsDiffer { what: &'static str, has: String, needs: String },

    /// One order of A's columns cannot serve all of a matrix's rows.
    #[error("the parts have different g_idx, so they cannot share a matrix; pack them apart")]
    #[non_exhaustive]
    ActOrdersDiffer {},

    /// An interleaved layer has no rows to spare between its own.
    #[error("an interleaved layer can only be stacked; concatenate the gates and the ups first")]
    #[non_exhaustive]
    AlreadyInterleaved {},

    /// A gated product was given a packed weight with no gates and ups.
    #[error("a gated product needs a weight from Layer::interleave, or Layer::assume_interleaved")]
    #[non_exhaustive]
    NotInterleaved {},

    /// No kernel has such groups.
    #[error("a group has 32, 64 or 128 columns, not {has}")]
    #[non_exhaustive]
    BadGroupSize { has: usize },

    /// No attention kernel has such heads.
    #[error("a head's size must be a multiple of {step} from {step} to {limit}, and is {has}")]
    #[non_exhaustive]
    BadHeadSize { has: usize, step: usize, limit: usize },

    /// A router cannot send a token to this many experts.
    #[error("top_k must be from 1 to {limit}, and is {has}")]
    #[non_exhaustive]
    BadTopK { has: usize, limit: usize },

    /// The queries reach an append only with their rotation.
    #[error(
        "an append that normalizes must also have a rotary; for no rotation, give it tables of no columns"
    )]
    #[non_exhaustive]
    NormWithoutRotary {},

    /// One of the numbers of attention or of a norm is out of its range.
    #[error("{what} must be {needs}, and is {has}")]
    #[non_exhaustive]
    BadParameter { what: &'static str, has: f32, needs: &'static str },

    /// A kernel found an offset, a length or a page number that is out of order or out of range.
    #[error(
        "entry {index} of {operand} is {value}. It must be from 0 to {limit}, and offsets cannot fall"
    )]
    #[non_exhaustive]
    BadIndex { operand: Operand, index: usize, value: i32, limit: i32 },
}

fn sharing(written: Operand, other: Operand) -> &'static str {
    let is_of_d = [written, other].contains(&Operand::D);
    if is_of_d { "; only C may share memory with D, and only exactly" } else { "" }
}

fn quoted(code: &str) -> String {
    if code.is_empty() { String::new() } else { format!("\n    {code}") }
}

fn existing(targets: &[Target]) -> String {
    let names: Vec<_> = targets.iter().map(Target::to_string).collect();
    match names.as_slice() {
        [] => "is neither built in nor precompiled".to_owned(),
        names => format!("exists only for {}", names.join(" and ")),
    }
}
