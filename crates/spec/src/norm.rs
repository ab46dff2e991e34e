//! The description of an RMS norm's kernel.

use std::fmt;

use crate::{ArgumentLayout, DataType, Instantiation, Pass, QuantizerSpec};

/// One kernel of a norm.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct NormSpec {
    /// What it reads.
    pub element: DataType,
    /// One of [`COLUMNS`](Self::COLUMNS).
    pub columns: u32,
    /// The type that it quantizes to, and what shares a scale.
    pub quantized: Option<(DataType, Pass)>,
}

impl NormSpec {
    /// The longest rows that each kernel takes. The first has fewer registers, and so more blocks.
    pub const COLUMNS: [u32; 2] = [4096, 16384];

    fn quantizer(self) -> Option<QuantizerSpec> {
        self.quantized.map(|(value, pass)| QuantizerSpec { input: self.element, value, pass })
    }
}

impl fmt::Display for NormSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.quantizer() {
            Some(quantizer) => write!(f, "rms_norm_{}_{quantizer}", self.columns),
            None => write!(f, "rms_norm_{}_{}", self.columns, self.element),
        }
    }
}

impl Instantiation for NormSpec {
    const LAYOUT: ArgumentLayout = ArgumentLayout::NORM;

    fn cpp_prelude(&self) -> String {
        "#include \"cutlass_rs/layer/rms_norm.h\"\n".to_owned()
    }

    fn cpp_definition(&self) -> String {
        // Kernels of one file can have the same quantizer, so each defines its own in a namespace.
        let (definition, quantizer) = match self.quantizer() {
            Some(spec) => (
                format!("namespace {self}_parts {{\n{}}}\n", spec.cpp_definition()),
                format!("{self}_parts::{spec}"),
            ),
            None => (String::new(), "cutlass_rs::NoQuantizer".to_owned()),
        };
        let (element, columns) = (self.element.cpp(), self.columns);
        format!(
            "{definition}using {self} = cutlass_rs::RmsNorm<{element}, {columns}, {quantizer}>;\n"
        )
    }
}
