//! A loaded model, and batches of sequences whose decode step is a CUDA graph.

use anyhow::{Result, ensure};
use candle_core::{DType, Device, Tensor};
use cutlass_rs_candle::{Graph, Sequences, prepare};

use crate::attention::{Attention, PAGE};
use crate::baseline::Baseline;
use crate::config::Config;
use crate::model::Model;
use crate::weights::{Layers, Weights};

pub trait Forward {
    /// Takes `[sequences, tokens]`, and gives the logits of each one's next token.
    fn forward(
        &self,
        tokens: &Tensor,
        attention: &Attention,
        sequences: &Sequences,
    ) -> candle_core::Result<Tensor>;
}

/// A batch's number of sequences, and the most tokens that each can reach.
#[derive(Clone, Copy)]
pub struct Room {
    pub sequences: usize,
    pub tokens: usize,
}

impl Room {
    fn pages(self) -> usize {
        self.sequences * self.tokens.div_ceil(PAGE)
    }
}

pub struct Engine {
    model: Box<dyn Forward>,
    attention: Attention,
    pages: usize,
    device: Device,
}

impl Engine {
    /// Loads the model with a cache for any one of `rooms`, and compiles all that it needs.
    pub fn load(weights: &Weights, config: &Config, rooms: &[Room]) -> Result<Self> {
        let most = config.max_position_embeddings;
        for Room { tokens, .. } in rooms {
            ensure!(*tokens <= most, "{tokens} tokens are more than the model's {most}");
        }
        let model: Box<dyn Forward> = match weights.layers {
            Layers::Candle => Box::new(Baseline::load(&weights.vb, config)?),
            _ => Box::new(Model::load(weights, config)?),
        };
        let pages = rooms.iter().map(|room| room.pages()).max().unwrap_or(0);
        let attention = Attention::load(&weights.vb, config, pages)?;
        let device = weights.vb.device().clone();
        prepare(&device, |progress| eprintln!("{progress}"))?;
        Ok(Self { model, attention, pages, device })
    }

    /// Starts empty sequences. They take the cache's first pages, so there is one batch at a time.
    pub fn batch(&mut self, room: Room) -> Result<Batch<'_>> {
        let (pages, device) = (room.pages(), &self.device);
        ensure!(pages <= self.pages, "the batch needs {pages} pages, of {}", self.pages);
        let table = Tensor::arange(0, pages as u32, device)?.reshape((room.sequences, ()))?;
        let lengths = Tensor::zeros(room.sequences, DType::U32, device)?;
        let mut batch = Batch {
            graph: None,
            tokens: Tensor::zeros((room.sequences, 1), DType::U32, device)?,
            sequences: Sequences::new(&table, &lengths),
            lengths,
            length: 0,
            capacity: room.tokens,
            engine: self,
        };
        if device.is_cuda() {
            // SAFETY: the batch drops its graph first, and holds or borrows every tensor that a step
            // uses. It cannot leave this thread, as `dyn Forward` is not `Sync`.
            batch.graph = Some(unsafe { Graph::capture(device, || batch.step(&batch.tokens)) }?);
            // Capturing has run steps.
            batch.set_length(0)?;
        }
        Ok(batch)
    }
}

pub struct Batch<'e> {
    /// A decode step, and the logits that it writes.
    graph: Option<(Graph, Tensor)>,
    /// Each sequence's next token, as `[sequences, 1]`. A step leaves the likeliest here.
    pub tokens: Tensor,
    lengths: Tensor,
    sequences: Sequences,
    /// The host's copy of every sequence's length.
    length: usize,
    capacity: usize,
    engine: &'e Engine,
}

impl Batch<'_> {
    /// Appends `[sequences, count]` tokens, and gives the logits of the next.
    pub fn prefill(&mut self, tokens: &Tensor) -> Result<Tensor> {
        self.reserve(tokens.dim(1)?)?;
        Ok(self.step(tokens)?)
    }

    /// Appends [`Self::tokens`], and gives logits that last until the next call. Nothing is uploaded.
    pub fn decode(&mut self) -> Result<Tensor> {
        self.reserve(1)?;
        match &self.graph {
            Some((graph, logits)) => Ok(graph.replay().map(|()| logits.clone())?),
            None => Ok(self.step(&self.tokens)?),
        }
    }

    /// The sequences then end after `length` tokens, with whatever the cache holds for those.
    pub fn set_length(&mut self, length: usize) -> Result<()> {
        self.length = length;
        Ok(self.lengths.const_set((length as u32).into())?)
    }

    fn reserve(&mut self, count: usize) -> Result<()> {
        let (length, capacity) = (self.length, self.capacity);
        ensure!(
            count > 0 && length + count <= capacity,
            "{count} tokens cannot follow {length} in a cache for {capacity}"
        );
        self.length += count;
        Ok(())
    }

    /// It updates the lengths and the next tokens in place, so one replay can follow another.
    fn step(&self, tokens: &Tensor) -> candle_core::Result<Tensor> {
        let Engine { model, attention, .. } = self.engine;
        self.lengths.slice_set(&(&self.lengths + tokens.dim(1)? as f64)?, 0, 0)?;
        let logits = model.forward(tokens, attention, &self.sequences)?;
        self.tokens.slice_set(&likeliest(&logits)?, 0, 0)?;
        Ok(logits)
    }
}

/// Each row's argmax. candle gives a row to one SM, so a few rows are searched in parts.
fn likeliest(logits: &Tensor) -> candle_core::Result<Tensor> {
    let (sequences, vocabulary) = logits.dims2()?;
    if sequences > 4 {
        return logits.argmax_keepdim(1);
    }
    let parts = 1 << vocabulary.trailing_zeros().min(6);
    let logits = logits.reshape((sequences, parts, ()))?;
    let part = logits.max(2)?.argmax_keepdim(1)?;
    logits.argmax(2)?.gather(&part, 1)? + (&part * (vocabulary / parts) as f64)?
}

#[test]
fn the_likeliest_token_is_the_argmax() -> Result<()> {
    for vocabulary in [1, 257, 1000, 128256] {
        let logits = Tensor::randn(0f32, 1.0, (3, vocabulary), &Device::Cpu)?;
        assert_eq!(
            likeliest(&logits)?.to_vec2::<u32>()?,
            logits.argmax_keepdim(1)?.to_vec2::<u32>()?
        );
    }
    Ok(())
}
