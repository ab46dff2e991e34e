//! Finding the CUDA compiler, or installing it.

use std::path::{self, Path, PathBuf};
use std::process::Command;

use cutlass_rs_spec::Target;

use crate::error::{At, Error};
use crate::publish::open_or_fill;
use crate::settings::IfMissing;
use crate::{Artifact, host_compiler, run, settings};

/// The release that is installed if there is no other. 13.0 does not compile against glibc 2.42.
const PINNED: &str = "13.2.86";
/// What earlier versions installed. It serves if the pinned release may not be downloaded.
const FORMERLY_PINNED: &str = "13.0.88";

const WHEELS: [&str; 7] = [
    "nvidia-cuda-nvcc",
    "nvidia-cuda-crt",
    "nvidia-nvvm",
    "nvidia-cuda-runtime",
    "nvidia-cuda-cccl",
    "nvidia-cuda-cuobjdump",
    "nvidia-cuda-nvdisasm",
];

const WHEEL_NVCC: &str = "nvidia/cu13/bin/nvcc";

/// ptxas's warnings that it serialized `wgmma` or ignored `setmaxnreg`.
const DEGRADATIONS: [&str; 3] =
    ["Potential Performance Loss", "are serialized", "'setmaxnreg' ignored"];

/// nvcc puts its own folder in `PATH`, and between double quotes in the commands that it gives a shell.
const BREAKS_TOOLKIT: [&str; 4] = [":", "$", "\"", "`"];
/// It quotes its working folder too, but only for debug information, so most changes do no harm.
const BREAKS_WORKING_FOLDER: [&str; 2] = ["$(", "`"];

/// A CUDA compiler.
#[derive(Debug)]
pub struct Nvcc {
    path: PathBuf,
    /// Such as `13.2.86`.
    version: String,
    release: (u32, u32),
    host_compiler: Option<PathBuf>,
}

impl Nvcc {
    /// Looks in `NVCC`, the toolkit variables, `PATH`, the usual place and the cache, then installs if allowed.
    ///
    /// # Errors
    /// If there is none, or it does not run.
    pub fn locate() -> Result<Self, Error> {
        Self::find(IfMissing::Install)
    }

    pub(crate) fn find(if_missing: IfMissing) -> Result<Self, Error> {
        if let Some(path) = settings::path(settings::NVCC) {
            return Self::open(&which::which(&path).unwrap_or(path));
        }
        let toolkits = settings::TOOLKIT.into_iter().filter_map(settings::path);
        let cache = settings::cache_folder()?;
        let [installed, former] =
            [PINNED, FORMERLY_PINNED].map(|version| cache.join(format!("nvcc-{version}")));
        let may_install = settings::is_on(settings::INSTALL_NVCC);
        let candidates = (toolkits.map(|toolkit| toolkit.join("bin/nvcc")))
            .chain(which::which("nvcc"))
            .chain([PathBuf::from("/usr/local/cuda/bin/nvcc"), installed.join(WHEEL_NVCC)])
            .chain((!may_install || settings::is_offline()).then(|| former.join(WHEEL_NVCC)));
        let mut first_refusal = None;
        for path in candidates.filter(|path| path.is_file()) {
            // A distribution's old nvcc on PATH should not hide a newer one.
            match Self::open(&path)
                .and_then(|nvcc| nvcc.require_support_for(Target::Sm80).map(|()| nvcc))
            {
                Ok(nvcc) => return Ok(nvcc),
                Err(refusal) => first_refusal = first_refusal.or(Some(refusal)),
            }
        }
        if !may_install || if_missing == IfMissing::Fail {
            return Err(first_refusal.unwrap_or(Error::NvccMissing));
        }
        require_usable(&installed, &BREAKS_TOOLKIT, settings::CACHE)?;
        open_or_fill(&installed, |folder| Self::open(&folder.join(WHEEL_NVCC)), install)
    }

    fn open(path: &Path) -> Result<Self, Error> {
        let output = run(Command::new(path).arg("--version"))?;
        let Some((version, release)) = parse_version(&output) else {
            return Err(Error::Tool { tool: format!("{} --version", path.display()), output });
        };
        let path = path::absolute(path).at(path)?;
        require_usable(&path, &BREAKS_TOOLKIT, settings::NVCC)?;
        Ok(Self { path, version, release, host_compiler: host_compiler::locate()? })
    }

