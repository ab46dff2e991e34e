//! Attention's kernels, for each kind of target.

use anyhow::Result;
use cutlass_rs::config::{DataType, Target};
use cutlass_rs::internal::compiler;
use cutlass_rs_spec::attention::{AttentionSpec, HEAD_SIZES, Role};

use crate::sass;

#[test]
fn attention_uses_each_targets_own_instructions() -> Result<()> {
    for (target, cache, head_size) in [
        (Target::Sm90a, DataType::Bf16, 128),
        (Target::Sm90a, DataType::Bf16, 256),
        (Target::Sm80, DataType::E4m3, 64),
        (Target::Sm100a, DataType::Bf16, 256),
        (Target::Sm120, DataType::Bf16, 64),
    ] {
        for role in [AttentionSpec::prefill_role(target.arch(), cache), Role::Decode] {
            let spec = AttentionSpec { role, element: DataType::Bf16, cache, head_size };
            let sass = sass(&spec, &compiler()?.gather(&[spec], target)?[0])?;
            let is_hoppers = role == Role::Sm90Prefill;
            for (instruction, expected) in [
                ("HGMMA", is_hoppers),
                ("UTMALDG", is_hoppers),
                ("USETMAXREG", is_hoppers),
                (" HMMA", !is_hoppers),
                ("LDGSTS", !is_hoppers),
                ("ACQBULK", target.abilities().has_dependent_launch),
                (" STL", false),
            ] {
                assert_eq!(
                    sass.contains(instruction),
                    expected,
                    "{instruction} in {spec} for {target}"
                );
            }
        }
    }
    Ok(())
}

#[test]
fn portable_attention_fits_the_smallest_gpus() {
    for (role, head_size) in [Role::Prefill, Role::Decode]
        .into_iter()
        .flat_map(|role| HEAD_SIZES.map(|size| (role, size)))
    {
        for cache in [DataType::F16, DataType::E4m3] {
            let spec = AttentionSpec { role, element: DataType::F16, cache, head_size };
            assert!(spec.shared_bytes() <= Target::Sm80.abilities().shared_bytes, "{spec}");
        }
    }
}
