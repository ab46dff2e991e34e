//! The C++ that instantiates a spec. Only numbers and fixed words go into it.

use crate::resources::{consumers_per_tile, epilogue_tile, epilogue_warps_along_n, warp_tile};
use crate::{Arch, DataType, KernelSpec, Order, Schedule};

impl KernelSpec {
    /// The start of the kernel's file. Kernels with the same prelude can share a file.
    #[doc(hidden)]
    pub fn cpp_prelude(&self) -> String {
        // CuTe declares the other widths of wgmma only on request, as they are slow to parse.
        let usual_width = matches!(self.config().tile.n, 8 | 16 | 32 | 64 | 96 | 128 | 192 | 256);
        let extended = self.arch() == Arch::Sm90 && !usual_width;
        let define = if extended { "#define CUTE_SM90_EXTENDED_MMA_SHAPES_ENABLED\n" } else { "" };
        format!("{define}#include \"cutlass_rs/{}.h\"\n", family(self).0.to_lowercase())
    }

    /// Defines a C++ type that has the kernel's name.
    #[doc(hidden)]
    pub fn cpp_definition(&self) -> String {
        let (signature, (family, members)) = (self.template_signature(), family(self));
        format!(
            "struct {self}_spec {{
  using ElementA = {a};
  using ElementB = {b};
  using ElementC = {c};
  using ElementD = {d};
  using LayoutA = {a_layout};
  using LayoutB = {b_layout};
  using LayoutD = {d_layout};
  static constexpr int kStages = {stages};{members}
}};
using {self} = cutlass_rs::{family}<{self}_spec>;
",
            a = element(signature.a),
            b = element(signature.b),
            c = if signature.source { element(signature.d) } else { "void" },
            d = element(signature.d),
            a_layout = layout(signature.a_order),
            b_layout = layout(signature.b_order),
            d_layout = layout(signature.d_order),
            stages = self.stages(),
        )
    }
}

/// The class template, and the members that only it needs.
fn family(spec: &KernelSpec) -> (&'static str, String) {
    let dense = |arch, mainloop, epilogue| {
        ("Dense", tile_and_cluster(spec) + &dense(spec, arch, mainloop, epilogue))
    };
    match spec.config().schedule {
        Schedule::Multistage => ("Multistage", multistage(spec)),
        Schedule::Decode => {
            let consumers = consumers_per_tile(spec);
            (
                "Decode",
                format!(
                    "{}\n  static constexpr int kConsumers = {consumers};",
                    tile_and_cluster(spec)
                ),
            )
        }
        Schedule::WarpSpecialized => dense("Sm90", "", ""),
        Schedule::Pingpong => dense("Sm90", "Pingpong", ""),
        Schedule::Cooperative => dense("Sm90", "Cooperative", "Cooperative"),
        Schedule::OneSm => dense("Sm100", "1SmSm100", "1Sm"),
        Schedule::TwoSm => dense("Sm100", "2SmSm100", "2Sm"),
    }
}

fn tile_and_cluster(spec: &KernelSpec) -> String {
    let (tile, cluster) = (spec.config().tile, spec.config().cluster);
    let shape = |m, n, k| format!("cute::Shape<cute::Int<{m}>, cute::Int<{n}>, cute::Int<{k}>>");
    format!(
        "\n  using Tile = {};\n  using Cluster = {};",
        shape(tile.m, tile.n, tile.k),
        shape(cluster.m, cluster.n, 1)
    )
}

/// `mainloop` and `epilogue` end the names of CUTLASS's schedule tags.
fn dense(spec: &KernelSpec, arch: &str, mainloop: &str, epilogue: &str) -> String {
    let (config, is_sm100) = (spec.config(), spec.arch() == Arch::Sm100);
    let epilogue = match config.direct_store {
        true => format!("NoSmemWarpSpecialized{}", if is_sm100 { epilogue } else { "" }),
        false => format!("TmaWarpSpecialized{epilogue}"),
    };
    let subtile = if is_sm100 && !config.direct_store {
        let ((rows, columns), warps_n) = (epilogue_tile(spec), epilogue_warps_along_n(spec));
        format!("cutlass_rs::Sm100EpilogueTile<{rows}, {columns}, {}, {warps_n}>", config.tile.n)
    } else {
        "cutlass::epilogue::collective::EpilogueTileAuto".to_owned()
    };
    format!(
        "
  using Arch = cutlass::arch::{arch};
  using MainloopSchedule = cutlass::gemm::KernelTmaWarpSpecialized{mainloop};
  using EpilogueSchedule = cutlass::epilogue::{epilogue};
  using EpilogueTile = {subtile};
  using Scheduler = {scheduler};
  static constexpr bool kDirectStore = {direct};
  static constexpr bool kPrefetches = {prefetches};",
        scheduler = if config.stream_k { "cutlass::gemm::StreamKScheduler" } else { "void" },
        direct = config.direct_store,
        prefetches = spec.prefetches(),
    )
}

fn multistage(spec: &KernelSpec) -> String {
    let (config, signature, (warp_m, warp_n)) = (spec.config(), spec.signature(), warp_tile(spec));
    let (class, instruction, accumulator) = match signature.a {
        DataType::F16 | DataType::Bf16 => ("TensorOp", "16, 8, 16", "float"),
        DataType::Tf32 => ("TensorOp", "16, 8, 8", "float"),
        DataType::F32 => ("Simt", "1, 1, 1", "float"),
        DataType::F64 => ("TensorOp", "8, 8, 4", "double"),
    };
    format!(
        "
  using Accumulator = {accumulator};
  using OpClass = cutlass::arch::OpClass{class};
  using BlockShape = cutlass::gemm::GemmShape<{m}, {n}, {k}>;
  using WarpShape = cutlass::gemm::GemmShape<{warp_m}, {warp_n}, {k}>;
  using InstructionShape = cutlass::gemm::GemmShape<{instruction}>;
  static constexpr int kLoadElements = {load};
  static constexpr int kStoreElements = {store};",
        m = config.tile.m,
        n = config.tile.n,
        k = config.tile.k,
        load = config.load_bytes / signature.a.bytes(),
        store = if config.direct_store { 1 } else { 16 / signature.d.bytes() },
    )
}

fn element(data_type: DataType) -> &'static str {
    match data_type {
        DataType::F16 => "cutlass::half_t",
        DataType::Bf16 => "cutlass::bfloat16_t",
        // Given `float`, the tensor-core builders have TMA round it to tf32.
        DataType::Tf32 | DataType::F32 => "float",
        DataType::F64 => "double",
    }
}

fn layout(order: Order) -> &'static str {
    match order {
        Order::RowMajor => "cutlass::layout::RowMajor",
        Order::ColMajor => "cutlass::layout::ColumnMajor",
    }
}
