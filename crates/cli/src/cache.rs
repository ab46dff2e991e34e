//! `cutlass-rs cache`.

use std::io::Write;

use anyhow::Result;
use clap::{Args, Subcommand};

/// Measures or cleans the cache of compiled kernels.
#[derive(Args)]
pub struct Cache {
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(Subcommand)]
enum Action {
    /// Prints where the cache is, and what it takes up. This is the default.
    Size,
    /// Removes the compiled kernels, once no build is using them. It keeps nvcc and CUTLASS.
    Clean,
}

impl Cache {
    pub fn run(self, out: &mut dyn Write) -> Result<()> {
        let cache = cutlass_rs_build::Cache::locate()?;
        let folder = cache.folder().display();
        match self.action.unwrap_or(Action::Size) {
            Action::Size => {
                let usage = cache.usage()?;
                writeln!(out, "Folder     {folder}")?;
                writeln!(out, "Kernels    {}", megabytes(usage.kernels))?;
                writeln!(out, "Toolchain  {}", megabytes(usage.toolchain))?;
            }
            Action::Clean => {
                let freed =
                    cache.clean(|| log::info!("waiting for a build that uses the cache"))?;
                writeln!(out, "Removed {} of kernels from {folder}", megabytes(freed))?;
            }
        }
        Ok(())
    }
}

fn megabytes(bytes: u64) -> String {
    format!("{:.1} MB", bytes as f64 / 1e6)
}
