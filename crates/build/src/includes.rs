//! The files that a user's C++ includes, so that an edit to one is compiled.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use crate::digest::digest;
use crate::error::{At, Error};

/// nvcc's dependency list, as a rule for `make`.
pub(crate) const DEPENDENCY_LIST: &str = "includes.d";
/// The state of those files when they were listed.
const STAMP: &str = "includes.stamp";
/// These decide which file an `#include` names.
const SEARCH_PATHS: [&str; 2] = ["CPATH", "CPLUS_INCLUDE_PATH"];

/// Included files, as they were at one time.
#[derive(Debug, Default)]
pub(crate) struct Includes {
    files: Vec<(PathBuf, String)>,
}

impl Includes {
    /// Stamps the [`DEPENDENCY_LIST`] that nvcc has just written in `folder`.
    pub fn seal(folder: &Path) -> Result<(), Error> {
        let stamp = folder.join(STAMP);
        fs::write(&stamp, Self::read(folder)?.stamp()).at(&stamp)
    }

    /// Fails if a file has changed since [`seal`](Self::seal), as it may now include others.
    pub fn open(folder: &Path) -> Result<Self, Error> {
        let (includes, stamp) = (Self::read(folder)?, folder.join(STAMP));
        if fs::read_to_string(&stamp).at(&stamp)? != includes.stamp() {
            return Err(changed(&folder.join(DEPENDENCY_LIST)));
        }
        Ok(includes)
    }

    /// The digest of each file's text. Paths stay out of cache keys.
    pub fn digests(&self) -> impl Iterator<Item = &str> {
        self.files.iter().map(|(_, digest)| digest.as_str())
    }

    /// Keeps a file that is saved during a compile from being cached under its old digest.
    pub fn require_unchanged(&self) -> Result<(), Error> {
        for (path, digest) in &self.files {
            if digest_of(path)? != *digest {
                return Err(changed(path));
            }
        }
        Ok(())
    }

    fn read(folder: &Path) -> Result<Self, Error> {
        let list = folder.join(DEPENDENCY_LIST);
        let files = prerequisites(&fs::read(&list).at(&list)?)
            // The crate's headers and CUTLASS's have relative paths, and a `#line` may name no file.
            .filter(|path| path.is_absolute() && path.is_file())
            .map(|path| digest_of(&path).map(|digest| (path, digest)))
            .collect::<Result<_, _>>()?;
        Ok(Self { files })
    }

    fn stamp(&self) -> String {
        let search_paths = SEARCH_PATHS.map(|variable| env::var_os(variable).unwrap_or_default());
        let search_paths = search_paths.iter().map(|list| list.as_bytes());
        digest(search_paths.chain(self.digests().map(str::as_bytes)))
    }
}

/// nvcc writes the source on the first line and then one file a line, and escapes only spaces.
fn prerequisites(rule: &[u8]) -> impl Iterator<Item = PathBuf> {
    rule.split(|&byte| byte == b'\n').skip(1).map(|line| {
        let line = line.strip_suffix(b" \\").unwrap_or(line).trim_ascii_start();
        let unescaped = (0..line.len()).filter(|&at| !line[at..].starts_with(b"\\ "));
        OsStr::from_bytes(&Vec::from_iter(unescaped.map(|at| line[at]))).into()
    })
}

fn digest_of(path: &Path) -> Result<String, Error> {
    Ok(digest([fs::read(path).at(path)?]))
}

fn changed(path: &Path) -> Error {
    let cause = io::Error::other("it changed while it was being compiled. Build again");
    Error::Io { path: path.to_owned(), cause }
}
