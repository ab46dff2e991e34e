//! The description of the kernel that fills a grouped product's tables.

use std::fmt;

use crate::cpp::{alias, fusion, operands};
use crate::name::write_signature;
use crate::named::read_signature;
use crate::{Arch, Instantiation, KernelSpec, Named, Signature, Target};

/// What the tables depend on. Kernels that differ only in their tiles share it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SetupSpec {
    arch: Arch,
    signature: Signature,
    swapped: bool,
}

impl SetupSpec {
    /// The one that `kernel` needs.
    pub fn of(kernel: &KernelSpec) -> Self {
        Self {
            arch: kernel.arch(),
            signature: kernel.signature(),
            swapped: kernel.config().swapped,
        }
    }

    /// The product's kernel has this member too, and so lays the tables out alike.
    pub(crate) fn scale_layouts(self) -> String {
        let scaling = self.signature.scaling;
        let layouts = match (self.arch, scaling.group()) {
            (Arch::Sm100 | Arch::Sm120, Some(group)) if scaling.is_micro() => {
                format!("MicroScaleLayouts<{group}>")
            }
            (Arch::Sm100, Some(_)) => "BlockwiseScaleLayouts".to_owned(),
            _ => "NoScaleLayouts".to_owned(),
        };
        alias("ScaleLayouts", format!("cutlass_rs::{layouts}"))
    }
}

impl fmt::Display for SetupSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "setup_{}_{}", self.arch, if self.swapped { "swapped_" } else { "" })?;
        write_signature(f, self.signature)
    }
}

impl Named for SetupSpec {
    fn candidates(name: &str) -> impl IntoIterator<Item = Self> {
        let signatures =
            name.match_indices('_').filter_map(|(at, _)| read_signature(&name[at + 1..]));
        signatures.flat_map(|signature| {
            let arches = Target::ALL.iter().map(|target| target.arch());
            arches.flat_map(move |arch| {
                [false, true].map(|swapped| Self { arch, signature, swapped })
            })
        })
    }
}

impl Instantiation for SetupSpec {
    const LAYOUT: crate::ArgumentLayout = crate::ArgumentLayout::PRODUCT;

    fn cpp_prelude(&self) -> String {
        "#include \"cutlass_rs/gemm/group_setup.h\"\n".to_owned()
    }

    fn cpp_definition(&self) -> String {
        let signature = if self.swapped { self.signature.transposed() } else { self.signature };
        let members =
            [operands(signature), fusion(signature, self.swapped), vec![self.scale_layouts()]]
                .concat()
                .concat();
        format!(
            "struct {self}_spec {{\n{members}}};\nusing {self} = cutlass_rs::GroupSetup<{self}_spec>;\n"
        )
    }
}
