//! The kernels that are built in, and the ones that a `Gemm` with no configuration uses.

use crate::Schedule::{Cooperative, Pingpong, TwoSm};
use crate::typed::{ReferenceOneSm, ReferenceTwoSm, TypedConfig};
use crate::{Arch, Config, DataType, KernelSpec, Signature, Violation};

/// The two reference sm100 kernels.
pub const REFERENCE: [KernelSpec; 2] = {
    let signature = Signature::new(DataType::F16, DataType::F16);
    [
        KernelSpec::expect(signature, ReferenceOneSm::CONFIG),
        KernelSpec::expect(signature, ReferenceTwoSm::CONFIG),
    ]
};

/// The kernel for a `Gemm` with no configuration.
///
/// # Errors
/// If no kernel multiplies these types.
pub fn automatic(arch: Arch, signature: Signature) -> Result<KernelSpec, Violation> {
    let k = 128 / signature.a.bytes();
    let config = match arch {
        Arch::Sm90 => Config::new(Pingpong, 128, 128, k).with_cluster(2, 1),
        Arch::Sm100 => Config::new(TwoSm, 256, 256, k),
    };
    KernelSpec::new(signature, config)
}

/// The kernels that are built in for `X·Wᵀ` with this input and output type.
pub fn built_in(arch: Arch, element: DataType) -> Vec<KernelSpec> {
    let signature = Signature::new(element, element);
    let mut kernels = Vec::from_iter(automatic(arch, signature));
    match arch {
        Arch::Sm90 => kernels.extend(
            [
                Config::new(Cooperative, 128, 256, 64).with_cluster(2, 1),
                Config::new(Cooperative, 256, 128, 64).with_cluster(1, 2),
            ]
            .map(|config| KernelSpec::expect(signature, config)),
        ),
        Arch::Sm100 => {
            kernels.extend(REFERENCE.iter().filter(|spec| spec.signature() == signature))
        }
    }
    kernels
}
