//! Which plan a call gets: the tuner's, the cost model's, or one that the caller has adjusted.

use std::collections::HashMap;
use std::sync::Mutex;

use cutlass_rs_spec::Signature;
use cutlass_rs_spec::select::{
    self, Alignment, Candidate, Hardware, MAX_GRID_YZ, Plan, Problem, Shape,
};

use super::limits;
use super::operands::{Operands, Padding};
use super::traversal::{Split, Traversal};
use crate::runtime::{Options, checks};
use crate::{Error, Operand, Result};

/// A plan, and the index of its kernel.
pub(crate) type Choice = (usize, Plan);

/// A model has a handful of shapes at each step, and repeats them in every layer.
const REMEMBERED: usize = 61;

/// A batch-invariant grouped product takes the kernel that suits this call: 64 tokens an expert.
const MIDDLING: Shape = Shape::new(4096, 4096, 4096).batched(64);

/// It needs no device, so it also plans for a typical one.
#[derive(Debug)]
pub(crate) struct Planner {
    pub signature: Signature,
    pub hardware: Hardware,
    /// The cost model's kernels, and then any that only tuned plans use.
    pub candidates: Vec<Candidate>,
    /// How many are the cost model's. The last of them asks the least of its operands.
    pub modelled: usize,
    /// Whether the caller chose the one kernel.
    pub is_fixed: bool,
    pub batch_invariant: bool,
    pub tuned: HashMap<Shape, Choice>,
    /// Recent answers of the cost model, which takes longer than a launch.
    recent: [Mutex<Option<(Problem, Choice)>>; REMEMBERED],
}

impl Planner {
    pub fn new(
        signature: Signature,
        candidates: Vec<Candidate>,
        hardware: Hardware,
        options: &Options,
    ) -> Self {
        Self {
            signature,
            hardware,
            modelled: candidates.len(),
            candidates,
            is_fixed: options.config.is_some(),
            batch_invariant: options.batch_invariant,
            tuned: HashMap::new(),
            recent: [const { Mutex::new(None) }; _],
        }
    }

    /// What the tuner sees of this shape.
    pub fn packed(&self, shape: Shape) -> Problem {
        self.problem(shape, Alignment::packed(self.signature, shape))
    }

    /// The plan that a launch of this shape would follow, or an error if it would be refused.
    pub(super) fn foresee(
        &self,
        shape: Shape,
        padding: Padding,
        traversal: Traversal,
    ) -> Result<Choice> {
        if shape.is_empty() {
            // Nothing is launched, so no size is too large.
            limits::gated_columns(shape.n, self.signature)?;
            let fits = limits::extents(shape, self.signature).is_ok();
            return Ok(self.choose(&self.packed(if fits { shape } else { Shape::new(0, 0, 0) })));
        }
        limits::extents(shape, self.signature)?;
        let operands = Operands::imagined(self.signature, shape, padding);
        let (index, plan) = self.plan(shape, &operands, traversal)?;
        limits::tiles(shape, &plan)?;
        operands.check_alignment(&plan.kernel)?;
        checks::at_most(
            Operand::D,
            "blocks along the grid's y",
            plan.grid_y.into(),
            MAX_GRID_YZ.into(),
        )?;
        Ok((index, plan))
    }

    /// The shape is within the limits. If no kernel takes the operands, the plan's checks say why.
    pub fn plan(&self, shape: Shape, operands: &Operands, traversal: Traversal) -> Result<Choice> {
        let mut problem = self.problem(shape, operands.alignment(self.batch_invariant));
        let only = self.candidates[0];
        let can_split = self.is_fixed && only.spec.features().splits_k;
        let (index, mut plan) = match traversal.split {
            None => self.choose(&problem),
            Some(Split::Off | Split::Ways(0 | 1)) => {
                problem.may_split = false;
                self.choose(&problem)
            }
            Some(Split::Ways(ways)) if can_split && only.spec.features().shares_sms => {
                let problem = Problem::new(shape, Alignment::FULL);
                let most = ((1..=ways).rev().map(|ways| only.partition(ways.into(), shape)))
                    .find(|&partition| select::admits(&[only], &problem, 0, partition))
                    .expect("any K can be left whole");
                (0, Plan::with_partition(&only, most, shape, &self.hardware))
            }
            Some(Split::Ways(ways)) if can_split => {
                problem.may_split = true;
                let plans = select::plans(&[only], &problem, &self.hardware);
                let most = plans.filter(|(_, plan)| plan.splits <= ways.into()).max_by(
                    |(_, a), (_, b)| {
                        a.splits.cmp(&b.splits).then(b.estimate.total.total_cmp(&a.estimate.total))
                    },
                );
                most.unwrap_or_else(|| self.choose(&problem))
            }
            Some(_) if only.spec.config().stream_k => self.choose(&problem),
            Some(_) => return Err(Error::CannotSplit { kernel: self.choose(&problem).1.kernel }),
        };
        plan.raster = traversal.raster.unwrap_or(plan.raster);
        plan.swizzle = traversal.swizzle.unwrap_or(plan.swizzle);
        Ok((index, plan))
    }

    fn problem(&self, shape: Shape, alignment: Alignment) -> Problem {
        let problem = Problem::new(shape, alignment);
        if self.batch_invariant { problem.batch_invariant(self.signature) } else { problem }
    }

    pub fn choose(&self, problem: &Problem) -> Choice {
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

    /// For a grouped product. If no kernel takes operands that lie so, the choice's checks say why.
    pub fn choose_grouped(&self, shape: Shape, alignment: Alignment) -> Choice {
        let best = |among, shape| {
            (select::choose_grouped_for(among, &self.problem(shape, alignment), &self.hardware))
                .or_else(|| select::choose_grouped(among, shape, &self.hardware))
                .expect("a set has a kernel")
        };
        if !self.batch_invariant {
            return best(&self.candidates, shape);
        }
        // In a list even N and K depend on the other problems, so no part of the shape may choose.
        let (index, _) = best(&self.candidates, MIDDLING);
        (index, best(&self.candidates[index..=index], shape).1)
    }

    fn work_out(&self, problem: &Problem) -> Choice {
        // The tuner saw packed operands, and these may not allow its choice.
        let allowed = |(index, plan): &Choice| {
            select::admits(&self.candidates, problem, *index, plan.partition)
        };
        (self.tuned.get(&problem.shape).copied().filter(allowed))
            .or_else(|| select::choose(&self.candidates[..self.modelled], problem, &self.hardware))
            .unwrap_or_else(|| {
                // The kernel that asks the least, whose checks will say why it does not suit.
                let index = self.modelled - 1;
                let (last, aligned) = (
                    &self.candidates[index..=index],
                    Problem { alignment: Alignment::FULL, ..*problem },
                );
                let plan = select::choose(last, &aligned, &self.hardware).map(|(_, plan)| plan);
                (
                    index,
                    plan.unwrap_or_else(|| Plan::new(&last[0], 1, problem.shape, &self.hardware)),
                )
            })
    }
}
