//! One shape: check every contender, choose on one set of timings, and report another.

use std::sync::Arc;

use anyhow::{Context, Result};
use cudarc::driver::CudaStream;
use cutlass_rs::config::{ReferenceOneSm, ReferenceTwoSm};
use cutlass_rs::half::f16;
use cutlass_rs::{Gemm, Raster, Swizzle, Traversal};

use crate::cublaslt::CublasLt;
use crate::operands::{Noise, Operands, Uniform};
use crate::report::Row;
use crate::shapes;
use crate::timing::{Replay, calls_per_replay, fastest, medians};

const ROUNDS: usize = 20;

pub fn shape<I: Uniform>(
    gemms: &[Gemm<I>],
    library: &CublasLt,
    mut operands: Operands<'_, I::Number>,
) -> Result<Row> {
    let (stream, shape) = (operands.stream(), operands.shape);
    let plan = library.plan(I::DATA_TYPE, shape)?;
    // SAFETY: the operands have the plan's type and shape, and are freed in stream order.
    let baseline = |operands: &Operands<'_, _>, algorithm, call| unsafe {
        plan.launch(algorithm, operands.addresses(call))
    };
    for algorithm in 0..plan.algorithms() {
        operands.verify(|operands| baseline(operands, algorithm, 0)).context("cuBLASLt")?;
    }
    let probe = Replay::capture(stream, 4, |call| baseline(&operands, 0, call))?;
    let calls = calls_per_replay(medians(stream, &[&probe], 1)?[0], operands.weight_copies);
    let capture =
        |algorithm| Replay::capture(stream, calls, |call| baseline(&operands, algorithm, call));
    let theirs: Vec<_> = (0..plan.algorithms()).map(capture).collect::<Result<_>>()?;
    let best = &theirs[fastest(stream, &theirs)?];

    let (mut ours, mut names, mut workspaces) = (Vec::new(), Vec::new(), Vec::new());
    for gemm in gemms {
        for raster in [Raster::AlongM, Raster::AlongN] {
            for swizzle in [Swizzle::Off, Swizzle::Four, Swizzle::Eight] {
                let traversal = Traversal::AUTO.raster(raster).swizzle(swizzle);
                let mut workspace =
                    stream.alloc_zeros::<u8>(gemm.workspace_bytes(shape, traversal)?.max(1))?;
                let mut launch = |operands: &mut Operands<'_, _>, call| {
                    operands.launch(gemm, call, traversal, &mut workspace)
                };
                operands.verify(|operands| launch(operands, 0)).with_context(|| gemm.kernel())?;
                ours.push(Replay::capture(stream, calls, |call| launch(&mut operands, call))?);
                names.push(format!(
                    "{} {raster:?} swizzle {}",
                    gemm.kernel().config(),
                    swizzle as u8
                ));
                workspaces.push(workspace);
            }
        }
    }
    let chosen = fastest(stream, &ours)?;

    let times = medians(stream, &[best, &ours[chosen], best, &theirs[0]], ROUNDS)?;
    Ok(Row {
        m: shape.m,
        n: shape.n,
        k: shape.k,
        cublaslt_best: times[0],
        ours: times[1],
        cublaslt_best_again: times[2],
        cublaslt_default: times[3],
        kernel: names.swap_remove(chosen),
    })
}

/// Times the two reference sm100 configurations against each other.
pub fn reference(stream: &Arc<CudaStream>) -> Result<Vec<(String, f64)>> {
    let builder = Gemm::builder::<f16>();
    let gemms = [
        builder.clone().config::<ReferenceOneSm>().build(stream.context())?,
        builder.config::<ReferenceTwoSm>().build(stream.context())?,
    ];
    let noise = Noise::new(stream)?;
    let mut operands = Operands::new(&noise, shapes::REFERENCE)?;
    let (mut replays, mut workspace) = (Vec::new(), stream.alloc_zeros::<u8>(1)?);
    for gemm in &gemms {
        operands.verify(|operands| operands.launch(gemm, 0, Traversal::AUTO, &mut workspace))?;
        let calls = 2 * operands.weight_copies;
        replays.push(Replay::capture(stream, calls, |call| {
            operands.launch(gemm, call, Traversal::AUTO, &mut workspace)
        })?);
    }
    let times = medians(stream, &Vec::from_iter(&replays), ROUNDS)?;
    Ok(gemms.iter().map(|gemm| gemm.kernel().to_string()).zip(times).collect())
}
