//! Many products in one launch.

mod experts;
mod kernels;
mod list;

use std::fmt;
use std::marker::PhantomData;
use std::path::Path;
use std::sync::Arc;

use cudarc::driver::CudaContext;
use cutlass_rs_spec::typed::TypedConfig;
use cutlass_rs_spec::{KernelSpec, Signature, Target};
pub use experts::ByExpert;
use kernels::Kernels;
pub use list::Listed;

use super::{Configuration, Epilogue, Gemm, Inputs, Plain, Plan, Shape, Types};
use crate::gemm::operands::{Operands, Padding};
use crate::{Builder, Layouts, LinearLayouts, Result, Storable};

/// A [`Gemm`] that runs many problems in one launch: the [`experts`](Self::experts) of a layer, or
/// [any list](Self::launch_all). [`Builder::grouped`] makes it.
///
/// A call's shape is that of all its problems: M counts their rows together, N and K are each one's,
/// and the batch is how many there are.
pub struct GroupedGemm<I: Inputs, D = <I as Inputs>::Output, L = LinearLayouts, E = Plain> {
    kernels: Arc<Kernels>,
    types: Types<I, D, L, E>,
}

impl<I: Inputs, D: Storable, L: Layouts, E: Epilogue> GroupedGemm<I, D, L, E> {
    /// The type parameters as a value.
    pub const SIGNATURE: Signature = Gemm::<I, D, L, E>::SIGNATURE.with_grouping(true);

    /// The kernel that configuration `C` gives. It does not compile if `C` breaks a rule.
    pub const fn spec<C: TypedConfig>() -> KernelSpec {
        const { KernelSpec::expect(Self::SIGNATURE, C::CONFIG) }
    }

    /// The bytes of workspace that serve any call up to this shape. They depend on M and K only for
    /// the experts' NVFP4 and MX scales and for act-order, so for a list only the batch matters.
    ///
    /// # Errors
    /// If the shape is too large.
    pub fn workspace_bytes(&self, shape: Shape) -> Result<usize> {
        self.kernels.workspace_bytes(shape)
    }

    /// How a call of this shape is run. It prints as an explanation.
    ///
    /// # Errors
    /// If a call whose operands had no padding would be refused.
    pub fn plan(&self, shape: Shape) -> Result<Plan> {
        self.kernels.check_extents(shape)?;
        let operands =
            Operands::imagined(self.kernels.signature(), shape.batched(1), Padding::Packed);
        let choice = self.kernels.choose(shape, [&operands]);
        self.kernels.arguments(shape, &choice)?;
        operands.check_alignment(&choice.1.kernel)?;
        Ok(choice.1)
    }

    /// The kernels that calls choose from. A fixed configuration has one.
    pub fn kernels(&self) -> impl Iterator<Item = KernelSpec> {
        self.kernels.products.planner.candidates.iter().map(|candidate| candidate.spec)
    }
}

impl<I: Inputs, D: Storable, L: Layouts, E: Epilogue, C: Configuration>
    Builder<Gemm<I, D, L, E>, C>
{
    /// Makes a [`GroupedGemm`], which runs many problems in one launch. It comes after the types
    /// and the configuration.
    pub fn grouped(self) -> Builder<GroupedGemm<I, D, L, E>, C> {
        self.retype()
    }
}

impl<I: Inputs, D: Storable, L: Layouts, E: Epilogue, C: Configuration>
    Builder<GroupedGemm<I, D, L, E>, C>
{
    /// Finds or compiles every kernel that a call could need, and loads them. No grouped kernel is
    /// built in, so unless they are precompiled or cached this takes a minute or more.
    ///
    /// # Errors
    /// If the device cannot multiply the types or run the configuration, or a kernel cannot be had.
    pub fn build(self, context: &Arc<CudaContext>) -> Result<GroupedGemm<I, D, L, E>> {
        const { Self::assert_legal(GroupedGemm::<I, D, L, E>::SIGNATURE) };
        let kernels =
            Kernels::load(GroupedGemm::<I, D, L, E>::SIGNATURE, &self.options(), context)?;
        Ok(GroupedGemm { kernels: Arc::new(kernels), types: PhantomData })
    }

    /// The kernels that [`build`](Self::build) would need on a device of `target`. It needs no GPU.
    ///
    /// # Errors
    /// If the target cannot multiply the types, or a run-time configuration breaks a rule.
    pub fn kernels(&self, target: Target) -> Result<Vec<KernelSpec>> {
        const { Self::assert_legal(GroupedGemm::<I, D, L, E>::SIGNATURE) };
        self.current_specs(GroupedGemm::<I, D, L, E>::SIGNATURE, target)
    }

    /// Compiles those kernels into `folder`, for [`precompiled`](Self::precompiled). It needs no GPU.
    ///
    /// # Errors
    /// As for [`precompile`](crate::precompile).
    pub fn precompile(&self, target: Target, folder: impl AsRef<Path>) -> Result<()> {
        self.ship(&self.kernels(target)?, target, folder.as_ref())
    }
}

impl<I: Inputs, D, L, E> Clone for GroupedGemm<I, D, L, E> {
    fn clone(&self) -> Self {
        Self { kernels: self.kernels.clone(), types: PhantomData }
    }
}

impl<I: Inputs, D, L, E> fmt::Debug for GroupedGemm<I, D, L, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("GroupedGemm").field(&self.kernels.products.loaded).finish()
    }
}
