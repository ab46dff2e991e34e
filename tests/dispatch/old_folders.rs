//! Folders that an earlier version precompiled.
//!
//! A current kernel in the cache would win over these, so most are for GPUs that no other test
//! compiles for.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

use cutlass_rs::config::{KernelSpec, Target};
use cutlass_rs::custom::{CustomKernel, Source};
use cutlass_rs::float8::F8E4M3;
use cutlass_rs::half::{bf16, f16};
use cutlass_rs::quant::{Nvfp4, Quantized, Quantizer, Scaled};
use cutlass_rs::{
    Activation, Builder, Error, Gemm, GroupedGemm, MatMut, MatRef, RawBuffer, Result, Shape,
    ToolchainError,
};
use cutlass_rs_spec::SetupSpec;
use cutlass_rs_support::samples;

use crate::format1::{add_unit, calls, folder};
use crate::log::warnings;
use crate::recorder::{self, buffer, context, journal, vector};

const A: u64 = 1 << 30;
const D: u64 = 2 << 30;

fn fixed(config: &str) -> Builder<Gemm<f16>> {
    Gemm::builder::<f16>().runtime_config(config.parse().unwrap())
}

fn spec(config: &str) -> KernelSpec {
    fixed(config).kernels(Target::Sm110).unwrap()[0]
}

/// A catalogue that lacks some of today's kernels, and has one that today's lacks.
fn old_catalogue() -> [KernelSpec; 2] {
    ["sm80_multistage_64x64x32_s3", "sm80_multistage_128x128x32_align2"].map(spec)
}

fn automatic(folder: &Path) -> Result<Gemm<f16>> {
    Gemm::builder::<f16>().precompiled(folder).build(&context(110))
}

/// Launches a 64×64×64 product, and says whether a kernel of format 1 ran it.
fn runs_old_code(gemm: &Gemm<f16>, capability: usize) -> bool {
    let context = context(capability);
    let (a, mut d) = (buffer(&context, A), buffer(&context, D));
    let (x, y) =
        (MatRef::row_major(&a, 64, 64).unwrap(), MatMut::row_major(&mut d, 64, 64).unwrap());
    journal();
    gemm.matmul(x, x.t(), y).launch(&context.default_stream()).unwrap();
    !calls().is_empty()
}

#[test]
fn a_product_is_called_with_the_old_layout() -> Result<()> {
    let (builder, gpu) = (fixed("sm80_multistage_64x64x32").with_source(), context(110));
    let folder = folder(Target::Sm110, &builder.kernels(Target::Sm110)?);
    let gemm = builder.precompiled(folder.path()).forbid_compiling().build(&gpu)?;
    let (a, mut d, bias) = (buffer(&gpu, A), buffer(&gpu, D), vector::<bf16>(&gpu, 512, 24));
    let (x, w) = (MatRef::row_major(&a, 16, 40)?, MatRef::row_major(&a, 24, 40)?);
    let call = gemm.matmul(x, w.t(), MatMut::row_major(&mut d, 16, 24)?).alpha(0.5).accumulate(3);
    call.bias(&bias).activation(Activation::Gelu).launch(&gpu.default_stream())?;
    assert_eq!(
        calls(),
        [format!(
            "format1 m=16 n=24 k=40 batch=1 a.address={A} a.ld=40 b.address={A} c.address={D} \
             d.address={D} d.ld=24 token_blocks.address=4096 channel_blocks.address=4096 \
             vectors.bias.address=512 vectors.bias.element=2 alpha=0.5 beta=3 activation=2 \
             raster_along_m=1 swizzle=1 splits=1 block_rows=64 driver_version=13000 sm_count=132 \
             max_active_clusters=132 encode_tiled"
        )]
    );
    Ok(())
}

#[test]
fn a_quantizer_is_called_with_the_old_layout() -> Result<()> {
    let names = ["quantize_largest_bf16_e2m1", "quantize_nvfp4_bf16_e2m1"];
    let (folder, gpu) = (folder(Target::Sm110, &names), context(110));
    let builder = Quantizer::builder::<bf16, Nvfp4>().precompiled(folder.path());
    let (quantizer, stream) = (builder.forbid_compiling().build(&gpu)?, gpu.default_stream());
    let (input, mut output) = (buffer(&gpu, A), Quantized::zeros(&stream, 8, 96)?);
    let x = MatRef::row_major(&input, 8, 96)?;
    quantizer.quantize(x, &mut output).tensor_scale(0.25).launch(&stream)?;
    let [values, blocks, tensor_scale, maxima] = [0, 512, 1536, 1792].map(|at| (1 << 20) + at);
    assert_eq!(
        calls(),
        [format!(
            "format1 m=8 k=96 a.address={A} a.ld=96 d.address={values} d.ld=128 \
             token_blocks.address={blocks} token_blocks.row_stride=1024 \
             vectors.token_scales.address={tensor_scale} alpha=0.25 driver_version=13000 \
             workspace={maxima} encode_tiled"
        )]
    );
    Ok(())
}

