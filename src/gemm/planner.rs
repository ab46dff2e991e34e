//! Which plan a call gets: the tuner's, the cost model's, or one that the caller has adjusted.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use cutlass_rs_spec::select::{self, Alignment, Candidate, Hardware, Problem};

use super::{KernelSet, Plan, Shape, Split, Traversal};
use crate::{Error, Result};

/// A plan, and the index of its kernel.
pub(crate) type Choice = (usize, Plan);

/// A model has a handful of shapes at each step, and repeats them in every layer.
const REMEMBERED: usize = 61;

#[derive(Debug)]
pub(crate) struct Planner {
    pub kernels: Arc<KernelSet>,
    pub tuned: HashMap<Shape, Choice>,
    /// Recent answers of the cost model, which takes about as long as a launch.
    recent: [Mutex<Option<(Problem, Choice)>>; REMEMBERED],
}

impl Planner {
    pub fn new(kernels: Arc<KernelSet>, tuned: HashMap<Shape, Choice>) -> Self {
        Self { kernels, tuned, recent: std::array::from_fn(|_| Mutex::new(None)) }
    }

    /// A call of this shape on operands with no padding.
    pub fn packed(&self, shape: Shape) -> Problem {
        self.problem(shape, Alignment::packed(self.kernels.signature, shape))
    }

    pub fn problem(&self, shape: Shape, alignment: Alignment) -> Problem {
        let problem = Problem::new(shape, alignment);
        if self.kernels.batch_invariant {
            problem.batch_invariant(self.kernels.signature)
        } else {
            problem
        }
    }

    pub fn plan(&self, mut problem: Problem, traversal: Traversal) -> Result<Choice> {
        let kernels = &*self.kernels;
        let only = kernels.candidates[0];
        let splits_in_cluster = kernels.is_fixed && only.spec.features().splits_in_cluster;
        let (index, mut plan) = match traversal.split {
            None => self.choose(&problem),
            Some(Split::Off | Split::Ways(0 | 1)) => {
                problem.may_split = false;
                self.choose(&problem)
            }
            Some(Split::Ways(ways)) if splits_in_cluster => {
                problem.may_split = true;
                let splits = only.splits(&problem).take(ways.into()).last().unwrap_or(1);
                (0, Plan::new(&only, splits, problem.shape, &kernels.device.hardware))
            }
            Some(_) if only.spec.config().stream_k => self.choose(&problem),
            Some(_) => return Err(Error::CannotSplit { kernel: self.choose(&problem).1.kernel }),
        };
        plan.raster = traversal.raster.unwrap_or(plan.raster);
        plan.swizzle = traversal.swizzle.unwrap_or(plan.swizzle);
        Ok((index, plan))
    }

    fn choose(&self, problem: &Problem) -> Choice {
        let Shape { m, n, k, batch, .. } = problem.shape;
        let slot = [m, n, k, batch]
            .into_iter()
            .fold(0, |hash, extent| (hash * 31 + extent % REMEMBERED) % REMEMBERED);
        // A thread that finds the slot busy works the answer out, rather than wait.
        let mut slot = self.recent[slot].try_lock().ok();
        if let Some(Some((_, choice))) =
            slot.as_deref().filter(|held| held.is_some_and(|(seen, _)| seen == *problem))
        {
            return *choice;
        }
        let choice = self.work_out(problem);
        if let Some(slot) = &mut slot {
            **slot = Some((*problem, choice));
        }
        choice
    }

    fn work_out(&self, problem: &Problem) -> Choice {
        let KernelSet { candidates, device, .. } = &*self.kernels;
        // The tuner saw packed operands, and these may not allow its choice.
        let tuned = self
            .tuned
            .get(&problem.shape)
            .copied()
            .filter(|(index, plan)| select::allows(candidates, problem, *index, plan.splits));
        tuned.unwrap_or_else(|| choose_any(candidates, problem, &device.hardware))
    }
}

/// The cost model's choice. If no kernel can take the operands, it is the least demanding, whose checks
/// will say why.
pub(super) fn choose_any(
    candidates: &[Candidate],
    problem: &Problem,
    hardware: &Hardware,
) -> Choice {
    select::choose(candidates, problem, hardware).unwrap_or_else(|| {
        let last = candidates.len() - 1;
        (last, Plan::new(&candidates[last], 1, problem.shape, hardware))
    })
}
