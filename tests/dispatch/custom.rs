//! A user's C++: what reaches it, and how its mistakes come back.

use cutlass_rs::config::{Arch, Sm80, Target, Tile};
use cutlass_rs::custom::{CustomKernel, Parameters, Source};
use cutlass_rs::{Error, Gemm, MatMut, MatRef, Result, half::bf16};

use crate::recorder::{assert_refused, buffer, context, journal};

#[allow(dead_code, reason = "only its source is used")]
#[path = "../../examples/grid_sync.rs"]
mod grid_sync;

/// Its grid shows what it was given.
const ECHO: &str = "\u{feff}struct Kernel {\r
  static constexpr int kThreads = 32, kSharedBytes = kBytes;\r
  const Element* data;\r
  int64_t count;\r
  float factor;\r
  bool is_on;\r
  dim3 grid() const { return dim3(uintptr_t(data), count * -factor, is_on + size(Cluster{})); }\r
  __device__ void run(char*) const {}\r
};\r
static_assert(kLeast == INT64_MIN && kMost == UINT64_MAX && kThird == 1.0f / 3 && kFlag);\r
static_assert(kTiny == 5e-324 && kEnd < -1e308 && kNan != kNan && sizeof(kThird) + sizeof(kBytes) == 8);\r
// The last line ends in \\";

type Echo = CustomKernel<(*const bf16, i64, f32, bool)>;

fn echo(shared_bytes: usize) -> Source {
    Source::new("a \"b\"\n#error.cu", ECHO)
        .alias::<bf16>("Element")
        .constant("kBytes", shared_bytes)
        .constant("kLeast", i64::MIN)
        .constant("kMost", u64::MAX)
        .constant("kThird", 1.0f32 / 3.0)
        .constant("kTiny", 5e-324)
        .constant("kEnd", f64::NEG_INFINITY)
        .constant("kNan", f32::NAN)
        .constant("kFlag", true)
}

fn compile<P: Parameters>(source: &Source) -> Result<()> {
    CustomKernel::<P>::builder().precompile(source, Target::Sm90a, tempfile::tempdir().unwrap())
}

#[test]
fn a_precompiled_kernel_gets_its_constants_arguments_and_cluster() -> Result<()> {
    let (folder, gpu, other) = (tempfile::tempdir().unwrap(), context(90), context(90));
    let builder = Echo::builder().cluster(2, 3).precompiled(folder.path()).forbid_compiling();
    builder.precompile(&echo(1024), Target::Sm90a, &folder)?;
    // SAFETY: the host code only does arithmetic, and this driver runs no kernel.
    unsafe {
        let kernel = builder.clone().build(&echo(1024), &gpu)?;
        journal();
        kernel.launch((&buffer(&gpu, 512), -6, 1.5, true), &gpu.default_stream())?;
        assert_eq!(journal().last().unwrap(), "launch 512,9,7 on 0 cluster 2,3,1");

        assert_refused(
            kernel.launch((&buffer(&other, 512), -6, 1.5, true), &gpu.default_stream()),
            "argument 0 belongs to one CudaContext, on device 90, and the stream to another, on device 90",
        );
        assert_refused(
            kernel.launch((&buffer(&gpu, 512), -2, 1.0, true), &gpu.default_stream()),
            "a grid of [512, 2, 7] blocks cannot be launched: it must be whole 2x3 clusters, with at \
             most 65535 blocks along y and z",
        );
        let edited = builder.build(&echo(2048), &gpu);
        assert!(matches!(edited, Err(Error::KernelUnavailable { .. })), "{edited:?}");
    }
    Ok(())
}

/// The driver holds two blocks on each of 132 SMs, or 22 clusters of six.
#[test]
fn a_cooperative_grid_must_be_resident() -> Result<()> {
    let gpu = context(90);
    for (builder, limit, (x, y), launched) in [
        (Echo::builder(), 264, (88, 3), "launch 88,3,1 on 0 cooperative"),
        (Echo::builder().cluster(2, 3), 132, (2, 9), "launch 2,9,6 on 0 cooperative cluster 2,3,1"),
    ] {
        // SAFETY: the host code only does arithmetic, and this driver runs no kernel.
        unsafe {
            let kernel = builder.cooperative().dependent_launch(true).build(&echo(1024), &gpu)?;
            let launch = |x, y: i64| {
                kernel.launch((&buffer(&gpu, x), y, -1.0, false), &gpu.default_stream())
            };
            assert_eq!(kernel.resident_blocks(), limit);
            launch(x, y)?;
            assert_eq!(journal().last().unwrap(), launched);
            let refusal = launch(x, y + 3).unwrap_err();
            assert!(
                matches!(refusal, Error::GridNotResident { limit: has, .. } if has == limit),
                "{refusal}"
            );
            assert!(!journal().iter().any(|line| line.starts_with("launch")));
        }
    }
    Ok(())
}

