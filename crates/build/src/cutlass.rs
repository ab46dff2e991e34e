//! Finding CUTLASS's headers, or fetching them.

use std::fs;
use std::path::{self, Path, PathBuf};
use std::process::Command;

use walkdir::WalkDir;

use crate::digest::digest;
use crate::error::{At, Error};
use crate::publish::open_or_fill;
use crate::settings::IfMissing;
use crate::{map_in_parallel, run, settings};

pub(crate) const VERSION: &str = "4.3.5";
const COMMIT: &str = "4faf1a1568cf1e4ad8ff71846a13e16f2a6a6f6b";
const REPOSITORY: &str = "https://github.com/NVIDIA/cutlass";
/// These carry settings such as a proxy or a mirror, so git keeps them for a submodule too.
const GIT_SETTINGS: [&str; 2] = ["GIT_CONFIG_PARAMETERS", "GIT_CONFIG_COUNT"];

/// The include folder, from `CUTLASS_DIR`, else `bundled`, else the cache.
pub(crate) fn locate(
    bundled: &Path,
    cache: &Path,
    if_missing: IfMissing,
) -> Result<PathBuf, Error> {
    if let Some(folder) = settings::path(settings::CUTLASS_DIR) {
        return open(&folder);
    }
    // An uninitialized submodule is an empty folder.
    if bundled.join("include").exists() {
        return open(bundled);
    }
    let fetched = cache.join(format!("cutlass-{VERSION}"));
    match if_missing {
        IfMissing::Install => open_or_fill(&fetched, open, fetch),
        IfMissing::Fail => open(&fetched),
    }
}

/// Identifies the headers by their text, wherever they came from.
pub(crate) fn fingerprint(include: &Path) -> Result<String, Error> {
    let mut files = Vec::new();
    for library in ["cute", "cutlass"] {
        // conda-forge's package adds `util`, which no kernel includes.
        let walk = WalkDir::new(include.join(library)).sort_by_file_name().into_iter();
        for entry in walk.filter_entry(|entry| entry.path() != include.join("cutlass/util")) {
            let path = entry.at(include)?.into_path();
            // CMake generates that header when it installs the rest.
            if path.is_file() && !path.ends_with("version_extended.h") {
                files.push(path);
            }
        }
    }
    let digests = map_in_parallel(&files, |path| Ok(digest([fs::read(path).at(path)?])));
    Ok(digest(digests.into_iter().collect::<Result<Vec<_>, Error>>()?))
}

fn open(folder: &Path) -> Result<PathBuf, Error> {
    let include = path::absolute(folder.join("include")).at(folder)?;
    let found = match version_in(&include) {
        Some(version) if version == VERSION => return Ok(include),
        Some(version) => format!("CUTLASS {version}"),
        None => "no include/cutlass/version.h".to_owned(),
    };
    Err(Error::WrongCutlass { path: folder.to_owned(), found })
}

fn version_in(include: &Path) -> Option<String> {
    let header = fs::read_to_string(include.join("cutlass/version.h")).ok()?;
    let number =
        |part| header.split_once(&format!("#define CUTLASS_{part}"))?.1.split_whitespace().next();
    Some(format!("{}.{}.{}", number("MAJOR")?, number("MINOR")?, number("PATCH")?))
}

fn fetch(folder: &Path) -> Result<(), Error> {
    settings::require_network("CUTLASS", settings::CUTLASS_DIR)?;
    log::info!("fetching CUTLASS {VERSION}");
    let mut causes = Vec::new();
    for download in [download_with_conda, download_with_git] {
        let scratch = tempfile::tempdir_in(folder).at(folder)?;
        let root = scratch.path().join("cutlass");
        match download(&root).and_then(|()| open(&root)) {
            Ok(include) => return fs::rename(&include, folder.join("include")).at(&include),
            Err(cause) => causes.push(cause.to_string()),
        }
    }
    Err(Error::CutlassUnavailable { causes: causes.join("\n") })
}

fn download_with_conda(root: &Path) -> Result<(), Error> {
    let faster = ["micromamba", "mamba"].into_iter().find(|client| which::which(client).is_ok());
    let mut conda = Command::new(faster.unwrap_or("conda"));
    conda.args(["create", "--yes", "--quiet", "--no-deps", "--override-channels"]);
    conda.args(["--channel", "conda-forge", &format!("cutlass={VERSION}"), "--prefix"]);
    run(conda.arg(root)).map(drop)
}

fn download_with_git(root: &Path) -> Result<(), Error> {
    // Inside a hook these point at the user's repository, and they override `-C`.
    let repository_variables = run(Command::new("git").args(["rev-parse", "--local-env-vars"]))?;
    let git = |arguments: &[&str]| {
        let mut git = Command::new("git");
        for variable in repository_variables.lines().filter(|name| !GIT_SETTINGS.contains(name)) {
            git.env_remove(variable);
        }
        // The hook that started this build may be a global one, and would start another.
        run(git.arg("-C").arg(root).args(["-c", "core.hooksPath=/dev/null"]).args(arguments))
    };
    fs::create_dir(root).at(root)?;
    git(&["init", "--quiet"])?;
    git(&["fetch", "--quiet", "--depth=1", REPOSITORY, COMMIT])?;
    git(&["checkout", "--quiet", COMMIT, "--", "include"]).map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wrong_folder_is_named_with_what_it_holds() {
        let folder = tempfile::tempdir().unwrap();
        let refusal = || open(folder.path()).unwrap_err().to_string();
        assert!(refusal().contains("holds no include/cutlass/version.h"), "{}", refusal());

        fs::create_dir_all(folder.path().join("include/cutlass")).unwrap();
        let header =
            "#define CUTLASS_MAJOR 3\r\n#define CUTLASS_MINOR 9\r\n#define CUTLASS_PATCH 2\r\n";
        fs::write(folder.path().join("include/cutlass/version.h"), header).unwrap();
        assert!(refusal().contains("holds CUTLASS 3.9.2, and CUTLASS 4.3.5"), "{}", refusal());
    }
}
