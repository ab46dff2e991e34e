//! `cutlass-rs tune`.

use std::fs;
use std::io::Write;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use clap::Args;
use cutlass_rs::cudarc::driver::CudaContext;
use cutlass_rs::half::{bf16, f16};
use cutlass_rs::linear::Format;
use cutlass_rs::{Gated, Plain, Progress, Shape, SixteenBit, Tuning, WithSource};

use crate::jobs::{self, Job};
use crate::model::Model;
use crate::product::{Dtype, Epilogue, Product, Running};
use crate::values;

/// Times the plans for some shapes, and saves the fastest. It wants the GPU to itself.
#[derive(Args)]
pub struct Tune {
    /// The config.json of a Llama or a Qwen3, or its folder. Experts have no tuning.
    #[arg(long, value_name = "PATH", required_unless_present = "shape")]
    config: Option<PathBuf>,
    /// The numbers of tokens to tune each of the model's layers for.
    #[arg(long, value_delimiter = ',', default_value = "1,2,4,8,16,32,64,128,256,512,1024,2048")]
    tokens: Vec<NonZeroU32>,
    /// Shapes in place of a model. X is M×K, and W is N×K. A gated N counts the gates and the ups.
    #[arg(long, value_name = "MxNxK", value_delimiter = ',', value_parser = values::shape,
          conflicts_with_all = ["config", "tokens", "shards", "quantize"])]
    shape: Vec<Shape>,
    /// The format of those shapes' weights, such as w8a8_fp8 or int4_g128_f16_zeros.
    #[arg(long, default_value = "dense", conflicts_with = "config")]
    format: Format,
    /// Their epilogue.
    #[arg(long, ignore_case = true, default_value = "plain", conflicts_with = "config")]
    epilogue: Epilogue,
    #[command(flatten)]
    running: Running,
    /// The folder, which gets a file for each type of layer. A file keeps the shapes that it had.
    #[arg(long, value_name = "FOLDER", default_value = "tunings")]
    out: PathBuf,
    /// The number of the GPU.
    #[arg(long, default_value_t = 0)]
    device: usize,
}

/// Tunes a layer that has been built for these shapes, into this file.
type Tuner = Box<dyn FnOnce(&[Shape], &Path) -> Result<()> + Send>;

impl Tune {
    pub fn run(self, out: &mut dyn Write) -> Result<()> {
        let read = |config| Model::read(config, self.running.shards.into());
        let model = self.config.as_deref().map(read).transpose()?;
        let context = &values::device(self.device)?;
        let mut products = match &model {
            Some(model) => self.running.products(model, cutlass_rs::target_of(context)?)?,
            None => vec![self.product()],
        };
        products.retain(|product| !product.is_grouped);
        fs::create_dir_all(&self.out).with_context(|| self.out.display().to_string())?;

        let job = match self.running.dtype(model.as_ref()) {
            Dtype::Bf16 => job::<bf16>,
            Dtype::F16 => job::<f16>,
        };
        let tuners = jobs::run(products.iter().map(|product| job(product, context)).collect());
        for (product, (name, tuner)) in products.iter().zip(tuners) {
            let (shapes, path) = (self.shapes(product), self.out.join(format!("{name}.json")));
            tuner.map_err(Into::into).and_then(|tune| tune(&shapes, &path)).context(name)?;
            writeln!(out, "{}", path.display())?;
        }
        Ok(())
    }

    fn product(&self) -> Product {
        let mut product = self.running.product(self.format, self.epilogue, false);
        product.layers.extend(self.shape.iter().map(|shape| (shape.n, shape.k)));
        product
    }

    fn shapes(&self, product: &Product) -> Vec<Shape> {
        if self.config.is_none() {
            return self.shape.clone();
        }
        let of_layer =
            |&(n, k)| self.tokens.iter().map(move |m| Shape::new(m.get() as usize, n, k));
        product.layers.iter().flat_map(of_layer).collect()
    }
}

fn job<'a, T: SixteenBit>(product: &'a Product, context: &'a Arc<CudaContext>) -> Job<'a, Tuner> {
    let build = match product.epilogue {
        Epilogue::Plain => build::<T, Plain>,
        Epilogue::Residual => build::<T, WithSource>,
        Epilogue::Gated => build::<T, Gated>,
    };
    Job::new(product.name::<T>(), move || build(product, context))
}

fn build<T: SixteenBit, E: cutlass_rs::Epilogue>(
    product: &Product,
    context: &Arc<CudaContext>,
) -> cutlass_rs::Result<Tuner> {
    let mut layer = product.builder::<T, E>().build(context)?;
    Ok(Box::new(move |shapes, path| {
        if path.exists() {
            let earlier = Tuning::load(path)?;
            layer = layer.with_tuning(&earlier).with_context(|| path.display().to_string())?;
        }
        let progress = |Progress { shape, done, total, .. }| {
            log::info!("[{done}/{total}] {}: tuned {shape}", path.display());
        };
        Ok(layer.tune(shapes, progress)?.save(path)?)
    }))
}
