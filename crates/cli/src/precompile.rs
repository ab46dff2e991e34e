//! `cutlass-rs precompile`.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use cutlass_rs::config::Target;
use cutlass_rs::half::{bf16, f16};
use cutlass_rs::internal::{KernelList, compiler};

use crate::jobs::{self, Job};
use crate::model::Model;
use crate::product::{Dtype, Running};
use crate::shipment::{self, Shipment};
use crate::values;

/// Compiles a model's kernels into a folder, for a program that ships without nvcc. It needs no GPU.
#[derive(Args)]
pub struct Precompile {
    /// The config.json of a Llama or a Qwen3, or its folder.
    #[arg(long, value_name = "PATH", required_unless_present = "list", requires = "target")]
    config: Option<PathBuf>,
    /// A list that a run wrote, with CUTLASS_RS_RECORD set to this file.
    #[arg(long, value_name = "FILE", conflicts_with_all = ["config", "Running", "fp8_cache"])]
    list: Option<PathBuf>,
    /// The GPUs, such as sm_90a, 8.9 or h100,b200. For a list, the default is all that it has.
    #[arg(long, value_delimiter = ',', value_parser = values::target)]
    target: Vec<Target>,
    /// The folder to add the kernels to.
    #[arg(long, value_name = "FOLDER", default_value = "kernels")]
    out: PathBuf,
    #[command(flatten)]
    running: Running,
    /// For attention over keys and values in FP8.
    #[arg(long)]
    fp8_cache: bool,
    /// Lists what would be compiled, and compiles nothing.
    #[arg(long)]
    dry_run: bool,
}

impl Precompile {
    pub fn run(self, out: &mut dyn Write) -> Result<()> {
        match (&self.config, &self.list) {
            (Some(config), _) => self.ship(self.of_model(config)?, out),
            (None, Some(path)) => self.ship(self.of_list(&KernelList::read(path)?, path)?, out),
            (None, None) => unreachable!("clap requires one"),
        }
    }

    fn of_model(&self, config: &Path) -> Result<Vec<Shipment<'static>>> {
        let model = Model::read(config, self.running.shards.into())?;
        let of_model = match self.running.dtype(Some(&model)) {
            Dtype::Bf16 => shipment::of_model::<bf16>,
            Dtype::F16 => shipment::of_model::<f16>,
        };
        let mut shipments = Vec::new();
        for target in self.targets(Target::ALL) {
            let products = self.running.products(&model, target)?;
            shipments.extend(of_model(&model, products, self.fp8_cache, target)?);
        }
        Ok(shipments)
    }

    fn of_list<'a>(&self, list: &'a KernelList, path: &Path) -> Result<Vec<Shipment<'a>>> {
        let (recorded, path) = (list.targets(), path.display());
        ensure!(!recorded.is_empty(), "{path} names no kernels");
        if let Some(other) = self.target.iter().find(|target| !recorded.contains(target)) {
            bail!(
                "{path} was recorded on {}, and cannot serve {other}, which takes other kernels. \
                 Record on such a GPU, or use --config",
                Vec::from_iter(recorded.iter().map(Target::to_string)).join(" and ")
            );
        }
        let shipment = |target| {
            let kernels = Vec::from_iter(list.kernels(target).into_iter().map(str::to_owned));
            let ship = move |folder: &Path| list.precompile(target, folder);
            Shipment { kernels, ..Shipment::new("recorded kernels", target, ship) }
        };
        Ok(self.targets(&recorded).into_iter().map(shipment).collect())
    }

    /// Those of `offered` that were asked for, or all if none was.
    fn targets(&self, offered: &[Target]) -> Vec<Target> {
        let is_wanted = |target: &Target| self.target.is_empty() || self.target.contains(target);
        offered.iter().copied().filter(is_wanted).collect()
    }

    fn ship(&self, shipments: Vec<Shipment<'_>>, out: &mut dyn Write) -> Result<()> {
        if self.dry_run {
            for Shipment { label, kernels, .. } in &shipments {
                writeln!(out, "{label}")?;
                kernels.iter().try_for_each(|kernel| writeln!(out, "    {kernel}"))?;
            }
            return Ok(());
        }
        // Otherwise every job would fail in the same way.
        compiler()?;
        let folder = &self.out;
        fs::create_dir_all(folder).with_context(|| folder.display().to_string())?;
        let jobs = shipments.into_iter().map(|it| Job::new(it.label, || (it.ship)(folder)));
        for (label, outcome) in jobs::run(jobs.collect()) {
            outcome.context(label)?;
        }
        Ok(writeln!(out, "The kernels are in {}. Name it in CUTLASS_RS_KERNELS", folder.display())?)
    }
}
