//! The problems that every kernel must get right, sized from its tile.

use anyhow::Result;
use cudarc::driver::CudaContext;
use cutlass_rs::config::{KernelSpec, Order};
use cutlass_rs::{Operand, Raster, Shape, Split, Swizzle, Traversal};

use crate::harness::backend::Backend;
use crate::harness::check::check;
use crate::harness::erased::ErasedGemm;
use crate::oracle::problem::{Fusion, Problem, Source, Values};

pub fn run(backend: Backend, spec: KernelSpec) -> Result<()> {
    let problems = [
        edges(backend, &spec),
        fused(backend, &spec),
        within_a_run(&spec),
        waves(backend, &spec),
        splits(backend, &spec),
    ];
    solve(backend, spec, &problems.concat())
}

/// For a kernel that differs from a sampled one only in its sizes.
pub fn run_briefly(backend: Backend, spec: KernelSpec) -> Result<()> {
    let ragged = Problem { padding: 8, ..sized(&spec, [2, 2], 11, wrapping_depth(&spec)) };
    let mut problems = vec![
        ragged,
        Problem { fusion: Fusion::EXACT, borrowed: true, ..ragged },
        Problem { fusion: Fusion::numbered(2), ..Problem::new(Shape::new(5, 192, 320)) },
    ];
    problems.extend(within_a_run(&spec));
    if spec.features().splits_k {
        problems.push(Problem { traversal: Traversal::AUTO.split(Split::Ways(2)), ..problems[1] });
    }
    solve(backend, spec, &problems)
}

pub fn solve(backend: Backend, spec: KernelSpec, problems: &[Problem]) -> Result<()> {
    let context = CudaContext::new(0)?;
    let gemm = ErasedGemm::build(backend, spec.signature(), Some(spec), &context)?;
    let stream = context.new_stream()?;
    problems.iter().try_for_each(|&problem| check(&gemm, &stream, &vectorized(problem, &spec)))
}

/// Lengthens the lines that the kernel moves in whole vectors. Where it needs no alignment, it gets none.
fn vectorized(problem: Problem, spec: &KernelSpec) -> Problem {
    let (config, signature, mut problem) =
        (spec.config(), spec.signature(), loadable(problem, spec));
    if !config.direct_store {
        let Shape { m, n, .. } = &mut problem.shape;
        lengthen(
            signature.d_order,
            m,
            n,
            16 / signature.d.bytes() * signature.columns_per_output(),
        );
    } else if problem.padding > 0 {
        problem.skewed = Some(if problem.any_bytes { Operand::B } else { Operand::D });
    }
    problem
}

/// The same, for A and B alone.
pub fn loadable(mut problem: Problem, spec: &KernelSpec) -> Problem {
    let (load_bytes, signature) = (spec.config().load_bytes, spec.signature());
    if !spec.features().uses_tma {
        let Shape { m, n, k, .. } = &mut problem.shape;
        lengthen(signature.a_order, m, k, 8 * load_bytes / signature.a.bits());
        lengthen(signature.b_order, k, n, 8 * load_bytes / signature.b.bits());
        problem.any_bytes = load_bytes == signature.a.bytes();
        problem.packed |= problem.any_bytes && problem.padding == 0;
    }
    problem
}

fn lengthen(order: Order, rows: &mut usize, cols: &mut usize, elements: u32) {
    let line = if order == Order::RowMajor { cols } else { rows };
    *line = line.next_multiple_of(elements as usize);
}

/// This many clusters along the tile's M and N, less `short` rows and columns.
fn sized(spec: &KernelSpec, clusters: [usize; 2], short: usize, k: usize) -> Problem {
    let config = spec.config();
    let m = clusters[0] * (config.block_rows() * config.cluster.m) as usize - short;
    let n = clusters[1] * (config.tile.n * config.cluster.n) as usize - short;
    Problem::new(if config.swapped { Shape::new(n, m, k) } else { Shape::new(m, n, k) })
}

/// A K for which the pipeline uses a stage twice.
fn wrapping_depth(spec: &KernelSpec) -> usize {
    ((spec.stages() + 1) * spec.config().tile.k) as usize + 5
}

