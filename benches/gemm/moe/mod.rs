//! One layer of a mixture of experts, in one grouped launch.

mod cublas_grouped;
mod cublaslt_loop;
mod layer;
mod report;
mod routing;

use anyhow::{Context, Result};
use cudarc::cublas::CudaBlas;
use cutlass_rs::config::Config;
use cutlass_rs::half::bf16;
use cutlass_rs::internal::Replay;
use cutlass_rs::{Builder, GroupedGemm, MatMut, MatRef, Shape};
use cutlass_rs_support::bench::ceilings::copy_rate;
use cutlass_rs_support::bench::harness::{Harness, each_shape};
use cutlass_rs_support::bench::noise::Noise;
use cutlass_rs_support::libraries::Library;
use layer::Layer;
use report::{Report, Row};
use routing::QWEN;
pub use routing::{Router, Routing};

/// Each shape's M is the tokens before they are routed.
pub fn run(harness: &Harness, shapes: &[Shape], config: Option<Config>) -> Result<Report> {
    Library::Cublas.require()?;
    let builder = config.into_iter().fold(harness.builder::<bf16>(), Builder::runtime_config);
    let contest = Contest {
        harness,
        gemm: builder.grouped().build(harness.context())?,
        blas: CudaBlas::new(harness.stream.clone())?,
        noises: [Noise::new(&harness.stream, 1.0)?, Noise::new(&harness.stream, 0.02)?],
    };
    let rows = |shape| [Routing::Even, Routing::Skewed].map(|routing| contest.row(shape, routing));
    let rows = each_shape(shapes, |shape| rows(shape).into_iter().collect::<Result<Vec<_>>>())?;
    Ok(Report {
        header: harness.header("moe", "bf16".into())?,
        terabytes_per_second: copy_rate(&harness.stream)?,
        rows: rows.into_iter().flatten().collect(),
    })
}

struct Contest<'a> {
    harness: &'a Harness,
    gemm: GroupedGemm<bf16>,
    blas: CudaBlas,
    /// Of the tokens and of the weights.
    noises: [Noise<bf16>; 2],
}

impl Contest<'_> {
    fn row(&self, tokens: Shape, routing: Routing) -> Result<Row> {
        let Self { harness, gemm, .. } = self;
        let stream = &harness.stream;
        let mut layer = Layer::new(harness, &self.noises, QWEN.offsets(routing, tokens.m), tokens)?;
        let shape @ Shape { m, n, k, batch: experts, .. } = layer.shape;
        let offsets =
            stream.clone_htod(&Vec::from_iter(layer.offsets.iter().map(|&at| at as i32)))?;
        let mut workspace = stream.alloc_zeros::<u8>(gemm.workspace_bytes(shape)?)?;
        let mut launch = |layer: &mut Layer, call: usize| -> Result<()> {
            let x = MatRef::row_major(&layer.x, m, k)?;
            let w = MatRef::row_major(&layer.weights[call % layer.weights.len()], experts * n, k)?;
            let y = MatMut::row_major(&mut layer.y, m, n)?;
            Ok(gemm.experts(x, w.t(), y, &offsets).launch(&mut workspace, stream)?)
        };
        layer.verify(|layer| launch(layer, 0)).context("this crate")?;

        let calls = harness.calls(layer.weights.len(), |call| launch(&mut layer, call))?;
        let ours = Replay::capture(stream, calls, |call| launch(&mut layer, call))?;
        // Each of its calls is up to 128 launches, so fewer make a replay.
        let copies = layer.weights.len();
        let theirs = cublaslt_loop::capture(
            harness,
            &mut layer,
            copies.max(calls / 8).next_multiple_of(copies),
        )?;
        let [ours, cublaslt_loop, ours_again] = harness.times([&ours, &theirs, &ours])?;
        Ok(Row {
            tokens: tokens.m,
            n,
            k,
            routing,
            ours,
            ours_again,
            cublaslt_loop,
            cublas_grouped: cublas_grouped::time(harness, &self.blas, &mut layer, calls)?,
            active_weight_bytes: layer.active_weight_bytes(),
            kernel: gemm.plan(shape)?.kernel.config().to_string(),
            offsets: layer.offsets,
        })
    }
}
