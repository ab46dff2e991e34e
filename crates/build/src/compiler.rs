//! Compiling specs through the per-user cache.

use std::collections::BTreeMap;
use std::env::consts::ARCH;
use std::fs;
use std::path::{Path, PathBuf};

use cutlass_rs_spec::{Instantiation, Target};

use crate::build_folder::{BuildFolder, FLAGS};
use crate::cache::{INCLUDES_PREFIX, KERNELS, Lease};
use crate::claims::Claims;
use crate::digest::digest;
use crate::error::Error;
use crate::includes::Includes;
use crate::parallel::COMPILER_SLOTS;
use crate::publish::{open_or_fill, remove_abandoned};
use crate::settings::IfMissing;
use crate::{Artifact, Nvcc, Unit, cutlass, files, generate, map_in_parallel, nvcc, settings};

/// One of the crate's own C++ headers.
#[derive(Clone, Debug)]
pub struct Header {
    /// The path by which it is included.
    pub path: String,
    /// Its contents.
    pub text: String,
}

impl Header {
    fn is_included_by(&self, source: &str) -> bool {
        source.contains(&format!("#include \"{}\"", self.path))
    }
}

/// The cache directory for the kernels of one prelude.
struct Directory {
    /// Covers the toolchain, the prelude and the crate's headers.
    key: String,
    /// Any other files that the prelude includes. Each version of them has its own `path`.
    includes: Includes,
    path: PathBuf,
}

/// nvcc, CUTLASS and the crate's headers, in front of the cache.
#[derive(Debug)]
pub struct Compiler {
    nvcc: Nvcc,
    cutlass_include: PathBuf,
    cutlass_fingerprint: String,
    headers: Vec<Header>,
    cache: PathBuf,
    compiling: Claims,
}

impl Compiler {
    /// Finds or installs the toolchain. `bundled_cutlass` is where the crate's own copy would be.
    ///
    /// # Errors
    /// If nvcc or CUTLASS cannot be had.
    pub fn new(headers: Vec<Header>, bundled_cutlass: &Path) -> Result<Self, Error> {
        Self::open(headers, bundled_cutlass, IfMissing::Install)
    }

    /// The toolchain that [`new`](Self::new) would give, if that has nothing to install.
    ///
    /// # Errors
    /// If nvcc or CUTLASS is not on this machine.
    pub fn installed(headers: Vec<Header>, bundled_cutlass: &Path) -> Result<Self, Error> {
        Self::open(headers, bundled_cutlass, IfMissing::Fail)
    }

    fn open(
        headers: Vec<Header>,
        bundled_cutlass: &Path,
        if_missing: IfMissing,
    ) -> Result<Self, Error> {
        let cache = settings::cache_folder()?;
        nvcc::require_usable_cache(&cache)?;
        let nvcc = Nvcc::find(if_missing)?;
        let cutlass_include = cutlass::locate(bundled_cutlass, &cache, if_missing)?;
        let cutlass_fingerprint = cutlass::fingerprint(&cutlass_include)?;
        // Nothing may ever be compiled again in the directory where a compile was killed.
        remove_abandoned(&cache);
        for directory in fs::read_dir(cache.join(KERNELS)).into_iter().flatten().flatten() {
            remove_abandoned(&directory.path());
        }
        let compiling = Claims::default();
        Ok(Self { nvcc, cutlass_include, cutlass_fingerprint, headers, cache, compiling })
    }

    /// The CUDA compiler in use.
    pub fn nvcc(&self) -> &Nvcc {
        &self.nvcc
    }

    /// The folder that holds `cutlass/` and `cute/`.
    pub fn cutlass_include(&self) -> &Path {
        &self.cutlass_include
    }

    /// Units that hold exactly `specs`, whatever else is in the cache.
    ///
    /// # Errors
    /// If a kernel does not compile, or the cache cannot be written.
    pub fn compile(
        &self,
        specs: &[impl Instantiation],
        target: Target,
    ) -> Result<Vec<Unit>, Error> {
        let lease = Lease::take(&self.cache);
        // One slot, so that every machine forms the same units.
        let units = self.compile_for_slots(specs, target, 1)?;
        Ok(units.into_iter().map(|unit| unit.under(&lease)).collect())
    }

    fn compile_for_slots<K: Instantiation>(
        &self,
        specs: &[K],
        target: Target,
        slots: usize,
    ) -> Result<Vec<Unit>, Error> {
        let families = self.families(specs, target)?;
        let files = files::divide(&families, target, slots);
        let unit = |&(directory, specs): &_| self.unit(directory, specs, target);
        map_in_parallel(&files, unit).into_iter().collect()
    }

    /// Units that hold `specs` and perhaps more, compiling only what the cache lacks and no other
    /// thread is compiling. Idle cores make the units smaller.
    ///
    /// # Errors
    /// As for [`compile`](Self::compile).
    pub fn gather(&self, specs: &[impl Instantiation], target: Target) -> Result<Vec<Unit>, Error> {
        // DGX Spark's own target needs a newer nvcc than its base does.
        let takes_base = self.nvcc.require_support_for(target).is_err()
            && specs.iter().all(|spec| target.base().runs(spec.instructions()));
        let target = if takes_base { target.base() } else { target };
        let key = |spec: &_| format!("{spec} for {target}");
        let lease = Lease::take(&self.cache);
        let (mut units, mut missing) = (Vec::<Unit>::new(), specs.to_vec());
        while !missing.is_empty() {
            for (directory, specs) in self.families(&std::mem::take(&mut missing), target)? {
                for spec in specs {
                    if units.iter().all(|unit| unit.index_of(&spec).is_none()) {
                        match directory.find(&spec, target) {
                            Some(unit) => units.push(unit),
                            None => missing.push(spec),
                        }
                    }
                }
            }
            let claim = self.compiling.take(&Vec::from_iter(missing.iter().map(key)));
            let ours: Vec<_> = missing.extract_if(.., |spec| claim.holds(&key(spec))).collect();
            units.extend(self.compile_for_slots(&ours, target, COMPILER_SLOTS.free())?);
        }
        Ok(units.into_iter().map(|unit| unit.under(&lease)).collect())
    }

