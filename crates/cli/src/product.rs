//! The builders that a model's layers come to. `precompile` and `tune` share them.

use std::fmt;

use anyhow::{Result, bail};
use clap::{Args, ValueEnum};
use cutlass_rs::config::Target;
use cutlass_rs::linear::{Format, Linear};
use cutlass_rs::{Builder, SixteenBit};

use crate::model::{Layer, Model, Part};

/// How a program runs a model.
#[derive(Args)]
pub struct Running {
    /// The type of the activations. The default is the checkpoint's, or bf16 if that is wider.
    #[arg(long, ignore_case = true)]
    pub dtype: Option<Dtype>,
    /// The GPUs that share the model by tensor parallelism.
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..))]
    pub shards: u16,
    /// The format that dense layers are rounded to as they load, such as w8a8_fp8 or int4_g128_bf16.
    #[arg(long, value_name = "FORMAT")]
    pub quantize: Option<Format>,
    /// For layers that are batch-invariant.
    #[arg(long)]
    pub batch_invariant: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Dtype {
    #[value(alias = "bfloat16")]
    Bf16,
    #[value(alias = "float16")]
    F16,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Epilogue {
    Plain,
    /// Adds a residual.
    Source,
    Gated,
}

/// One `Linear` or `GroupedLinear`.
pub struct Product {
    pub format: Format,
    pub epilogue: Epilogue,
    pub is_grouped: bool,
    pub is_batch_invariant: bool,
    /// The N and K of each weight.
    pub layers: Vec<(usize, usize)>,
}

impl Running {
    pub fn dtype(&self, model: Option<&Model>) -> Dtype {
        let stored =
            || Dtype::from_str(model?.dtype.as_deref()?.trim_start_matches("torch."), true).ok();
        self.dtype.or_else(stored).unwrap_or(Dtype::Bf16)
    }

    pub fn products(&self, model: &Model, target: Target) -> Result<Vec<Product>> {
        if let Some(format) = self.quantize {
            format.check(target)?;
            if model.layers.iter().any(|layer| layer.quantization.is_some()) {
                bail!("--quantize takes a dense checkpoint, and this one is quantized");
            }
        }
        let mut products = Vec::new();
        for layer in &model.layers {
            for format in self.formats(layer, target) {
                for &epilogue in epilogues(layer.part) {
                    self.add(&mut products, layer, format, epilogue);
                }
            }
        }
        Ok(products)
    }

    fn formats(&self, layer: &Layer, target: Target) -> Vec<Format> {
        match (layer.quantization, self.quantize, layer.part) {
            (Some(stored), ..) => {
                let weights = stored.weight_format(layer.whole_k);
                vec![Format::fastest(weights, stored.has_quantized_activations(), target)]
            }
            (None, None, _) | (None, _, Part::Router) => vec![Format::Dense],
            // Programs differ on whether they round the head.
            (None, Some(format), Part::Head) => vec![Format::Dense, format],
            (None, Some(format), _) => vec![format],
        }
    }

    fn add(&self, products: &mut Vec<Product>, layer: &Layer, format: Format, epilogue: Epilogue) {
        let is_grouped = matches!(layer.part, Part::GatedExperts | Part::OutputExperts);
        // Gates and ups alternate in whole runs of 8.
        let n = if epilogue == Epilogue::Gated { 2 * layer.n.next_multiple_of(8) } else { layer.n };
        let is_same = |it: &&mut Product| {
            (it.format, it.epilogue, it.is_grouped) == (format, epilogue, is_grouped)
        };
        match products.iter_mut().find(is_same) {
            Some(product) if product.layers.contains(&(n, layer.k)) => {}
            Some(product) => product.layers.push((n, layer.k)),
            None => {
                let (is_batch_invariant, layers) = (self.batch_invariant, vec![(n, layer.k)]);
                products.push(Product { format, epilogue, is_grouped, is_batch_invariant, layers });
            }
        }
    }
}

fn epilogues(part: Part) -> &'static [Epilogue] {
    match part {
        Part::Input | Part::Router | Part::Head | Part::OutputExperts => &[Epilogue::Plain],
        Part::Output => &[Epilogue::Plain, Epilogue::Source],
        Part::Gated | Part::GatedExperts => &[Epilogue::Gated],
    }
}

impl Product {
    /// `E` is the type of its epilogue. A grouped one is left for the caller to group.
    pub fn builder<T: SixteenBit, E: cutlass_rs::Epilogue>(&self) -> Builder<Linear<T, E>> {
        let builder = Linear::builder::<T>(self.format).epilogue::<E>();
        let builder = builder.layers(self.layers.iter().copied());
        if self.is_batch_invariant { builder.batch_invariant() } else { builder }
    }
}

/// Prints a name that also suits a file, such as `w8a8_fp8-gated`.
impl fmt::Display for Product {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let words = [
            (self.epilogue == Epilogue::Source, "source"),
            (self.epilogue == Epilogue::Gated, "gated"),
            (self.is_grouped, "grouped"),
            (self.is_batch_invariant, "invariant"),
        ];
        write!(f, "{}", self.format)?;
        words.iter().filter(|(is_on, _)| *is_on).try_for_each(|(_, word)| write!(f, "-{word}"))
    }
}
