//! Making a folder appear whole or not at all.

use std::fs::{self, File};
use std::path::Path;

use crate::error::{At, Error};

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
    let lock_name = format!(".{}.lock", folder.file_name().unwrap_or_default().display());
    let lock_path = parent.join(lock_name);
    let lock = File::create(&lock_path).at(&lock_path)?;
    lock.lock().at(&lock_path)?;
    if let Ok(opened) = open(folder) {
        return Ok(opened);
    }

    let scratch = tempfile::Builder::new().prefix(".partial-").tempdir_in(parent).at(parent)?;
    let fresh = scratch.path().join("new");
    fs::create_dir(&fresh).at(&fresh)?;
    fill(&fresh)?;
    if folder.exists() {
        log::warn!("replacing {}, which is damaged or out of date", folder.display());
        fs::rename(folder, scratch.path().join("damaged")).at(folder)?;
    }
    fs::rename(&fresh, folder).at(folder)?;
    open(folder)
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};
    use std::{io, thread};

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
    fn a_damaged_folder_is_replaced() {
        let root = tempfile::tempdir().unwrap();
        let entry = root.path().join("entry");
        fs::create_dir_all(entry.join("junk")).unwrap();
        assert_eq!(open_or_fill(&entry, open, fill).unwrap(), "whole");
        assert!(!entry.join("junk").exists());
    }
}
