//! The list of kernels that a run records, so that they can be precompiled.
//!
//! After its header, each line has a target and a kernel's name. `#` starts a comment.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Write};
use std::path::Path;

use cutlass_rs_build::{At, map_in_parallel, settings};
use cutlass_rs_spec::{Arch, Target};

use super::spec::{KINDS, Kind};
use super::toolchain::{REVISION, compiler};
use crate::Result;

const RECORD: &str = "CUTLASS_RS_RECORD";
/// The first line has this, and then the format.
const TITLE: &str = "cutlass-rs kernels";
const FORMAT: u32 = 1;
/// Room for some 40,000 kernels.
const MOST_BYTES: u64 = 4 << 20;

/// The kernels that runs built, each for the target that it was built on.
#[derive(Debug)]
pub struct KernelList {
    entries: Vec<(Target, String)>,
}

impl KernelList {
    /// Reads a file that runs with `CUTLASS_RS_RECORD` wrote, or several such files joined.
    ///
    /// # Errors
    /// If it is no such file, or names a kernel that this version lacks.
    pub fn read(path: &Path) -> Result<Self> {
        let read = || {
            let text = read_text(&File::open(path)?)?;
            let entry = |(number, line): (_, String)| {
                parse(&line).map_err(|cause| invalid(format!("line {number}: {cause}")))
            };
            body(&text)?.into_iter().map(entry).collect::<io::Result<_>>()
        };
        Ok(Self { entries: read().at(path)? })
    }

    /// The targets that it has kernels for.
    pub fn targets(&self) -> Vec<Target> {
        let is_listed = |&target: &Target| !self.kernels(target).is_empty();
        Target::ALL.iter().copied().filter(is_listed).collect()
    }

    /// The names of its kernels for `target`.
    pub fn kernels(&self, target: Target) -> BTreeSet<&str> {
        let entries = self.entries.iter().filter(|(own, _)| *own == target);
        entries.map(|(_, name)| name.as_str()).collect()
    }

    /// Compiles those kernels into `folder`.
    ///
    /// # Errors
    /// If the toolchain cannot be had, or the folder cannot be written.
    pub fn precompile(&self, target: Target, folder: &Path) -> Result<()> {
        fs::create_dir_all(folder).at(folder)?;
        let (compiler, names) = (compiler()?, Vec::from_iter(self.kernels(target)));
        let ship = |kind: &Kind| {
            let units = (kind.gather)(compiler, &names, target)?;
            Ok(units.iter().try_for_each(|unit| unit.ship(folder, &REVISION))?)
        };
        map_in_parallel(KINDS, ship).into_iter().collect()
    }
}

/// Adds `specs` to the list that the environment names, if it names one.
pub(super) fn record(specs: &[impl Display], target: Target) -> Result<()> {
    let Some(path) = settings::path(RECORD) else { return Ok(()) };
    let line = |name: String| match instructions(&name) {
        Some(_) => format!("{target} {name}"),
        None => {
            log::warn!("{name} is custom C++, which {RECORD} cannot list. Precompile its builder");
            format!("# Custom C++, which only its own builder can precompile: {target} {name}")
        }
    };
    Ok(append(&path, specs.iter().map(|spec| line(spec.to_string())).collect()).at(&path)?)
}

/// Adds the lines that the file lacks. Threads and processes take turns by its lock.
fn append(path: &Path, mut lines: BTreeSet<String>) -> io::Result<()> {
    let mut file = File::options().read(true).append(true).create(true).open(path)?;
    file.lock()?;
    let text = read_text(&file)?;
    let start = if text.trim().is_empty() {
        format!("{TITLE} {FORMAT}\n")
    } else {
        body(&text)?;
        (if text.ends_with('\n') { "" } else { "\n" }).to_owned()
    };
    for line in text.lines() {
        lines.remove(line.trim());
    }
    let added: String = lines.into_iter().map(|line| line + "\n").collect();
    file.write_all((start + &added).as_bytes())
}

fn read_text(file: &File) -> io::Result<String> {
    let text = io::read_to_string(file.take(MOST_BYTES + 1))?;
    if text.len() as u64 > MOST_BYTES {
        return Err(invalid("it is over 4 MiB, which no list of kernels is"));
    }
    Ok(text.replace('\u{feff}', ""))
}

/// The lines that name kernels, with their numbers, in lower case and with single spaces.
fn body(text: &str) -> io::Result<Vec<(usize, String)>> {
    let (mut lines, mut has_title) = (Vec::new(), false);
    for (number, line) in (1..).zip(text.lines()) {
        let code = line.split_once('#').map_or(line, |(code, _)| code).to_ascii_lowercase();
        let line = Vec::from_iter(code.split_whitespace()).join(" ");
        match line.strip_prefix(TITLE).and_then(|format| format.trim().parse::<u32>().ok()) {
            Some(FORMAT) => has_title = true,
            Some(other) => {
                let reads = format!("this version of cutlass-rs reads format {FORMAT}");
                return Err(invalid(format!("it has format {other}, and {reads}")));
            }
            None if line.is_empty() => {}
            None if has_title => lines.push((number, line)),
            None => break,
        }
    }
    let refusal = format!("it is not a list of kernels, which starts with \"{TITLE} {FORMAT}\"");
    if has_title { Ok(lines) } else { Err(invalid(refusal)) }
}

fn parse(line: &str) -> Result<(Target, String), String> {
    let (word, name) = line.split_once(' ').ok_or("expected a target and a kernel's name")?;
    let target = Target::ALL.iter().copied().find(|target| target.to_string() == word);
    let target = target.ok_or_else(|| format!("{word:.20} is not a target such as sm_90a"))?;
    match instructions(name) {
        Some(arch) if target.runs(arch) => Ok((target, name.to_owned())),
        Some(_) => Err(format!("{name} does not run on {target}")),
        None => Err(format!(
            "this version of cutlass-rs has no kernel {name:.200}. Record with the version that \
             precompiles"
        )),
    }
}

/// What the kernel of this name needs, if it is one of the crate's own.
fn instructions(name: &str) -> Option<Arch> {
    KINDS.iter().find_map(|kind| (kind.instructions)(name))
}

fn invalid(cause: impl Into<String>) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, cause.into())
}

#[cfg(test)]
mod tests {
    use std::thread;

    use super::*;

    #[test]
    fn writers_that_race_leave_one_header_and_each_line_once() {
        let folder = tempfile::tempdir().unwrap();
        let path = &folder.path().join("list");
        let lines = |writer| ["shared".to_owned(), format!("own {writer}")].into();
        thread::scope(|scope| {
            (0..8)
                .for_each(|writer| drop(scope.spawn(move || append(path, lines(writer)).unwrap())))
        });
        let text = fs::read_to_string(path).unwrap();
        assert_eq!((text.lines().count(), body(&text).unwrap().len()), (10, 9), "{text}");
    }

    #[test]
    fn a_file_that_is_no_list_is_left_alone() {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, "{}").unwrap();
        let refusal = append(file.path(), ["line".to_owned()].into()).unwrap_err().to_string();
        assert!(refusal.starts_with("it is not a list of kernels"), "{refusal}");
        assert_eq!(fs::read_to_string(&file).unwrap(), "{}");
    }
}