    /// The cache's unit that holds `spec`. No kernel is compiled.
    pub fn cached(&self, spec: &impl Instantiation, target: Target) -> Option<Unit> {
        let lease = Lease::take(&self.cache);
        Some(self.directory(*spec, target).ok()?.find(spec, target)?.under(&lease))
    }

    /// The distinct `specs`, grouped by the prelude that lets them share a file.
    fn families<K: Instantiation>(
        &self,
        specs: &[K],
        target: Target,
    ) -> Result<Vec<(Directory, Vec<K>)>, Error> {
        self.nvcc.require_support_for(target)?;
        let mut families = BTreeMap::<String, Vec<_>>::new();
        for spec in specs {
            let family = families.entry(spec.cpp_prelude()).or_default();
            if !family.contains(spec) {
                family.push(*spec);
            }
        }
        let locate = |specs: Vec<K>| Ok((self.directory(specs[0], target)?, specs));
        families.into_values().map(locate).collect()
    }

    fn directory<K: Instantiation>(&self, spec: K, target: Target) -> Result<Directory, Error> {
        // The host compiler is left out: any that nvcc accepts makes code that does the same.
        let toolchain = [ARCH, self.nvcc.version(), &self.cutlass_fingerprint];
        let (device, host) = (generate::device_source::<K>(&[]), generate::host_source::<K>(&[]));
        let prelude = spec.cpp_prelude();
        let is_ours = |line: &str| self.headers.iter().any(|header| header.is_included_by(line));
        // Looking for the bare word errs on the safe side of any way to spell the directive.
        let includes_others = code(&prelude).any(|line| line.contains("include") && !is_ours(line));
        let mut sources = vec![device.as_str(), &host, &prelude];
        if includes_others {
            // Those may include any header of ours.
            sources.extend(self.headers.iter().map(|header| header.text.as_str()));
        }
        let lines = self.with_included_headers(sources).into_iter().flat_map(code);
        let key = digest(toolchain.into_iter().chain(FLAGS).chain(lines));

        let kernels = self.cache.join(KERNELS);
        if !includes_others {
            return Ok(Directory { path: kernels.join(&key), key, includes: Includes::default() });
        }
        let record = kernels.join(&key).join(format!("{INCLUDES_PREFIX}{target}"));
        let includes = open_or_fill(&record, Includes::open, |folder| {
            self.build_folder(folder, &[spec], target)?.list_includes()?;
            Includes::seal(folder)
        })?;
        let path = kernels.join(digest([key.as_str()].into_iter().chain(includes.digests())));
        Ok(Directory { key, includes, path })
    }

    /// Adds the text of each header of ours that `sources` include, directly or not.
    fn with_included_headers<'a>(&'a self, mut sources: Vec<&'a str>) -> Vec<&'a str> {
        let mut next = 0;
        while let Some(&source) = sources.get(next) {
            for header in &self.headers {
                if header.is_included_by(source) && !sources.contains(&header.text.as_str()) {
                    sources.push(&header.text);
                }
            }
            next += 1;
        }
        sources
    }

    fn unit(
        &self,
        directory: &Directory,
        specs: &[impl Instantiation],
        target: Target,
    ) -> Result<Unit, Error> {
        // The name stays when an included file changes, so that precompiling replaces the old unit.
        // The symbol does not, because a process loads each symbol once.
        let name = digest([&directory.key, &target.to_string(), &generate::device_source(specs)]);
        let version = digest([name.as_str()].into_iter().chain(directory.includes.digests()));
        let symbol = format!("cutlass_rs_unit_{version}");
        let fill = |folder: &Path| {
            let _slot = COMPILER_SLOTS.take();
            for spec in specs {
                log::info!("compiling {spec} for {target}");
            }
            self.build_folder(folder, specs, target)?.compile(&symbol)?;
            directory.includes.require_unchanged()?;
            Unit::seal(folder, symbol, specs, target)
        };
        open_or_fill(
            &directory.path.join(name),
            |folder| Unit::open(folder, Artifact::CACHED),
            fill,
        )
    }

    fn build_folder<'a>(
        &'a self,
        path: &'a Path,
        specs: &[impl Instantiation],
        target: Target,
    ) -> Result<BuildFolder<'a>, Error> {
        let folder = BuildFolder { path, nvcc: &self.nvcc, target };
        folder.write_sources(specs, &self.headers, &self.cutlass_include)?;
        Ok(folder)
    }
}

impl Directory {
    fn find(&self, spec: &impl Instantiation, target: Target) -> Option<Unit> {
        // A name alone does not show that another version of the generator meant the same by it.
        let defines_it = |unit: &Unit| {
            let source = fs::read_to_string(unit.path(Artifact::Source));
            source.is_ok_and(|source| source.contains(&spec.cpp_definition()))
        };
        let candidates = Unit::search(&self.path, spec, target, Artifact::CACHED).ok()?;
        // A damaged entry is a miss.
        candidates.into_iter().flatten().find(defines_it)
    }
}

/// The lines that matter: rewording a comment should not cost an hour of compiling.
fn code(source: &str) -> impl Iterator<Item = &str> {
    source.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with("//"))
}
