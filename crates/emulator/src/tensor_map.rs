//! Describes 4-bit tensors, which Hopper's TMA lacks, as tensors of bytes.

use std::ffi::c_void;
use std::sync::OnceLock;
use std::{mem, slice};

/// `CUtensorMapDataType`'s packed 4-bit type, and its bytes.
const PACKED_4_BITS: u32 = 13;
const BYTES: u32 = 0;

/// `cuTensorMapEncodeTiled`.
type Encode = unsafe extern "C" fn(
    map: *mut c_void,
    data_type: u32,
    rank: u32,
    address: *mut c_void,
    extents: *const u64,
    strides: *const u64,
    box_extents: *const u32,
    steps: *const u32,
    interleave: u32,
    swizzle: u32,
    promotion: u32,
    fill: u32,
) -> u32;

static REAL: OnceLock<usize> = OnceLock::new();

/// The address of a stand-in for the driver's `cuTensorMapEncodeTiled`, which is at `real`.
pub fn encode_tiled(real: usize) -> usize {
    REAL.get_or_init(|| real);
    encode as Encode as usize
}

unsafe extern "C" fn encode(
    map: *mut c_void,
    mut data_type: u32,
    rank: u32,
    address: *mut c_void,
    extents: *const u64,
    strides: *const u64,
    box_extents: *const u32,
    steps: *const u32,
    interleave: u32,
    swizzle: u32,
    promotion: u32,
    fill: u32,
) -> u32 {
    // SAFETY: whoever calls this has vouched for `real`, and passes what the driver's function takes:
    // among that, `rank` extents of each kind.
    unsafe {
        let real = mem::transmute::<usize, Encode>(*REAL.wait());
        let mut extents = slice::from_raw_parts(extents, rank as usize).to_vec();
        let mut box_extents = slice::from_raw_parts(box_extents, rank as usize).to_vec();
        if data_type == PACKED_4_BITS {
            (data_type, extents[0], box_extents[0]) = (BYTES, extents[0] / 2, box_extents[0] / 2);
        }
        let (extents, box_extents) = (extents.as_ptr(), box_extents.as_ptr());
        real(
            map,
            data_type,
            rank,
            address,
            extents,
            strides,
            box_extents,
            steps,
            interleave,
            swizzle,
            promotion,
            fill,
        )
    }
}
