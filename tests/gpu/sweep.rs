//! The problems that every kernel must get right, sized from its tile.

use anyhow::Result;
use cudarc::driver::CudaContext;
use cutlass_rs::config::{Arch, KernelSpec, Order, Schedule};
use cutlass_rs::{Operand, Raster, Shape, Split, Swizzle, Traversal};

use crate::backend::Backend;
use crate::check::{Problem, Source, check};
use crate::erased::ErasedGemm;

pub fn run(backend: Backend, spec: KernelSpec) -> Result<()> {
    let context = CudaContext::new(0)?;
    let gemm = ErasedGemm::build(backend, spec.signature(), Some(spec), &context)?;
    let stream = context.new_stream()?;
    problems(backend, &spec)
        .into_iter()
        .try_for_each(|problem| check(&gemm, &stream, &vectorized(problem, &spec)))
}

/// Lengthens the lines that the kernel moves in whole vectors. Where it needs no alignment, it gets none.
fn vectorized(mut problem: Problem, spec: &KernelSpec) -> Problem {
    let (config, signature, Shape { m, n, k, .. }) =
        (spec.config(), spec.signature(), &mut problem.shape);
    let lengthen = |order, rows: &mut usize, cols: &mut usize, elements: u32| {
        let line = if order == Order::RowMajor { cols } else { rows };
        *line = line.next_multiple_of(elements as usize);
    };
    if spec.arch() == Arch::Sm80 {
        lengthen(signature.a_order, m, k, config.load_bytes / signature.a.bytes());
        lengthen(signature.b_order, k, n, config.load_bytes / signature.b.bytes());
    }
    if !config.direct_store {
        lengthen(signature.d_order, m, n, 16 / signature.d.bytes());
    } else if problem.padding > 0 {
        problem.skewed =
            Some(if config.load_bytes == signature.a.bytes() { Operand::B } else { Operand::D });
    }
    problem
}

fn problems(backend: Backend, spec: &KernelSpec) -> Vec<Problem> {
    let config = spec.config();
    let depth = config.tile.k as usize;
    // This many clusters each way, less `short` rows and columns.
    let shape = |clusters_m: usize, clusters_n: usize, short: usize, k: usize| {
        let m = clusters_m * (config.block_rows() * config.cluster.m) as usize - short;
        let n = clusters_n * (config.tile.n * config.cluster.n) as usize - short;
        if config.swapped { Shape::new(n, m, k) } else { Shape::new(m, n, k) }
    };
    let problem = Problem::new;
    let wrapping_pipeline = (spec.stages() as usize + 1) * depth + 5;
    let mut problems = vec![
        problem(shape(1, 1, 0, depth)),
        problem(Shape::new(1, 1, 1)),
        problem(shape(2, 1, 3, 0)),
        Problem { padding: 8, ..problem(shape(3, 2, 11, wrapping_pipeline)) },
        Problem { padding: 24, source: Source::InPlace, ..problem(shape(1, 3, 1, depth + 1)) },
        Problem { source: Source::Ignored, ..problem(shape(2, 2, 5, 3)) },
        Problem { real_values: true, ..problem(shape(1, 2, 2, 3 * depth - 1)) },
    ];
    for broadcast in [None, Some(Operand::A), Some(Operand::B), Some(Operand::C)] {
        problems.push(Problem {
            padding: 8,
            broadcast,
            ..problem(Shape::new(70, 42, depth + 9).batched(3))
        });
    }

    // Enough tiles that a block runs several.
    let clusters = if backend.is_emulated() { 20 } else { 280 / config.cluster.blocks() as usize };
    for (raster, swizzle) in [
        (Raster::AlongM, Swizzle::Two),
        (Raster::AlongN, Swizzle::Off),
        (Raster::AlongN, Swizzle::Four),
    ] {
        let traversal = Traversal::AUTO.raster(raster).swizzle(swizzle);
        problems.push(Problem { traversal, ..problem(shape(clusters / 5, 5, 13, 16)) });
    }
    problems.push(Problem {
        traversal: Traversal::AUTO.swizzle(Swizzle::Eight),
        ..problem(shape(7, 6, 1, 8))
    });

    if config.schedule == Schedule::Decode {
        for ways in [1, 2, 3, 8] {
            let traversal = Traversal::AUTO.split(Split::Ways(ways));
            problems.push(Problem { traversal, ..problem(shape(3, 1, 4, 19 * depth - 3)) });
            problems.push(Problem {
                traversal,
                padding: 8,
                source: Source::InPlace,
                ..problem(shape(2, 2, 5, 2 * depth + 1).batched(2))
            });
        }
    }
    if config.stream_k {
        // A unit of stream-K takes at least eight steps along K.
        let (one_wave, k) = (clusters / 10 + 1, 19 * depth - 3);
        for split in [Split::StreamK, Split::Ways(3), Split::Ways(200)] {
            let traversal = Traversal::AUTO.split(split);
            problems.push(Problem { traversal, ..problem(shape(1, 1, 1, k)) });
            problems.push(Problem {
                traversal,
                source: Source::InPlace,
                ..problem(shape(2, 1, 3, k).batched(2))
            });
            problems.push(Problem { traversal, ..problem(shape(1, 2, 0, 0)) });
        }
        for traversal in [
            Traversal::AUTO,
            Traversal::AUTO.split(Split::StreamK).raster(Raster::AlongN).swizzle(Swizzle::Two),
            Traversal::AUTO.split(Split::Ways(2)).raster(Raster::AlongM),
        ] {
            problems.push(Problem { traversal, ..problem(shape(one_wave, 6, 5, 10 * depth)) });
        }
    }
    problems
}
