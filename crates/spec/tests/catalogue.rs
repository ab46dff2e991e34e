//! The kernels that a `Gemm` with no configuration chooses from.

mod common;

use cutlass_rs_spec::{Rule, Signature, Target, catalogue};

use common::{ARCHES, every_signature, is_offered};

#[test]
fn a_signature_has_a_legal_catalogue_just_where_it_is_offered() {
    let mut wrong = Vec::new();
    for (arch, signature) in
        every_signature().flat_map(|signature| ARCHES.map(|arch| (arch, signature)))
    {
        let refusal = catalogue::automatic(arch, signature).err();
        let is_right = match refusal {
            None => is_offered(arch, signature),
            // The caller chose no tile, so a refusal must not blame one.
            Some(violation) => {
                !is_offered(arch, signature)
                    && matches!(violation.rule(), Rule::Types | Rule::OperandLayout | Rule::Gating)
            }
        };
        if !is_right {
            wrong.push(format!(
                "{arch}, {signature:?}: {:?}",
                refusal.map(|violation| violation.to_string())
            ));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

/// Otherwise a program that holds the base's kernels would have to compile.
#[test]
fn a_target_has_the_catalogue_of_its_base() {
    for &target in Target::ALL.iter().filter(|&&target| target.base() != target) {
        let is_shared =
            |types: &Signature| target.base().multiplies(types.a) && !types.scaling.is_micro();
        for signature in every_signature().filter(is_shared) {
            let [own, base] =
                [target, target.base()].map(|target| catalogue::automatic(target, signature).ok());
            assert_eq!(own, base, "{target}, {signature:?}");
        }
    }
}
