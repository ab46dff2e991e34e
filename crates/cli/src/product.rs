//! The builders that a model's layers come to. `precompile` and `tune` share them.

use anyhow::{Result, bail};
use clap::{Args, ValueEnum};
use cutlass_rs::config::Target;
use cutlass_rs::linear::{Format, Linear};
use cutlass_rs::{Builder, SixteenBit};

use crate::model::{Layer, Model, Part};
use crate::values;

/// Gates and ups alternate in runs of this many rows.
const GATE_RUN: usize = 8;

/// How a program runs a model.
#[derive(Args)]
pub struct Running {
    /// The type of the activations. The default is the checkpoint's, or bf16 if that is wider.
    #[arg(long, ignore_case = true)]
    pub dtype: Option<Dtype>,
    /// The GPUs that share the model by tensor parallelism.
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..))]
    pub shards: u16,
    /// What dense layers and experts are rounded to as they load: fp8, int4, or a format such as int8_g64_bf16.
    #[arg(long, value_name = "FORMAT", value_parser = values::rounded)]
    pub quantize: Option<Format>,
    /// For layers that are batch-invariant.
    #[arg(long)]
    pub batch_invariant: bool,
    /// For layers that are built for any shape, as candle's are if `prepare` is not called.
    #[arg(long)]
    pub any_shape: bool,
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
    #[value(alias = "source")]
    Residual,
    Gated,
}

/// One `Linear` or `GroupedLinear`.
pub struct Product {
    pub format: Format,
    pub epilogue: Epilogue,
    pub is_grouped: bool,
    is_batch_invariant: bool,
    is_for_any_shape: bool,
    /// The N and K of each weight.
    pub layers: Vec<(usize, usize)>,
}

impl Running {
    pub fn dtype(&self, model: Option<&Model>) -> Dtype {
        let stored =
            || Dtype::from_str(model?.dtype.as_deref()?.trim_start_matches("torch."), true).ok();
        self.dtype.or_else(stored).unwrap_or(Dtype::Bf16)
    }

    /// It has no layers yet.
    pub fn product(&self, format: Format, epilogue: Epilogue, is_grouped: bool) -> Product {
        let (is_batch_invariant, is_for_any_shape) = (self.batch_invariant, self.any_shape);
        let layers = Vec::new();
        Product { format, epilogue, is_grouped, is_batch_invariant, is_for_any_shape, layers }
    }

    pub fn products(&self, model: &Model, target: Target) -> Result<Vec<Product>> {
        if let Some(format) = self.quantize {
            format.check(target)?;
            if model.layers.iter().any(|layer| layer.quantization.is_some()) {
                bail!("--quantize takes a dense checkpoint, and this one is quantized");
            }
        }
        let mut products = Vec::<Product>::new();
        for layer in &model.layers {
            // Programs and checkpoints differ on whether the head stays dense.
            let head = (layer.part == Part::Head).then_some(Format::Dense);
            for format in [self.format(layer, target)].into_iter().chain(head) {
                for &epilogue in epilogues(layer.part) {
                    let kind = (format, epilogue, is_experts(layer.part));
                    let is_it = |it: &Product| (it.format, it.epilogue, it.is_grouped) == kind;
                    let index = products.iter().position(is_it).unwrap_or_else(|| {
                        products.push(self.product(format, epilogue, kind.2));
                        products.len() - 1
                    });
                    products[index].add(layer);
                }
            }
        }
        Ok(products)
    }

    fn format(&self, layer: &Layer, target: Target) -> Format {
        let Some(stored) = layer.quantization else {
            return self.quantize.filter(|_| layer.part != Part::Router).unwrap_or(Format::Dense);
        };
        let weights = stored.weight_format(layer.whole_k);
        Format::fastest(weights, stored.has_quantized_activations(), target)
    }
}

fn is_experts(part: Part) -> bool {
    matches!(part, Part::GatedExperts | Part::OutputExperts)
}

fn epilogues(part: Part) -> &'static [Epilogue] {
    match part {
        Part::Input | Part::Router | Part::Head | Part::OutputExperts => &[Epilogue::Plain],
        Part::Output => &[Epilogue::Plain, Epilogue::Residual],
        Part::Gated | Part::GatedExperts => &[Epilogue::Gated],
    }
}

impl Product {
    fn add(&mut self, &Layer { n, k, .. }: &Layer) {
        let is_gated = self.epilogue == Epilogue::Gated;
        // The adapter takes every kernel for a result that its weight's shape does not align.
        self.is_for_any_shape |= match (is_gated, self.is_grouped) {
            (true, _) => !n.is_multiple_of(GATE_RUN),
            (false, is_grouped) => is_grouped && !n.is_multiple_of(2 * GATE_RUN),
        };
        let layer = (if is_gated { 2 * n.next_multiple_of(GATE_RUN) } else { n }, k);
        if !self.layers.contains(&layer) {
            self.layers.push(layer);
        }
    }

    /// `E` is the type of its epilogue. A grouped one is left for the caller to group.
    pub fn builder<T: SixteenBit, E: cutlass_rs::Epilogue>(&self) -> Builder<Linear<T, E>> {
        let layers = self.layers.iter().copied().filter(|_| !self.is_for_any_shape);
        let builder = Linear::builder::<T>(self.format).epilogue::<E>().layers(layers);
        if self.is_batch_invariant { builder.batch_invariant() } else { builder }
    }

    /// Such as `gated_w8a8_fp8_bf16`. The candle adapter looks for a tuning under the same name.
    pub fn name<T: SixteenBit>(&self) -> String {
        let experts = if self.is_grouped { "experts_" } else { "" };
        let kind = match self.epilogue {
            Epilogue::Plain => "linear",
            Epilogue::Residual => "residual",
            Epilogue::Gated => "gated",
        };
        format!("{experts}{kind}_{}_{}", self.format, T::DATA_TYPE)
    }
}
