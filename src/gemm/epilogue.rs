//! What becomes of the sums: the kinds of kernel, and the activations that any of them applies.

use crate::runtime::abi;
use crate::sealed::Sealed;

/// What a kernel does with `Z = alpha·A·B + bias`: [`Plain`], [`WithSource`], [`Gated`] or
/// [`GatedWithSource`].
pub trait Epilogue: Sealed + 'static {
    /// Whether the kernel can read a C.
    const SOURCE: bool;
    /// Whether B interleaves gates and ups.
    const GATED: bool;
}

/// `D = activation(Z)`.
#[derive(Debug)]
pub enum Plain {}

/// `D = activation(Z) + beta·C`. Its buffers for C can cost the mainloop a stage.
#[derive(Debug)]
pub enum WithSource {}

/// `D = activation(gate) · up`, where Z's columns are 8 gates, their 8 ups, and so on. D has half as
/// many, less any that pad the last run. [`interleave`](crate::interleave) makes such weights and their
/// bias.
///
/// The activation is SiLU, which makes SwiGLU, unless the call chooses another.
#[derive(Debug)]
pub enum Gated {}

/// [`Gated`], with `beta·C` added to Z first, as LoRA needs. C has Z's columns, in Z's order.
#[derive(Debug)]
pub enum GatedWithSource {}

/// An [`Epilogue`] that gates.
pub trait Gating: Epilogue {}

impl Gating for Gated {}
impl Gating for GatedWithSource {}

macro_rules! epilogues {
    ($($epilogue:ty: source $source:literal, gated $gated:literal;)+) => {$(
        impl Sealed for $epilogue {}

        impl Epilogue for $epilogue {
            const SOURCE: bool = $source;
            const GATED: bool = $gated;
        }
    )+};
}

epilogues! {
    Plain: source false, gated false;
    WithSource: source true, gated false;
    Gated: source false, gated true;
    GatedWithSource: source true, gated true;
}

/// A function of each element. It is chosen for each call, and needs no other kernel.
///
/// The smooth ones are within 3e-6·|x|, or for `f32` and `f64` inputs as precise as those types.
/// A NaN stays a NaN.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Activation {
    /// `x`.
    Identity,
    /// `max(x, 0)`.
    Relu,
    /// `x·Φ(x)`, the form with erf.
    Gelu,
    /// GELU's tanh approximation.
    GeluTanh,
    /// `x·sigmoid(x)`.
    Silu,
}

impl Activation {
    pub(crate) fn to_abi(self) -> abi::Activation {
        match self {
            Self::Identity => abi::Activation::Identity,
            Self::Relu => abi::Activation::Relu,
            Self::Gelu => abi::Activation::Gelu,
            Self::GeluTanh => abi::Activation::GeluTanh,
            Self::Silu => abi::Activation::Silu,
        }
    }

    /// What a call applies unless it chooses.
    pub(crate) fn usual(gated: bool) -> Self {
        if gated { Self::Silu } else { Self::Identity }
    }
}