/// Emulating a stage of 8-bit numbers takes twice as long as one of bf16, and of 4-bit ones twice that.
fn is_slow(backend: Backend, spec: &KernelSpec) -> bool {
    backend.is_emulated() && spec.signature().a.bits() <= 8
}

/// Enough that a block runs several tiles.
fn many_clusters(backend: Backend, spec: &KernelSpec) -> usize {
    let blocks = spec.config().cluster.blocks() as usize;
    match backend.is_emulated() {
        true if is_slow(backend, spec) => (20 / blocks).max(5),
        true => 20,
        false => 280 / blocks,
    }
}

/// Partial tiles, and each way in which operands can lie.
fn edges(backend: Backend, spec: &KernelSpec) -> Vec<Problem> {
    let (depth, is_slow) = (spec.config().tile.k as usize, is_slow(backend, spec));
    let sized = |clusters, short, k| sized(spec, clusters, short, k);
    let [wrapping, normal] = if is_slow { [[2, 1], [1, 1]] } else { [[3, 2], [1, 2]] };
    let mut problems = vec![
        sized([1, 1], 0, depth),
        Problem::new(Shape::new(1, 1, 1)),
        sized([2, 1], 3, 0),
        Problem { padding: 8, ..sized(wrapping, 11, wrapping_depth(spec)) },
        Problem {
            padding: 24,
            source: Source::InPlace,
            borrowed: true,
            act_order: true,
            ..sized([1, 3], 1, depth + 1)
        },
        Problem { source: Source::Ignored, ..sized([2, 2], 5, 3) },
        Problem {
            values: Values::Normal,
            ..sized(normal, 2, if is_slow { depth - 1 } else { 3 * depth - 1 })
        },
    ];
    if spec.signature().scaling.group().is_none() {
        let broadcasts = [Some(Operand::B), None, Some(Operand::A), Some(Operand::C)];
        for broadcast in broadcasts.into_iter().take(if is_slow { 1 } else { broadcasts.len() }) {
            let shape = Shape::new(70, 42, depth + 9).batched(3);
            problems.push(Problem {
                padding: 8,
                broadcast,
                act_order: broadcast.is_none(),
                ..Problem::new(shape)
            });
        }
    }
    problems
}

/// Scales, bias and activations.
fn fused(backend: Backend, spec: &KernelSpec) -> Vec<Problem> {
    let (signature, depth) = (spec.signature(), spec.config().tile.k as usize);
    let fused = |fusion, m, n, k| Problem { fusion, ..Problem::new(Shape::new(m, n, k)) };
    // Each vector ends in a partial tile.
    let ragged = |fusion| fused(fusion, 130, 72, 40);
    // So does each side of a block of scales.
    let partial_blocks = fused(Fusion::EXACT, 5, 192, 320);
    let mut problems = vec![
        Problem {
            per_tensor: [true, false],
            ..ragged(Fusion::numbered(2 + spec.stages() as usize % 3))
        },
        if signature.scaling.group().is_some() { partial_blocks } else { ragged(Fusion::EXACT) },
    ];
    if signature.gated {
        problems.push(ragged(Fusion::CLAMPED));
    }
    if signature.d.bits() == 8 {
        // Many of these saturate.
        problems.push(ragged(Fusion { output_scale: Some(1.0 / 4096.0), ..Fusion::EXACT }));
    }
    if backend.is_emulated() {
        return problems;
    }
    for number in 0..Fusion::ACTIVATIONS.len() {
        let (per_tensor, borrowed) = ([number & 1 != 0, number & 2 != 0], number % 3 == 0);
        problems.push(Problem { per_tensor, borrowed, ..ragged(Fusion::numbered(number)) });
    }
    problems.extend([
        ragged(Fusion { device_alpha: true, output_scale: None, ..Fusion::NONE }),
        ragged(Fusion { bias: Fusion::EXACT.bias, ..Fusion::NONE }),
        ragged(Fusion { activation: Fusion::EXACT.activation, ..Fusion::NONE }),
        Problem { borrowed: true, ..partial_blocks },
        fused(Fusion::EXACT, 1, 520, 2 * depth),
        fused(Fusion::EXACT, 9, 72, 0),
        Problem { borrowed: true, ..fused(Fusion::EXACT, 9, 72, 0) },
        Problem { values: Values::Normal, ..fused(Fusion::numbered(4), 70, 136, depth + 9) },
        Problem { fusion: Fusion::EXACT, ..Problem::new(Shape::new(70, 42, 24).batched(3)) },
    ]);
    problems
}