#[test]
fn a_custom_kernel_keeps_its_name_and_gets_its_arguments() -> Result<()> {
    let text = "struct Kernel { static constexpr int kThreads = 32, kSharedBytes = 0; int n; \
                dim3 grid() const { return n; } __device__ void run(char*) const {} };";
    let folder = folder(Target::Sm110, &["custom_a_b7f0c5e4931d9dce72c9dc88383d52a0"]);
    let builder = CustomKernel::<(i32,)>::builder().precompiled(folder.path()).forbid_compiling();
    let gpu = context(110);
    // SAFETY: the host code only writes to the journal, and this driver runs no kernel.
    unsafe {
        builder.build(&Source::new("a.cu", text), &gpu)?.launch((77,), &gpu.default_stream())
    }?;
    assert_eq!(calls(), ["format1 driver_version=13000 encode_tiled custom=77"]);
    Ok(())
}

#[test]
fn an_automatic_gemm_uses_the_folders_catalogue_and_says_so() {
    let other_type = Gemm::builder::<bf16>().kernels(Target::Sm110).unwrap();
    let folder = folder(Target::Sm110, &[&old_catalogue()[..], &other_type].concat());
    let (gemm, logged) = warnings(|| automatic(folder.path()).unwrap());
    assert_eq!(Vec::from_iter(gemm.kernels()), old_catalogue());
    assert!(runs_old_code(&gemm, 110));
    let start = format!("{} was precompiled by another version", folder.path().display());
    assert!(matches!(&logged[..], [line] if line.starts_with(&start)), "{logged:?}");
}

#[test]
fn an_automatic_custom_epilogue_uses_the_folders_catalogue() {
    let source = Source::new("e.cu", "__device__ float epilogue(float x, int, int) { return x; }");
    let build = |folder: &Path| {
        let builder = Gemm::builder::<f16>().precompiled(folder).forbid_compiling();
        // SAFETY: the source has no host code.
        unsafe { builder.custom_epilogue::<()>().build(&source, &context(110)) }
    };
    // The same kernels with no custom epilogue do not serve.
    let refusal = build(folder(Target::Sm110, &old_catalogue()).path());
    let Err(Error::KernelUnavailable { kernel, .. }) = refusal else { panic!("{refusal:?}") };
    let (_, digest) = kernel.split_once("_custom_").unwrap();
    assert_eq!(digest, "83fc4dc7600132be7c183fa8244b8c0a", "as in the first release");
    let names = old_catalogue().map(|spec| format!("{spec}_custom_{digest}"));
    let gemm = build(folder(Target::Sm110, &names).path()).unwrap();
    assert_eq!(gemm.plan(Shape::new(64, 64, 64)).unwrap().kernel, old_catalogue()[0]);
}

#[test]
fn one_fixed_configuration_is_not_taken_for_a_catalogue() {
    let folder = folder(Target::Sm110, &old_catalogue()[..1]);
    let outcome =
        Gemm::builder::<f16>().precompiled(folder.path()).forbid_compiling().build(&context(110));
    assert!(matches!(outcome, Err(Error::KernelUnavailable { .. })), "{outcome:?}");
}

#[test]
fn nor_are_small_tiles_where_every_kernel_takes_every_alignment() -> Result<()> {
    let (dense, gpu) = (Gemm::builder::<Scaled<F8E4M3>>().forbid_compiling(), context(103));
    let grouped = dense.clone().grouped();
    let mut kernels = [dense.kernels(Target::Sm103a)?, grouped.kernels(Target::Sm103a)?].concat();
    kernels.retain(|spec| spec.config().swapped && spec.features().uses_tma);
    let mut names = Vec::from_iter(kernels.iter().map(KernelSpec::to_string));
    names.push(SetupSpec::of(kernels.last().unwrap()).to_string());
    let folder = folder(Target::Sm103a, &names);
    let outcome = grouped.precompiled(folder.path()).build(&gpu);
    assert!(matches!(outcome, Err(Error::KernelUnavailable { .. })), "{outcome:?}");
    let outcome = dense.precompiled(folder.path()).build(&gpu);
    assert!(matches!(outcome, Err(Error::KernelUnavailable { .. })), "{outcome:?}");
    Ok(())
}

