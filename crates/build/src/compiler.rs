//! Compiling specs through the per-user cache.

use std::collections::BTreeMap;
use std::env::consts::ARCH;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, panic, thread};

use cutlass_rs_spec::{Arch, Instantiation, Target};

use crate::digest::digest;
use crate::error::{At, Error};
use crate::parallel::COMPILER_SLOTS;
use crate::publish::open_or_fill;
use crate::{Artifact, Nvcc, Unit, cutlass, generate, map_in_parallel, run, settings};

/// The same in every Cargo profile: a debug flag would silently drop `setmaxnreg`.
const FLAGS: [&str; 7] = [
    "-std=c++17",
    "-O3",
    "-DNDEBUG",
    "--expt-relaxed-constexpr",
    // Without these, the wait for the previous kernel compiles to nothing.
    "-DCUTLASS_ENABLE_GDC_FOR_SM90",
    "-DCUTLASS_ENABLE_GDC_FOR_SM100",
    // Hidden, so that a kernel that is both linked in and loaded keeps two separate copies.
    "-Xcompiler=-fPIC,-fvisibility=hidden,-fno-strict-aliasing",
];

/// Parsing CUTLASS costs as much as three kernels, so kernels share a file. The number is fixed so
/// that every machine forms the same units.
fn kernels_per_unit(target: Target) -> usize {
    // Six for sm100 take up to 10 GB to compile, which is more than a job is given.
    if target.arch() == Arch::Sm100 { 3 } else { 6 }
}

const CUTLASS_LINK: &str = "cutlass-include";

/// One of the crate's own C++ headers.
#[derive(Clone, Debug)]
pub struct Header {
    /// The path by which it is included.
    pub path: String,
    /// Its contents.
    pub text: String,
}

/// nvcc, CUTLASS and the crate's headers, in front of the cache.
#[derive(Debug)]
pub struct Compiler {
    nvcc: Nvcc,
    cutlass_include: PathBuf,
    cutlass_fingerprint: String,
    headers: Vec<Header>,
    cache: PathBuf,
}

impl Compiler {
    /// Finds or installs the toolchain. `bundled_cutlass` is where the crate's own copy would be.
    ///
    /// # Errors
    /// If nvcc or CUTLASS cannot be had.
    pub fn new(headers: Vec<Header>, bundled_cutlass: &Path) -> Result<Self, Error> {
        let nvcc = Nvcc::locate()?;
        let cache = settings::cache_folder()?;
        let cutlass_include = cutlass::locate(bundled_cutlass, &cache)?;
        let cutlass_fingerprint = cutlass::fingerprint(&cutlass_include)?;
        Ok(Self { nvcc, cutlass_include, cutlass_fingerprint, headers, cache })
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
        self.nvcc.require_support_for(target)?;
        let mut groups = BTreeMap::<String, Vec<_>>::new();
        for spec in specs {
            let group = groups.entry(spec.cpp_prelude()).or_default();
            if !group.contains(spec) {
                group.push(*spec);
            }
        }
        let files: Vec<_> =
            groups.values().flat_map(|group| group.chunks(kernels_per_unit(target))).collect();
        map_in_parallel(&files, |specs| self.unit(specs, target)).into_iter().collect()
    }

    /// Units that hold `specs` and perhaps more, compiling only what the cache lacks.
    ///
    /// # Errors
    /// As for [`compile`](Self::compile).
    pub fn gather(&self, specs: &[impl Instantiation], target: Target) -> Result<Vec<Unit>, Error> {
        let (mut units, mut missing) = (Vec::<Unit>::new(), Vec::new());
        for spec in specs {
            if units.iter().all(|unit| unit.index_of(spec).is_none()) {
                match self.cached(spec, target) {
                    Some(unit) => units.push(unit),
                    None => missing.push(*spec),
                }
            }
        }
        units.extend(self.compile(&missing, target)?);
        Ok(units)
    }

    fn cached(&self, spec: &impl Instantiation, target: Target) -> Option<Unit> {
        // A name alone does not show that another version of the generator meant the same by it.
        let defines_it = |unit: &Unit| {
            let source = fs::read_to_string(unit.path(Artifact::Source));
            source.is_ok_and(|source| source.contains(&spec.cpp_definition()))
        };
        let candidates = Unit::search(&self.shelf(spec), spec, target, Artifact::CACHED).ok()?;
        // A damaged entry is a miss.
        candidates.into_iter().flatten().find(defines_it)
    }

