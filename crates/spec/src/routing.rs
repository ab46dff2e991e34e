//! The description of the kernels that route tokens to experts.

use std::fmt;

use crate::{ArgumentLayout, DataType, Instantiation};

/// What a kernel does for a layer of experts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum RoutingStep {
    /// Finds each token's experts and their weights.
    Choose,
    /// Orders those routes by expert.
    Sort,
    /// Copies each token to its routes' rows.
    Scatter,
    /// Adds up each token's rows.
    Combine,
}

/// One kernel of a router.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RoutingSpec {
    /// What it does.
    pub step: RoutingStep,
    /// The type of the logits and of the tokens.
    pub element: DataType,
}

impl RoutingSpec {
    /// A router's kernels, in the order that they run.
    pub fn all(element: DataType) -> [Self; 4] {
        use RoutingStep::*;
        [Choose, Sort, Scatter, Combine].map(|step| Self { step, element })
    }
}

impl fmt::Display for RoutingSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "route_{}_{}", format!("{:?}", self.step).to_ascii_lowercase(), self.element)
    }
}

impl Instantiation for RoutingSpec {
    const LAYOUT: ArgumentLayout = ArgumentLayout::ROUTING;

    fn cpp_prelude(&self) -> String {
        "#include \"cutlass_rs/layer/routing.h\"\n".to_owned()
    }

    fn cpp_definition(&self) -> String {
        format!("using {self} = cutlass_rs::routing::{:?}<{}>;\n", self.step, self.element.cpp())
    }
}
