//! The description of the kernel that fills a grouped product's tables.

use std::fmt;

use crate::cpp::{alias, constant};
use crate::{Arch, DataType, Instantiation, KernelSpec, Scaling};

/// What the tables depend on. Kernels that differ only in their tiles share it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SetupSpec {
    arch: Arch,
    input: DataType,
    output: DataType,
    scaling: Scaling,
    gated: bool,
    swapped: bool,
}

impl SetupSpec {
    /// The one that `kernel` needs.
    pub fn of(kernel: &KernelSpec) -> Self {
        let signature = kernel.signature();
        Self {
            arch: kernel.arch(),
            input: signature.a,
            output: signature.d,
            scaling: signature.scaling,
            gated: signature.gated,
            swapped: kernel.config().swapped,
        }
    }

    /// The product's kernel has these too, and so lays the tables out alike.
    pub(crate) fn scale_members(self) -> Vec<String> {
        let layouts = match (self.arch, self.scaling.group()) {
            (Arch::Sm100, Some(group)) if self.scaling.is_micro() => {
                format!("MicroScaleLayouts<{group}>")
            }
            (Arch::Sm100, Some(_)) => "BlockwiseScaleLayouts".to_owned(),
            _ => "NoScaleLayouts".to_owned(),
        };
        vec![
            alias("ScaleLayouts", format!("cutlass_rs::{layouts}")),
            constant("kScaleGroup", self.scaling.group().unwrap_or(0)),
        ]
    }
}

impl fmt::Display for SetupSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { arch, input, output, scaling, gated, swapped } = *self;
        write!(f, "setup_{arch}_{input}_{output}_{}", scaling.name())?;
        f.write_str(if gated { "_gated" } else { "" })?;
        f.write_str(if swapped { "_swapped" } else { "" })
    }
}

impl Instantiation for SetupSpec {
    fn cpp_prelude(&self) -> String {
        "#include \"cutlass_rs/group_setup.h\"\n".to_owned()
    }

    fn cpp_definition(&self) -> String {
        let members = vec![
            alias("ElementA", self.input.cpp()),
            alias("ElementD", self.output.cpp()),
            constant("kGated", self.gated),
            constant("kSwapped", self.swapped),
        ];
        let members = [members, self.scale_members()].concat().concat();
        format!(
            "struct {self}_spec {{\n{members}}};\nusing {self} = cutlass_rs::GroupSetup<{self}_spec>;\n"
        )
    }
}
