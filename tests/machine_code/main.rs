//! What the machine code shows of the built-in kernels, and of some narrow and grouped ones, with no GPU.

mod attention;
mod ladder;
mod listing;
mod packed;

use std::fmt::Display;

use anyhow::{Context, Result};
use cutlass_rs::config::{Arch, DataType, KernelSpec, Scaling, Schedule, Target};
use cutlass_rs::internal::{compiler, measure};
use cutlass_rs_build::{Artifact, Unit, map_in_parallel, run};
use cutlass_rs_emulator::{Emulator, isolate};
use cutlass_rs_spec::catalogue;
use cutlass_rs_support::{samples, spills};
use regex::Regex;

fn built_in(arch: Arch) -> Vec<KernelSpec> {
    [DataType::Bf16, DataType::F16].map(|element| catalogue::built_in(arch, element)).concat()
}

const NOT_BUILT_IN: &str = "
    sm90_cooperative_128x192x128_c1x2  e4m3 bf16 rcr blockwise
    sm90_pingpong_128x128x128_c2x1     i8   i32  rcr
    sm90_decode_64x16x512_c1x1         e4m3 bf16 rcr blockwise
    sm90_elastic_256x128x128_c1x1      e4m3 bf16 rcr scaled
    sm90_elastic_256x128x128_c1x1      bf16 bf16 rcr w_int8_g128_f32_zeros
    sm90_elastic_128x160x128_c1x1      bf16 bf16 rcr w_q4_k source
    sm100_elastic_256x192x128_c1x1     bf16 bf16 rcr w_int4_g128_f16_zeros gated
    sm100_2sm_256x128x128_c2x1         e4m3 bf16 rcr scaled source
    sm100_2sm_128x64x128_c2x1_swapped  i8   f16  rcr scaled
    sm100_1sm_128x64x128_c1x1_swapped  e5m2 f16  rcr mx
    sm100_2sm_256x256x256_c2x1         e2m1 e2m1 rcr nvfp4 gated
    sm100_elastic_256x128x128_c1x1     e4m3*e2m1 bf16 rcr mx

    sm90_pingpong_128x128x64_c1x2        bf16 bf16 rcr grouped
    sm90_pingpong_64x16x512_c1x1_swapped e4m3 bf16 rcr blockwise grouped
    sm100_2sm_256x128x128_c2x1           e4m3 e4m3 rcr blockwise gated grouped
    sm100_2sm_256x256x256_c2x1           e2m1 e4m3 rcr nvfp4 gated grouped
";

fn examined(arch: Arch) -> Vec<KernelSpec> {
    let others = samples::kernels(NOT_BUILT_IN).into_iter();
    built_in(arch).into_iter().chain(others.filter(|spec| spec.arch() == arch)).collect()
}

fn compile(specs: &[KernelSpec], target: Target) -> Result<Vec<(KernelSpec, Unit)>> {
    let units = compiler()?.gather(specs, target)?;
    let unit_of =
        |spec| units.iter().find(|unit| unit.index_of(spec).is_some()).context("not compiled");
    specs.iter().map(|spec| Ok((*spec, unit_of(spec)?.clone()))).collect()
}

fn ptx(spec: &KernelSpec, unit: &Unit) -> Result<String> {
    isolate(&String::from_utf8(unit.read(Artifact::Ptx)?)?, &spec.to_string())
}

fn sass(spec: &impl Display, unit: &Unit) -> Result<String> {
    let mut cuobjdump = compiler()?.nvcc().tool("cuobjdump");
    cuobjdump.args(["--dump-sass", "--function", &spec.to_string()]);
    let sass = run(cuobjdump.arg(unit.path(Artifact::Cubin)))?;
    // A descriptor is an aligned pair of registers. `hinted_destination` says when ptxas forgets that.
    assert!(!Regex::new(r"\bdesc\[UR\d*[13579]\]")?.is_match(&sass), "{spec} has an illegal copy");
    Ok(sass)
}

