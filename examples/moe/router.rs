//! The small kernels that send tokens to their experts, and bring the results back.

use std::sync::Arc;

use anyhow::{Result, ensure};
use cutlass_rs::cudarc::driver::{
    CudaFunction, CudaSlice, CudaStream, LaunchConfig, PushKernelArg,
};
use cutlass_rs::half::bf16;

use crate::{EXPERTS, HIDDEN, MAX_TOKENS, TOP, nvrtc};

const THREADS: usize = 128;
/// The 32-bit words in `route.cu`'s `Choice`.
const CHOICE_WORDS: usize = 3;

pub struct Router {
    offsets: CudaSlice<i32>,
    /// How many the choices are for.
    tokens: usize,
    choices: CudaSlice<u32>,
    counts: CudaSlice<i32>,
    route: CudaFunction,
    accumulate: CudaFunction,
    permute: CudaFunction,
    combine: CudaFunction,
}

impl Router {
    pub fn new(stream: &Arc<CudaStream>) -> Result<Self> {
        let sizes =
            format!("#define EXPERTS {EXPERTS}\n#define TOP {TOP}\n#define HIDDEN {HIDDEN}\n");
        let module = nvrtc::load(stream.context(), &(sizes + include_str!("route.cu")))?;
        Ok(Self {
            offsets: stream.alloc_zeros(EXPERTS + 1)?,
            tokens: 0,
            choices: stream.alloc_zeros(MAX_TOKENS * TOP * CHOICE_WORDS)?,
            counts: stream.alloc_zeros(EXPERTS)?,
            route: module.load_function("route")?,
            accumulate: module.load_function("accumulate")?,
            permute: module.load_function("permute")?,
            combine: module.load_function("combine")?,
        })
    }

    /// Where each expert's rows begin, and where the last one's end.
    pub fn offsets(&self) -> &CudaSlice<i32> {
        &self.offsets
    }

    /// Chooses each token's experts by its logits, and copies it to a row of each.
    pub fn scatter(
        &mut self,
        stream: &Arc<CudaStream>,
        logits: &CudaSlice<bf16>,
        x: &CudaSlice<bf16>,
        rows: &mut CudaSlice<bf16>,
    ) -> Result<()> {
        let tokens = x.len() / HIDDEN;
        ensure!((1..=MAX_TOKENS).contains(&tokens), "there are {tokens} tokens");
        ensure!(logits.len() >= tokens * EXPERTS && rows.len() >= tokens * TOP * HIDDEN);
        self.tokens = tokens;
        stream.memset_zeros(&mut self.counts)?;
        // SAFETY: these are the kernels' parameters, and the buffers have room for this many tokens.
        unsafe {
            (stream.launch_builder(&self.route).arg(logits).arg(&(tokens as i32)))
                .arg(&mut self.choices)
                .arg(&mut self.counts)
                .launch(grid(tokens.div_ceil(THREADS), THREADS))?;
            (stream.launch_builder(&self.accumulate).arg(&self.counts).arg(&mut self.offsets))
                .launch(grid(1, EXPERTS + 1))?;
            (stream.launch_builder(&self.permute).arg(x).arg(&self.choices).arg(&self.offsets))
                .arg(rows)
                .launch(grid(tokens * TOP, THREADS))?;
        }
        Ok(())
    }

    /// Sets each token of `y` to the weighted sum of its rows.
    pub fn gather(
        &self,
        stream: &Arc<CudaStream>,
        rows: &CudaSlice<bf16>,
        y: &mut CudaSlice<bf16>,
    ) -> Result<()> {
        ensure!(y.len() == self.tokens * HIDDEN && rows.len() >= y.len() * TOP);
        // SAFETY: these are the kernel's parameters, and `scatter` made the choices for these tokens.
        unsafe {
            (stream.launch_builder(&self.combine).arg(rows).arg(&self.choices).arg(&self.offsets))
                .arg(y)
                .launch(grid(self.tokens, THREADS))?;
        }
        Ok(())
    }
}

fn grid(blocks: usize, threads: usize) -> LaunchConfig {
    LaunchConfig {
        grid_dim: (blocks as u32, 1, 1),
        block_dim: (threads as u32, 1, 1),
        shared_mem_bytes: 0,
    }
}
