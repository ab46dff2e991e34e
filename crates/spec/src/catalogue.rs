//! The kernels that are built in, and the ones that a `Gemm` with no configuration chooses from.

use crate::family::{Family, FamilyId};
use crate::typed::{ReferenceOneSm, ReferenceTwoSm, TypedConfig};
use crate::{Abilities, DataType, KernelSpec, Signature, Violation};

/// The two reference sm100 kernels.
pub const REFERENCE: [KernelSpec; 2] = {
    let signature = Signature::new(DataType::F16, DataType::F16);
    [
        KernelSpec::expect(signature, ReferenceOneSm::CONFIG),
        KernelSpec::expect(signature, ReferenceTwoSm::CONFIG),
    ]
};

/// The kernels that a `Gemm` with no configuration chooses from, on a [`Target`](crate::Target) or on
/// any GPU of an [`Arch`](crate::Arch). Between them they take any alignment, except of NVFP4 and MX inputs.
///
/// # Errors
/// If no kernel multiplies these types.
pub fn automatic(
    gpu: impl Into<Abilities>,
    signature: Signature,
) -> Result<Vec<KernelSpec>, Violation> {
    let abilities = gpu.into();
    let offered = |&family| with_family!(family, F => F::catalogue(abilities, signature));
    let mut kernels = Vec::new();
    let serves = |family: &&FamilyId| signature.packing.is_none() || family.takes_narrow_weights();
    for config in FamilyId::ALL.iter().filter(serves).flat_map(offered) {
        let spec = KernelSpec::new(signature, config)?;
        if !kernels.contains(&spec) {
            kernels.push(spec);
        }
    }
    Ok(kernels)
}

/// The kernels that are built in for `X·Wᵀ` with this input and output type.
pub fn built_in(gpu: impl Into<Abilities>, element: DataType) -> Vec<KernelSpec> {
    let (abilities, signature) = (gpu.into(), Signature::new(element, element));
    let mut kernels = automatic(abilities, signature).unwrap_or_default();
    let belongs =
        |spec: &&KernelSpec| (spec.arch(), spec.signature()) == (abilities.arch, signature);
    kernels.extend(REFERENCE.iter().filter(belongs));
    kernels
}