    /// The cache folder for kernels of this one's family, made by this toolchain from these sources.
    fn shelf<K: Instantiation>(&self, spec: &K) -> PathBuf {
        let toolchain = [ARCH, self.nvcc.version(), &self.cutlass_fingerprint];
        let (device, host) = (generate::device_source::<K>(&[]), generate::host_source::<K>(&[]));
        let prelude = spec.cpp_prelude();
        let sources = self.with_included_headers(vec![&device, &host, &prelude]);
        // Rewording a comment should not cost an hour of compiling.
        let code = (sources.into_iter().flat_map(str::lines).map(str::trim))
            .filter(|line| !line.is_empty() && !line.starts_with("//"));
        self.cache.join("kernels").join(digest(toolchain.into_iter().chain(FLAGS).chain(code)))
    }

    /// Adds the text of each header of ours that `sources` include, directly or not.
    fn with_included_headers<'a>(&'a self, mut sources: Vec<&'a str>) -> Vec<&'a str> {
        let mut next = 0;
        while let Some(&source) = sources.get(next) {
            for header in &self.headers {
                let included = source.contains(&format!("#include \"{}\"", header.path));
                if included && !sources.contains(&header.text.as_str()) {
                    sources.push(&header.text);
                }
            }
            next += 1;
        }
        sources
    }

    fn unit(&self, specs: &[impl Instantiation], target: Target) -> Result<Unit, Error> {
        let shelf = self.shelf(&specs[0]);
        let shelf_name = shelf.file_name().unwrap_or_default().display().to_string();
        let key = digest([shelf_name, target.to_string(), generate::device_source(specs)]);
        open_or_fill(
            &shelf.join(&key),
            |folder| Unit::open(folder, Artifact::CACHED),
            |folder| self.fill(folder, format!("cutlass_rs_unit_{key}"), specs, target),
        )
    }

    fn fill(
        &self,
        folder: &Path,
        symbol: String,
        specs: &[impl Instantiation],
        target: Target,
    ) -> Result<(), Error> {
        let _slot = COMPILER_SLOTS.take();
        for spec in specs {
            log::info!("compiling {spec} for {target}");
        }
        let sources = [
            (Artifact::Source.file_name(), generate::device_source(specs)),
            ("host.cu", generate::host_source(specs)),
        ];
        let headers = self.headers.iter().map(|header| (header.path.as_str(), header.text.clone()));
        for (path, text) in sources.into_iter().chain(headers) {
            let path = folder.join(path);
            fs::create_dir_all(path.parent().unwrap_or(folder)).at(folder)?;
            fs::write(&path, text).at(&path)?;
        }
        // nvcc hands its arguments to a shell and splits some at commas, so it gets no user's path.
        let link = folder.join(CUTLASS_LINK);
        symlink(&self.cutlass_include, &link).at(&link)?;
        thread::scope(|scope| {
            let host = scope.spawn(|| self.compile_host(folder, &symbol));
            self.compile_device(folder, target)?;
            host.join().unwrap_or_else(|payload| panic::resume_unwind(payload))
        })?;
        fs::remove_file(&link).at(&link)?;
        Unit::seal(folder, symbol, specs, target)
    }

    fn compile_device(&self, folder: &Path, target: Target) -> Result<(), Error> {
        let [source, ptx] = [Artifact::Source, Artifact::Ptx].map(Artifact::file_name);
        let architecture = format!("--gpu-architecture={target}").replace("sm_", "compute_");
        run(self.front_end(folder).args(["--ptx", &architecture, source, "-o", ptx]))?;
        let report = folder.join(Artifact::Report.file_name());
        fs::write(&report, self.nvcc.assemble(folder, target)?).at(&report)
    }

    fn compile_host(&self, folder: &Path, symbol: &str) -> Result<(), Error> {
        let [object, shared_object] =
            [Artifact::Object, Artifact::SharedObject].map(Artifact::file_name);
        let name = format!("-DCUTLASS_RS_UNIT={symbol}");
        run(self.front_end(folder).args([&name, "--compile", "host.cu", "-o", object]))?;
        let mut link = self.nvcc.command();
        link.args(["--shared", "--cudart=none", "--cudadevrt=none", "--no-device-link"]);
        link.args(["-Xlinker=--no-undefined,--strip-all", object, "-o", shared_object]);
        run(link.current_dir(folder)).map(drop)
    }

    fn front_end(&self, folder: &Path) -> Command {
        let mut command = self.nvcc.command();
        command.current_dir(folder).args(FLAGS).args(["-I.", "-I", CUTLASS_LINK]);
        command
    }
}
