//! Measuring and cleaning the cache, beside builds that use it.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use walkdir::WalkDir;

use crate::error::{At, Error};
use crate::publish::{LOCK_SUFFIX, SCRATCH_PREFIX};
use crate::settings;

/// The folder that has a directory of units for each prelude.
pub(crate) const KERNELS: &str = "kernels";
/// Starts the name of a directory's list of included files.
pub(crate) const INCLUDES_PREFIX: &str = "includes-";
/// Builds share this file's lock, and cleaning takes it alone.
const IN_USE: &str = ".in-use";

/// The per-user cache.
#[derive(Debug)]
pub struct Cache {
    folder: PathBuf,
}

/// The bytes of a cache's files.
#[derive(Clone, Copy, Debug)]
pub struct Usage {
    /// Compiled kernels, which [`Cache::clean`] removes.
    pub kernels: u64,
    /// The copies of nvcc and CUTLASS that were downloaded.
    pub toolchain: u64,
}

impl Cache {
    /// The cache that builds use. It need not exist yet.
    ///
    /// # Errors
    /// If there is nowhere to keep it.
    pub fn locate() -> Result<Self, Error> {
        Ok(Self { folder: settings::cache_folder()? })
    }

    /// Where it is.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// What it takes up.
    ///
    /// # Errors
    /// If it cannot be read.
    pub fn usage(&self) -> Result<Usage, Error> {
        let is_tool = |name: &str| {
            let version = name.strip_prefix("nvcc-").or(name.strip_prefix("cutlass-"));
            version.is_some_and(|version| version.split('.').all(|n| n.parse::<u32>().is_ok()))
        };
        let toolchain = bytes(&children(&self.folder, is_tool)?);
        Ok(Usage { kernels: bytes(&self.entries()?), toolchain })
    }

    /// Removes the compiled kernels, and returns their bytes. If a build is using the cache, it calls
    /// `before_waiting`, and waits for that build to end.
    ///
    /// # Errors
    /// If the cache cannot be written.
    pub fn clean(&self, before_waiting: impl FnOnce()) -> Result<u64, Error> {
        if self.directories()?.is_empty() {
            return Ok(0);
        }
        let path = self.folder.join(IN_USE);
        let lock = open_lock(&path).at(&path)?;
        if let Err(TryLockError::WouldBlock) = lock.try_lock() {
            before_waiting();
        }
        lock.lock().at(&path)?;
        let entries = self.entries()?;
        let freed = bytes(&entries);
        for entry in &entries {
            if entry.is_dir() { fs::remove_dir_all(entry) } else { fs::remove_file(entry) }
                .at(entry)?;
        }
        for directory in self.directories()? {
            if children(&directory, |_| true)?.is_empty() {
                fs::remove_dir(&directory).at(&directory)?;
            }
        }
        Ok(freed)
    }

    fn directories(&self) -> Result<Vec<PathBuf>, Error> {
        let mut directories = children(&self.folder.join(KERNELS), is_digest)?;
        directories.retain(|directory| directory.is_dir() && !directory.is_symlink());
        Ok(directories)
    }

    /// They are known by name, as the cache's variable may point at a folder that holds other things.
    fn entries(&self) -> Result<Vec<PathBuf>, Error> {
        let is_ours = |name: &str| {
            let locked = name.strip_prefix('.').and_then(|name| name.strip_suffix(LOCK_SUFFIX));
            let name = locked.unwrap_or(name);
            is_digest(name) || name.starts_with(INCLUDES_PREFIX) || name.starts_with(SCRATCH_PREFIX)
        };
        let mut entries = Vec::new();
        for directory in self.directories()? {
            entries.extend(children(&directory, is_ours)?);
        }
        Ok(entries)
    }
}

/// Holds off [`Cache::clean`] until its last clone is dropped.
#[derive(Clone, Debug, Default)]
pub(crate) struct Lease {
    _lock: Option<Arc<File>>,
}

impl Lease {
    /// A cache that cannot be written gives an empty lease, and still serves its kernels.
    pub fn take(cache: &Path) -> Self {
        let lock = fs::create_dir_all(cache).and_then(|()| open_lock(&cache.join(IN_USE)));
        Self { _lock: lock.ok().filter(|lock| lock.lock_shared().is_ok()).map(Arc::new) }
    }
}

fn open_lock(path: &Path) -> io::Result<File> {
    File::options().read(true).append(true).create(true).open(path)
}

fn is_digest(name: &str) -> bool {
    name.len() == 32 && name.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// A folder that does not exist has none.
fn children(folder: &Path, is_wanted: impl Fn(&str) -> bool) -> Result<Vec<PathBuf>, Error> {
    let mut entries: Vec<_> = match fs::read_dir(folder) {
        Err(cause) if cause.kind() == ErrorKind::NotFound => Vec::new(),
        list => list.and_then(Iterator::collect).at(folder)?,
    };
    entries.retain(|entry| entry.file_name().to_str().is_some_and(&is_wanted));
    Ok(entries.iter().map(fs::DirEntry::path).collect())
}

/// A running build's files come and go, so one that cannot be read counts for nothing.
fn bytes(paths: &[PathBuf]) -> u64 {
    let entries = paths.iter().flat_map(|path| WalkDir::new(path).follow_root_links(false));
    let sizes = entries.filter_map(|entry| entry.ok()?.metadata().ok());
    sizes.filter(fs::Metadata::is_file).map(|file| file.len()).sum()
}
