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
    let mut lines: Vec<String> = text
        .lines()
        .take(REPORTED_LINES)
        .map(|line| line.chars().take(REPORTED_COLUMNS).collect())
        .collect();
    lines.push(output.status.to_string());
    Err(Error::Tool { tool, output: lines.join("\n") })
}
