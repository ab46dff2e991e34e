//! Causal attention with grouped queries and rotary positions, from candle's own operations.

use std::f32::consts::TAU;
use std::ops::Range;

use candle_core::{DType, Device, Result, Tensor};
use candle_nn::ops::softmax_last_dim;
use candle_nn::rotary_emb::rope;
use candle_transformers::models::llama::{Config, Llama3RopeType};

fn head_size(config: &Config) -> usize {
    config.hidden_size / config.num_attention_heads
}

/// Cosines and sines for every position. The queries' also carry attention's scale, which saves a launch.
pub struct Rotary {
    queries: [Tensor; 2],
    keys: [Tensor; 2],
}

impl Rotary {
    pub fn new(config: &Config, dtype: DType, device: &Device) -> Result<Self> {
        let size = head_size(config);
        let frequency = |pair: usize| {
            stretched(config, config.rope_theta.powf(2.0 * pair as f32 / size as f32).recip())
        };
        let frequencies = Tensor::from_iter((0..size / 2).map(frequency), device)?;
        let positions = Tensor::arange(0, config.max_position_embeddings as u32, device)?;
        let angles = positions.to_dtype(DType::F32)?.unsqueeze(1)?.broadcast_mul(&frequencies)?;
        let tables = |scale: f64| -> Result<_> {
            Ok([
                (angles.cos()? * scale)?.to_dtype(dtype)?,
                (angles.sin()? * scale)?.to_dtype(dtype)?,
            ])
        };
        Ok(Self { queries: tables((size as f64).powf(-0.5))?, keys: tables(1.0)? })
    }
}

/// Llama 3.1 slows the frequencies that turn few times within its original context.
fn stretched(config: &Config, frequency: f32) -> f32 {
    let scaling = config.rope_scaling.as_ref();
    let Some(scaling) =
        scaling.filter(|scaling| matches!(scaling.rope_type, Llama3RopeType::Llama3))
    else {
        return frequency;
    };
    let turns = scaling.original_max_position_embeddings as f32 * frequency / TAU;
    let kept =
        (turns - scaling.low_freq_factor) / (scaling.high_freq_factor - scaling.low_freq_factor);
    let kept = kept.clamp(0.0, 1.0);
    frequency * (kept + (1.0 - kept) / scaling.factor)
}

/// One block's cache, as `[batch, heads, capacity, head size]`.
pub struct KeysAndValues([Tensor; 2]);

impl KeysAndValues {
    pub fn new(config: &Config, batch: usize, capacity: usize, like: &Tensor) -> Result<Self> {
        let shape = (batch, config.num_key_value_heads, capacity, head_size(config));
        let zeros = || Tensor::zeros(shape, like.dtype(), like.device());
        Ok(Self([zeros()?, zeros()?]))
    }
}

/// What every block needs of one step's positions.
pub struct Positions {
    range: Range<usize>,
    rotary: Rotary,
    /// Of the scores' shape, since candle adds contiguous tensors far faster than broadcast ones.
    mask: Option<Tensor>,
}

impl Positions {
    pub fn new(
        config: &Config,
        rotary: &Rotary,
        batch: usize,
        range: Range<usize>,
    ) -> Result<Self> {
        let rows = |[cos, sin]: &[Tensor; 2]| -> Result<_> {
            Ok([cos.narrow(0, range.start, range.len())?, sin.narrow(0, range.start, range.len())?])
        };
        let mask = || {
            let (dtype, device) = (rotary.keys[0].dtype(), rotary.keys[0].device());
            let queries = Tensor::arange(range.start as u32, range.end as u32, device)?;
            let keys = Tensor::arange(0, range.end as u32, device)?;
            // The logarithm is zero where a query sees a key, and minus infinity where it does not.
            let mask = queries.unsqueeze(1)?.broadcast_ge(&keys)?.to_dtype(dtype)?.log()?;
            let all = mask.broadcast_left((batch, config.num_attention_heads))?;
            all.reshape((batch, config.num_key_value_heads, (), range.end))
        };
        Ok(Self {
            rotary: Rotary { queries: rows(&rotary.queries)?, keys: rows(&rotary.keys)? },
            mask: (range.len() > 1).then(mask).transpose()?,
            range,
        })
    }
}

/// `qkv` is `[batch, tokens, queries + keys + values]`. The new keys and values join `past`.
pub fn attend(
    config: &Config,
    qkv: &Tensor,
    past: &KeysAndValues,
    positions: &Positions,
) -> Result<Tensor> {
    let (heads, groups, size) =
        (config.num_attention_heads, config.num_key_value_heads, head_size(config));
    let (batch, tokens, _) = qkv.dims3()?;
    let by_head = qkv.reshape((batch, tokens, (), size))?.transpose(1, 2)?;
    let part = |first, count| by_head.narrow(1, first, count)?.contiguous();
    let rotate = |x: Tensor, [cos, sin]: &[Tensor; 2]| rope(&x, cos, sin);
    let queries = rotate(part(0, heads)?, &positions.rotary.queries)?;

    let [keys, values] = &past.0;
    let Range { start, end } = positions.range;
    keys.slice_set(&rotate(part(heads, groups)?, &positions.rotary.keys)?, 2, start)?;
    values.slice_set(&part(heads + groups, groups)?, 2, start)?;

    // A group's heads become rows of one product, so its keys and values are never repeated.
    let mut scores =
        queries.reshape((batch, groups, (), size))?.matmul(&keys.narrow(2, 0, end)?.t()?)?;
    if let Some(mask) = &positions.mask {
        scores = (scores + mask)?;
    }
    let mixed = softmax_last_dim(&scores)?.matmul(&values.narrow(2, 0, end)?)?;
    mixed.reshape((batch, heads, tokens, size))?.transpose(1, 2)?.reshape((batch, tokens, ()))
}
