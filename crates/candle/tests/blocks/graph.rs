//! Capturing and replaying a decode step.

use std::panic::{self, AssertUnwindSafe};
use std::{ptr, thread};

use anyhow::{Context, Result, anyhow, ensure};
use candle_core::{DType, Device, Module, Tensor};
use cutlass_rs_candle::cutlass_rs::cudarc::driver::CudaContext;
use cutlass_rs_candle::cutlass_rs::cudarc::driver::sys::{self, CUgraphNodeType};
use cutlass_rs_candle::{
    Graph, Linear, PagedCache, RmsNorm, Routing, Sequences, flash_attn, matmul, prepare,
};

use crate::attention::{SIZE, split};
use crate::{Test, cache, exact, expect, experts, named, random, refusal};

pub const CPU_TESTS: &[Test] = named![only_cuda_has_graphs, matmul_is_candles_on_the_cpu];

pub const GPU_TESTS: &[Test] = named![
    a_graph_outlives_its_thread_and_its_layers,
    the_layers_add_no_allocation_to_a_graph,
    prepared_experts_follow_each_replays_logits,
    a_failed_capture_leaves_the_device_usable,
    a_capture_through_cudarc_still_works,
    a_device_that_tracks_events_is_refused,
];

const HIDDEN: usize = 4 * SIZE;
/// The two devices round each layer's result differently.
const SLACK: f64 = 0.08;

/// An attention block.
struct Block {
    norm: RmsNorm,
    qkv: Linear,
    cache: PagedCache,
    output: Linear,
}

impl Block {
    fn new(device: &Device) -> Result<Self> {
        let layer = |rows, seed| {
            anyhow::Ok(Linear::new((random((rows, HIDDEN), seed, device)? / 8.0)?, None))
        };
        let cache = PagedCache::new(cache::SHAPE, DType::BF16, device)?;
        Ok(Self {
            norm: RmsNorm::new(random(HIDDEN, 1, device)?, 1e-6),
            qkv: layer(8 * SIZE, 2)?,
            cache: cache.with_rotary(&cache::rotary(32, false, device)?)?.with_report()?,
            output: layer(HIDDEN, 3)?,
        })
    }

    /// `x` has one token of each of two sequences.
    fn forward(&self, x: &Tensor, sequences: &Sequences) -> candle_core::Result<Tensor> {
        let [q, k, v] =
            split(&self.qkv.forward(&self.norm.forward(x)?)?.reshape((2, 1, 8, SIZE))?)?;
        self.output.forward(&self.cache.attend(&q, &k, &v, sequences)?.reshape((2, HIDDEN))?)
    }
}

struct Inputs {
    embeddings: Tensor,
    tokens: Tensor,
    table: Tensor,
    lengths: Tensor,
}

impl Inputs {
    /// Both sequences start as padding, so a capture writes nothing to the cache.
    fn new(device: &Device) -> Result<Self> {
        let zeros = || Tensor::zeros(2, DType::U32, device);
        let (embeddings, table) =
            (random((50, HIDDEN), 4, device)?, Tensor::new(&[[6u32, 1], [3, 4]], device)?);
        Ok(Self { embeddings, tokens: zeros()?, table, lengths: zeros()? })
    }

    fn set(&self, step: u32) -> Result<()> {
        let device = self.tokens.device();
        self.tokens.slice_set(&Tensor::new(&[step, 49 - step], device)?, 0, 0)?;
        Ok(self.lengths.slice_set(
            &Tensor::new(&[step + 1, step.saturating_sub(2)], device)?,
            0,
            0,
        )?)
    }

    /// The block, between operations of candle's that allocate and that upload strides.
    fn step(&self, block: &Block) -> candle_core::Result<Tensor> {
        let x = self.embeddings.index_select(&self.tokens, 0)?;
        let y = block.forward(&x, &Sequences::new(&self.table, &self.lengths))?;
        y.t()?.to_dtype(DType::F32)?.affine(2.0, 0.0)
    }
}

