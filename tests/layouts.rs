//! The layouts that a kernel reports, against those that CUTLASS gives its mainloop.

use std::fmt::Write;
use std::fs;
use std::process::Command;

use anyhow::{Context, Result};
use cutlass_rs::config::{Arch, KernelSpec, Schedule};
use cutlass_rs::cute::SwizzledLayout;
use cutlass_rs::internal::compiler;
use cutlass_rs_build::run;
use cutlass_rs_spec::Instantiation;
use cutlass_rs_support::samples;

/// A line for each operand of each kernel, in CuTe's notation.
fn printed_by_cutlass(specs: &[KernelSpec]) -> Result<String> {
    let mut program = String::from(
        "#ifndef __CUDA_ARCH__\n#define CUTE_SM90_EXTENDED_MMA_SHAPES_ENABLED\n\
         #include \"cutlass_rs/common/host_unit.h\"\n\
         #include \"cutlass_rs/gemm/sm90/dense.h\"\n#include \"cutlass_rs/gemm/sm100/dense.h\"\n\
         #include \"cutlass_rs/gemm/sm120/dense.h\"\n\
         template <class Mainloop> void show() {\n\
           cute::print(typename Mainloop::SmemLayoutA{}), puts(\"\");\n\
           cute::print(typename Mainloop::SmemLayoutB{}), puts(\"\");\n\
         }\nint main() {\n",
    );
    for spec in specs {
        let mainloop = match spec.arch() {
            Arch::Sm90 => format!("cutlass_rs::StockMainloop<{spec}_spec, cutlass::arch::Sm90>"),
            Arch::Sm120 => format!("cutlass_rs::Sm120Collectives<{spec}_spec>::Mainloop"),
            _ => format!("{spec}_spec::Scaling::Mainloop<{spec}_spec>"),
        };
        program.insert_str(program.find("template <").context("no start")?, &spec.cpp_definition());
        writeln!(program, "show<{mainloop}>();")?;
    }
    let folder = tempfile::tempdir()?;
    fs::write(folder.path().join("layouts.cu"), program + "}\n#endif\n")?;
    let includes = [
        concat!(env!("CARGO_MANIFEST_DIR"), "/cpp"),
        concat!(env!("OUT_DIR"), "/cxxbridge/include"),
    ];
    let mut nvcc = compiler()?.nvcc().command();
    nvcc.args(["-std=c++17", "--expt-relaxed-constexpr", "--cudart=none", "--cudadevrt=none"]);
    nvcc.args(includes.map(|folder| format!("-I{folder}")))
        .arg("-I")
        .arg(compiler()?.cutlass_include());
    run(nvcc.args(["--no-device-link", "layouts.cu", "-o", "layouts"]).current_dir(&folder))?;
    Ok(run(&mut Command::new(folder.path().join("layouts")))?)
}

#[test]
fn every_element_is_where_cutlass_puts_it() -> Result<()> {
    let mut specs = samples::accepted();
    specs.retain(|spec| {
        !spec.signature().grouped
            && spec.features().uses_tma
            && !spec.features().chooses_tile
            && spec.config().schedule != Schedule::Decode
    });
    let printed = printed_by_cutlass(&specs)?;
    let mut lines = printed.lines();
    for spec in specs {
        let ours = spec.shared_layouts().context("it has none")?;
        let in_template = if spec.config().swapped { [ours.b, ours.a] } else { [ours.a, ours.b] };
        for ours in in_template {
            let theirs: SwizzledLayout = lines.next().context("too few lines")?.parse()?;
            assert!(ours.offsets().eq(theirs.offsets()), "{spec} reports {ours}, and has {theirs}");
        }
    }
    Ok(())
}

#[test]
fn a_swapped_kernel_reports_the_callers_operands() {
    let (signature, config) = samples::parse("sm90_decode_64x16x256_c1x1_s5 bf16 bf16 rcr")[0];
    let layouts = KernelSpec::expect(signature, config).shared_layouts().unwrap();
    assert_eq!(layouts.a.to_string(), "Sw<3,3,3> o _0 o (16,(64,4),5):(64,(1,1024),4096)");
    assert_eq!(layouts.b.to_string(), "Sw<3,3,3> o _0 o (64,(64,4),5):(64,(1,4096),16384)");
}
