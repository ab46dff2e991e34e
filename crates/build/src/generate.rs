//! The two C++ files that a list of specs becomes. The specs must have the same prelude.

use cutlass_rs_spec::Instantiation;

/// The file whose entry points become the cubin.
pub(crate) fn device_source<K: Instantiation>(specs: &[K]) -> String {
    let entries: String =
        specs.iter().map(|spec| format!("CUTLASS_RS_ENTRY({spec}, families::{spec})\n")).collect();
    format!("#include \"cutlass_rs/common/device_unit.h\"\n{}\n{entries}", definitions(specs))
}

/// The file that exports the kernels' host halves through a function named by `CUTLASS_RS_UNIT`.
pub(crate) fn host_source<K: Instantiation>(specs: &[K]) -> String {
    let families: Vec<_> = specs.iter().map(|spec| format!("families::{spec}")).collect();
    format!(
        r#"#ifndef __CUDA_ARCH__
#include "cutlass_rs/common/host_unit.h"
{definitions}
extern "C" __attribute__((visibility("default")))
const void* CUTLASS_RS_UNIT(std::size_t index) {{
  return cutlass_rs::host_kernel<cutlass_rs::{arguments}, {families}>(index);
}}
#endif
"#,
        definitions = definitions(specs),
        arguments = K::LAYOUT.arguments,
        families = families.join(", "),
    )
}

fn definitions(specs: &[impl Instantiation]) -> String {
    let prelude = specs.first().map(Instantiation::cpp_prelude).unwrap_or_default();
    let families: String = specs.iter().map(Instantiation::cpp_definition).collect();
    format!("{prelude}\nnamespace families {{\n{families}}}\n")
}
