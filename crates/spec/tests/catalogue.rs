//! The kernels that a `Gemm` with no configuration chooses from.

mod common;

use cutlass_rs_spec::{Rule, catalogue};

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
