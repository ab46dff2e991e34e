//! Where kernels come from.
//!
//! This version's copy of a kernel wins, from a precompiled folder, the program or the cache. Next is
//! another version's copy in a folder. Only a kernel that has neither is compiled. In folders and in
//! the program, code for a target's base serves if there is none for the target itself.

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeSet;
use std::env;
use std::path::PathBuf;

use cutlass_rs_build::{Compiler, Shipped, Unit, settings};
use cutlass_rs_spec::Target;

use super::built_in;
use super::device::Device;
use super::list::record;
use super::loaded::LoadedKernel;
use super::module::Code;
use super::spec::Spec;
use super::toolchain::{REVISION, compiler, installed_compiler};
use crate::{Error, Result};

const PRECOMPILED: &str = "CUTLASS_RS_KERNELS";
const NO_COMPILE: &str = "CUTLASS_RS_NO_COMPILE";

/// A builder's choices of where to look. The environment adds to them.
#[derive(Clone, Debug, Default)]
pub(crate) struct Sources {
    pub precompiled: Vec<PathBuf>,
    pub forbid_compiling: bool,
}

/// The version of the crate to take a kernel from.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Version<'a> {
    Current,
    /// The one that precompiled a folder, by its revision.
    Other(&'a str),
}

/// One search of the sources. It reads the folders' manifests once.
pub(crate) struct Finder {
    units: Vec<Shipped>,
    may_compile: bool,
    cache: OnceCell<Option<&'static Compiler>>,
    /// What the cache was found to hold when it was asked for a replacement.
    cached: RefCell<Vec<(Target, Unit)>>,
    /// The folders that the log has already called old.
    reported: RefCell<BTreeSet<PathBuf>>,
}

impl Finder {
    pub fn new(sources: &Sources) -> Result<Self> {
        let listed = env::var_os(PRECOMPILED).unwrap_or_default();
        let from_environment =
            env::split_paths(&listed).filter(|path| !path.as_os_str().is_empty());
        let mut units = Vec::new();
        for folder in sources.precompiled.iter().cloned().chain(from_environment) {
            units.extend(Shipped::list(&folder)?);
        }
        Ok(Self {
            units,
            may_compile: !(sources.forbid_compiling || settings::is_on(NO_COMPILE)),
            cache: OnceCell::new(),
            cached: RefCell::default(),
            reported: RefCell::default(),
        })
    }

    /// The code of each spec, in order. Those that need compiling are compiled together.
    pub fn find<S: Spec>(&self, specs: &[S], target: Target) -> Result<Vec<Code<S::Arguments>>> {
        let choose = |spec| match self.other_versions(spec, target).next() {
            Some(other) if !self.has_current(spec, target)? => Ok(other),
            _ => Ok(Version::Current),
        };
        let versions: Vec<_> = specs.iter().map(choose).collect::<Result<_>>()?;
        self.find_in(specs, &versions, target)
    }

    /// Loads a kernel that runs on any GPU. The context of `device` is current.
    pub fn load<S: Spec>(&self, spec: S, device: &Device) -> Result<LoadedKernel<S::Arguments>> {
        LoadedKernel::new(self.find(&[spec], device.target(None)?)?.remove(0), device, 0)
    }