fn a_graph_outlives_its_thread_and_its_layers(gpu: &Device) -> Result<()> {
    let inputs = Inputs::new(gpu)?;
    gpu.synchronize()?;
    let capture = || {
        let block = Block::new(gpu)?;
        // SAFETY: `inputs` outlives the graph, and the step uploads no tensor.
        let captured = unsafe { Graph::capture(gpu, || inputs.step(&block)) }?;
        gpu.synchronize()?;
        anyhow::Ok(captured)
    };
    let (graph, result) = thread::scope(|scope| scope.spawn(capture).join())
        .map_err(|_| anyhow!("it panicked"))??;
    // These would take the place of anything that the graph had not kept.
    let nans = (8..20)
        .cycle()
        .take(96)
        .map(|bits| Tensor::full(f32::NAN, 1usize << bits, gpu)?.contiguous());
    let _nans = nans.collect::<Result<Vec<_>, _>>()?;

    let (cpu_inputs, cpu_block) = (Inputs::new(&Device::Cpu)?, Block::new(&Device::Cpu)?);
    for step in 0..20 {
        [&inputs, &cpu_inputs].into_iter().try_for_each(|inputs| inputs.set(step))?;
        graph.replay()?;
        expect(&result, &cpu_inputs.step(&cpu_block)?, SLACK)
            .with_context(|| format!("step {step}"))?;
    }
    drop((graph, result));
    gpu.synchronize().context("after the graph was dropped")
}

/// The types of the nodes that this thread's stream has captured, which are none if it is not capturing.
fn captured_nodes() -> Result<Vec<CUgraphNodeType>> {
    let stream = CudaContext::new(0)?.per_thread_stream();
    let (mut status, mut graph) = (stream.capture_status()?, ptr::null_mut());
    if status == sys::CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE {
        return Ok(Vec::new());
    }
    let (mut nodes, mut count) = ([ptr::null_mut(); 64], 64);
    // SAFETY: each pointer is to a live local, or is null where the driver allows that.
    unsafe {
        let (id, dependencies, edges, len) =
            (ptr::null_mut(), ptr::null_mut(), ptr::null_mut(), ptr::null_mut());
        sys::cuStreamGetCaptureInfo_v3(
            stream.cu_stream(),
            &raw mut status,
            id,
            &raw mut graph,
            dependencies,
            edges,
            len,
        )
        .result()?;
        sys::cuGraphGetNodes(graph, nodes.as_mut_ptr(), &raw mut count).result()?;
    }
    let kind = |&node| {
        let mut kind = CUgraphNodeType::CU_GRAPH_NODE_TYPE_EMPTY;
        // SAFETY: the node is the open capture's.
        unsafe { sys::cuGraphNodeGetType(node, &raw mut kind) }.result()?;
        Ok(kind)
    };
    nodes[..count].iter().map(kind).collect()
}

fn the_layers_add_no_allocation_to_a_graph(gpu: &Device) -> Result<()> {
    let (inputs, block, x) = (Inputs::new(gpu)?, Block::new(gpu)?, random((2, HIDDEN), 5, gpu)?);
    // A table this wide could hold enough keys to split, which takes a workspace.
    let sequences = Sequences::new(&inputs.table.repeat((1, 64))?, &inputs.lengths);
    let work = || {
        block.forward(&block.forward(&x, &sequences)?, &sequences)?;
        Ok(captured_nodes())
    };
    // SAFETY: the work has none of candle's kernels.
    let nodes = unsafe { Graph::capture(gpu, work) }?.1?;
    let are_kernels = nodes.iter().all(|&node| node == CUgraphNodeType::CU_GRAPH_NODE_TYPE_KERNEL);
    ensure!(nodes.len() >= 10 && are_kernels, "the graph has {nodes:?}");
    Ok(block.cache.check()?)
}

fn prepared_experts_follow_each_replays_logits(_: &Device) -> Result<()> {
    // It has loaded no kernels yet.
    let gpu = &Device::new_cuda(0)?;
    let (block, layer, mut built) = (Block::new(gpu)?, experts::dense(gpu)?, Vec::new());
    prepare(gpu, |progress| built.extend(progress.finished))?;
    for kind in ["rms_norm", "attention_64", "router", "experts_gated", "experts_linear"] {
        ensure!(built.iter().any(|name| name.starts_with(kind)), "{built:?} has no {kind}");
    }
    let routing = Routing { top_k: 2, renormalize: true };
    let (x, logits) = (random((5, experts::HIDDEN), 1, gpu)?, random((5, experts::COUNT), 2, gpu)?);
    // SAFETY: the work has none of candle's kernels.
    let (graph, result) = unsafe { Graph::capture(gpu, || layer.forward(&x, &logits, routing)) }?;
    drop((block, layer));
    for seed in 3..6 {
        logits.slice_set(&random(logits.shape(), seed, gpu)?, 0, 0)?;
        graph.replay()?;
        let expected = experts::formula(&x, &logits, routing)?;
        expect(&result, &expected, experts::SLACK).with_context(|| format!("seed {seed}"))?;
    }
    Ok(())
}

