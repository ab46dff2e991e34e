//! Applying a tuning to a `Gemm`. The file may have been edited, or written by another version.

use std::collections::{HashMap, HashSet};

use cutlass_rs_spec::KernelSpec;
use cutlass_rs_spec::select::{self, Candidate};

use super::file::{Contents, Entry, Tuning};
use crate::gemm::{KernelSet, Loader, Planner, catalogue, limits};
use crate::{Plan, Raster, Result, Swizzle, TuningError};

/// Already more than L2 holds for one block.
const MAX_PREFETCH_STEPS: u32 = 4096;
/// How many shapes a line of the log names.
const LOGGED_SHAPES: usize = 16;

/// The cost model's kernels of `base`, any others that the tuning needs and can have, and its plans.
pub(super) fn follow(base: &KernelSet, Tuning(tuning): &Tuning) -> Result<KernelSet> {
    check_device(base, tuning)?;
    let specs = parse_kernels(&base.planner, tuning)?;
    let used: HashSet<_> = tuning.plans.iter().map(|entry| entry.kernel.as_str()).collect();
    let needed = tuning.kernels.iter().map(String::as_str).filter(|name| used.contains(name));
    let mut kernels = extend(base, needed.filter_map(|name| specs[name]))?;
    let planner = &mut kernels.planner;

    let (mut seen, mut skipped) = (HashSet::new(), Vec::new());
    for entry in &tuning.plans {
        let shape = entry.shape();
        let bad = |cause| TuningError::BadPlan { shape, cause };
        if !seen.insert(shape) {
            return Err(bad("a second entry".to_owned()).into());
        }
        let spec = (specs.get(entry.kernel.as_str()))
            .ok_or_else(|| bad(format!("an unknown kernel, {:?}", entry.kernel)))?;
        let swizzle = check(entry, planner).map_err(bad)?;
        let Some(index) = planner.candidates.iter().position(|kernel| Some(kernel.spec) == *spec)
        else {
            skipped.push(shape);
            continue;
        };
        let plan = plan(entry, swizzle, planner.candidates[index], planner).map_err(bad)?;
        // A kernel that is new to the catalogue may have wider loads, which rule the tuned one out.
        if select::admits(&planner.candidates, &planner.packed(shape), index, plan.partition) {
            planner.tuned.insert(shape, (index, plan));
        } else {
            skipped.push(shape);
        }
    }
    if !skipped.is_empty() {
        let shapes = Vec::from_iter(skipped.iter().take(LOGGED_SHAPES).map(ToString::to_string));
        log::warn!(
            "{} of the tuning's {} plans need a kernel that this Gemm cannot use, so the cost model \
             takes their shapes. Tune them again: {}{}",
            skipped.len(),
            tuning.plans.len(),
            shapes.join(", "),
            if skipped.len() > LOGGED_SHAPES { ", …" } else { "" },
        );
    }
    Ok(kernels)
}

fn check_device(base: &KernelSet, tuning: &Contents) -> Result<(), TuningError> {
    let describe = |name: &str, sm_count| format!("{name} with {sm_count} SMs");
    let tuned_on = describe(&tuning.device, tuning.sm_count);
    let this = describe(&base.device.name, base.device.hardware.sm_count);
    if tuned_on == this { Ok(()) } else { Err(TuningError::ForeignDevice { tuned_on, this }) }
}

/// The spec of each of the tuning's kernels, or `None` for one that only a later version knows.
fn parse_kernels<'a>(
    planner: &Planner,
    tuning: &'a Contents,
) -> Result<HashMap<&'a str, Option<KernelSpec>>, TuningError> {
    let parse = |name: &'a String| (name.as_str(), catalogue::named(name, planner.signature));
    let specs: HashMap<_, _> = tuning.kernels.iter().map(parse).collect();
    let first = planner.candidates[0].spec;
    if specs.values().flatten().any(|&spec| !planner.is_fixed || spec == first) {
        Ok(specs)
    } else {
        Err(TuningError::ForeignKernels { kernel: first.to_string() })
    }
}

/// An untuned copy of `base`, with those of `wanted` that exist already.
fn extend(base: &KernelSet, wanted: impl Iterator<Item = KernelSpec>) -> Result<KernelSet> {
    let Planner { signature, hardware, modelled, is_fixed, .. } = base.planner;
    let candidates = base.planner.candidates[..modelled].to_vec();
    let mut seen: HashSet<_> = candidates.iter().map(|kernel| kernel.spec).collect();
    let mut kernels = KernelSet {
        device: base.device.clone(),
        planner: Planner::new(signature, candidates, hardware, &base.options),
        loaded: base.loaded[..modelled].to_vec(),
        gather: base.gather.clone(),
        dependent_launch: base.dependent_launch,
        options: base.options.clone(),
    };
    // A fixed configuration is the caller's choice, which no file overrides.
    let is_extra =
        |spec: &KernelSpec| !is_fixed && catalogue::suits_automatic(spec) && seen.insert(*spec);
    let extras: Vec<_> = wanted.filter(is_extra).collect();
    if extras.is_empty() {
        return Ok(kernels);
    }
    let loader = Loader::new(signature, &base.options, &base.device.context)?;
    for spec in extras.into_iter().filter(|spec| loader.admits(spec)) {
        if let Some(code) = loader.finder.find_existing(&spec, loader.target)?
            && let Some((candidate, loaded)) = loader.measure(spec, code)?
        {
            kernels.planner.candidates.push(candidate);
            kernels.loaded.push(loaded);
        }
    }
    Ok(kernels)
}

/// Checks what does not depend on the kernel, and returns the swizzle.
fn check(entry: &Entry, planner: &Planner) -> Result<Swizzle, String> {
    let Entry { swizzle, prefetch_steps, .. } = *entry;
    limits::extents(entry.shape(), planner.signature).map_err(|_| "a size that no kernel takes")?;
    if prefetch_steps > MAX_PREFETCH_STEPS {
        return Err(format!(
            "{prefetch_steps} steps of prefetch, over the limit of {MAX_PREFETCH_STEPS}"
        ));
    }
    (Swizzle::ALL.iter().copied().find(|&known| known as u8 == swizzle))
        .ok_or_else(|| format!("a swizzle of {swizzle}, which is not 1, 2, 4 or 8"))
}

fn plan(
    entry: &Entry,
    swizzle: Swizzle,
    candidate: Candidate,
    planner: &Planner,
) -> Result<Plan, String> {
    let (Entry { kernel, splits, tile, .. }, shape) = (entry, entry.shape());
    let (partition, how) = match (tile, candidate.spec.features().chooses_tile) {
        (Some(tile), true) => (tile.partition(*splits), format!(" with {tile:?}")),
        (None, false) => (candidate.partition(*splits, shape), String::new()),
        (None, true) => return Err(format!("no tile, which {kernel} needs")),
        (Some(_), false) => return Err(format!("a tile, though that of {kernel} is fixed")),
    };
    if !select::admits(&[candidate], &planner.packed(shape), 0, partition) {
        return Err(format!(
            "K split {splits} ways by {kernel}{how}, which this Gemm cannot do for that shape"
        ));
    }
    let mut plan = Plan::with_partition(&candidate, partition, shape, &planner.hardware);
    plan.raster = if entry.raster_along_m { Raster::AlongM } else { Raster::AlongN };
    (plan.swizzle, plan.prefetch_steps, plan.tuned) = (swizzle, entry.prefetch_steps, true);
    Ok(plan)
}
