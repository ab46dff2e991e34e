//! Every mainloop of an elastic kernel, in clusters and splits that no cost model would choose. A tuning
//! file names them.

use std::fs;

use anyhow::{Result, ensure};
use cudarc::driver::CudaContext;
use cudarc::driver::sys::CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT;
use cutlass_rs::config::{Arch, ClusterShape, KernelSpec};
use cutlass_rs::{Shape, Tuning};
use cutlass_rs_spec::select::{self, Alignment, Candidate, Partition};
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde_json::json;

use crate::harness::backend::Backend;
use crate::harness::check::check;
use crate::harness::emulation::Emulation;
use crate::harness::erased::ErasedGemm;
use crate::harness::kernels;
use crate::harness::trial::Trial;
use crate::oracle::problem::{Fusion, Problem, Source};

const CLUSTERS: [(u32, u32); 8] = [(1, 1), (1, 1), (2, 1), (1, 2), (3, 1), (1, 3), (2, 2), (4, 2)];
/// Each kind of tile's rows, and whether its consumers take turns.
const HEIGHTS: [(u32, bool); 8] = [
    (64, true),
    (128, true),
    (192, true),
    (128, false),
    (192, false),
    (256, false),
    (320, false),
    (384, false),
];

pub fn trials(backend: Backend) -> Vec<Trial> {
    let mut specs = kernels::under_test(backend.arch());
    if !backend.is_emulated() {
        specs.extend(kernels::only_automatic(backend.arch()));
    }
    let elastic = specs.into_iter().filter(|spec| spec.features().chooses_tile);
    let trials = |spec: KernelSpec| {
        // Only Hopper's dense kernels have room for more rows than their names have.
        let fits = move |&(rows, is_pingpong): &_| {
            let tallest = spec.config().tile.m / if is_pingpong { 2 } else { 1 };
            match spec.signature() {
                types if types.scaling.is_micro() => (rows, is_pingpong) == (128, true),
                types => (spec.arch() == Arch::Sm90 && types.packing.is_none()) || rows <= tallest,
            }
        };
        HEIGHTS.into_iter().filter(fits).map(move |(rows, is_pingpong)| {
            let name =
                format!("elastic::{rows}_{}", if is_pingpong { "pingpong" } else { "cooperative" });
            backend.kernel_trial(&name, spec, move || every_width(backend, spec, rows, is_pingpong))
        })
    };
    elastic.flat_map(trials).collect()
}

fn every_width(backend: Backend, spec: KernelSpec, rows: u32, is_pingpong: bool) -> Result<()> {
    let context = CudaContext::new(0)?;
    let stream = context.new_stream()?;
    let untuned = ErasedGemm::build(backend, spec.signature(), Some(spec), &context)?;
    let mut random = SmallRng::seed_from_u64(u64::from(rows) + u64::from(is_pingpong));
    let (mut widths, mut split) = (0, 0);
    for columns in (8..=256).step_by(8) {
        let &(m, n) = CLUSTERS.choose(&mut random).expect("there are some");
        let n = if takes_one_tile(&spec, columns) { 1 } else { n };
        let splits = if m * n <= 2 { [1, 1, 2, 3, 8][columns as usize / 16 % 5] } else { 1 };
        let wanted =
            Partition { rows, columns, cluster: ClusterShape { m, n }, splits, is_pingpong };
        let problem = problem_for(&spec, wanted, &mut random).suited_to(spec.signature());
        // The widest tiles leave no room for a split's partial sums.
        let is_legal = |partition: &Partition| {
            let problem = select::Problem::new(problem.shape, Alignment::FULL);
            select::admits(&[Candidate::typical(spec, backend.target())], &problem, 0, *partition)
        };
        let Some(partition) =
            [wanted, Partition { splits: 1, ..wanted }].into_iter().find(is_legal)
        else {
            continue;
        };
        let tuning = tuning(backend, &context, &spec, problem.shape, partition, &mut random)?;
        check(&untuned.0.with_tuning(&tuning)?, &stream, &problem)
            .map_err(|error| error.context(format!("{partition:?}")))?;
        (widths, split) = (widths + 1, split + usize::from(partition.splits > 1));
    }
    ensure!(widths >= 8 && split > 0, "only {widths} widths were legal, and {split} with a split");
    Ok(())
}

/// NVFP4's and MX's scales come for 128 tokens at a time, so a narrower tile must hold them all.
fn takes_one_tile(spec: &KernelSpec, columns: u32) -> bool {
    spec.signature().scaling.is_micro() && columns < 128
}

/// Its last tiles are partial, and its last clusters may overhang it.
fn problem_for(spec: &KernelSpec, partition: Partition, random: &mut SmallRng) -> Problem {
    let (signature, depth) = (spec.signature(), spec.config().tile.k as usize);
    let [rows, columns, splits] =
        [partition.rows, partition.columns, partition.splits].map(|n| n as usize);
    let ([down, across], steps) = match columns {
        // Each consumer has several tiles.
        16 | 40 if splits == 1 => ([25, 23], 1),
        // The pipeline uses a stage twice.
        _ if columns.is_multiple_of(48) => ([1, 2], 18.max(splits)),
        _ => ([random.random_range(1..=3), random.random_range(2..=3)], splits + 1),
    };
    let n = down * rows - random.random_range(0..rows);
    let across = if takes_one_tile(spec, partition.columns) { 1 } else { across };
    let m = across * columns - random.random_range(0..columns);
    let aligned = 16 / signature.d.bytes() * signature.columns_per_output();
    let shape = Shape::new(m, n.next_multiple_of(aligned as usize), steps * depth - depth / 4);
    let fusions = [Fusion::NONE, Fusion::EXACT, Fusion { activation: None, ..Fusion::EXACT }];
    Problem {
        padding: 16,
        source: *[Source::Separate, Source::InPlace].choose(random).expect("there are some"),
        fusion: *fusions.choose(random).expect("there are some"),
        ..Problem::new(shape.batched(if columns.is_multiple_of(56) { 2 } else { 1 }))
    }
}

fn tuning(
    backend: Backend,
    context: &CudaContext,
    spec: &KernelSpec,
    Shape { m, n, k, batch, .. }: Shape,
    Partition { rows, columns, cluster, splits, is_pingpong }: Partition,
    random: &mut SmallRng,
) -> Result<Tuning> {
    let tile = json!({"channels": rows, "tokens": columns, "cluster": [cluster.m, cluster.n], "pingpong": is_pingpong});
    let plan = json!({
        "m": m, "n": n, "k": k, "batch": batch, "kernel": spec.to_string(), "splits": splits, "tile": tile,
        "raster_along_m": random.random::<bool>(), "swizzle": 1 << random.random_range(0..4), "prefetch_steps": 3,
    });
    let sm_count = match backend.is_emulated() {
        true => Emulation::SM_COUNT,
        false => context.attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)? as u32,
    };
    let contents = json!({
        "format": 2, "device": context.name()?, "kernels": [spec.to_string()], "plans": [plan],
        "sm_count": sm_count,
    });
    let file = tempfile::NamedTempFile::new()?;
    fs::write(&file, contents.to_string())?;
    Ok(Tuning::load(&file)?)
}