fn a_failed_capture_leaves_the_device_usable(gpu: &Device) -> Result<()> {
    let (inputs, block) = (Inputs::new(gpu)?, Block::new(gpu)?);
    inputs.set(0)?;
    let expected = exact(&inputs.step(&block)?)?;
    // `fault` ends the second call, which is the one that is recorded.
    let capture = |fault: &dyn Fn(&Tensor) -> candle_core::Result<()>| {
        let mut calls = 0;
        let work = || {
            calls += 1;
            let result = inputs.step(&block)?;
            if calls == 2 { fault(&result).map(|()| result) } else { Ok(result) }
        };
        // SAFETY: `inputs` outlives every graph, nothing is uploaded, and a failure keeps no tensor.
        unsafe { Graph::capture(gpu, work) }
    };
    let is_usable =
        |after: &'static str| (|| expect(&inputs.step(&block)?, &expected, 0.0))().context(after);

    refusal(capture(&|_| candle_core::bail!("out of luck")), "out of luck")?;
    is_usable("after an error")?;
    refusal(capture(&|result| result.to_vec2::<f32>().map(drop)), "during CUDA graph capture")?;
    is_usable("after a read")?;
    ensure!(capture(&|_| gpu.synchronize()).is_err(), "a capture cannot wait for its stream");
    is_usable("after the driver ended the capture")?;
    // SAFETY: it does nothing.
    let nest = |_: &Tensor| unsafe { Graph::capture(gpu, || Ok(())) }.map(drop);
    refusal(capture(&nest), "already being captured")?;
    let unwound =
        panic::catch_unwind(AssertUnwindSafe(|| capture(&|_| panic::resume_unwind(Box::new(())))));
    ensure!(unwound.is_err(), "the panic was lost");
    is_usable("after a panic")?;
    expect(&capture(&|_| Ok(()))?.1, &expected, 0.0).context("a later capture")
}

fn a_capture_through_cudarc_still_works(gpu: &Device) -> Result<()> {
    let (block, x) = (Block::new(gpu)?, random((300, HIDDEN), 6, gpu)?);
    let step = || {
        let [q, k, v] = split(&block.qkv.forward(&x)?.reshape((1, 300, 8, SIZE))?)?;
        flash_attn(&q.narrow(1, 299, 1)?, &k, &v, 0.125, true)
    };
    let result = step()?;
    result.slice_set(&step()?, 0, 0)?;
    // This is the same stream as the device's.
    let stream = CudaContext::new(0)?.per_thread_stream();
    stream.begin_capture(sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)?;
    let recorded = step().and_then(|new| result.slice_set(&new, 0, 0));
    let graph = stream.end_capture(sys::CUgraphInstantiate_flags(0));
    recorded?;
    x.slice_set(&random(x.shape(), 7, gpu)?, 0, 0)?;
    let graph = graph?.context("the capture gave no graph")?;
    graph.launch()?;
    expect(&result, &step()?, 0.0)
}

fn a_device_that_tracks_events_is_refused(_: &Device) -> Result<()> {
    let device = Device::new_cuda_with_stream(0)?;
    // SAFETY: it does nothing.
    refusal(unsafe { Graph::capture(&device, || Ok(())) }, "disable_event_tracking")
}

fn only_cuda_has_graphs(cpu: &Device) -> Result<()> {
    // SAFETY: it does nothing.
    refusal(unsafe { Graph::capture(cpu, || Ok(())) }, "needs a CUDA device")
}

fn matmul_is_candles_on_the_cpu(cpu: &Device) -> Result<()> {
    let (a, b) = (random((3, 5, 16), 1, cpu)?, random((7, 16), 2, cpu)?.t()?);
    expect(&matmul(&a, &b)?, &exact(&a)?.broadcast_matmul(&exact(&b)?)?, 0.0)
}
