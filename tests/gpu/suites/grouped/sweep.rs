//! The routings and the lists that every grouped kernel must get right, sized from its tile.

use anyhow::{Context, Result};
use cutlass_rs::config::{KernelSpec, Scaling, Signature};
use cutlass_rs::{Operand, Shape};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use super::erased::{AnyExperts, AnyGrouped, ErasedGrouped, Place};
use super::unconfigured;
use crate::harness::case::Case;
use crate::harness::check::with_guarded_workspace;
use crate::harness::rig::Rig;
use crate::oracle::problem::{Fusion, Problem, Source, Values};
use crate::suites::sweep::loadable;

/// Rows before the first expert's and after the last one's, which must stay as they are.
const UNROUTED: [usize; 2] = [2, 3];

pub fn run(rig: &Rig, spec: KernelSpec) -> Result<()> {
    let (config, types) = (spec.config(), spec.signature());
    let gemm = ErasedGrouped::build(rig, types, Some(spec))?;
    let sides = [config.block_rows() * config.cluster.m, config.tile.n * config.cluster.n];
    let [tokens, channels] =
        [config.swapped, !config.swapped].map(|side| sides[usize::from(side)] as usize);
    // The pipeline then uses a stage twice.
    let deep = ((spec.stages() + 1) * config.tile.k) as usize + 5;
    let shallow = config.tile.k as usize + 24;
    let sized = |m, n, k| Problem::new(Shape::new(m, n, k));

    if let ErasedGrouped::Experts(gemm) = &gemm {
        let wide = expert_width(types, channels + 24);
        let around_a_tile = [0, 1, tokens + 3, 0, 0, tokens, 5, 0];
        // Natively, each block then takes more tiles than its scheduler's queue holds.
        let many = if rig.backend.is_emulated() { 70 } else { 3500 };
        let sparse: Vec<_> = [0, 0, 1, 0, 3].into_iter().cycle().take(many).collect();
        let exact = Problem { fusion: Fusion::EXACT, ..sized(0, wide, shallow) };
        for (counts, problem) in [
            (&[3, tokens + 1][..], Problem { padding: 8, ..sized(0, wide, deep) }),
            (&around_a_tile, Problem { act_order: true, ..exact }),
            (&around_a_tile[..3], Problem { borrowed: true, per_tensor: [true; 2], ..exact }),
            (&[7, 2], Problem { fusion: Fusion::numbered(4), values: Values::Normal, ..exact }),
            (&[2, 0, 9], Problem { skewed: Some(Operand::D), source: Source::Ignored, ..exact }),
            (&[4, 0, 1], Problem { shape: Shape::new(0, wide, 0), ..exact }),
            (&sparse, Problem { shape: Shape::new(0, expert_width(types, 16), 8), ..exact }),
            (&[0, 0], exact),
            (&[6, 3], Problem { fusion: Fusion::CLAMPED, ..exact }),
        ] {
            experts(rig, gemm.as_ref(), counts, loadable(problem, &spec))?;
        }
        for n in ragged_widths(types) {
            let problem = Problem { shape: Shape::new(0, n, 136), any_width: true, ..exact };
            experts(rig, gemm.as_ref(), &[3, 0, 9, 1], loadable(problem, &spec))?;
        }
    }

    let sources = [Source::Separate, Source::InPlace, Source::Ignored];
    let small = |index: usize| Problem {
        fusion: Fusion::numbered(index),
        source: sources[index % 3],
        padding: 8 * (index % 2),
        borrowed: index % 4 == 3,
        any_width: true,
        ..sized(1 + 3 * index, 9 + 5 * index, 24 * index)
    };
    // More than one launch of the setup takes, and more than the blocks take at once.
    let count = if rig.backend.is_emulated() { 20 } else { 200 };
    let mut problems: Vec<_> = (0..count).map(|index| small(index % 14)).collect();
    problems.insert(5, sized(tokens + 7, channels + 9, shallow));
    problems.extend([sized(5, 16, deep), sized(70, 300, 0)]);
    list(rig, gemm.any(), &Vec::from_iter(problems.into_iter().map(|one| loadable(one, &spec))))
}