fn inspect(spec: &KernelSpec, unit: &Unit, target: Target) -> Result<()> {
    let sass = sass(spec, unit)?;
    let (config, resources, features) = (spec.config(), spec.resources(), spec.features());
    let multicasts =
        config.cluster.blocks() > config.schedule.blocks_per_tile() || features.chooses_tile;
    let kind = match spec.signature().a {
        DataType::E2m1 => 'O',
        DataType::E4m3 | DataType::E5m2 => 'Q',
        DataType::I8 | DataType::I4 => 'I',
        DataType::B1And | DataType::B1Xor => 'B',
        _ => 'H',
    };
    // Thor's `mma.sync` takes FP8, and converts it to f16.
    let warp_kind = if kind == 'Q' && target == Target::Sm110 { 'H' } else { kind };
    let has_micro_scales = matches!(spec.signature().scaling, Scaling::Nvfp4 | Scaling::Mx);
    let is_blockwise = spec.signature().scaling == Scaling::Blockwise;
    for (instruction, expected) in [
        ("UTMALDG", features.uses_tma),
        ("UTMASTG", !config.direct_store),
        (&format!(" {warp_kind}MMA"), spec.arch().has_only_mma_sync()),
        ("MMA.SF", spec.arch() == Arch::Sm120),
        (
            "LDGSTS",
            is_blockwise || features.shares_sms || (!features.uses_tma && config.load_bytes >= 4),
        ),
        (&format!("{kind}GMMA"), spec.arch() == Arch::Sm90),
        (&format!("UTC{kind}MMA"), spec.arch() == Arch::Sm100),
        (&format!("UTC{kind}MMA.2CTA"), config.schedule == Schedule::TwoSm),
        ("UTCCP", has_micro_scales && spec.arch() == Arch::Sm100),
        ("UTMALDG.3D.MULTICAST", multicasts),
        ("USETMAXREG", resources.register_split.is_some()),
        // The wait for the previous kernel, without which a dependent launch is a race.
        ("ACQBULK", target.abilities().has_dependent_launch),
        // The calls of a debug build.
        ("CALL.ABS", false),
    ] {
        assert_eq!(sass.contains(instruction), expected, "{instruction} in {spec}");
    }
    match spills::known_limit(spec) {
        Some(limit) => assert!(spills::measure(unit, spec)? <= limit, "{spec} spills more"),
        None => assert!(!sass.contains(" STL") && !sass.contains(" LDL"), "{spec} spills"),
    }
    if let Some((producer, consumer)) = resources.register_split {
        for share in [producer, consumer].map(|share| format!(" {share:#x} ;")) {
            let sets_it = |line: &str| line.contains("USETMAXREG") && line.contains(&share);
            assert!(sass.lines().any(sets_it), "no setmaxnreg{share} in {spec}");
        }
    }

    let measured = measure(unit, spec)?.context("not in its unit")?;
    let predicted = (resources.threads, spec.stages(), resources.shared_bytes);
    assert_eq!((measured.threads, measured.stages, measured.shared_bytes), predicted, "{spec}");
    let same_params = ptx(spec, unit)?.contains(&format!("_param_0[{}]", measured.params_bytes));
    assert!(same_params, "the host and the device disagree on the size of {spec}'s parameters");
    Ok(())
}

fn inspect_all(specs: &[KernelSpec], target: Target) -> Result<()> {
    compile(specs, target)?.iter().try_for_each(|(spec, unit)| inspect(spec, unit, target))
}

#[test]
fn hopper_kernels_are_what_they_claim() -> Result<()> {
    inspect_all(&examined(Arch::Sm90), Target::Sm90a)
}

#[test]
fn b200_kernels_are_what_they_claim() -> Result<()> {
    inspect_all(&examined(Arch::Sm100), Target::Sm100a)
}

#[test]
fn the_reference_kernels_compile_for_b300() -> Result<()> {
    inspect_all(&catalogue::REFERENCE, Target::Sm103a)
}

#[test]
fn sm80_kernels_compile_for_ampere_and_consumer_blackwell() -> Result<()> {
    let specs = catalogue::built_in(Arch::Sm80, DataType::Bf16);
    [Target::Sm80, Target::Sm120].into_iter().try_for_each(|target| inspect_all(&specs, target))
}

