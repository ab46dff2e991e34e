//! Tokens a second, beside candle-transformers' Llama and beside this model on cuBLAS.

use std::time::Instant;

use anyhow::Result;
use candle_core::{D, Device};
use candle_nn::VarBuilder;
use candle_transformers::models::llama::Config;

use crate::layers::Layers;
use crate::random;
use crate::sequences::Model;

const PREFILL: usize = 2048;
/// Decoding starts after this many tokens.
const CONTEXT: usize = 128;
const DECODED: usize = 32;
const ROUNDS: usize = 5;

const CONTENDERS: [(&str, Option<Layers>); 4] = [
    ("stock candle", None),
    ("on cuBLAS", Some(Layers::Candle)),
    ("on cutlass-rs", Some(Layers::Cutlass)),
    ("in FP8", Some(Layers::Fp8)),
];

pub fn run(vb: &VarBuilder, config: &Config) -> Result<()> {
    let load = |(_, layers): &(_, _)| Model::load(vb.clone(), config, *layers);
    let models: Vec<_> = CONTENDERS.iter().map(load).collect::<candle_core::Result<_>>()?;
    println!("Tokens a second, as the median of {ROUNDS} rounds, and the ratios to the first two.");
    println!("{:18}{}", "", String::from_iter(CONTENDERS.map(|(name, _)| format!("{name:>22}"))));
    for (name, batch, is_prefill) in
        [("prefill, 2048", 1, true), ("decode, batch 1", 1, false), ("decode, batch 16", 16, false)]
    {
        // The models take turns, so that all meet the same clocks. The first round only warms up.
        let mut rates = vec![Vec::new(); models.len()];
        for round in 0..=ROUNDS {
            for turn in 0..models.len() {
                let index = if round % 2 == 0 { turn } else { models.len() - 1 - turn };
                rates[index].push(rate(&models[index], config, vb.device(), batch, is_prefill)?);
            }
        }
        let medians = Vec::from_iter(
            rates
                .iter_mut()
                .map(|rates| *rates[1..].select_nth_unstable_by(ROUNDS / 2, f64::total_cmp).1),
        );
        let cells = medians
            .iter()
            .map(|rate| format!("{rate:10.1} {:5.2} {:5.2}", rate / medians[0], rate / medians[1]));
        println!("{name:18}{}", String::from_iter(cells));
    }
    Ok(())
}

fn rate(
    model: &Model,
    config: &Config,
    device: &Device,
    batch: usize,
    is_prefill: bool,
) -> Result<f64> {
    let (prompt, steps) = if is_prefill { (PREFILL, 1) } else { (CONTEXT, DECODED) };
    let mut sequences = model.start(batch, prompt + steps)?;
    let mut tokens = random::tokens(config, batch, prompt, device)?;
    if !is_prefill {
        tokens = sequences(&tokens)?.argmax_keepdim(D::Minus1)?;
    }
    let count = steps * tokens.elem_count();
    device.synchronize()?;
    let start = Instant::now();
    for _ in 0..steps {
        tokens = sequences(&tokens)?.argmax_keepdim(D::Minus1)?;
        // A server needs each token on the host before it goes on.
        tokens.to_vec2::<u32>()?;
    }
    Ok(count as f64 / start.elapsed().as_secs_f64())
}
