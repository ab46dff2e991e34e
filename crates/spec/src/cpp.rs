//! The C++ that instantiates a spec. Only numbers and fixed words go into it.

use std::fmt::Display;

use crate::resources::{
    consumers_per_tile, epilogue_tile, epilogue_warps_along_n, promotion_buffers, warp_tile,
};
use crate::{
    Arch, DataType, Instantiation, KernelSpec, Order, Scaling, Schedule, SetupSpec, Signature,
};

impl Instantiation for KernelSpec {
    fn cpp_prelude(&self) -> String {
        // CuTe declares the other widths of wgmma only on request, as they are slow to parse.
        let is_usual = |width| matches!(width, 8 | 16 | 32 | 64 | 96 | 128 | 192 | 256);
        let config = self.config();
        let stores_halves = !config.swapped && !self.signature().grouped;
        let is_extended = self.arch() == Arch::Sm90
            && !(is_usual(config.tile.n) && (!stores_halves || is_usual(self.stored_columns())));
        let define =
            if is_extended { "#define CUTE_SM90_EXTENDED_MMA_SHAPES_ENABLED\n" } else { "" };
        format!("{define}#include \"cutlass_rs/{}.h\"\n", family(self).header)
    }

    fn cpp_definition(&self) -> String {
        let family = family(self);
        let members = [common(self), (family.members)(self)].concat().concat();
        let class = family.class;
        format!(
            "struct {self}_spec {{\n{members}}};\nusing {self} = cutlass_rs::{class}<{self}_spec>;\n"
        )
    }
}

impl KernelSpec {
    /// Defines `name` as this kernel with a user's function in its epilogue.
    #[doc(hidden)]
    pub fn cpp_with_elementwise(&self, name: &str, elementwise: &str) -> String {
        format!(
            "{}struct {name}_spec : {self}_spec {{\n{}}};\nusing {name} = cutlass_rs::{}<{name}_spec>;\n",
            self.cpp_definition(),
            alias("Elementwise", elementwise),
            family(self).class
        )
    }
}

struct Family {
    header: &'static str,
    class: &'static str,
    /// Those that only this family needs.
    members: fn(&KernelSpec) -> Vec<String>,
}

fn family(spec: &KernelSpec) -> Family {
    let is_grouped = spec.signature().grouped;
    match (spec.arch(), spec.config().schedule) {
        (Arch::Sm90, _) if is_grouped => {
            Family { header: "gemm/sm90/grouped", class: "GroupedSm90", members: grouped_sm90 }
        }
        (Arch::Sm100, _) if is_grouped => {
            Family { header: "gemm/sm100/grouped", class: "GroupedSm100", members: grouped_sm100 }
        }
        (Arch::Sm80, _) => {
            Family { header: "gemm/portable/multistage", class: "Multistage", members: multistage }
        }
        (_, Schedule::Decode) => {
            Family { header: "gemm/sm90/decode", class: "Decode", members: decode }
        }
        (Arch::Sm90, _) => {
            Family { header: "gemm/sm90/dense", class: "DenseSm90", members: dense_sm90 }
        }
        (Arch::Sm100, _) => {
            Family { header: "gemm/sm100/dense", class: "DenseSm100", members: dense_sm100 }
        }
    }
}

pub(crate) fn alias(name: &str, target: impl Display) -> String {
    format!("  using {name} = {target};\n")
}

pub(crate) fn constant(name: &str, value: impl Display) -> String {
    format!("  static constexpr auto {name} = {value};\n")
}

fn shape(extents: &[u32]) -> String {
    let extents: Vec<_> = extents.iter().map(|extent| format!("cute::Int<{extent}>")).collect();
    format!("cute::Shape<{}>", extents.join(", "))
}

fn common(spec: &KernelSpec) -> Vec<String> {
    let signature = spec.template_signature();
    let stages = vec![constant("kStages", spec.stages())];
    [operands(signature), stages, fusion(signature, spec.config().swapped)].concat()
}

/// Here and in [`fusion`], the signature is the template's.
pub(crate) fn operands(signature: Signature) -> Vec<String> {
    let layout = |order| match order {
        Order::RowMajor => "cutlass::layout::RowMajor",
        Order::ColMajor => "cutlass::layout::ColumnMajor",
    };
    let accumulator = match signature.a {
        DataType::I8 => DataType::I32,
        DataType::F64 => DataType::F64,
        _ => DataType::F32,
    };
    vec![
        alias("ElementA", signature.a.cpp()),
        alias("ElementB", signature.b.cpp()),
        alias("ElementC", if signature.source { signature.d.cpp() } else { "void" }),
        alias("ElementD", signature.d.cpp()),
        alias("Accumulator", accumulator.cpp()),
        alias("LayoutA", layout(signature.a_order)),
        alias("LayoutB", layout(signature.b_order)),
        alias("LayoutD", layout(signature.d_order)),
    ]
}

pub(crate) fn fusion(signature: Signature, swapped: bool) -> Vec<String> {
    vec![
        alias("Elementwise", "cutlass_rs::NoElementwise"),
        constant("kSwapped", swapped),
        constant("kGated", signature.gated),
        constant("kScaled", signature.scaling.has_row_scales()),
        constant("kPreciseActivation", matches!(signature.a, DataType::F32 | DataType::F64)),
    ]
}

fn tile_and_cluster(spec: &KernelSpec) -> Vec<String> {
    let (tile, cluster) = (spec.config().tile, spec.config().cluster);
    vec![
        alias("Tile", shape(&[tile.m, tile.n, tile.k])),
        alias("Cluster", shape(&[cluster.m, cluster.n, 1])),
    ]
}

