//! What a `Gemm` stores, as a type.

use cutlass_rs_spec::DataType;

use crate::Output;
use crate::quant::Nvfp4;
use crate::sealed::Sealed;

/// What D can hold: any [`Output`], or [`Nvfp4`] with its scales.
pub trait Storable: Sealed + 'static {
    /// The `Output` whose options a call has.
    #[doc(hidden)]
    type Like: Output;
    #[doc(hidden)]
    const STORED: DataType;
}

impl<T: Output> Storable for T {
    type Like = T;
    const STORED: DataType = T::DATA_TYPE;
}

impl Storable for Nvfp4 {
    type Like = f32;
    const STORED: DataType = DataType::E2m1;
}
