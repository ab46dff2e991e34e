//! Turns a compiler's report into one short error that points at the user's line.

use super::Source;
use super::source::FILE_MARK;
use crate::{Error, ToolchainError};

/// How nvcc, the host's compiler and ptxas introduce an error.
const INTRODUCTIONS: [&str; 4] = ["error: ", "error : ", "error   : ", "fatal   : "];
const QUOTED_COLUMNS: usize = 160;

impl Source {
    /// Any error but a compiler's is returned as it is.
    pub(super) fn diagnose(&self, error: Error) -> Error {
        let Error::Toolchain(ToolchainError::Tool { output, .. }) = &error else { return error };
        let mut lines = output.lines().skip_while(|line| message_in(line).is_none());
        let Some((first, message)) = lines.next().and_then(|line| Some((line, message_in(line)?)))
        else {
            return error;
        };
        // An error inside a template is followed by the lines that instantiated it, innermost first.
        let trace =
            lines.take_while(|line| message_in(line).is_none() && !line.contains("warning"));
        let place = [first].into_iter().chain(trace).find_map(place_in);
        let (file, line) = match place.filter(|&(file, _)| file < self.files.len()) {
            Some((file, line)) => (&self.files[file], Some(line)),
            None => (&self.files[self.files.len() - 1], None),
        };
        let code = line.and_then(|line| file.text.lines().nth(line.checked_sub(1)?));
        Error::Cpp {
            file: file.name.clone(),
            line,
            message: self.with_names(message),
            code: code.unwrap_or_default().trim().chars().take(QUOTED_COLUMNS).collect(),
        }
    }

    fn with_names(&self, message: &str) -> String {
        // The last first, so that file 1 is not found in file 10.
        self.files.iter().enumerate().rfold(message.to_owned(), |message, (index, file)| {
            message.replace(&format!("{FILE_MARK}{index}"), &file.name)
        })
    }
}

fn message_in(line: &str) -> Option<&str> {
    // Indented lines quote the code, and nvcc's own failures are not the source's fault.
    let line = Some(line).filter(|line| !line.starts_with(' ') && !line.starts_with("nvcc "))?;
    let unlinked = line.find("undefined reference to").map(|start| &line[start..]);
    unlinked
        .or_else(|| INTRODUCTIONS.iter().find_map(|start| Some(line.split_once(start)?.1.trim())))
}

/// The index of a user's file and a line of it, from `FILE(3):`, `FILE:3:` or `at line 3 of FILE`.
fn place_in(text: &str) -> Option<(usize, usize)> {
    let numbers = |text: &'_ str| -> Vec<usize> {
        text.split(|letter: char| !letter.is_ascii_digit()).flat_map(str::parse).collect()
    };
    let (before, after) = text.split_once(FILE_MARK)?;
    match (before.ends_with(" of "), numbers(after).as_slice()) {
        (true, [file, ..]) => Some((*file, *numbers(before).last()?)),
        (false, [file, line, ..]) => Some((*file, *line)),
        _ => None,
    }
}
