//! Choosing a grouped kernel. The host knows only how many tokens there are in all, so the cost model
//! sees what a router would make of them.

use super::{Alignment, Candidate, Hardware, Plan, Problem, Shape, Swizzle, Tiling, suitable};

/// The plan that should be fastest, with its kernel's index, if `shape.m` tokens are shared among
/// `shape.batch` problems.
pub fn choose_grouped(
    candidates: &[Candidate],
    shape: Shape,
    hardware: &Hardware,
) -> Option<(usize, Plan)> {
    choose_grouped_for(candidates, &Problem::new(shape, Alignment::FULL), hardware)
}

/// The same, among the kernels that suit the operands.
pub fn choose_grouped_for(
    candidates: &[Candidate],
    problem: &Problem,
    hardware: &Hardware,
) -> Option<(usize, Plan)> {
    let shape = problem.shape;
    let (tokens, problems) = (shape.m.max(1) as f32, shape.batch.max(1) as f32);
    // Those that get a token, if each token picks one at random.
    let active = problems * (1.0 - (1.0 - 1.0 / problems).powf(tokens));
    let each = tokens / active;
    let typical =
        Shape::new(each.round() as usize, shape.n, shape.k).batched(active.round() as usize);

    let plan = |candidate: &Candidate| {
        let config = candidate.spec.config();
        let per_cluster = if config.swapped {
            config.tile.n * config.cluster.n
        } else {
            config.block_rows() * config.cluster.m
        };
        // A problem's last cluster is half full, on average.
        let clusters = (each / per_cluster as f32 + 0.5).max(1.0);
        let one_cluster = Shape { m: 1, ..typical };
        let one_cluster = Tiling::new(candidate, candidate.partition(1, one_cluster), one_cluster);
        let blocks = (one_cluster.blocks as f32 * clusters) as u64;
        let tiling = Tiling { blocks, working: 1.0, overhang: 0.0, ..one_cluster };
        Plan {
            swizzle: Swizzle::Off,
            ..Plan::from_tiling(candidate.spec, &tiling, typical, hardware)
        }
    };
    let plans = suitable(candidates, problem).map(|(index, candidate)| (index, plan(candidate)));
    plans.min_by(|(_, a), (_, b)| a.estimate.total.total_cmp(&b.estimate.total))
}
