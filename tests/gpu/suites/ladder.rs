//! The steps of the `ladder` example, which are also the tests of a whole custom kernel.

use anyhow::{Result, ensure};
use cudarc::driver::sys::CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT;
use cutlass_rs::half::bf16;
use cutlass_rs::{Gemm, gpu_count};
use cutlass_rs_support::examples::ladder::{GRANULE, Kernel, OneSmStep, STEPS, Step, TwoSmStep};

use super::sweep;
use crate::harness::backend::Backend;
use crate::harness::rig::Rig;
use crate::harness::trial::Trial;

pub fn trials(backend: Backend) -> impl Iterator<Item = Trial> {
    let home = |step: &Step| if step.runs_on.contains(&8) { Backend::Sm80 } else { Backend::Sm90 };
    STEPS.iter().filter(move |step| home(step) == backend).map(move |step| {
        let name = format!("ladder::{}", step.name);
        let trial = backend.trial(&name, None, move || check(&Rig::new(backend)?, step));
        // Its source has the GPU's number of SMs.
        if gpu_count() == 0 {
            trial
        } else {
            trial.compiling(move || build(&Rig::new(backend)?, step))
        }
    })
}

/// The steps for Blackwell, which are the library's own kernels.
pub fn library_trials(backend: Backend) -> [Trial; 2] {
    [Gemm::<bf16>::spec::<OneSmStep>(), Gemm::<bf16>::spec::<TwoSmStep>()]
        .map(|spec| backend.nearest(spec))
        .map(|spec| backend.kernel_trial("ladder", spec, move || sweep::run_briefly(backend, spec)))
}

fn build(rig: &Rig, step: &Step) -> Result<Kernel> {
    let source = step.source(rig.context.attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?);
    // SAFETY: the host code only makes descriptors.
    Ok(unsafe { step.builder().build(&source, &rig.context) }?)
}

fn check(rig: &Rig, step: &Step) -> Result<()> {
    let kernel = build(rig, step)?;
    // One cluster; a pipeline that wraps; and more tiles than blocks, in several strips.
    for [m, n, k] in
        [[1, 1, 1], [3, 2, 3], [10, 9, 1]].map(|sides| sides.map(|side| side * GRANULE))
    {
        let [x_at, w_at] = [13, 11].map(|period| move |index: usize| (index % period) as f32 - 5.0);
        let (x, w) = (rig.upload(m * k, x_at)?, rig.upload(n * k, w_at)?);
        let mut y = rig.upload(m * n, |_| f32::NAN)?;
        // SAFETY: the buffers have these sizes, which are whole tiles.
        unsafe { kernel.launch((&x, &w, &mut y, m as i32, n as i32, k as i32), &rig.stream) }?;

        // Rows repeat with those periods, so there are few different sums.
        let sum = |row, column| (0..k).map(|i| x_at(row * k + i) * w_at(column * k + i)).sum();
        let sums =
            Vec::from_iter((0..13 * 11).map(|at| bf16::from_f32(sum(at / 11, at % 11)).to_f32()));
        for (index, got) in rig.download(&y)?.into_iter().enumerate() {
            let (row, column) = (index / n, index % n);
            let expected = sums[row % 13 * 11 + column % 11];
            ensure!(
                got == expected,
                "in {m}x{n}x{k}, [{row}, {column}] is {got} and not {expected}"
            );
        }
    }
    Ok(())
}
