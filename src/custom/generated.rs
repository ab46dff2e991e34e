//! The C++ that joins a user's code to the crate's, in a form that the compiler and the cache take.

use std::fmt;
use std::marker::PhantomData;
use std::path::Path;

use cutlass_rs_build::digest;
use cutlass_rs_spec::{Arch, ArgumentLayout, ClusterShape, Instantiation, KernelSpec, Target};

use super::{Parameters, Source};
use crate::Result;
use crate::runtime::abi::{Arguments, CustomArguments, ProductArguments};
use crate::runtime::{Spec, ship};

const HEADER: &str = "#include \"cutlass_rs/custom.h\"\n";

/// nvcc's number for the warning about a conversion that loses bits.
const NARROWING: u32 = 2361;

/// One kernel, which is given `A`. Its name covers the user's code, so neither the cache nor a
/// precompiled folder can answer with another version of it.
pub(crate) struct Generated<A> {
    name: String,
    prelude: String,
    instructions: Arch,
    definition: String,
    arguments: PhantomData<fn(A)>,
}

impl Generated<CustomArguments> {
    /// A whole kernel, from the source's `struct Kernel`.
    pub fn kernel<P: Parameters>(source: &Source, cluster: ClusterShape) -> Result<Self> {
        let ClusterShape { m, n } = cluster;
        let Call { types, declarations, names } = Call::new::<P>();
        let prelude = format!(
            "{HEADER}using Cluster = cute::Shape<cute::Int<{m}>, cute::Int<{n}>, cute::_1>;\n{}\
             #pragma nv_diag_error {NARROWING}\n\
             inline ::Kernel cutlass_rs_construct({}) {{ return ::Kernel{{{}}}; }}\n",
            source.cpp()?,
            declarations.join(", "),
            names.join(", "),
        );
        // The last file's name makes the kernel easy to find in a profile.
        let file = source.files.last().and_then(|file| Path::new(&file.name).file_stem()?.to_str());
        let label: String =
            file.unwrap_or_default().chars().filter(char::is_ascii_alphanumeric).take(32).collect();
        let name = format!("custom_{label}_{}", digest([&prelude]));
        let parameters = [vec!["::Kernel".to_owned(), "cutlass_rs_construct".to_owned()], types];
        let definition =
            format!("using {name} = cutlass_rs::Custom<{}>;\n", parameters.concat().join(", "));
        Ok(Self { name, prelude, instructions: Arch::Sm80, definition, arguments: PhantomData })
    }
}

impl Generated<ProductArguments> {
    /// `spec`'s kernel, with the source's `epilogue` function.
    pub fn epilogue<P: Parameters>(source: &Source, spec: &KernelSpec) -> Result<Self> {
        let Call { types, declarations, names } = Call::new::<P>();
        let after =
            |first: &str, rest: Vec<String>| [vec![first.to_owned()], rest].concat().join(", ");
        let declarations = after("float x, int row, int column", declarations);
        let user = format!(
            "{HEADER}{}static_assert(std::is_same_v<decltype(::epilogue), float({declarations})>, \
             \"the function must be float epilogue({declarations})\");\n\
             struct cutlass_rs_function {{\n  \
             __device__ float operator()({declarations}) const {{ return ::epilogue({}); }}\n}};\n",
            source.cpp()?,
            after("x, row, column", names),
        );
        let name = format!("{spec}_custom_{}", digest([&user]));
        let elementwise =
            format!("cutlass_rs::Elementwise<{}>", after("cutlass_rs_function", types));
        let definition = spec.cpp_with_elementwise(&name, &elementwise);
        let prelude = spec.cpp_prelude() + &user;
        Ok(Self { name, prelude, instructions: spec.arch(), definition, arguments: PhantomData })
    }
}

/// The pieces of a C++ function's parameter list.
struct Call {
    types: Vec<String>,
    declarations: Vec<String>,
    names: Vec<String>,
}

impl Call {
    fn new<P: Parameters>() -> Self {
        let types = P::cpp();
        let names: Vec<_> = (0..types.len()).map(|index| format!("argument{index}")).collect();
        let declare = |(cpp, name)| format!("{cpp} {name}");
        Self { declarations: types.iter().zip(&names).map(declare).collect(), types, names }
    }
}

impl Source {
    pub(super) fn ship<A: Arguments>(
        &self,
        kernels: &[Generated<A>],
        target: Target,
        folder: &Path,
    ) -> Result<()> {
        ship(&Vec::from_iter(kernels), target, folder).map_err(|error| self.diagnose(error))
    }
}

impl<A> PartialEq for Generated<A> {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl<A> fmt::Display for Generated<A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

impl<A: Arguments> Spec for Generated<A> {
    type Arguments = A;

    fn instantiation(&self) -> impl Instantiation {
        self
    }
}

impl<A: Arguments> Instantiation for &Generated<A> {
    const LAYOUT: ArgumentLayout = A::LAYOUT;

    fn instructions(&self) -> Arch {
        self.instructions
    }

    fn cpp_prelude(&self) -> String {
        self.prelude.clone()
    }

    fn cpp_definition(&self) -> String {
        self.definition.clone()
    }
}
