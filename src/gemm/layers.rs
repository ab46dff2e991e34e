//! The part of a catalogue that some layers can select.

use cutlass_rs_spec::select::{Alignment, Candidate, Hardware, Shape};
use cutlass_rs_spec::{KernelSpec, Signature, Target};

use super::limits;
use super::operands::Padding;
use super::planner::Planner;
use super::traversal::Traversal;
use crate::Result;
use crate::runtime::Options;

/// Up to here every number of tokens is tried, and after it one in each sixteenth.
const EVERY_M: usize = 64;
/// By now a plan has so many waves that more tokens change nothing.
const LARGEST_M: usize = 1 << 16;
const EXPERTS: [usize; 3] = [8, 64, 512];

/// Those of `kernels` that the cost model picks for the options' layers, or all if they name none.
///
/// It plans for the typical GPU of the target's base, so that any precompiled folder that serves the
/// target has what `build` looks for.
pub(super) fn selectable(
    mut kernels: Vec<KernelSpec>,
    signature: Signature,
    options: &Options,
    target: Target,
) -> Result<Vec<KernelSpec>> {
    if options.layers.is_empty() {
        return Ok(kernels);
    }
    let target = target.base();
    let candidates = kernels.iter().map(|&spec| Candidate::typical(spec, target)).collect();
    let planner = Planner::new(signature, candidates, Hardware::typical(target), options);
    let mut selected = Vec::new();
    let mut select = |kernel| {
        if !selected.contains(&kernel) {
            selected.push(kernel);
        }
    };
    let mut layers = options.layers.clone();
    layers.sort_unstable();
    layers.dedup();
    for (n, k) in layers {
        limits::extents(Shape::new(1, n, k), signature)?;
        let next = |&m: &usize| (m < LARGEST_M).then_some(m + 1 + m.saturating_sub(EVERY_M) / 16);
        for shape in std::iter::successors(Some(1), next).map(|m| Shape::new(m, n, k)) {
            if signature.grouped {
                for alignment in [Alignment::packed(signature, shape), Alignment::FULL] {
                    for experts in EXPERTS {
                        select(planner.choose_grouped(shape.batched(experts), alignment).1.kernel);
                    }
                }
            } else {
                // The caller may or may not pad an odd K.
                let choices = [Padding::Packed, Padding::Aligned]
                    .map(|padding| planner.foresee(shape, padding, Traversal::AUTO));
                match choices {
                    [Err(refusal), Err(_)] if shape.m == 1 => return Err(refusal),
                    choices => {
                        choices.into_iter().flatten().for_each(|(_, plan)| select(plan.kernel))
                    }
                }
            }
        }
    }
    kernels.retain(|kernel| selected.contains(kernel));
    Ok(kernels)
}
