//! The kernels that have nothing to instantiate.

use std::fmt;

use crate::{ArgumentLayout, Instantiation};

macro_rules! plain_kernels {
    ($($(#[$doc:meta])* $spec:ident: $name:literal, $class:literal in $header:literal, $layout:ident;)+) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub struct $spec;

        impl fmt::Display for $spec {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str($name)
            }
        }

        impl Instantiation for $spec {
            const LAYOUT: ArgumentLayout = ArgumentLayout::$layout;

            fn cpp_prelude(&self) -> String {
                concat!("#include \"cutlass_rs/", $header, "\"\n").to_owned()
            }

            fn cpp_definition(&self) -> String {
                concat!("using ", $name, " = cutlass_rs::", $class, ";\n").to_owned()
            }
        }
    )+};
}

plain_kernels! {
    /// The one that packs narrow weights of every format.
    PackSpec: "pack_weights", "narrow::Pack" in "narrow/pack.h", PACK;
    /// The one that brings the activations' columns into a weight's act-order.
    GatherSpec: "gather_columns", "narrow::Gather" in "narrow/gather.h", GATHER;
}
