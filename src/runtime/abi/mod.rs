//! What crosses to a kernel's host half, in this version and in earlier ones.
//!
//! Each operation has its own [`Arguments`]. To give one more fields:
//!
//! 1. Append them to the struct. An older kernel reads only the start of it.
//! 2. Raise the version of its [`ArgumentLayout`], so that an older program refuses the new kernels.
//! 3. Add their offsets to `layouts.rs`, which does not compile until then.
//! 4. If an older kernel would get a call wrong without them, refuse it with `LoadedKernel::check_reads`.

pub(crate) mod attention;
mod format1;
mod kernel;
pub(crate) mod layer;
mod layouts;
mod structs;
pub(crate) mod weights;

use std::ffi::c_void;

use attention::AttentionArguments;
use cutlass_rs_spec::ArgumentLayout;
pub(crate) use kernel::Kernel;
use layer::{NormArguments, RoutingArguments};
pub(crate) use structs::*;
use weights::{GatherArguments, PackArguments};

/// What the kernels of one operation read.
///
/// # Safety
/// `Self` has the layout `LAYOUT`, and `Kernel` is the C++ interface that takes it.
pub(crate) unsafe trait Arguments: Sized + 'static {
    const LAYOUT: ArgumentLayout;
    type Kernel: Kernel<Self>;

    /// `kernel` as one that is given `Self`, if format 1 has this operation.
    fn of_format1(_kernel: &format1::HostKernel) -> Option<&dyn Kernel<Self>> {
        None
    }
}

macro_rules! arguments {
    ($($arguments:ty: $layout:ident, $kernel:ident $(, $old:ident)?;)+) => {$(
        // SAFETY: `layouts.rs` holds each struct to its layout, and `kernel.rs` names each interface.
        unsafe impl Arguments for $arguments {
            const LAYOUT: ArgumentLayout = ArgumentLayout::$layout;
            type Kernel = kernel::$kernel;

            $(fn $old(kernel: &format1::HostKernel) -> Option<&dyn Kernel<Self>> {
                Some(kernel)
            })?
        }
    )+};
}

arguments! {
    ProductArguments: PRODUCT, ProductKernel, of_format1;
    QuantizerArguments: QUANTIZER, QuantizerKernel, of_format1;
    CustomArguments: CUSTOM, CustomKernel, of_format1;
    PackArguments: PACK, PackKernel;
    GatherArguments: GATHER, GatherKernel;
    AttentionArguments: ATTENTION, AttentionKernel;
    NormArguments: NORM, NormKernel;
    RoutingArguments: ROUTING, RoutingKernel;
}

/// The host half at `address`, as one that is given `A`. `None` if it reads something else.
///
/// # Safety
/// `address` is of a `Kernel` that is never unloaded. It was compiled for `layout`, or if there is
/// none, for format 1 and the operation of `A`.
pub(super) unsafe fn host<A: Arguments>(
    address: *const c_void,
    layout: Option<ArgumentLayout>,
) -> Option<&'static dyn Kernel<A>> {
    // SAFETY: each cast is to the interface that the caller says the kernel has.
    unsafe {
        match layout {
            None => A::of_format1(&*address.cast()),
            Some(layout) if A::LAYOUT.serves(layout) => Some(&*address.cast::<A::Kernel>()),
            Some(_) => None,
        }
    }
}