/// A gated D that ends before B's last run does, with room after each row and with none.
fn within_a_run(spec: &KernelSpec) -> Vec<Problem> {
    if !spec.signature().gated {
        return Vec::new();
    }
    let exact = Problem { any_width: true, fusion: Fusion::EXACT, ..sized(spec, [2, 2], 14, 24) };
    vec![exact, Problem { shape: Shape::new(5, 38, 40), packed: true, ..exact }]
}

/// More tiles than the device runs at once, in each order.
fn waves(backend: Backend, spec: &KernelSpec) -> Vec<Problem> {
    let large = sized(spec, [many_clusters(backend, spec) / 5, 5], 13, 16);
    let along = |raster, swizzle| Traversal::AUTO.raster(raster).swizzle(swizzle);
    let fused =
        Problem { traversal: along(Raster::AlongN, Swizzle::Off), fusion: Fusion::EXACT, ..large };
    if is_slow(backend, spec) {
        return vec![fused];
    }
    vec![
        fused,
        Problem { traversal: along(Raster::AlongM, Swizzle::Two), ..large },
        Problem { traversal: along(Raster::AlongN, Swizzle::Four), ..large },
        Problem { traversal: Traversal::AUTO.swizzle(Swizzle::Eight), ..sized(spec, [7, 6], 1, 8) },
    ]
}

/// K shared between blocks, of which only one may add the bias and activate.
fn splits(backend: Backend, spec: &KernelSpec) -> Vec<Problem> {
    let (config, mut problems) = (spec.config(), Vec::new());
    let sized = |clusters, short, k| sized(spec, clusters, short, k);
    let fused_pair = |problem: Problem| Problem {
        shape: problem.shape.batched(2),
        source: Source::InPlace,
        fusion: Fusion::EXACT,
        ..problem
    };
    // A unit of stream-K takes at least eight steps along K.
    let (depth, long) = (config.tile.k as usize, 19 * config.tile.k as usize - 3);
    if spec.features().splits_k {
        for ways in [1, 2, 3, 8] {
            let traversal = Traversal::AUTO.split(Split::Ways(ways));
            problems.push(Problem { traversal, ..sized([3, 1], 4, long) });
            problems.push(Problem {
                traversal,
                padding: 8,
                ..fused_pair(sized([2, 2], 5, 2 * depth + 1))
            });
        }
    }
    if config.stream_k {
        for split in [Split::StreamK, Split::Ways(3), Split::Ways(200)] {
            let traversal = Traversal::AUTO.split(split);
            problems.push(Problem { traversal, ..sized([1, 1], 1, long) });
            problems.push(Problem { traversal, ..fused_pair(sized([2, 1], 3, long)) });
            problems.push(Problem { traversal, ..sized([1, 2], 0, 0) });
        }
        let over_one_wave = sized([many_clusters(backend, spec) / 10 + 1, 6], 5, 10 * depth);
        let traversals = [
            Traversal::AUTO.split(Split::StreamK).raster(Raster::AlongN).swizzle(Swizzle::Two),
            Traversal::AUTO,
            Traversal::AUTO.split(Split::Ways(2)).raster(Raster::AlongM),
        ];
        // Narrow numbers have deep stages, which make the reference slow.
        let count = if spec.signature().a.bits() <= 8 { 1 } else { traversals.len() };
        problems.extend(
            traversals[..count].iter().map(|&traversal| Problem { traversal, ..over_one_wave }),
        );
    }
    problems
}