/// A folder finds its kernels by name.
#[test]
fn the_first_releases_names_are_kept() {
    let names = samples::kernels(
        "sm90_decode_64x16x512_c1x1         e4m3 bf16 rcr blockwise gated
         sm90_cooperative_128x128x128_c2x1  e4m3 bf16 rcr scaled fast source
         sm100_2sm_256x256x256_c2x1         e2m1 bf16 rcr nvfp4",
    );
    let names = names.iter().map(KernelSpec::to_string).chain(grouped_names());
    assert_eq!(
        Vec::from_iter(names),
        [
            "sm90_decode_64x16x512_c1x1_s5_e4m3_e4m3_bf16_rcr_blockwise_gated",
            "sm90_cooperative_128x128x128_c2x1_s6_e4m3_e4m3_bf16_rcr_scaled_fast_source",
            "sm100_2sm_256x256x256_c2x1_s5_e2m1_e2m1_bf16_rcr_nvfp4",
            "sm100_1sm_128x64x64_c1x1_s9_direct_f16_f16_f16_rcr_grouped",
            "setup_sm100_f16_f16_f16_rcr_grouped"
        ]
    );
}

#[test]
fn a_cached_kernel_wins_over_an_old_one() -> Result<()> {
    let builder = crate::planning::portable();
    builder.clone().build(&context(80))?;
    let folder = folder(Target::Sm80, &builder.kernels(Target::Sm80)?);
    let builder = builder.precompiled(folder.path()).forbid_compiling();
    let (gemm, logged) = warnings(|| builder.build(&context(80)));
    assert!(!runs_old_code(&gemm?, 80));
    assert_eq!(logged, [""; 0]);
    Ok(())
}

#[test]
fn a_cached_catalogue_wins_over_an_old_one() -> Result<()> {
    let current = Vec::from_iter(Gemm::builder::<bf16>().build(&context(80))?.kernels());
    let folder = folder(Target::Sm80, &current[current.len() - 2..]);
    let builder = Gemm::builder::<bf16>().precompiled(folder.path()).forbid_compiling();
    let (gemm, logged) = warnings(|| builder.build(&context(80)));
    assert_eq!((Vec::from_iter(gemm?.kernels()), logged), (current, Vec::new()));
    Ok(())
}

/// Runs this same test again, with leave to install a toolchain and none at hand.
#[test]
fn looking_in_the_cache_installs_nothing() {
    const FOLDER: &str = "CUTLASS_RS_TEST_FOLDER";
    if let Some(folder) = env::var_os(FOLDER) {
        assert!(runs_old_code(&automatic(folder.as_ref()).unwrap(), 110));
        return;
    }
    let (folder, empty) = (folder(Target::Sm110, &old_catalogue()), tempfile::tempdir().unwrap());
    let mut child = Command::new(env::current_exe().unwrap());
    child.args(["--exact", "old_folders::looking_in_the_cache_installs_nothing"]).env_clear();
    child.env(recorder::COMPILED, &*recorder::PATH).env(FOLDER, folder.path());
    child.envs(["PATH", "HOME"].map(|variable| (variable, empty.path())));
    let output = child.env("CUTLASS_RS_INSTALL_NVCC", "1").output().unwrap();
    assert!(String::from_utf8_lossy(&output.stdout).contains("1 passed"), "{output:?}");
    assert_eq!(fs::read_dir(&empty).unwrap().count(), 0);
}

fn grouped(folder: &Path) -> Builder<GroupedGemm<f16>> {
    fixed("sm100_1sm_128x64x64").grouped().precompiled(folder).forbid_compiling()
}

/// The names of that product and of its setup kernel.
fn grouped_names() -> [String; 2] {
    let product = grouped(Path::new("")).kernels(Target::Sm103a).unwrap()[0];
    [product.to_string(), SetupSpec::of(&product).to_string()]
}

