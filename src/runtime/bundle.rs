//! The kernels of an operation that has no clusters, and runs on any GPU.

use std::fmt;
use std::sync::Arc;

use cudarc::driver::CudaContext;

use super::builder::Options;
use super::device::{Device, in_context};
use super::finder::Finder;
use super::loaded::{LaunchStyle, LoadedKernel};
use super::queue::Queue;
use super::spec::Spec;
use crate::Result;

pub(crate) struct Bundle<S: Spec> {
    pub device: Device,
    kernels: Vec<(S, LoadedKernel<S::Arguments>)>,
    style: LaunchStyle,
}

impl<S: Spec + Copy> Bundle<S> {
    pub fn load(specs: &[S], options: &Options, context: &Arc<CudaContext>) -> Result<Self> {
        in_context(context, || {
            let device = Device::query(context)?;
            let codes = Finder::new(&options.sources)?.find(specs, device.target(None)?)?;
            let load = |(&spec, code)| Ok((spec, LoadedKernel::new(code, &device, 0)?));
            let kernels = specs.iter().zip(codes).map(load).collect::<Result<_>>()?;
            let style = LaunchStyle::unclustered(options.launches_dependently(&device));
            Ok(Self { device, kernels, style })
        })
    }

    /// Enqueues each kernel that `runs`, in order.
    ///
    /// # Safety
    /// `queue` is from this device, and `arguments` describe buffers that those kernels keep within,
    /// and that outlive them.
    pub unsafe fn launch(
        &self,
        runs: impl Fn(&S) -> bool,
        arguments: &S::Arguments,
        queue: Queue<'_>,
    ) -> Result<()> {
        let mut running = self.kernels.iter().filter(|(spec, _)| runs(spec));
        // SAFETY: the contract is the caller's.
        running.try_for_each(|(_, kernel)| unsafe { kernel.launch(arguments, queue, self.style) })
    }
}

impl<S: Spec> fmt::Debug for Bundle<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.kernels.iter().map(|(spec, _)| spec.to_string())).finish()
    }
}
