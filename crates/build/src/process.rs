//! Running a tool.

use std::path::Path;
use std::process::Command;

use crate::Error;

/// A template error in CUTLASS can fill megabytes. Its first lines name the cause.
const REPORTED_LINES: usize = 24;
const REPORTED_COLUMNS: usize = 300;

/// Runs `command`, and returns what it printed to both streams.
///
/// # Errors
/// If it cannot start or does not succeed.
pub fn run(command: &mut Command) -> Result<String, Error> {
    let tool = Path::new(command.get_program()).display().to_string();
    let output = match command.output() {
        Ok(output) => output,
        Err(cause) => return Err(Error::Tool { tool, output: cause.to_string() }),
    };
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    if output.status.success() {
        return Ok(text);
    }
    // Warnings could otherwise push the error out.
    let is_error = |line: &str| line.contains("error: ");
    let start = text.lines().position(is_error).filter(|&line| line > REPORTED_LINES / 4);
    let mut lines: Vec<_> =
        text.lines().skip(start.unwrap_or(0)).take(REPORTED_LINES).map(abridged).collect();
    lines.push(output.status.to_string());
    Err(Error::Tool { tool, output: lines.join("\n") })
}

/// Keeps both ends of a long line, since the place of an instantiation comes last.
fn abridged(line: &str) -> String {
    let letters: Vec<_> = line.chars().collect();
    match letters.len().checked_sub(REPORTED_COLUMNS) {
        None | Some(0) => line.to_owned(),
        Some(excess) => {
            let head = REPORTED_COLUMNS * 3 / 4;
            letters[..head].iter().chain(&['…']).chain(&letters[head + excess..]).collect()
        }
    }
}
