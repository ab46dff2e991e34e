//! Permutations of offsets that spread a column over the banks of shared memory.

use crate::{Error, Result};

/// CuTe's `Swizzle<B, M, S>`, which XORs one field of an offset's bits into another.
///
/// Both fields have `B` bits. The lower starts at bit `M`, and the upper `|S|` bits above that. A
/// positive `S` changes the lower field, and a negative one the upper. A swizzle is its own inverse.
///
/// ```
/// let swizzle = cutlass_rs_cute::Swizzle::new(2, 1, 3)?;
/// assert_eq!(swizzle.apply(0b11_0_01_1), 0b11_0_10_1);
/// assert_eq!(swizzle.to_string(), "Sw<2,1,3>");
/// # Ok::<(), cutlass_rs_cute::Error>(())
/// ```
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Swizzle {
    bits: u32,
    base: u32,
    shift: i32,
}

impl Swizzle {
    /// `Sw<0,0,0>`, which changes nothing.
    pub const IDENTITY: Self = Self { bits: 0, base: 0, shift: 0 };

    /// The swizzle with this `B`, `M` and `S`. With no bits, it changes nothing.
    ///
    /// # Errors
    /// If the fields overlap, which is when `|S| < B`, or if `B + M + |S|` is over 63.
    pub fn new(bits: u32, base: u32, shift: i32) -> Result<Self> {
        Self::checked(bits.into(), base.into(), shift.into())
    }

    pub(crate) fn checked(bits: i64, base: i64, shift: i64) -> Result<Self> {
        let narrowed = || {
            let (bits, base) = (bits.try_into().ok()?, base.try_into().ok()?);
            Some(Self { bits, base, shift: shift.try_into().ok()? })
        };
        narrowed()
            .filter(|_| bits <= shift.abs() && bits + base + shift.abs() < i64::BITS.into())
            .ok_or(Error::InvalidSwizzle { bits, base, shift })
    }

    /// `B`: the bits in each field.
    pub fn bits(self) -> u32 {
        self.bits
    }

    /// `M`: the low bits below both fields.
    pub fn base(self) -> u32 {
        self.base
    }

    /// `S`: how far above the field that changes the other one lies.
    pub fn shift(self) -> i32 {
        self.shift
    }

    /// The swizzled offset. A negative one is taken in two's complement.
    pub fn apply(self, offset: i64) -> i64 {
        let lower_field = ((1 << self.bits) - 1) << self.base;
        let distance = self.shift.unsigned_abs();
        if self.shift >= 0 {
            offset ^ ((offset >> distance) & lower_field)
        } else {
            offset ^ ((offset & lower_field) << distance)
        }
    }

    /// The same permutation of memory, for offsets that count elements of another width.
    ///
    /// Any part of the swizzle that lies within one new element is dropped.
    ///
    /// ```
    /// use cutlass_rs_cute::Swizzle;
    ///
    /// let on_bytes = Swizzle::new(3, 4, 3)?;
    /// assert_eq!(on_bytes.recast(8, 16)?, Swizzle::new(3, 3, 3)?);
    /// # Ok::<(), cutlass_rs_cute::Error>(())
    /// ```
    ///
    /// # Errors
    /// If a width is not a power of two, or the result is not a valid swizzle.
    #[doc(alias = "recast_layout", alias = "upcast", alias = "downcast")]
    pub fn recast(self, from_bits: u32, to_bits: u32) -> Result<Self> {
        let base = i64::from(self.base) + log2(from_bits)? - log2(to_bits)?;
        let bits = i64::from(self.bits) + base.min(0);
        Self::checked(bits.max(0), base.max(0), self.shift.into())
    }
}

fn log2(bits: u32) -> Result<i64> {
    if !bits.is_power_of_two() {
        return Err(Error::ElementWidth { bits: bits.into() });
    }
    Ok(bits.ilog2().into())
}
