//! The kernels of one `GroupedGemm`: the products, and the setups that fill their tables.

use std::sync::Arc;

use cudarc::driver::CudaContext;
use cutlass_rs_spec::select::{Alignment, Plan};
use cutlass_rs_spec::{SetupSpec, Signature};

use crate::gemm::call::Scalars;
use crate::gemm::{Choice, KernelSet, Loader, Operands, Shape, limits};
use crate::runtime::abi::ProductArguments;
use crate::runtime::{Device, LaunchStyle, LoadedKernel, Options, Queue, checks, in_context};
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
        let loader = Loader::new(signature, options, context)?;
        let (finder, specs) = (&loader.finder, loader.specs(|&spec| Ok(spec))?);
        // Setups run on any GPU, so they are the real device's even if the products have a stand-in.
        let device = in_context(context, || Device::query(context))?;
        let (setups, setup_target) =
            (Vec::from_iter(specs.iter().map(SetupSpec::of)), device.target(None)?);

        // A product reads the tables that its setup writes, and versions lay those out differently.
        let versions: Vec<_> = (specs.iter().zip(&setups))
            .map(|(spec, setup)| {
                finder.common_version((spec, loader.target), (setup, setup_target))
            })
            .collect::<Result<_>>()?;
        let products = loader.finish(&specs, finder.find_in(&specs, &versions, loader.target)?)?;
        let is_loaded = |spec| products.planner.candidates.iter().any(|loaded| loaded.spec == spec);
        let codes = finder.find_in(&setups, &versions, setup_target)?;
        let setups = in_context(context, || {
            let wanted = specs.iter().zip(codes).filter(|&(&spec, _)| is_loaded(spec));
            wanted.map(|(_, code)| LoadedKernel::new(code, &device, 0)).collect()
        })?;
        Ok(Self { products, setups })
    }

    /// The shape is within the limits. If no kernel takes every problem, the choice's checks say why.
    pub fn choose<'a>(
        &self,
        shape: Shape,
        problems: impl IntoIterator<Item = &'a Operands>,
    ) -> Choice {
        let planner = &self.products.planner;
        let alignments = problems.into_iter().map(|one| one.alignment(planner.batch_invariant));
        let alignment = alignments.fold(Alignment::FULL, |all, one| Alignment {
            input_starts: all.input_starts.min(one.input_starts),
            inputs: all.inputs.min(one.inputs),
            output: all.output.min(one.output),
        });
        planner.choose_grouped(shape, alignment)
    }

    pub fn workspace_bytes(&self, shape: Shape) -> Result<usize> {
        self.check_extents(shape)?;
        let KernelSet { planner, loaded, .. } = &self.products;
        let tables =
            planner.candidates.iter().enumerate().try_fold(0, |most, (index, candidate)| {
                let plan = Plan::new(candidate, 1, Shape::new(1, 1, 1), &planner.hardware);
                Ok(loaded[index].workspace_bytes(&self.arguments(shape, &(index, plan))?).max(most))
            });
        tables.map(|tables| self.products.gathered_bytes(shape.batched(1)) + tables)
    }

    pub fn signature(&self) -> Signature {
        self.products.planner.signature
    }

    pub fn check_extents(&self, shape: Shape) -> Result<()> {
        checks::at_most(Operand::D, "problems", shape.batch as u128, MAX_PROBLEMS)?;
        limits::extents(shape.batched(1), self.signature())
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
        let kernel = &self.products.loaded[*index];
        operands.write_to(&mut arguments, plan.kernel.config().swapped, kernel.zeros);
        scalars.write_to(&mut arguments.problem, kernel)?;
        Ok(arguments)
    }

    /// Launches the setup once with each of `setups`, and then the chosen product.
    ///
    /// # Safety
    /// `queue` is from this set's device. Between them, `setups` describe all of the product's problems,
    /// each of which [`complete`](Self::complete) has passed, and they have its workspace and its
    /// shape. All their memory outlives the kernels.
    pub unsafe fn enqueue(
        &self,
        (index, plan): &Choice,
        setups: impl IntoIterator<Item = ProductArguments>,
        product: &ProductArguments,
        queue: Queue<'_>,
    ) -> Result<()> {
        let style = LaunchStyle::unclustered(self.products.dependent_launch);
        // SAFETY: the caller vouches for the arguments, and the product waits for the whole of its
        // tables.
        unsafe {
            for setup in setups {
                self.setups[*index].launch(&setup, queue, style)?;
            }
            self.products.loaded[*index].launch(product, queue, self.products.style(plan))
        }
    }
}