/// CUTLASS's is slow to compile, so there is one of it.
const BLOCK_SCALED: &str = "
    sm120_blockscaled_128x128x256_c1x1  e2m1 bf16 rcr nvfp4 source
    sm120_streaming_32x16x1024_c1x1     e2m1 e4m3 rcr nvfp4 gated
    sm120_streaming_64x32x512_c1x1      e2m1 f32  rcr mx
    sm120_streaming_32x16x256_c1x1      e4m3 bf16 rcr mx grouped
";

#[test]
fn consumer_blackwell_applies_scales_in_its_tensor_cores() -> Result<()> {
    let specs = samples::kernels(BLOCK_SCALED);
    [Target::Sm120a, Target::Sm121a].into_iter().try_for_each(|target| inspect_all(&specs, target))
}

const NARROW: &str = "
    sm80_streaming_64x16x256_c1x1           bf16 bf16 rcr w_int4_g128_f16_zeros
    sm80_streaming_128x64x128_c1x1          f16  f16  rcr w_mxfp4 gated grouped
    sm80_streaming_64x16x256_c1x1_align2    f16  f16  rcr w_int4_g128_f16_zeros
    sm80_streaming_32x16x256_c1x1           i8   bf16 rcr scaled
    sm80_streaming_128x128x128_c1x1         i8   bf16 rcr scaled grouped
    sm80_streaming_128x128x128_c1x1         e4m3 bf16 rcr scaled
    sm80_streaming_32x16x512_c1x1_align1    e4m3 bf16 rcr blockwise gated
    sm80_streaming_128x64x128_c1x1          e4m3 bf16 rcr blockwise grouped
";

#[test]
fn each_target_multiplies_narrow_types_with_its_own_instruction() -> Result<()> {
    let portable = Target::ALL.iter().filter(|target| target.arch() != Arch::Sm120);
    portable.copied().try_for_each(|target| {
        // Other targets take FP8 to their own tensor cores.
        let has_fp8 = target.arch() == Arch::Sm80 && target.abilities().has_fp8_mma;
        let mut specs = samples::kernels(NARROW);
        specs.retain(|spec| has_fp8 || spec.signature().a != DataType::E4m3);
        inspect_all(&specs, target)
    })
}

#[test]
fn blackwell_kernels_lower_to_hopper_and_assemble() -> Result<()> {
    let emulator = Emulator::new(compiler()?.nvcc())?;
    let mut kernels = compile(&examined(Arch::Sm100), Target::Sm100a)?;
    kernels.extend(compile(&samples::kernels(BLOCK_SCALED), Target::Sm120a)?);
    for cubin in map_in_parallel(&kernels, |(spec, unit)| {
        emulator.assemble(&ptx(spec, unit)?, spec.config().stream_k)
    }) {
        assert!(cubin?.starts_with(b"\x7fELF"));
    }
    Ok(())
}

#[test]
fn an_ignored_setmaxnreg_or_a_serialized_wgmma_fails_the_build() -> Result<()> {
    let (spec, unit) = compile(&built_in(Arch::Sm90), Target::Sm90a)?
        .into_iter()
        .find(|(spec, _)| spec.resources().register_split.is_some())
        .context("none")?;
    let real = ptx(&spec, &unit)?;
    let call_between_wgmmas = real
        .replace(".address_size 64", ".address_size 64\n.extern .func (.param .b32 r) vprintf(.param .b64 a, .param .b64 b);")
        .replace("wgmma.commit_group", "{ .reg .b32 r; call (r), vprintf, (0, 0); } wgmma.commit_group");
    let no_launch_bounds = real.replace(".maxntid", "//").replace(".minnctapersm", "//");
    for (ptx, warning) in [(call_between_wgmmas, "serialized"), (no_launch_bounds, "ignored")] {
        let folder = tempfile::tempdir()?;
        std::fs::write(folder.path().join(Artifact::Ptx.file_name()), ptx)?;
        let error =
            compiler()?.nvcc().assemble(folder.path(), Target::Sm90a).unwrap_err().to_string();
        assert!(error.contains("far slower") && error.contains(warning), "{error}");
    }
    Ok(())
}
