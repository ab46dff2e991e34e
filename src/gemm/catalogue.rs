//! Which kernels a product has: the catalogue's, a fixed one, or those of an old precompiled folder.

use std::cmp::Reverse;

use cutlass_rs_spec::select::{Alignment, Problem, Shape};
use cutlass_rs_spec::{KernelSpec, Rule, SetupSpec, Signature, Target, catalogue};

use super::layers;
use crate::runtime::checks::TMA_ALIGNMENT;
use crate::runtime::{Finder, Options, Spec, require, require_clusters, require_portable_input};
use crate::{Error, Result};

/// More than any configuration's name has.
const MOST_WORDS: usize = 16;

/// This version's kernels for a product. `device` names what runs `target`, for an error.
pub(crate) fn current(
    signature: Signature,
    options: &Options,
    target: Target,
    device: &str,
) -> Result<Vec<KernelSpec>> {
    let Some(restriction) = options.restriction else {
        return of_target(signature, options, target, device);
    };
    if !target.can_stand_in_for(restriction) {
        return Err(Error::CannotStandIn { device: device.to_owned(), target: restriction });
    }
    require(restriction, options.config.map(|config| config.schedule.arch()))?;
    let kernels = of_target(signature, options, restriction, &restriction.to_string())?;
    require_portable_input(target, signature.a, device)?;
    Ok(kernels)
}

fn of_target(
    signature: Signature,
    options: &Options,
    target: Target,
    device: &str,
) -> Result<Vec<KernelSpec>> {
    let unsupported = |cause| Error::UnsupportedTypes { device: device.to_owned(), cause };
    require_portable_input(target, signature.a, device)?;
    let kernels = match options.config {
        Some(config) => KernelSpec::new(signature, config).map(|spec| vec![spec]),
        None => catalogue::automatic(target, signature),
    };
    let mut kernels = kernels.map_err(|violation| match violation.rule() {
        Rule::Types => unsupported(violation.to_string()),
        _ => violation.into(),
    })?;
    require_clusters(target, &kernels, device)?;
    kernels.retain(|spec| target.abilities().has_all_for(spec));
    if kernels.is_empty() {
        let (arch, input) = (target.arch(), signature.a);
        return Err(unsupported(format!("its {arch} instructions have no {input}")));
    }
    layers::selectable(kernels, signature, options, target)
}

/// The precompiled kernels that serve an automatic product in place of `current`, if the folders hold
/// another catalogue and some of `current` would have to be compiled.
///
/// `describe` gives the kernel that runs a spec, whose name starts with the spec's.
pub(super) fn precompiled<S: Spec>(
    signature: Signature,
    current: &[KernelSpec],
    describe: impl Fn(&KernelSpec) -> Result<S>,
    finder: &Finder,
    target: Target,
) -> Result<Option<Vec<KernelSpec>>> {
    let mut held = Vec::new();
    for name in finder.old_names(target) {
        let Some(spec) = starting(name, signature).filter(suits_automatic) else { continue };
        if !held.contains(&spec) && describe(&spec)?.to_string() == name {
            held.push(spec);
        }
    }
    // A few fixed configurations are no catalogue, and must not stop the rest from being compiled.
    let general = held.iter().find(|spec| is_general(spec));
    let Some(general) = general.filter(|_| held.len() > 1 || current.len() == 1) else {
        return Ok(None);
    };
    if current.iter().all(|spec| held.contains(spec)) {
        return Ok(None);
    }
    if exists_already(current, &describe, finder, target)? {
        return Ok(None);
    }
    finder.report_old(&describe(general)?, target);
    // As in a catalogue, whose order settles ties and whose last kernel asks the least.
    let place = |spec: &KernelSpec| current.iter().position(|other| other == spec);
    held.sort_by_key(|spec| (Reverse(spec.config().load_bytes), place(spec)));
    Ok(Some(held))
}

/// Whether this version's kernels for `specs` can all be had with no compiling.
fn exists_already<S: Spec>(
    specs: &[KernelSpec],
    describe: impl Fn(&KernelSpec) -> Result<S>,
    finder: &Finder,
    target: Target,
) -> Result<bool> {
    for spec in specs {
        if !finder.has_current(&describe(spec)?, target)?
            || (spec.signature().grouped && !finder.has_current(&SetupSpec::of(spec), target)?)
        {
            return Ok(false);
        }
    }
    Ok(true)
}

/// The kernel of `signature` that is called `name`.
pub(crate) fn named(name: &str, signature: Signature) -> Option<KernelSpec> {
    starting(name, signature).filter(|spec| spec.to_string() == name)
}

/// Whether an automatic product can use it. Such a product never asks its caller for a workspace.
pub(crate) fn suits_automatic(spec: &KernelSpec) -> bool {
    !spec.config().stream_k
}

/// The kernel of `signature` whose name starts `name`.
fn starting(name: &str, signature: Signature) -> Option<KernelSpec> {
    name.match_indices('_').take(MOST_WORDS).find_map(|(end, _)| {
        let spec = KernelSpec::new(signature, name[..end].parse().ok()?).ok()?;
        name.starts_with(&spec.to_string()).then_some(spec)
    })
}

/// Every version's catalogue has a kernel that takes the least aligned operands, in a tile that suits
/// large products.
fn is_general(spec: &KernelSpec) -> bool {
    let (signature, tile) = (spec.signature(), spec.config().tile);
    let takes_any =
        (signature.a.bits() > 8 || signature.a.is_packed_integer()) && !signature.grouped;
    let inputs = if takes_any { signature.a.bytes() } else { TMA_ALIGNMENT };
    let alignment = Alignment { input_starts: inputs, inputs, output: signature.d.bytes() };
    Problem::new(Shape::new(1, 1, 1), alignment).suits(spec)
        && (takes_any || tile.m * tile.n >= 128 * 128)
}
