//! The C++ that instantiates a spec. Only numbers and fixed words go into it.

use crate::resources::{epilogue_tile, epilogue_warps_along_n};
use crate::{Arch, DataType, KernelSpec, Order, Schedule};

impl KernelSpec {
    /// The start of the kernel's file. Kernels with the same prelude can share a file.
    #[doc(hidden)]
    pub fn cpp_prelude(&self) -> &'static str {
        // CuTe declares the other widths of wgmma only on request, as they are slow to parse.
        let usual_width = matches!(self.config().tile.n, 8 | 16 | 32 | 64 | 96 | 128 | 192 | 256);
        if self.arch() == Arch::Sm90 && !usual_width {
            "#define CUTE_SM90_EXTENDED_MMA_SHAPES_ENABLED\n#include \"cutlass_rs/dense.h\"\n"
        } else {
            "#include \"cutlass_rs/dense.h\"\n"
        }
    }

    /// Defines a C++ type that has the kernel's name.
    #[doc(hidden)]
    pub fn cpp_definition(&self) -> String {
        dense(self)
    }
}

fn dense(spec: &KernelSpec) -> String {
    let (config, signature) = (spec.config(), spec.template_signature());
    let (arch, mainloop, epilogue) = match config.schedule {
        Schedule::WarpSpecialized => ("Sm90", "", ""),
        Schedule::Pingpong => ("Sm90", "Pingpong", ""),
        Schedule::Cooperative => ("Sm90", "Cooperative", "Cooperative"),
        Schedule::OneSm => ("Sm100", "1SmSm100", "1Sm"),
        Schedule::TwoSm => ("Sm100", "2SmSm100", "2Sm"),
    };
    let subtile = match (spec.arch(), epilogue_tile(spec)) {
        (Arch::Sm90, _) => "cutlass::epilogue::collective::EpilogueTileAuto".to_owned(),
        (Arch::Sm100, (rows, columns)) => {
            let warps_n = epilogue_warps_along_n(spec);
            format!(
                "cutlass_rs::Sm100EpilogueTile<{rows}, {columns}, {}, {warps_n}>",
                config.tile.n
            )
        }
    };
    format!(
        "struct {spec}_spec {{
  using Arch = cutlass::arch::{arch};
  using ElementA = {a};
  using ElementB = {b};
  using ElementC = {c};
  using ElementD = {d};
  using LayoutA = {a_layout};
  using LayoutB = {b_layout};
  using LayoutD = {d_layout};
  using Tile = {tile};
  using Cluster = {cluster};
  using MainloopSchedule = cutlass::gemm::KernelTmaWarpSpecialized{mainloop};
  using EpilogueSchedule = cutlass::epilogue::TmaWarpSpecialized{epilogue};
  using EpilogueTile = {subtile};
  using Scheduler = {scheduler};
  static constexpr int kStages = {stages};
}};
using {spec} = cutlass_rs::Dense<{spec}_spec>;
",
        a = element(signature.a),
        b = element(signature.b),
        c = if signature.source { element(signature.d) } else { "void" },
        d = element(signature.d),
        a_layout = layout(signature.a_order),
        b_layout = layout(signature.b_order),
        d_layout = layout(signature.d_order),
        tile = shape([config.tile.m, config.tile.n, config.tile.k]),
        cluster = shape([config.cluster.m, config.cluster.n, 1]),
        scheduler = if config.stream_k { "cutlass::gemm::StreamKScheduler" } else { "void" },
        stages = spec.stages(),
    )
}

fn element(data_type: DataType) -> &'static str {
    match data_type {
        DataType::F16 => "cutlass::half_t",
        DataType::Bf16 => "cutlass::bfloat16_t",
        // Given `float`, the tensor-core builders have TMA round it to tf32.
        DataType::Tf32 | DataType::F32 => "float",
    }
}

fn layout(order: Order) -> &'static str {
    match order {
        Order::RowMajor => "cutlass::layout::RowMajor",
        Order::ColMajor => "cutlass::layout::ColumnMajor",
    }
}

fn shape([m, n, k]: [u32; 3]) -> String {
    format!("cute::Shape<cute::Int<{m}>, cute::Int<{n}>, cute::Int<{k}>>")
}