#[test]
fn the_toolchain_compiles_a_barrier_for_the_whole_grid() -> Result<()> {
    let builder = grid_sync::Normalize::builder().cooperative();
    builder.precompile(&grid_sync::source(), Target::Sm90a, tempfile::tempdir().unwrap())
}

#[test]
fn what_the_device_lacks_is_named() {
    // SAFETY: the host code only does arithmetic.
    let build = |builder: cutlass_rs::Builder<Echo>, bytes| unsafe {
        builder.build(&echo(bytes), &context(90))
    };
    assert_refused(
        build(Echo::builder().requires(Arch::Sm100), 0),
        "an sm100 kernel cannot run on Recorder, which has compute capability 9.0",
    );
    assert_refused(
        build(Echo::builder().cluster(0, 1), 0),
        "a cluster has 1 to 16 blocks, and 0x1 does not",
    );
    assert_refused(
        build(Echo::builder(), 300_000),
        "the kernel needs 300000 bytes of shared memory, and Recorder has 232448 for a block",
    );
}

#[test]
fn names_and_sizes_are_checked_before_compiling() {
    for name in ["", "2x", "x = 1; int y", "é"] {
        let refusal = compile::<()>(&Source::new("a.cu", "").constant(name, 1));
        assert!(matches!(refusal, Err(Error::NotAnIdentifier { .. })), "{name}");
    }
    let refusal = compile::<()>(&Source::new("a.cu", " ".repeat(Source::MAX_BYTES + 1)));
    assert!(matches!(refusal, Err(Error::SourceTooLong { .. })));
}

const START: &str = "struct Start {
  static constexpr int kThreads = 32, kSharedBytes = 0;
  dim3 grid() const { return 1; }
};";

fn refusal<P: Parameters>(text: &str) -> String {
    compile::<P>(&Source::new("start.cuh", START).file("mine.cu", text)).unwrap_err().to_string()
}

#[test]
fn an_error_points_at_the_users_line() {
    assert_eq!(
        refusal::<()>(
            "struct Kernel : Start {\r\n  __device__ void run(char*) const {\r\n    typo();\r\n  }\r\n};"
        ),
        "mine.cu:3: identifier \"typo\" is undefined\n    typo();"
    );
}

#[test]
fn an_error_inside_cute_points_at_the_line_that_led_to_it() {
    let message = refusal::<()>(
        "using namespace cute;
         struct Kernel : Start {
           __device__ void run(char*) const {
             tile_to_shape(Layout<Shape<_8, _8>>{}, Shape<_12, _8>{});
           }
         };",
    );
    assert!(message.starts_with("mine.cu:4: static assertion failed"), "{message}");
    assert!(message.len() < 300 && message.ends_with("Shape<_12, _8>{});"), "{message}");
}

#[test]
fn a_source_must_match_its_parameters() {
    let kernel = "struct Kernel {
      static constexpr int kThreads = 32, kSharedBytes = 0;
      float* data;
      int size;
      dim3 grid() const { return size; }
      __device__ void run(char*) const {}
    };";
    for (message, cause) in [
        (refusal::<(*mut f32, i64)>(kernel), "narrowing"),
        (refusal::<(*mut f32,)>(kernel), "more members than Rust has parameters"),
    ] {
        assert!(message.starts_with("mine.cu: ") && message.contains(cause), "{message}");
    }
}

#[test]
fn an_epilogue_is_launched_with_its_product() -> Result<()> {
    let source = Source::new(
        "e.cu",
        "__device__ float epilogue(float x, int, int, const float* y) { return *y; }",
    );
    let builder = Gemm::builder::<bf16>()
        .config::<Sm80<Tile<64, 64, 32>>>()
        .custom_epilogue::<(*const f32,)>();
    let (gpu, other) = (context(80), context(80));
    let (x, mut y) = (buffer(&gpu, 1 << 30), buffer(&gpu, 1 << 50));
    // SAFETY: the source has no host code.
    let gemm = unsafe { builder.build(&source, &gpu) }?;
    let x = MatRef::row_major(&x, 128, 64)?;
    let mut launch = |owner| {
        let scalar = buffer(owner, 64);
        // SAFETY: this driver runs no kernel.
        unsafe { gemm.matmul(x, x.t(), MatMut::row_major(&mut y, 128, 128)?, (&scalar,)) }
            .launch(&gpu.default_stream())
    };
    launch(&gpu)?;
    assert_eq!(journal().last().unwrap(), "launch 4,1,1 on 0");
    assert!(launch(&other).unwrap_err().to_string().starts_with("argument 0 belongs to one"));
    Ok(())
}
