//! A whole layer of experts: route, permute, two grouped products, and combine. The host never learns
//! the routing, so a step does not synchronize.

mod reference;

use std::sync::Arc;

use anyhow::{Result, ensure};
use cutlass_rs::cudarc::driver::{CudaContext, CudaSlice, CudaStream};
use cutlass_rs::half::bf16;
use cutlass_rs::{
    Gated, Gemm, GroupedGemm, LinearLayouts, MatMut, MatRef, Router, Shape, interleave,
};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use rand_distr::StandardNormal;

const EXPERTS: usize = 64;
/// How many experts each token goes to.
const TOP: usize = 4;
const HIDDEN: usize = 512;
const INTERMEDIATE: usize = 192;
const MAX_TOKENS: usize = 256;

struct Layer {
    dense: Gemm<bf16>,
    gated: GroupedGemm<bf16, bf16, LinearLayouts, Gated>,
    plain: GroupedGemm<bf16>,
    router: Router<bf16>,
    router_weight: CudaSlice<bf16>,
    gate_up: CudaSlice<bf16>,
    down: CudaSlice<bf16>,
    // These have room for `MAX_TOKENS`, so that a step allocates nothing.
    logits: CudaSlice<bf16>,
    rows: CudaSlice<bf16>,
    activations: CudaSlice<bf16>,
    workspace: CudaSlice<u8>,
    offsets: CudaSlice<i32>,
    routes: CudaSlice<u8>,
}

impl Layer {
    /// Each of the experts' weights is a stack, `[EXPERTS, N, K]`.
    fn new(
        stream: &Arc<CudaStream>,
        router_weight: &[bf16],
        [gate, up, down]: [&[bf16]; 3],
    ) -> Result<Self> {
        let context = stream.context();
        let for_layer = |n, k| Gemm::builder::<bf16>().layers([(n, k)]);
        let gated = for_layer(2 * INTERMEDIATE, HIDDEN).gated().grouped().build(context)?;
        let plain = for_layer(HIDDEN, INTERMEDIATE).grouped().build(context)?;
        let largest = |n, k| Shape::new(MAX_TOKENS * TOP, n, k).batched(EXPERTS);
        let workspace_bytes = usize::max(
            gated.workspace_bytes(largest(2 * INTERMEDIATE, HIDDEN))?,
            plain.workspace_bytes(largest(HIDDEN, INTERMEDIATE))?,
        );
        let (gate, up) = (stream.clone_htod(gate)?, stream.clone_htod(up)?);
        let stack = |weight| MatRef::row_major(weight, EXPERTS * INTERMEDIATE, HIDDEN);
        Ok(Self {
            dense: for_layer(EXPERTS, HIDDEN).build(context)?,
            gated,
            plain,
            router: Router::builder::<bf16>().build(context)?,
            router_weight: stream.clone_htod(router_weight)?,
            // Interleaving the whole stacks interleaves each expert.
            gate_up: interleave(stream, stack(&gate)?, stack(&up)?)?,
            down: stream.clone_htod(down)?,
            logits: stream.alloc_zeros(MAX_TOKENS * EXPERTS)?,
            rows: stream.alloc_zeros(MAX_TOKENS * TOP * HIDDEN)?,
            activations: stream.alloc_zeros(MAX_TOKENS * TOP * INTERMEDIATE)?,
            workspace: stream.alloc_zeros(workspace_bytes)?,
            offsets: stream.alloc_zeros(EXPERTS + 1)?,
            routes: stream.alloc_zeros(Router::routes_bytes(MAX_TOKENS, TOP))?,
        })
    }

    /// Enqueues one step, for any number of tokens up to `MAX_TOKENS`.
    fn forward(
        &mut self,
        stream: &Arc<CudaStream>,
        x: &CudaSlice<bf16>,
        y: &mut CudaSlice<bf16>,
    ) -> Result<()> {
        let tokens = x.len() / HIDDEN;
        let x = MatRef::row_major(x, tokens, HIDDEN)?;
        let router_weight = MatRef::row_major(&self.router_weight, EXPERTS, HIDDEN)?;
        let gate_up = MatRef::row_major(&self.gate_up, EXPERTS * 2 * INTERMEDIATE, HIDDEN)?;
        let down = MatRef::row_major(&self.down, EXPERTS * HIDDEN, INTERMEDIATE)?;
        let mut logits = MatMut::row_major(&mut self.logits, tokens, EXPERTS)?;
        let mut rows = MatMut::row_major(&mut self.rows, tokens * TOP, HIDDEN)?;
        let mut activations = MatMut::row_major(&mut self.activations, tokens * TOP, INTERMEDIATE)?;

        self.dense.matmul(x, router_weight.t(), logits.reborrow()).launch(stream)?;
        self.router.dispatch(logits.as_ref(), TOP, x, rows.reborrow()).renormalize(true).launch(
            &mut self.offsets,
            &mut self.routes,
            stream,
        )?;
        self.gated
            .experts(rows.as_ref(), gate_up.t(), activations.reborrow(), &self.offsets)
            .launch(&mut self.workspace, stream)?;
        self.plain
            .experts(activations.as_ref(), down.t(), rows.reborrow(), &self.offsets)
            .launch(&mut self.workspace, stream)?;
        let y = MatMut::row_major(y, tokens, HIDDEN)?;
        Ok(self.router.combine(rows.as_ref(), &self.routes, y, stream)?)
    }
}

fn main() -> Result<()> {
    if cutlass_rs::gpu_count() == 0 {
        println!("No GPU was found, so nothing ran.");
        return Ok(());
    }
    let stream = CudaContext::new(0)?.default_stream();
    let mut rng = SmallRng::seed_from_u64(0);
    let mut normal = |len, inputs: usize| -> Vec<bf16> {
        let sample =
            |_| bf16::from_f32(rng.sample::<f32, _>(StandardNormal) / (inputs as f32).sqrt());
        (0..len).map(sample).collect()
    };
    let router_weight = normal(EXPERTS * HIDDEN, HIDDEN);
    let stacks = [HIDDEN, HIDDEN, INTERMEDIATE]
        .map(|inputs| normal(EXPERTS * INTERMEDIATE * HIDDEN, inputs));
    let stacks = stacks.each_ref().map(Vec::as_slice);

    println!("Loading the kernels. The first run compiles them, which takes minutes.");
    let mut layer = Layer::new(&stream, &router_weight, stacks)?;
    for tokens in [3, 200] {
        let x = normal(tokens * HIDDEN, 1);
        let mut y = stream.alloc_zeros(x.len())?;
        layer.forward(&stream, &stream.clone_htod(&x)?, &mut y)?;

        let (y, logits) = (stream.clone_dtoh(&y)?, stream.clone_dtoh(&layer.logits)?);
        let expected = (x.chunks(HIDDEN).zip(logits.chunks(EXPERTS)))
            .flat_map(|(x, logits)| reference::token(x, logits, stacks));
        let (errors, squares) =
            expected.zip(y).fold((0.0, 0.0), |(errors, squares), (expected, got)| {
                (errors + (got.to_f32() - expected).powi(2), squares + expected * expected)
            });
        // Three results are rounded to bf16, each by about 0.17%.
        let error = f32::sqrt(errors / squares);
        ensure!(error < 0.01, "the result is off by {:.1}%", 100.0 * error);
        println!("{tokens} tokens: correct, {:.2}% (RMS) from the reference", 100.0 * error);
    }
    Ok(())
}
