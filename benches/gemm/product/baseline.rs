//! cuBLASLt's side of a product: the same problem or, if it lacks that, its nearest.

use anyhow::{Context, Result};
use cudarc::driver::DevicePtr;
use cutlass_rs::Shape;
use cutlass_rs_support::bench::noise::Number;
use cutlass_rs_support::cublaslt::Usable;
use cutlass_rs_support::cublaslt::{Addresses, CublasLt, Plan, Problem, ScaleMode};

use super::operands::{FP8_PADDING, Operands};
use super::scales::{Copies, Scales};

/// It points into the operands that it was made for, and is launched only while they live.
pub struct Baseline<'a> {
    plan: Plan<'a>,
    /// For each copy of the weights.
    addresses: Vec<Addresses>,
    /// Those that passed the check, in the heuristic's order. There is at least one.
    pub algorithms: Vec<usize>,
    /// What was left out or changed for cuBLASLt.
    pub notes: Vec<String>,
    _scales: Option<[Copies; 2]>,
}

impl<'a> Baseline<'a> {
    pub fn new<T: Number, D: Number>(
        library: &'a CublasLt,
        operands: &mut Operands<'_, T, D>,
    ) -> Result<Self> {
        let wanted = operands.problem;
        let mut first_error = None;
        for problem in nearest_first(wanted) {
            match Self::attempt(library, operands, &problem) {
                Ok(mut baseline) => {
                    if problem.shape != wanted.shape {
                        baseline.notes.push(format!("cuBLASLt ran it padded to {}", problem.shape));
                    }
                    if problem.scale_modes != wanted.scale_modes {
                        baseline.notes.push("cuBLASLt ran it with per-tensor scales".into());
                    }
                    let reason = first_error.map(|error| format!("as it stands: {error:#}"));
                    baseline.notes.extend(reason);
                    return Ok(baseline);
                }
                Err(error) => first_error = first_error.or(Some(error)),
            }
        }
        Err(first_error.context("there is no problem to try")?).context("cuBLASLt")
    }

    fn attempt<T: Number, D: Number>(
        library: &'a CublasLt,
        operands: &mut Operands<'_, T, D>,
        problem: &Problem,
    ) -> Result<Self> {
        let (stream, copies) = (operands.stream(), operands.weight_copies);
        let Shape { m, n, k, .. } = problem.shape;
        let upload = |scales: Scales, rows, count| {
            Copies::new(stream, scales.mode.lay_out(&scales.plain(rows, k), rows, k), count)
        };
        let scales = match problem.scale_modes.map(Scales::pair) {
            Some([x, w]) => Some([upload(x, m, 1)?, upload(w, n, copies)?]),
            None => None,
        };
        let of_call = |call| Addresses {
            scales: scales.as_ref().map_or([0; 2], |scales| {
                scales.each_ref().map(|copies| copies.for_call(call).device_ptr(stream).0)
            }),
            ..operands.addresses(call)
        };
        let addresses: Vec<_> = (0..copies).map(of_call).collect();

        let plan = library.plan(problem, &addresses[0])?;
        let expected = operands.expected(problem);
        let Usable { algorithms, notes } = Usable::find(&plan, |algorithm| {
            // SAFETY: the operands have the problem's types and room for its padding, the scales were
            // laid out for it, and all are freed in stream order.
            operands.verify(&expected, n, |_| unsafe { plan.launch(algorithm, &addresses[0]) })
        })?;
        Ok(Self { plan, addresses, algorithms, notes, _scales: scales })
    }

    /// # Safety
    /// The operands that it was made for are alive.
    pub unsafe fn launch(&self, algorithm: usize, call: usize) -> Result<()> {
        // SAFETY: as in `attempt`, and the caller vouches that the operands are still there.
        unsafe { self.plan.launch(algorithm, &self.addresses[call % self.addresses.len()]) }
    }
}

/// The problems to offer cuBLASLt, of which only FP8 has more than one. Padding would move the
/// matrices of a batch, so that has only one.
fn nearest_first(wanted: Problem) -> Vec<Problem> {
    let (Some(modes), 1) = (wanted.scale_modes, wanted.shape.batch) else { return vec![wanted] };
    let Shape { m, n, k, .. } = wanted.shape;
    let mut problems = Vec::new();
    for modes in [modes, [ScaleMode::Tensor; 2]] {
        // It needs Y's rows aligned to 16 bytes, and so too each column of blockwise scales.
        let least = [if modes[0] == ScaleMode::Groups { 4 } else { 1 }, 8];
        for [m_step, n_step] in [least, [4, FP8_PADDING], [FP8_PADDING; 2]] {
            let shape = Shape::new(m.next_multiple_of(m_step), n.next_multiple_of(n_step), k);
            let problem = Problem { shape, scale_modes: Some(modes), ..wanted };
            if !problems.contains(&problem) {
                problems.push(problem);
            }
        }
    }
    problems
}