#[test]
fn listed_problems_are_given_in_the_old_layout() -> Result<()> {
    let (folder, gpu) = (folder(Target::Sm103a, &grouped_names()), context(103));
    let (gemm, input) = (grouped(folder.path()).build(&gpu)?, buffer(&gpu, A));
    assert_eq!(gemm.workspace_bytes(Shape::new(0, 0, 0).batched(14))?, 14 * 128);
    let mut outputs: Vec<RawBuffer<f16>> =
        (0..14).map(|index| buffer(&gpu, D + (index << 20))).collect();
    let w = MatRef::row_major(&input, 64, 32)?;
    let describe = |(m, d): (usize, _)| {
        Ok(gemm.problem(MatRef::row_major(&input, m, 32)?, w.t(), MatMut::row_major(d, m, 64)?))
    };
    let problems: Vec<_> = (1..).zip(&mut outputs).map(describe).collect::<Result<_>>()?;
    gemm.launch_all(problems, &mut buffer(&gpu, 1 << 40), &gpu.default_stream())?;

    let (listed, launches): (Vec<_>, Vec<_>) =
        calls().into_iter().partition(|line| line.starts_with("listed"));
    assert_eq!(listed.len(), 14);
    for (index, line) in (0..).zip(&listed) {
        assert!(line.starts_with(&format!("listed m={} n=64 k=32 ", index + 1)), "{line}");
        assert!(line.contains(&format!(" d.address={} ", D + (index << 20))), "{line}");
    }
    assert!(launches[0].starts_with("format1 batch=14 groups.count=12 "), "{launches:#?}");
    assert!(launches[1].contains(" groups.first=12 groups.count=2 "), "{launches:#?}");
    assert_eq!(launches.len(), 3);
    Ok(())
}

#[test]
fn a_grouped_kernel_is_not_paired_with_another_versions_setup() {
    let [product, setup] = grouped_names();
    let folder = folder(Target::Sm103a, &[product]);
    add_unit(folder.path(), "another", Target::Sm103a, &[setup]);
    let error = grouped(folder.path()).build(&context(103)).unwrap_err().to_string();
    assert!(error.ends_with("its setup kernel must come from one version"), "{error}");
}

#[test]
fn a_manifest_may_have_a_bom_and_a_strangers_is_skipped() {
    let folder = tempfile::tempdir().unwrap();
    let manifest =
        add_unit(folder.path(), "release", Target::Sm110, &old_catalogue()).join("manifest.json");
    fs::write(&manifest, format!("\u{feff}{}", fs::read_to_string(&manifest).unwrap())).unwrap();
    for (name, text) in [("model", r#"{"format": "safetensors"}"#), ("app", r#"{"format": 7}"#)] {
        fs::create_dir(folder.path().join(name)).unwrap();
        fs::write(folder.path().join(name).join("manifest.json"), text).unwrap();
    }
    assert!(runs_old_code(&automatic(folder.path()).unwrap(), 110));
}

#[test]
fn a_damaged_unit_is_an_error_and_not_a_smaller_catalogue() {
    for file in ["kernels.so", "manifest.json"] {
        let folder = folder(Target::Sm110, &old_catalogue()[1..]);
        let unit = add_unit(folder.path(), "release", Target::Sm110, &old_catalogue()[..1]);
        fs::write(unit.join(file), "{").unwrap();
        let outcome = automatic(folder.path());
        assert!(
            matches!(outcome, Err(Error::Toolchain(ToolchainError::Damaged { .. }))),
            "{outcome:?}"
        );
    }
}

#[test]
fn a_unit_cannot_be_relabelled_with_another_layout() {
    let folder = tempfile::tempdir().unwrap();
    let manifest =
        add_unit(folder.path(), "release", Target::Sm110, &old_catalogue()).join("manifest.json");
    let relabelled = r#""format":2,"layout":"ProductArguments/1""#;
    fs::write(
        &manifest,
        fs::read_to_string(&manifest).unwrap().replace(r#""format":1"#, relabelled),
    )
    .unwrap();
    let outcome = automatic(folder.path());
    assert!(
        matches!(outcome, Err(Error::Toolchain(ToolchainError::Damaged { .. }))),
        "{outcome:?}"
    );
}

#[test]
fn jetson_orin_keeps_the_folder_that_it_had() -> Result<()> {
    let (builder, gpu) = (fixed("sm80_multistage_64x64x32_s5"), context(87));
    let folder = folder(Target::Sm80, &builder.kernels(Target::Sm80)?);
    assert!(runs_old_code(&builder.precompiled(folder.path()).forbid_compiling().build(&gpu)?, 87));
    Ok(())
}