fn consumers(spec: &KernelSpec) -> Vec<String> {
    vec![
        constant("kConsumers", consumers_per_tile(spec)),
        constant("kBlockwise", spec.is_blockwise()),
        constant("kPromotionBuffers", promotion_buffers(spec)),
    ]
}

fn decode(spec: &KernelSpec) -> Vec<String> {
    [tile_and_cluster(spec), consumers(spec)].concat()
}

fn schedule_tag(is_array: bool, ending: &str) -> String {
    let array = if is_array { "PtrArray" } else { "" };
    format!("cutlass::gemm::Kernel{array}TmaWarpSpecialized{ending}")
}

/// `mainloop` ends the name of CUTLASS's schedule tag, and `epilogue` is the whole of one.
fn dense(spec: &KernelSpec, mainloop: &str, epilogue: &str) -> Vec<String> {
    let config = spec.config();
    let members = vec![
        alias("MainloopSchedule", schedule_tag(spec.signature().grouped, mainloop)),
        alias("EpilogueSchedule", format!("cutlass::epilogue::{epilogue}")),
        alias(
            "Scheduler",
            if config.stream_k { "cutlass::gemm::StreamKScheduler" } else { "void" },
        ),
        constant("kDirectStore", config.direct_store),
    ];
    [tile_and_cluster(spec), members].concat()
}

fn sm90_mainloop(spec: &KernelSpec) -> String {
    let schedule = match spec.config().schedule {
        Schedule::Pingpong => "Pingpong",
        Schedule::Cooperative => "Cooperative",
        _ => "",
    };
    // Accurate accumulation keeps this mainloop's loads, and replaces its multiplication.
    let fp8 = if spec.signature().a.is_fp8() { "FP8FastAccum" } else { "" };
    format!("{schedule}{fp8}")
}

fn dense_sm90(spec: &KernelSpec) -> Vec<String> {
    let epilogue = match spec.config().schedule {
        _ if spec.config().direct_store => "NoSmemWarpSpecialized",
        Schedule::Cooperative => "TmaWarpSpecializedCooperative",
        _ => "TmaWarpSpecialized",
    };
    let dense = dense(spec, &sm90_mainloop(spec), epilogue);
    let members = vec![
        constant("kPrefetches", spec.prefetches()),
        constant("kIsPersistent", spec.config().schedule.is_persistent()),
    ];
    [dense, consumers(spec), members].concat()
}

fn dense_sm100(spec: &KernelSpec) -> Vec<String> {
    let (config, signature) = (spec.config(), spec.signature());
    let blocks = config.schedule.blocks_per_tile();
    let (scaling, mainloop) = match (signature.scaling, signature.a) {
        (Scaling::Unscaled | Scaling::Rows, _) => ("WithoutBlockScales", format!("{blocks}Sm")),
        (Scaling::Blockwise, _) => ("Blockwise", format!("Blockwise{blocks}Sm")),
        (Scaling::Nvfp4, _) => ("Microscaled<cutlass::nv_float4_t>", format!("{blocks}SmNvf4")),
        (Scaling::Mx, DataType::E2m1) => {
            ("Microscaled<cutlass::mx_float4_t>", format!("{blocks}SmMxf4"))
        }
        (Scaling::Mx, _) => ("Microscaled<cutlass::mx_float8_t>", format!("{blocks}SmMxf8f6f4")),
    };
    let ((rows, columns), warps_n) = (epilogue_tile(spec), epilogue_warps_along_n(spec));
    let subtile =
        format!("cutlass_rs::Sm100EpilogueTile<{rows}, {columns}, {}, {warps_n}>", config.tile.n);
    let dense = dense(spec, &format!("{mainloop}Sm100"), &format!("TmaWarpSpecialized{blocks}Sm"));
    let members = vec![
        alias("EpilogueTile", subtile),
        alias("Scaling", format!("cutlass_rs::{scaling}")),
        constant("kIsPaired", blocks == 2),
    ];
    [dense, members].concat()
}

fn grouped_sm90(spec: &KernelSpec) -> Vec<String> {
    let schedules = vec![
        alias("MainloopSchedule", schedule_tag(true, &sm90_mainloop(spec))),
        alias("DenseSchedule", schedule_tag(false, &sm90_mainloop(spec))),
    ];
    [tile_and_cluster(spec), consumers(spec), schedules, SetupSpec::of(spec).scale_members()]
        .concat()
}

fn grouped_sm100(spec: &KernelSpec) -> Vec<String> {
    [dense_sm100(spec), SetupSpec::of(spec).scale_members()].concat()
}

fn multistage(spec: &KernelSpec) -> Vec<String> {
    let (config, input, (warp_m, warp_n)) = (spec.config(), spec.signature().a, warp_tile(spec));
    let shape = |[m, n, k]: [u32; 3]| format!("cutlass::gemm::GemmShape<{m}, {n}, {k}>");
    let (class, instruction) = match input {
        DataType::Tf32 => ("TensorOp", [16, 8, 8]),
        DataType::F32 => ("Simt", [1, 1, 1]),
        DataType::F64 => ("TensorOp", [8, 8, 4]),
        _ => ("TensorOp", [16, 8, 16]),
    };
    vec![
        alias("OpClass", format!("cutlass::arch::OpClass{class}")),
        alias("BlockShape", shape([config.tile.m, config.tile.n, config.tile.k])),
        alias("WarpShape", shape([warp_m, warp_n, config.tile.k])),
        alias("InstructionShape", shape(instruction)),
        constant("kLoadElements", config.load_bytes / input.bytes()),
    ]
}
