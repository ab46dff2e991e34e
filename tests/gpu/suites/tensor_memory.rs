//! A small kernel with an A in tensor memory, in more blocks than the emulation runs at once.

use std::fs;

use anyhow::{Result, ensure};
use cudarc::driver::{LaunchConfig, PushKernelArg};
use cudarc::nvrtc::Ptx;
use cutlass_rs::internal::compiler;
use cutlass_rs_build::run;

use crate::harness::backend::Backend;
use crate::harness::emulation;
use crate::harness::rig::Rig;
use crate::harness::trial::Trial;

const BLOCKS: usize = 300;
const ROWS: usize = 128;
const SIDE: usize = 16;

pub fn trial() -> Trial {
    let test = || check(emulation::lower(&ptx()?, false)?);
    Backend::Sm100Emulated.trial("tensor_memory::a_is_read_from_it_in_a_large_grid", None, test)
}

pub fn ptx() -> Result<String> {
    let folder = tempfile::tempdir()?;
    fs::write(folder.path().join("kernel.cu"), include_str!("tensor_memory.cu"))?;
    let arguments = ["--ptx", "-arch=compute_100a", "kernel.cu"];
    run(compiler()?.nvcc().command().args(arguments).current_dir(&folder))?;
    Ok(fs::read_to_string(folder.path().join("kernel.ptx"))?)
}

pub fn check(cubin: Vec<u8>) -> Result<()> {
    let rig = Rig::new(Backend::Sm100Emulated)?;
    let kernel = rig.context.load_module(Ptx::from_binary(cubin))?.load_function("multiply")?;
    let [a_at, b_at] = [251, 11].map(|period| move |index: usize| (index % period) as f32 - 5.0);
    let len = BLOCKS * ROWS * SIDE;
    let (a, b) = (rig.upload(len, a_at)?, rig.upload(SIDE * SIDE, b_at)?);
    let sum = |at: usize| -> f32 {
        (0..SIDE).map(|k| a_at(at / SIDE * SIDE + k) * b_at(at % SIDE * SIDE + k)).sum()
    };
    let (grid_dim, block_dim) = ((BLOCKS as u32, 1, 1), (ROWS as u32, 1, 1));
    // The second launch needs what the first has left behind.
    for _ in 0..2 {
        let mut d = rig.stream.alloc_zeros::<f32>(len)?;
        let mut launch = rig.stream.launch_builder(&kernel);
        launch.arg(&a).arg(&b).arg(&mut d);
        // SAFETY: the kernel takes these three, and each block has its own rows of A and D.
        unsafe { launch.launch(LaunchConfig { grid_dim, block_dim, shared_mem_bytes: 0 }) }?;
        let d = rig.stream.clone_dtoh(&d)?;
        rig.stream.synchronize()?;
        let wrong = (0..len).filter(|&at| d[at] != sum(at)).count();
        ensure!(wrong == 0, "{wrong} elements of D are wrong");
    }
    Ok(())
}
