//! The nvcc commands that turn generated C++ into a unit's files.

use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;
use std::{fs, panic, thread};

use cutlass_rs_spec::{Instantiation, Target};

use crate::error::{At, Error};
use crate::includes::DEPENDENCY_LIST;
use crate::{Artifact, Header, Nvcc, generate, run};

/// The same in every Cargo profile: a debug flag would silently drop `setmaxnreg`.
pub(crate) const FLAGS: [&str; 7] = [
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

const CUTLASS_LINK: &str = "cutlass-include";
const HOST_SOURCE: &str = "host.cu";

/// A folder that holds a unit's sources, and in which nvcc runs.
///
/// nvcc hands its arguments to a shell and splits some at commas, so it gets only relative paths.
pub(crate) struct BuildFolder<'a> {
    pub path: &'a Path,
    pub nvcc: &'a Nvcc,
    pub target: Target,
}

impl BuildFolder<'_> {
    pub fn write_sources(
        &self,
        specs: &[impl Instantiation],
        headers: &[Header],
        cutlass_include: &Path,
    ) -> Result<(), Error> {
        let (device, host) = (generate::device_source(specs), generate::host_source(specs));
        let sources = [(Artifact::Source.file_name(), &device), (HOST_SOURCE, &host)];
        let headers = headers.iter().map(|header| (header.path.as_str(), &header.text));
        for (path, text) in sources.into_iter().chain(headers) {
            let path = self.path.join(path);
            fs::create_dir_all(path.parent().unwrap_or(self.path)).at(self.path)?;
            fs::write(&path, text).at(&path)?;
        }
        let link = self.path.join(CUTLASS_LINK);
        symlink(cutlass_include, &link).at(&link)
    }

    /// Writes the [`DEPENDENCY_LIST`], which covers both the host's pass and the device's.
    pub fn list_includes(self) -> Result<(), Error> {
        run(self.device_front_end().args(["--generate-dependencies", "-o", DEPENDENCY_LIST]))?;
        self.finish()
    }

    /// Writes every [`Artifact`]. The host half exports `symbol`.
    pub fn compile(self, symbol: &str) -> Result<(), Error> {
        thread::scope(|scope| {
            let host = scope.spawn(|| self.compile_host(symbol));
            self.compile_device()?;
            host.join().unwrap_or_else(|payload| panic::resume_unwind(payload))
        })?;
        self.finish()
    }

    fn compile_device(&self) -> Result<(), Error> {
        run(self.device_front_end().args(["--ptx", "-o", Artifact::Ptx.file_name()]))?;
        let report = self.path.join(Artifact::Report.file_name());
        fs::write(&report, self.nvcc.assemble(self.path, self.target)?).at(&report)
    }

    fn compile_host(&self, symbol: &str) -> Result<(), Error> {
        let [object, shared_object] =
            [Artifact::Object, Artifact::SharedObject].map(Artifact::file_name);
        let name = format!("-DCUTLASS_RS_UNIT={symbol}");
        run(self.front_end().args([&name, "--compile", HOST_SOURCE, "-o", object]))?;
        let mut link = self.nvcc.command();
        link.args(["--shared", "--cudart=none", "--cudadevrt=none", "--no-device-link"]);
        link.args(["-Xlinker=--no-undefined,--strip-all", object, "-o", shared_object]);
        run(link.current_dir(self.path)).map(drop)
    }

    fn device_front_end(&self) -> Command {
        let architecture = format!("--gpu-architecture={}", self.target).replace("sm_", "compute_");
        let mut command = self.front_end();
        command.args([&architecture, Artifact::Source.file_name()]);
        command
    }

    fn front_end(&self) -> Command {
        let mut command = self.nvcc.command();
        command.current_dir(self.path).args(FLAGS).args(["-I.", "-I", CUTLASS_LINK]);
        command
    }

    /// Leaves no link, so that the folder can be copied to another machine.
    fn finish(self) -> Result<(), Error> {
        let link = self.path.join(CUTLASS_LINK);
        fs::remove_file(&link).at(&link)
    }
}
