//! The `cutlass-rs` command. `docs/command.md` is its manual.

mod cache;
mod check;
mod explain;
mod jobs;
mod model;
mod precompile;
mod product;
mod shipment;
mod tune;
mod values;

use std::io::{self, ErrorKind, Write};
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

/// Checks a machine for cutlass-rs, and explains, tunes and precompiles its kernels.
#[derive(Parser)]
#[command(name = "cutlass-rs", version)]
enum Command {
    Check(check::Check),
    Explain(explain::Explain),
    Tune(tune::Tune),
    Precompile(precompile::Precompile),
    Cache(cache::Cache),
}

impl Command {
    /// Results go to `out`, and progress to the log.
    fn run(self, out: &mut dyn Write) -> Result<()> {
        match self {
            Self::Check(command) => command.run(out),
            Self::Explain(command) => command.run(out),
            Self::Tune(command) => command.run(out),
            Self::Precompile(command) => command.run(out),
            Self::Cache(command) => command.run(out),
        }
    }
}

fn main() -> ExitCode {
    let command = match Command::try_parse() {
        Ok(command) => command,
        Err(error) => {
            // Help and the version come as errors too.
            let text = error.to_string();
            let Some(message) = text.strip_prefix("error: ") else { error.exit() };
            return fail(message.split("\n\n").next().unwrap_or(message), 2);
        }
    };
    env_logger::Builder::from_env(env_logger::Env::new().default_filter_or("info"))
        .format(|log, record| writeln!(log, "{}", record.args()))
        .init();
    let Err(error) = command.run(&mut io::stdout()) else { return ExitCode::SUCCESS };
    match error.downcast_ref::<io::Error>() {
        Some(cause) if cause.kind() == ErrorKind::BrokenPipe => ExitCode::FAILURE,
        _ => fail(&format!("{error:#}"), 1),
    }
}

fn fail(message: &str, status: u8) -> ExitCode {
    eprintln!("error: {}", Vec::from_iter(message.lines().map(str::trim)).join(" "));
    status.into()
}
