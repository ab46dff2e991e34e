//! Describes 4-bit tensors, which Hopper's TMA lacks, as tensors of integers.

use std::ffi::c_void;
use std::sync::OnceLock;
use std::{mem, slice};

/// `CUtensorMapDataType`'s 4-bit types, and those that stand for them.
const PACKED_4_BITS: u32 = 13;
const BYTES: u32 = 0;
const PADDED_4_BITS: u32 = 14;
const DOUBLE_WORDS: u32 = 4;

const NO_SWIZZLE: u32 = 0;
const SWIZZLE_128_BYTES: u32 = 3;
const INVALID_VALUE: u32 = 1;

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
    mut swizzle: u32,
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
        } else if data_type == PADDED_4_BITS {
            // What the driver asks of that type.
            let starts = slice::from_raw_parts(strides, rank as usize - 1).iter().copied();
            if starts.chain([address.addr() as u64]).any(|bytes| bytes % 32 != 0)
                || (extents[0] % 128, box_extents[0], swizzle) != (0, 128, SWIZZLE_128_BYTES)
            {
                return INVALID_VALUE;
            }
            // The emulated load pads and swizzles by hand.
            (data_type, swizzle) = (DOUBLE_WORDS, NO_SWIZZLE);
            (extents[0], box_extents[0]) = (extents[0] / 16, box_extents[0] / 16);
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