/// From one token in all to many for each expert, so that every kernel has its turn.
pub fn automatically(rig: &Rig) -> Result<()> {
    let types = unconfigured(rig.backend.arch());
    let ErasedGrouped::Experts(gemm) = ErasedGrouped::build(rig, types, None)? else {
        unreachable!("a linear layer's tokens are row-major");
    };
    let mut random = SmallRng::seed_from_u64(2);
    let most = if rig.backend.is_emulated() { 160 } else { 640 };
    for limit in [1, 4, 30, 70, most] {
        let counts: Vec<_> = (0..6).map(|_| random.random_range(0..=limit)).collect();
        let problem = Problem { fusion: Fusion::EXACT, ..Problem::new(Shape::new(0, 200, 136)) };
        experts(rig, gemm.as_ref(), &counts, problem)?;
        // A real model's K, which leaves most rows misaligned.
        let odd = Problem { shape: Shape::new(0, 200, 257), packed: true, ..problem };
        experts(rig, gemm.as_ref(), &counts, odd)?;
    }
    Ok(())
}

/// Experts that end within a block of scales, or within a run of gates.
fn ragged_widths(types: Signature) -> Vec<usize> {
    match (types.scaling, types.gated) {
        (Scaling::Blockwise, _) => vec![320, 138],
        (Scaling::Nvfp4 | Scaling::Mx, _) => vec![320, 138, 24],
        (_, true) => vec![250],
        _ => Vec::new(),
    }
}

/// The least N from `columns` up that is whole blocks of any scales along K.
fn expert_width(types: Signature, columns: usize) -> usize {
    columns.next_multiple_of(if types.scaling.group().is_some() { 128 } else { 8 })
}

/// `problem`'s M is replaced by the rows that `counts` need.
fn experts(rig: &Rig, gemm: &dyn AnyExperts, counts: &[usize], mut problem: Problem) -> Result<()> {
    let mut offsets = vec![UNROUTED[0]];
    counts.iter().for_each(|count| offsets.push(offsets[offsets.len() - 1] + count));
    problem.shape.m = offsets[counts.len()] + UNROUTED[1];
    let (problem, stream) = (problem.suited_to(gemm.signature()), &rig.stream);
    let run = || {
        let mut case = Case::new(gemm.signature(), problem, counts.len(), stream)?;
        let on_device = stream.clone_htod(&Vec::from_iter(offsets.iter().map(|&at| at as i32)))?;
        let bytes = gemm.workspace_bytes(problem.shape.batched(counts.len()))?;
        with_guarded_workspace(bytes, stream, |workspace| {
            gemm.launch(case.call(), &on_device, Place { workspace, stream })
        })?;
        case.verify(rig.backend.arch(), &offsets, stream)
    };
    run().with_context(|| format!("{} experts with {problem:?}", counts.len()))
}

fn list(rig: &Rig, gemm: &dyn AnyGrouped, problems: &[Problem]) -> Result<()> {
    let (types, stream) = (gemm.signature(), &rig.stream);
    let case = |problem: &Problem| Case::new(types, problem.suited_to(types), 1, stream);
    let mut cases: Vec<_> = problems.iter().map(case).collect::<Result<_>>()?;
    let bytes = gemm.workspace_bytes(Shape::new(0, 0, 0).batched(problems.len()))?;
    with_guarded_workspace(bytes, stream, |workspace| {
        gemm.launch_all(cases.iter_mut().map(Case::call).collect(), Place { workspace, stream })
    })?;
    cases.into_iter().zip(problems).try_for_each(|(case, problem)| {
        case.verify(rig.backend.arch(), &[0, problem.shape.m], stream)
            .with_context(|| format!("in a list, {problem:?}"))
    })
}
