//! One interface to this example's model and to candle-transformers' own.

use candle_core::{Result, Tensor};
use candle_nn::VarBuilder;
use candle_transformers::models::llama::{self as stock, Config};

use crate::layers::Layers;
use crate::model::Llama;

pub enum Model {
    Stock { model: stock::Llama, empty: stock::Cache },
    Ours(Llama),
}

/// Takes the sequences' next tokens, and gives the logits of the one after.
pub type Sequences<'a> = Box<dyn FnMut(&Tensor) -> Result<Tensor> + 'a>;

impl Model {
    /// With no `layers`, it is candle-transformers' model.
    pub fn load(vb: VarBuilder, config: &Config, layers: Option<Layers>) -> Result<Self> {
        match layers {
            Some(layers) => Llama::load(vb, config, layers).map(Self::Ours),
            None => Ok(Self::Stock {
                empty: stock::Cache::new(true, vb.dtype(), config, vb.device())?,
                model: stock::Llama::load(vb, config)?,
            }),
        }
    }

    /// Starts `batch` empty sequences, which can reach `capacity` tokens.
    pub fn start(&self, batch: usize, capacity: usize) -> Result<Sequences<'_>> {
        Ok(match self {
            Self::Ours(model) => {
                let mut cache = model.cache(batch, capacity)?;
                Box::new(move |tokens| model.forward(tokens, &mut cache))
            }
            Self::Stock { model, empty } => {
                let (mut cache, mut seen) = (empty.clone(), 0);
                Box::new(move |tokens| {
                    let logits = model.forward(tokens, seen, &mut cache);
                    seen += tokens.dim(1)?;
                    logits
                })
            }
        })
    }
}
