//! The memory through which kernels without clusters add up a split K.
//!
//! It is a global of a library that has no code. So the driver gives each context its own, zeroes it,
//! and keeps it for as long as a graph could use it. Kernels take turns at it by a lock of their own.

use std::borrow::Cow;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};

use cutlass_rs_spec::select::SCRATCH_BYTES;

use super::abi::{Constant, Scratch};
use super::module::Image;
use crate::Result;

static IMAGE: LazyLock<Image> = LazyLock::new(|| {
    let bytes = Constant::ScratchLockBytes.get() as u64 + SCRATCH_BYTES;
    let ptx = format!(
        ".version 7.0\n.target sm_80\n.address_size 64\n\
         .visible .global .align 128 .b8 cutlass_rs_scratch[{bytes}];\n\0"
    );
    // SAFETY: the text ends in a NUL.
    unsafe { Image::new(Cow::Owned(ptx.into_bytes())) }
});

impl Scratch {
    /// The address of the current context's.
    pub fn locate() -> Result<u64> {
        Ok(IMAGE.global(c"cutlass_rs_scratch")?)
    }

    /// For one launch, whose blocks know one another by the ticket.
    pub fn for_launch(address: u64) -> Self {
        static TICKETS: AtomicU64 = AtomicU64::new(0);
        Self { address, ticket: TICKETS.fetch_add(1, Ordering::Relaxed) }
    }
}
