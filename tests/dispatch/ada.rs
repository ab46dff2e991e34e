//! Ada takes the code that was made for Ampere.

use cutlass_rs::config::Target;
use cutlass_rs::half::{bf16, f16};
use cutlass_rs::{Error, Gemm, Result, built_in_kernels};

use crate::format1::folder;
use crate::planning::portable;
use crate::recorder::context;

#[test]
fn an_old_folder_for_ampere_serves_with_or_without_layers() -> Result<()> {
    let whole = Gemm::builder::<bf16>().output::<f16>().forbid_compiling();
    for builder in [whole.clone(), whole.layers([(6144, 4096), (512, 14336)])] {
        let kernels = builder.kernels(Target::Sm80)?;
        assert_eq!(builder.kernels(Target::Sm89)?, kernels);
        let folder = folder(Target::Sm80, &kernels);
        let gemm = builder.precompiled(folder.path()).build(&context(89))?;
        assert_eq!(Vec::from_iter(gemm.kernels()), kernels);
    }
    Ok(())
}

#[test]
fn an_old_catalogue_for_ampere_serves() -> Result<()> {
    let builder = Gemm::builder::<bf16>().output::<f32>().forbid_compiling();
    let mut kernels = Vec::new();
    for config in ["sm80_multistage_64x64x32_s3", "sm80_multistage_128x128x32_align2"] {
        let fixed = builder.clone().runtime_config(config.parse().unwrap());
        kernels.extend(fixed.kernels(Target::Sm80)?);
    }
    let folder = folder(Target::Sm80, &kernels);
    let gemm = builder.precompiled(folder.path()).build(&context(89))?;
    assert_eq!(Vec::from_iter(gemm.kernels()), kernels);
    Ok(())
}

#[test]
fn a_new_folder_for_ampere_serves() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    portable().precompile(Target::Sm80, &folder)?;
    portable().precompiled(folder.path()).forbid_compiling().build(&context(89)).map(drop)
}

#[test]
fn built_in_kernels_serve_if_they_are_for_ampere() {
    let is_for_ampere = |(name, target): (&str, _)| target == Target::Sm80 && name.contains("bf16");
    let outcome = Gemm::builder::<bf16>().forbid_compiling().build(&context(89));
    assert_eq!(outcome.is_ok(), built_in_kernels().any(is_for_ampere), "{outcome:?}");
}

#[test]
fn code_for_ada_is_not_loaded_on_ampere() -> Result<()> {
    let builder = portable().output::<f32>().forbid_compiling();
    let folder = folder(Target::Sm89, &builder.kernels(Target::Sm89)?);
    let outcome = builder.precompiled(folder.path()).build(&context(86));
    let Err(Error::KernelUnavailable { built_for, .. }) = outcome else { panic!("{outcome:?}") };
    assert_eq!(built_for, [Target::Sm89]);
    Ok(())
}
