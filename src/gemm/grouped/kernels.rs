//! The kernels of one `GroupedGemm`: the products, and the setups that fill their tables.

use std::sync::Arc;

use cudarc::driver::{CudaContext, CudaStream};
use cutlass_rs_spec::select::{Plan, choose_grouped};
use cutlass_rs_spec::{SetupSpec, Signature};

use crate::device::{Device, in_context};
use crate::gemm::call::Scalars;
use crate::gemm::kernel_set::Options;
use crate::gemm::{Choice, KernelSet, Operands, Shape, checks};
use crate::matrix::Writable;
use crate::runtime::abi::ProductArguments;
use crate::runtime::{LaunchStyle, LoadedKernel};
use crate::{Operand, Result};

/// One block fills the experts' tables, and one warp of each block searches them.
pub(super) const MAX_PROBLEMS: u64 = 1 << 16;

#[derive(Debug)]
pub(super) struct Kernels {
    pub products: KernelSet,
    /// In the order of the products.
    setups: Vec<LoadedKernel<ProductArguments>>,
}

impl Kernels {
    pub fn load(
        signature: Signature,
        options: &Options,
        context: &Arc<CudaContext>,
    ) -> Result<Self> {
        let products = KernelSet::load(signature, options, context)?;
        let specs: Vec<_> =
            products.candidates.iter().map(|candidate| SetupSpec::of(&candidate.spec)).collect();
        let setups = in_context(context, || {
            // They run on any GPU, so they are the real device's even if the products have a stand-in.
            let device = Device::query(context)?;
            let codes = options.sources.find(&specs, device.target(None)?)?;
            let load = |(spec, code): (&SetupSpec, _)| {
                LoadedKernel::new(spec.to_string(), code, &device, 0)
            };
            specs.iter().zip(codes).map(load).collect()
        })?;
        Ok(Self { products, setups })
    }

    pub fn choose(&self, shape: Shape) -> Result<Choice> {
        self.check_extents(shape)?;
        let KernelSet { candidates, device, .. } = &self.products;
        Ok(choose_grouped(candidates, shape, &device.hardware).expect("a set has a kernel"))
    }

    pub fn workspace_bytes(&self, shape: Shape) -> Result<usize> {
        self.check_extents(shape)?;
        let KernelSet { candidates, device, loaded, .. } = &self.products;
        candidates.iter().enumerate().try_fold(0, |most, (index, candidate)| {
            let plan = Plan::new(candidate, 1, Shape::new(1, 1, 1), &device.hardware);
            Ok(loaded[index].workspace_bytes(&self.arguments(shape, &(index, plan))?).max(most))
        })
    }

    fn check_extents(&self, shape: Shape) -> Result<()> {
        checks::at_most(Operand::D, "problems", shape.batch as u128, MAX_PROBLEMS)?;
        checks::extents(shape.batched(1), self.products.signature)
    }

    pub fn check_contexts(&self, workspace: &dyn Writable, stream: &CudaStream) -> Result<()> {
        checks::stream(&self.products.device.context, stream.context())?;
        checks::context(Operand::Workspace, workspace.context(), stream.context())
    }

    /// Those that do not depend on buffers or scalars. The shape is within the limits.
    pub fn arguments(&self, shape: Shape, choice: &Choice) -> Result<ProductArguments> {
        let mut arguments = self.products.arguments(shape.batched(1), choice, None)?;
        arguments.problem.batch = shape.batch as i32;
        Ok(arguments)
    }

    /// Checks a problem's operands against the kernel, and adds them to its `arguments`.
    pub fn complete(
        &self,
        mut arguments: ProductArguments,
        (index, plan): &Choice,
        (operands, scalars): (&Operands, Scalars),
        workspace_bytes: usize,
    ) -> Result<ProductArguments> {
        operands.check(&plan.kernel, workspace_bytes)?;
        let zeros = self.products.loaded[*index].zeros;
        operands.write_to(&mut arguments, plan.kernel.config().swapped, zeros);
        scalars.write_to(&mut arguments.problem);
        Ok(arguments)
    }

    /// Launches the setup once with each of `setups`, and then the product at `index`.
    ///
    /// # Safety
    /// This set's context is current, and `stream` belongs to it. Between them, `setups` describe all
    /// of the product's problems, each of which [`complete`](Self::complete) has passed, and they have
    /// its workspace and its shape. All their memory outlives the kernels.
    pub unsafe fn enqueue(
        &self,
        index: usize,
        setups: impl IntoIterator<Item = ProductArguments>,
        product: &ProductArguments,
        stream: &CudaStream,
    ) -> Result<()> {
        let style = LaunchStyle::unclustered(self.products.dependent_launch);
        // SAFETY: the caller vouches for the arguments, and the product waits for the whole of its
        // tables.
        unsafe {
            for setup in setups {
                self.setups[index].launch(&setup, stream, style)?;
            }
            self.products.loaded[index].launch(product, stream, self.products.style(index, 1))
        }
    }
}
