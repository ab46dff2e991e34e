//! The C++ that instantiates a spec. Only numbers and fixed words go into it.

use std::fmt::Display;

use crate::family::{Family, FamilyId};
use crate::packing::Packing;
use crate::{DataType, Instantiation, KernelSpec, Order, Signature};

/// A family's part of a kernel's C++.
pub(crate) struct Cpp {
    /// A macro that must be defined before the header is read.
    pub define: Option<&'static str>,
    /// The header's path in `cpp/cutlass_rs`, without its extension.
    pub header: &'static str,
    /// That of a class which a member names.
    pub second_header: Option<&'static str>,
    pub class: &'static str,
    pub members: Vec<String>,
}

impl Cpp {
    pub fn new(header: &'static str, class: &'static str, members: Vec<String>) -> Self {
        Self { define: None, header, second_header: None, class, members }
    }

    fn of(spec: &KernelSpec) -> Self {
        with_family!(spec.family(), F => F::cpp(spec))
    }
}

impl Instantiation for KernelSpec {
    const LAYOUT: crate::ArgumentLayout = crate::ArgumentLayout::PRODUCT;

    fn instructions(&self) -> crate::Arch {
        self.arch()
    }

    fn is_slow_to_compile(&self) -> bool {
        use FamilyId::*;
        match self.family() {
            Elastic | Sm90 | GroupedSm90 | Sm100 | GroupedSm100 | Sm120 => true,
            Decode | Multistage | Streaming => false,
        }
    }

    fn cpp_prelude(&self) -> String {
        let Cpp { define, header, second_header, .. } = Cpp::of(self);
        let headers = [header].into_iter().chain(second_header);
        let includes = headers.map(|header| format!("#include \"cutlass_rs/{header}.h\"\n"));
        define.map(|name| format!("#define {name}\n")).into_iter().chain(includes).collect()
    }

    fn cpp_definition(&self) -> String {
        let Cpp { class, members, .. } = Cpp::of(self);
        let members = [common(self), members].concat().concat();
        format!(
            "struct {self}_spec {{\n{members}}};\nusing {self} = cutlass_rs::{class}<{self}_spec>;\n"
        )
    }
}

impl KernelSpec {
    /// Defines `name` as this kernel with a user's function in its epilogue.
    #[doc(hidden)]
    pub fn cpp_with_elementwise(&self, name: &str, elementwise: &str) -> String {
        format!(
            "{}struct {name}_spec : {self}_spec {{\n{}}};\nusing {name} = cutlass_rs::{}<{name}_spec>;\n",
            self.cpp_definition(),
            alias("Elementwise", elementwise),
            Cpp::of(self).class
        )
    }
}

pub(crate) fn alias(name: &str, target: impl Display) -> String {
    format!("  using {name} = {target};\n")
}

pub(crate) fn constant(name: &str, value: impl Display) -> String {
    format!("  static constexpr auto {name} = {value};\n")
}

/// The member of a family that takes narrow weights.
pub(crate) fn packing(signature: Signature) -> String {
    alias("Packing", signature.packing.map_or("void".to_owned(), Packing::cpp))
}

fn shape(extents: &[u32]) -> String {
    let extents: Vec<_> = extents.iter().map(|extent| format!("cute::Int<{extent}>")).collect();
    format!("cute::Shape<{}>", extents.join(", "))
}

fn common(spec: &KernelSpec) -> Vec<String> {
    let signature = spec.template_signature();
    let stages = vec![constant("kStages", spec.stages())];
    [operands(signature), stages, fusion(signature, spec.config().swapped)].concat()
}

/// Here and in [`fusion`], the signature is the template's.
pub(crate) fn operands(signature: Signature) -> Vec<String> {
    let layout = |order| match order {
        Order::RowMajor => "cutlass::layout::RowMajor",
        Order::ColMajor => "cutlass::layout::ColumnMajor",
    };
    let accumulator = match signature.a {
        DataType::I8 | DataType::I4 | DataType::B1And | DataType::B1Xor => DataType::I32,
        DataType::F64 => DataType::F64,
        _ => DataType::F32,
    };
    vec![
        alias("ElementA", signature.a.cpp()),
        alias("ElementB", signature.b.cpp()),
        alias("ElementC", if signature.stores_with_source() { signature.d.cpp() } else { "void" }),
        alias("ElementD", signature.d.cpp()),
        alias("Accumulator", accumulator.cpp()),
        alias("LayoutA", layout(signature.a_order)),
        alias("LayoutB", layout(signature.b_order)),
        alias("LayoutD", layout(signature.d_order)),
        constant("kScaleGroup", signature.scaling.group().unwrap_or(0)),
    ]
}

pub(crate) fn fusion(signature: Signature, swapped: bool) -> Vec<String> {
    vec![
        alias("Elementwise", "cutlass_rs::NoElementwise"),
        constant("kSwapped", swapped),
        constant("kGated", signature.gated),
        constant("kHasGateSource", signature.gated && signature.source),
        constant("kScaled", signature.scaling.has_row_scales()),
        constant("kPreciseActivation", matches!(signature.a, DataType::F32 | DataType::F64)),
    ]
}

pub(crate) fn tile_and_cluster(spec: &KernelSpec) -> Vec<String> {
    let (tile, cluster) = (spec.config().tile, spec.config().cluster);
    vec![
        alias("Tile", shape(&[tile.m, tile.n, tile.k])),
        alias("Cluster", shape(&[cluster.m, cluster.n, 1])),
    ]
}
