//! The kernels of one `Attention`, found and loaded.

use std::sync::Arc;

use cudarc::driver::CudaContext;
use cutlass_rs_spec::attention::{AttentionSpec, HEAD_SIZES, Role};
use cutlass_rs_spec::{Arch, DataType, Target};

use super::schedule::Scheduler;
use crate::runtime::abi::attention::{AttentionArguments, Schedule};
use crate::runtime::checks::TMA_ALIGNMENT;
use crate::runtime::{Device, Finder, LaunchStyle, LoadedKernel, Options, Queue, checks};
use crate::{Error, Operand, Result};

#[derive(Debug)]
pub(super) struct Kernels {
    pub device: Device,
    pub scheduler: Scheduler,
    head_size: usize,
    loaded: Vec<(Role, LoadedKernel<AttentionArguments>)>,
    style: LaunchStyle,
}

impl Kernels {
    /// The prefill kernel comes first.
    pub fn specs(
        options: &Options,
        [element, cache]: [DataType; 2],
        target: Target,
    ) -> Result<[AttentionSpec; 5]> {
        let (has, step) = (options.head_size, (8 * TMA_ALIGNMENT / cache.bits()) as usize);
        let fitting = HEAD_SIZES.into_iter().find(|&size| has <= size as usize);
        let Some(head_size) = fitting.filter(|_| has > 0 && has.is_multiple_of(step)) else {
            let [.., limit] = HEAD_SIZES;
            return Err(Error::BadHeadSize { has, step, limit: limit as usize });
        };
        let arch = if options.restriction.is_some() { Arch::Sm80 } else { target.arch() };
        let prefill = AttentionSpec::prefill_role(arch, cache);
        let roles = [prefill, Role::Decode, Role::Merge, Role::Append, Role::Check];
        Ok(roles.map(|role| AttentionSpec { role, element, cache, head_size }))
    }

    /// `context` is current.
    pub fn load(
        options: &Options,
        types: [DataType; 2],
        context: &Arc<CudaContext>,
    ) -> Result<Self> {
        let device = Device::query(context)?;
        let target = device.target(None)?;
        let specs = Self::specs(options, types, target)?;
        let finder = Finder::new(&options.sources)?;
        // The decode kernel and its merge share the workspace's layout.
        let shared = finder.common_version((&specs[1], target), (&specs[2], target))?;
        let codes = finder.find_in(&specs, &[shared; 5], target)?;
        let load = |(spec, code): (AttentionSpec, _)| {
            Ok((spec.role, LoadedKernel::new(code, &device, 0)?))
        };
        let loaded: Vec<_> = specs.into_iter().zip(codes).map(load).collect::<Result<_>>()?;
        let scheduler = Scheduler {
            prefill: specs[0],
            hardware: device.hardware,
            wave_blocks: loaded[1].1.blocks_per_sm()? * device.hardware.sm_count,
            is_batch_invariant: options.batch_invariant,
            starts_early: options.launches_dependently(&device),
        };
        let style = LaunchStyle::unclustered(options.launches_dependently(&device));
        Ok(Self { device, scheduler, head_size: options.head_size, loaded, style })
    }

    pub fn check_head_size(&self, (operand, [.., size]): (Operand, [usize; 4])) -> Result<()> {
        checks::exactly(operand, "elements in a head", size, self.head_size)
    }

    /// Enqueues the kernel that checks the sequences if there is a report, and then those of `work`.
    ///
    /// # Safety
    /// `queue` is from this device. `arguments` describe buffers that passed the call's checks and
    /// outlive the kernels, and each schedule was made for them.
    pub unsafe fn launch(
        &self,
        mut arguments: AttentionArguments,
        work: &[(Role, Option<Schedule>)],
        queue: Queue<'_>,
    ) -> Result<()> {
        let check = (arguments.report != 0).then(|| Schedule { blocks: 1, ..Schedule::default() });
        for (role, schedule) in [(Role::Check, check)].iter().chain(work) {
            let Some(schedule) = schedule else { continue };
            arguments.schedule = *schedule;
            for (_, kernel) in self.loaded.iter().filter(|(own, _)| own == role) {
                // SAFETY: the contract is the caller's.
                unsafe { kernel.launch(&arguments, queue, self.style) }?;
            }
        }
        Ok(())
    }
}

/// The scales of an FP8 cache's keys and values must be numbers that can be divided by.
pub(super) fn check_cache_scales(scales: [f32; 2]) -> Result<()> {
    let least = f32::MIN_POSITIVE;
    let bad = scales.into_iter().find(|scale| !(least..f32::INFINITY).contains(scale));
    bad.map_or(Ok(()), |scale| Err(Error::BadScale { scale, least }))
}