    /// The version to take both of two kernels from, if they share a layout of device memory.
    pub fn common_version(
        &self,
        (first, first_target): (&impl Spec, Target),
        (second, second_target): (&impl Spec, Target),
    ) -> Result<Version<'_>> {
        let common = (self.other_versions(first, first_target)).find(|&version| {
            self.other_versions(second, second_target).any(|other| other == version)
        });
        let Some(other) = common else { return Ok(Version::Current) };
        let is_current =
            self.has_current(first, first_target)? && self.has_current(second, second_target)?;
        Ok(if is_current { Version::Current } else { other })
    }

    /// As [`find`](Self::find), with each spec's code from its own one of `versions`.
    pub fn find_in<S: Spec>(
        &self,
        specs: &[S],
        versions: &[Version<'_>],
        target: Target,
    ) -> Result<Vec<Code<S::Arguments>>> {
        record(specs, target)?;
        let ready = |(spec, &version)| self.at_hand(spec, version, target);
        let found: Vec<_> = specs.iter().zip(versions).map(ready).collect::<Result<_>>()?;
        let missing: Vec<_> = specs
            .iter()
            .zip(&found)
            .filter_map(|(spec, code)| code.is_none().then_some(spec))
            .collect();
        let units = match missing.first() {
            None => Vec::new(),
            Some(&spec) if !self.may_compile => {
                return Err(self.unavailable(spec, target, "compiling is forbidden"));
            }
            Some(&spec) => compiler()
                .map_err(|cause| self.unavailable(spec, target, &cause.to_string()))?
                .gather(&Vec::from_iter(missing.iter().map(|spec| spec.instantiation())), target)?,
        };
        let compiled = |spec| {
            let code = units.iter().find_map(|unit| Code::from_unit(unit, spec).transpose());
            code.unwrap_or_else(|| {
                Err(self.unavailable(spec, target, "the cache changed while it was being read"))
            })
        };
        specs
            .iter()
            .zip(found)
            .map(|(spec, code)| code.map_or_else(|| compiled(spec), Ok))
            .collect()
    }

    /// The code of `spec`, if it can be had with no compiling.
    pub fn find_existing<S: Spec>(
        &self,
        spec: &S,
        target: Target,
    ) -> Result<Option<Code<S::Arguments>>> {
        let code = match (self.current(spec, target)?, self.other_versions(spec, target).next()) {
            (None, Some(other)) => self.precompiled(spec, other, target)?,
            (current, _) => current,
        };
        if code.is_some() {
            record(&[spec], target)?;
        }
        Ok(code)
    }

    /// Whether this version's `spec` can be had with no compiling.
    pub fn has_current(&self, spec: &impl Spec, target: Target) -> Result<bool> {
        Ok(self.current(spec, target)?.is_some())
    }

    /// The names of the kernels for `target` that may be another version's catalogue. A catalogue can
    /// change while the headers do not, so if nothing may be compiled every folder counts.
    pub fn old_names(&self, target: Target) -> impl Iterator<Item = &str> {
        let is_old = |unit: &&Shipped| !self.may_compile || version_of(unit) != Version::Current;
        let old = self.units.iter().filter(is_old);
        old.flat_map(move |unit| target.served_by().flat_map(|built_for| unit.kernels(built_for)))
            .map(String::as_str)
    }

    /// Logs, once for each folder, that the one with `spec` is old.
    pub fn report_old(&self, spec: &impl Spec, target: Target) {
        self.holders(spec, target).take(1).for_each(|unit| self.report(unit));
    }

    fn report(&self, unit: &Shipped) {
        if self.reported.borrow_mut().insert(unit.parent().to_owned()) {
            log::warn!(
                "{} was precompiled by another version of cutlass-rs, or for other layers, so its \
                 kernels are used in place of the best ones. Precompile again to get those",
                unit.parent().display()
            );
        }
    }

    /// It does not search the cache, so that forbidding compiling shows what a folder lacks.
    fn at_hand<S: Spec>(
        &self,
        spec: &S,
        version: Version<'_>,
        target: Target,
    ) -> Result<Option<Code<S::Arguments>>> {
        let precompiled = self.precompiled(spec, version, target)?;
        if version != Version::Current {
            return Ok(precompiled);
        }
        let built_in = || target.served_by().find_map(|built_for| built_in::find(spec, built_for));
        if let Some(code) = precompiled.or_else(built_in) {
            return Ok(Some(code));
        }
        let cached = self.cached.borrow();
        let mut units = cached.iter().filter(|(of, _)| *of == target);
        units.find_map(|(_, unit)| Code::from_unit(unit, spec).transpose()).transpose()
    }

    /// This version's code, from a folder, the program or the cache.
    fn current<S: Spec>(&self, spec: &S, target: Target) -> Result<Option<Code<S::Arguments>>> {
        if let Some(code) = self.at_hand(spec, Version::Current, target)? {
            return Ok(Some(code));
        }
        let cache = self.cache.get_or_init(installed_compiler);
        let Some(unit) = cache.and_then(|cache| cache.cached(&spec.instantiation(), target)) else {
            return Ok(None);
        };
        let code = Code::from_unit(&unit, spec);
        self.cached.borrow_mut().push((target, unit));
        code
    }

    /// It fails if no folder has an intact copy of any version, and a damaged unit may have had one.
    fn precompiled<S: Spec>(
        &self,
        spec: &S,
        version: Version<'_>,
        target: Target,
    ) -> Result<Option<Code<S::Arguments>>> {
        let mut intact = self.intact(spec, target).peekable();
        if intact.peek().is_none() {
            let unreadable = self.units.iter().filter(|unit| unit.revision().is_none());
            for suspect in self.holders(spec, target).chain(unreadable) {
                suspect.open()?;
            }
        }
        let Some(unit) = intact.find(|unit| version_of(unit) == version) else { return Ok(None) };
        if version != Version::Current {
            self.report(unit);
        }
        Code::from_unit(unit.open()?, spec)
    }

    fn other_versions(
        &self,
        spec: &impl Spec,
        target: Target,
    ) -> impl Iterator<Item = Version<'_>> {
        self.intact(spec, target).map(version_of).filter(|&version| version != Version::Current)
    }

    fn intact(&self, spec: &impl Spec, target: Target) -> impl Iterator<Item = &Shipped> {
        self.holders(spec, target).filter(|unit| unit.open().is_ok())
    }

    fn holders(&self, spec: &impl Spec, target: Target) -> impl Iterator<Item = &Shipped> {
        target.served_by().flat_map(|built_for| self.built_for(spec, built_for))
    }

    fn built_for(&self, spec: &impl Spec, target: Target) -> impl Iterator<Item = &Shipped> {
        let name = spec.to_string();
        self.units.iter().filter(move |unit| unit.kernels(target).contains(&name))
    }

    fn unavailable(&self, spec: &impl Spec, target: Target, reason: &str) -> Error {
        let exists_for = |&other: &Target| {
            other != target
                && (built_in::find(spec, other).is_some()
                    || self.built_for(spec, other).any(|unit| unit.open().is_ok()))
        };
        let reason = match self.other_versions(spec, target).next() {
            Some(_) => format!(
                "{reason}. The precompiled copy cannot serve, because a grouped kernel and its setup \
                 kernel must come from one version"
            ),
            None => reason.to_owned(),
        };
        let built_for = Target::ALL.iter().copied().filter(exists_for).collect();
        Error::KernelUnavailable { kernel: spec.to_string(), target, built_for, reason }
    }
}

fn version_of(unit: &Shipped) -> Version<'_> {
    unit.revision()
        .filter(|&revision| revision != *REVISION)
        .map_or(Version::Current, Version::Other)
}
