#![doc = include_str!("../links.md")]
#![doc = include_str!("../../docs/linear.md")]

mod builder;
mod call;
mod format;
mod input;
mod norm;
mod unpacked;
mod weight;

use std::fmt;

use call::Front;
pub use call::{Experts, Forward, Single};
use cutlass_rs_spec::KernelSpec;
pub use format::Format;
use input::Erased;
pub use norm::InputNorm;
pub use weight::{Weight, WeightRef};

use crate::{
    Builder, Epilogue, Gemm, GroupedGemm, LinearLayouts, Plain, Plan, Progress, Result, Shape,
    SixteenBit, Traversal, Tuning,
};

/// The kernels of every linear layer of one [`Format`], with activations and results of `T`.
///
/// It holds no weight. Like a [`Gemm`], it is cheap to clone and can be shared between threads.
pub struct Linear<T, E = Plain> {
    product: Gemm<Erased, T, LinearLayouts, E>,
    front: Front<T>,
}

// Any one instantiation would do: it is what lets `Linear::builder` be named without parameters.
impl Linear<()> {
    /// Starts a `Linear` for weights of `format`. It is written `Linear::builder::<bf16>(format)`.
    pub fn builder<T: SixteenBit>(format: Format) -> Builder<Linear<T>> {
        Builder::with(format.options(T::DATA_TYPE))
    }
}

impl<T: SixteenBit, E: Epilogue> Linear<T, E> {
    /// The format that it was built for.
    pub fn format(&self) -> Format {
        self.front.format
    }

    /// The bytes of workspace that serve any call with up to `shape`'s M and K. They hold the quantized
    /// activations, or those that act-order has reordered. Other formats need none.
    ///
    /// # Errors
    /// If such a call would be refused for its size.
    pub fn workspace_bytes(&self, shape: Shape) -> Result<usize> {
        let activations = self.front.input.bytes(shape.m, shape.k)?;
        Ok(activations + self.product.workspace_bytes(shape, Traversal::AUTO)?)
    }

    /// How the product of a call of this shape is run. It prints as an explanation.
    ///
    /// # Errors
    /// As for [`Gemm::plan`].
    pub fn plan(&self, shape: Shape) -> Result<Plan> {
        self.product.plan(shape)
    }

    /// The kernels that its product chooses from.
    pub fn kernels(&self) -> impl Iterator<Item = KernelSpec> {
        self.product.kernels()
    }

    /// Times the product's plans for each shape, as [`Gemm::tune`] does. The result also suits a
    /// `Gemm` of the same types.
    ///
    /// # Errors
    /// As there.
    pub fn tune(&self, shapes: &[Shape], progress: impl FnMut(Progress)) -> Result<Tuning> {
        self.product.tune(shapes, progress)
    }

    /// A `Linear` which follows `tuning` for its shapes, as in [`Gemm::with_tuning`].
    ///
    /// # Errors
    /// As there.
    pub fn with_tuning(&self, tuning: &Tuning) -> Result<Self> {
        Ok(Self { product: self.product.with_tuning(tuning)?, front: self.front.clone() })
    }
}

/// A [`Linear`] for a layer of experts, which all run in one launch. Its builder's `grouped` makes it.
pub struct GroupedLinear<T, E = Plain> {
    product: GroupedGemm<Erased, T, LinearLayouts, E>,
    front: Front<T>,
}

impl<T: SixteenBit, E: Epilogue> GroupedLinear<T, E> {
    /// The format that it was built for.
    pub fn format(&self) -> Format {
        self.front.format
    }

    /// The bytes of workspace that serve any call up to this shape. M counts all the rows, N and K
    /// are each expert's, and the batch is the number of experts.
    ///
    /// # Errors
    /// If the shape is too large.
    pub fn workspace_bytes(&self, shape: Shape) -> Result<usize> {
        Ok(self.front.input.bytes(shape.m, shape.k)? + self.product.workspace_bytes(shape)?)
    }

    /// How the product of a call of this shape is run. It prints as an explanation.
    ///
    /// # Errors
    /// As for [`GroupedGemm::plan`].
    pub fn plan(&self, shape: Shape) -> Result<Plan> {
        self.product.plan(shape)
    }

    /// The kernels that its product chooses from.
    pub fn kernels(&self) -> impl Iterator<Item = KernelSpec> {
        self.product.kernels()
    }
}

macro_rules! handle {
    ($($layer:ident),+) => {$(
        impl<T: SixteenBit, E> Clone for $layer<T, E> {
            fn clone(&self) -> Self {
                Self { product: self.product.clone(), front: self.front.clone() }
            }
        }

        impl<T, E> fmt::Debug for $layer<T, E> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                let name = stringify!($layer);
                f.debug_tuple(name).field(&self.front.format).field(&self.product).finish()
            }
        }
    )+};
}

handle!(Linear, GroupedLinear);
