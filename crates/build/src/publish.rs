//! Making a folder appear whole or not at all.

use std::fs::{self, DirEntry, File};
use std::io;
use std::path::{Path, PathBuf};

use crate::error::{At, Error};

pub(crate) const SCRATCH_PREFIX: &str = ".partial-";
pub(crate) const LOCK_SUFFIX: &str = ".lock";

/// Returns `open(folder)`, first having `fill` make the folder if it is missing or does not open.
///
/// The folder appears by one rename, so a reader never sees half of it, and a killed process leaves
/// only a hidden scratch folder. Processes that race wait for the first instead of repeating it.
pub(crate) fn open_or_fill<T>(
    folder: &Path,
    open: impl Fn(&Path) -> Result<T, Error>,
    fill: impl FnOnce(&Path) -> Result<(), Error>,
) -> Result<T, Error> {
    if let Ok(opened) = open(folder) {
        return Ok(opened);
    }
    let parent = folder.parent().unwrap_or(folder);
    fs::create_dir_all(parent).at(parent)?;
    let lock_name = format!(".{}{LOCK_SUFFIX}", folder.file_name().unwrap_or_default().display());
    let lock_path = parent.join(lock_name);
    let lock = File::create(&lock_path).at(&lock_path)?;
    lock.lock().at(&lock_path)?;
    let opened = open(folder).or_else(|_| {
        replace(folder, parent, fill)?;
        open(folder)
    });
    lock.unlock().at(&lock_path)?;
    remove_abandoned(parent);
    opened
}

fn replace(
    folder: &Path,
    parent: &Path,
    fill: impl FnOnce(&Path) -> Result<(), Error>,
) -> Result<(), Error> {
    let scratch = tempfile::Builder::new().prefix(SCRATCH_PREFIX).tempdir_in(parent).at(parent)?;
    let fresh = scratch.path().join("new");
    fs::create_dir(&fresh).at(&fresh)?;
    fill(&fresh)?;
    if folder.exists() {
        log::warn!("replacing {}, which is damaged or out of date", folder.display());
        fs::rename(folder, scratch.path().join("damaged")).at(folder)?;
    }
    fs::rename(&fresh, folder).at(folder)
}

/// Removes the scratch folders that killed processes left in `parent`, unless a fill is under way.
///
/// A scratch folder exists only while its maker holds a lock beside it. So if every lock is seen to
/// be free after a folder was listed, nobody is filling that folder.
pub(crate) fn remove_abandoned(parent: &Path) {
    let list = |is_wanted: fn(&str) -> bool| -> io::Result<Vec<PathBuf>> {
        let mut names = fs::read_dir(parent)?.collect::<io::Result<Vec<_>>>()?;
        names.retain(|entry| entry.file_name().to_str().is_some_and(is_wanted));
        Ok(names.iter().map(DirEntry::path).collect())
    };
    let is_free =
        |lock: &PathBuf| File::open(lock).is_ok_and(|lock| lock.try_lock_shared().is_ok());
    let is_idle = || {
        list(|name| name.starts_with('.') && name.ends_with(LOCK_SUFFIX))
            .is_ok_and(|locks| locks.iter().all(is_free))
    };
    let scratch_folders = list(|name| name.starts_with(SCRATCH_PREFIX)).unwrap_or_default();
    if !scratch_folders.is_empty() && is_idle() {
        for folder in scratch_folders {
            // It only wastes space, so failing to remove it should not fail a build.
            if let Err(cause) = fs::remove_dir_all(&folder) {
                log::debug!("{} was not removed: {cause}", folder.display());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};
    use std::thread;

    use super::*;

    fn open(folder: &Path) -> Result<String, Error> {
        fs::read_to_string(folder.join("file")).at(folder)
    }

    fn fill(folder: &Path) -> Result<(), Error> {
        fs::write(folder.join("file"), "whole").at(folder)
    }

    #[test]
    fn racers_share_one_fill() {
        let root = tempfile::tempdir().unwrap();
        let fills = AtomicUsize::new(0);
        let race = || {
            let slow_fill = |folder: &Path| {
                fills.fetch_add(1, Ordering::Relaxed);
                thread::sleep(std::time::Duration::from_millis(50));
                fill(folder)
            };
            assert_eq!(open_or_fill(&root.path().join("entry"), open, slow_fill).unwrap(), "whole");
        };
        thread::scope(|scope| (0..8).for_each(|_| drop(scope.spawn(race))));
        assert_eq!(fills.into_inner(), 1);
    }

    #[test]
    fn an_interrupted_fill_publishes_nothing() {
        let root = tempfile::tempdir().unwrap();
        let entry = root.path().join("entry");
        let interrupted = |folder: &Path| {
            fs::write(folder.join("file"), "half").unwrap();
            Err(io::ErrorKind::Interrupted).at(folder)
        };
        assert!(open_or_fill(&entry, open, interrupted).is_err());
        assert!(!entry.exists());
        assert_eq!(open_or_fill(&entry, open, fill).unwrap(), "whole");
    }

    #[test]
    fn scratch_folders_are_removed_once_nobody_can_be_filling_them() {
        let root = tempfile::tempdir().unwrap();
        let abandoned = root.path().join(".partial-killed");
        fs::create_dir_all(abandoned.join("new")).unwrap();
        let fill_beside_another = |live: &Path| {
            open_or_fill(&root.path().join("other"), open, fill)?;
            fill(live)
        };
        let entry = root.path().join("entry");
        assert_eq!(open_or_fill(&entry, open, fill_beside_another).unwrap(), "whole");
        assert!(!abandoned.exists());
    }

    #[test]
    fn a_damaged_folder_is_replaced() {
        let root = tempfile::tempdir().unwrap();
        let entry = root.path().join("entry");
        fs::create_dir_all(entry.join("junk")).unwrap();
        assert_eq!(open_or_fill(&entry, open, fill).unwrap(), "whole");
        assert!(!entry.join("junk").exists());
    }
}
