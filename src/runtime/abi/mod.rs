//! What crosses to a kernel's host half, in this version and in earlier ones.
//!
//! Each operation has its own [`Arguments`]. To give one more fields:
//!
//! 1. Append them to the struct. An older kernel reads only the start of it.
//! 2. Raise the version of its [`ArgumentLayout`], so that an older program refuses the new kernels.
//! 3. Add their offsets to `layouts.rs`, which does not compile until then.
//! 4. If an older kernel would get a call wrong without them, refuse it with `LoadedKernel::check_reads`.

mod format1;
mod kernel;
mod layouts;
mod structs;

use std::ffi::c_void;

use cutlass_rs_spec::ArgumentLayout;
pub(crate) use kernel::Kernel;
pub(crate) use structs::*;

/// What the kernels of one operation read.
///
/// # Safety
/// `Self` has the layout `LAYOUT`, and `Kernel` is the C++ interface that takes it.
pub(crate) unsafe trait Arguments: format1::Convert + Sized + 'static {
    const LAYOUT: ArgumentLayout;
    type Kernel: Kernel<Self>;
}

// SAFETY: `layouts.rs` holds each struct to its layout, and `kernel.h` names each interface.
unsafe impl Arguments for ProductArguments {
    const LAYOUT: ArgumentLayout = ArgumentLayout::PRODUCT;
    type Kernel = kernel::ProductKernel;
}

// SAFETY: as for a product.
unsafe impl Arguments for QuantizerArguments {
    const LAYOUT: ArgumentLayout = ArgumentLayout::QUANTIZER;
    type Kernel = kernel::QuantizerKernel;
}

// SAFETY: as for a product.
unsafe impl Arguments for CustomArguments {
    const LAYOUT: ArgumentLayout = ArgumentLayout::CUSTOM;
    type Kernel = kernel::CustomKernel;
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
            None => Some(&*address.cast::<format1::HostKernel>()),
            Some(layout) if A::LAYOUT.serves(layout) => Some(&*address.cast::<A::Kernel>()),
            Some(_) => None,
        }
    }
}
