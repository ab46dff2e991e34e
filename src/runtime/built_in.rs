//! The kernels that `build.rs` compiled and linked in.

use cutlass_rs_spec::{ArgumentLayout, Instantiation, Target};

use super::Spec;
use super::module::{Code, HostTable, Image};

struct BuiltInUnit {
    target: Target,
    kernels: &'static [&'static str],
    table: HostTable,
    image: &'static Image,
}

#[allow(unused_macros, reason = "a build may have no kernels")]
macro_rules! unit {
    ($target:ident, $symbol:ident, $cubin:literal, $kernels:expr) => {{
        unsafe extern "C" {
            fn $symbol(index: usize) -> *const std::ffi::c_void;
        }
        static IMAGE: Image =
            // SAFETY: the file is a cubin, as ptxas wrote it.
            unsafe { Image::new(std::borrow::Cow::Borrowed(include_bytes!($cubin))) };
        BuiltInUnit { target: Target::$target, kernels: &$kernels, table: $symbol, image: &IMAGE }
    }};
}

static UNITS: &[BuiltInUnit] = include!(concat!(env!("OUT_DIR"), "/built_in.rs"));

/// The name and target of each kernel that is built into this program.
pub fn built_in_kernels() -> impl Iterator<Item = (&'static str, Target)> {
    UNITS.iter().flat_map(|unit| unit.kernels.iter().map(|&name| (name, unit.target)))
}

pub(super) fn find<S: Spec>(spec: &S, target: Target) -> Option<Code<S::Arguments>> {
    fn layout<K: Instantiation>(_: K) -> ArgumentLayout {
        K::LAYOUT
    }
    let name = spec.to_string();
    let (unit, index) = (UNITS.iter().filter(|unit| unit.target == target))
        .find_map(|unit| Some((unit, unit.kernels.iter().position(|&kernel| kernel == name)?)))?;
    // SAFETY: build.rs wrote all three from one unit, which it compiled from this version's headers.
    unsafe { Code::at(name, unit.table, unit.image, Some(layout(spec.instantiation())), index) }
}