    /// The full version, such as `13.2.86`.
    pub fn version(&self) -> &str {
        &self.version
    }

    /// A command for nvcc itself.
    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.path);
        // The cache key does not cover these, and a `-G` in them would drop `setmaxnreg`.
        command.env_remove("NVCC_PREPEND_FLAGS").env_remove("NVCC_APPEND_FLAGS");
        if let Some(host_compiler) = &self.host_compiler {
            command.arg("--compiler-bindir").arg(host_compiler);
        }
        // The front end touches gigabytes. Huge pages take a quarter off its time.
        command.env("GLIBC_TUNABLES", "glibc.malloc.hugetlb=1");
        command
    }

    /// A command for another tool of the same toolkit, such as `nvdisasm`.
    pub fn tool(&self, name: &str) -> Command {
        Command::new(self.path.with_file_name(name))
    }

    /// Assembles the [`Artifact::Ptx`] in `folder` into its [`Artifact::Cubin`], and returns ptxas's report.
    ///
    /// # Errors
    /// If ptxas fails, or warns that it has made a kernel slow.
    pub fn assemble(&self, folder: &Path, target: Target) -> Result<String, Error> {
        let mut command = self.command();
        command.args(["--cubin", "--resource-usage", &format!("--gpu-architecture={target}")]);
        let report = run(command
            .args([Artifact::Ptx.file_name(), "-o", Artifact::Cubin.file_name()])
            .current_dir(folder))?;
        match report.lines().find(|line| DEGRADATIONS.iter().any(|text| line.contains(text))) {
            Some(warning) => Err(Error::Degraded { warning: warning.to_owned() }),
            None => Ok(report),
        }
    }

    pub(crate) fn require_support_for(&self, target: Target) -> Result<(), Error> {
        let needed = match target {
            Target::Sm110 => (13, 0),
            Target::Sm103a | Target::Sm121a => (12, 9),
            _ => (12, 8),
        };
        if self.release < needed {
            return Err(Error::NvccTooOld { path: self.path.clone(), found: self.release, needed });
        }
        Ok(())
    }
}

/// Fails if nvcc could not run in a folder of this cache.
pub(crate) fn require_usable_cache(cache: &Path) -> Result<(), Error> {
    require_usable(cache, &BREAKS_WORKING_FOLDER, settings::CACHE)
}

fn require_usable(
    path: &Path,
    breaking: &[&'static str],
    variable: &'static str,
) -> Result<(), Error> {
    match breaking.iter().find(|&text| path.to_string_lossy().contains(text)) {
        Some(found) => Err(Error::UnusablePath { path: path.to_owned(), found, variable }),
        None => Ok(()),
    }
}

/// Reads `Cuda compilation tools, release 13.2, V13.2.86`.
fn parse_version(output: &str) -> Option<(String, (u32, u32))> {
    let version = output.split_once(", V")?.1.split_whitespace().next()?;
    let mut numbers = version.split('.').map(|number| number.parse().ok());
    Some((version.to_owned(), (numbers.next()??, numbers.next()??)))
}

fn install(folder: &Path) -> Result<(), Error> {
    settings::require_network("nvcc", settings::TOOLKIT[0])?;
    log::info!("installing nvcc with pip");
    let mut pip = Command::new("python3");
    pip.args(["-m", "pip", "install", "--quiet", "--no-deps", "--only-binary=:all:", "--target"]);
    run(pip.arg(folder).args(WHEELS.map(|wheel| format!("{wheel}=={PINNED}")))).map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn b300_needs_a_newer_toolkit_than_b200() {
        let (version, release) =
            parse_version("Cuda compilation tools, release 12.8, V12.8.93\n").unwrap();
        let nvcc = Nvcc { path: "nvcc".into(), version, release, host_compiler: None };
        assert!(nvcc.require_support_for(Target::Sm100a).is_ok());
        let refusal = nvcc.require_support_for(Target::Sm103a).unwrap_err().to_string();
        assert!(refusal.contains("from CUDA 12.8, and these kernels need 12.9"), "{refusal}");
    }
}
