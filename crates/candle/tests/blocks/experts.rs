//! A layer of experts.

use std::collections::HashMap;

use anyhow::{Context, Result, ensure};
use candle_core::quantized::{GgmlDType, QMatMul, QTensor};
use candle_core::{DType, Device, IndexOp, Module, Tensor};
use candle_nn::VarBuilder;
use candle_nn::var_builder::Shard;
use cutlass_rs_candle::{Experts, Quantize, Routing, prepare};

use crate::{Test, exact, expect, named, random, refusal};

pub const TESTS: &[Test] = named![
    dense_experts_follow_the_router,
    gguf_experts_follow_the_router,
    experts_refuse_what_does_not_suit_them
];

pub const CPU_TESTS: &[Test] = named![shards_of_experts_add_up];

pub const GPU_TESTS: &[Test] = named![quantized_experts_stay_close];

pub const HIDDEN: usize = 256;
const INNER: usize = 128;
pub const COUNT: usize = 6;
/// The products' results are rounded to bf16.
pub const SLACK: f64 = 0.03;

/// The gates, the ups and the downs, each stacked.
pub fn weights() -> Result<[Tensor; 3]> {
    let stack = |shape, seed| anyhow::Ok((random(shape, seed, &Device::Cpu)? / 8.0)?);
    let inward = (COUNT, INNER, HIDDEN);
    Ok([stack(inward, 1)?, stack(inward, 2)?, stack((COUNT, HIDDEN, INNER), 3)?])
}

fn checkpoint(device: &Device) -> Result<VarBuilder<'static>> {
    let mut tensors = HashMap::new();
    for (name, stack) in ["gate", "up", "down"].into_iter().zip(weights()?) {
        for index in 0..COUNT {
            tensors.insert(format!("{index}.{name}_proj.weight"), stack.i(index)?);
        }
    }
    Ok(VarBuilder::from_tensors(tensors, DType::BF16, device))
}

pub fn dense(device: &Device) -> Result<Experts> {
    Ok(Experts::load(HIDDEN, INNER, COUNT, checkpoint(device)?)?)
}

/// `x·weightᵀ`, on the CPU.
type Product = fn(&Tensor, &Tensor) -> Result<Tensor>;

fn in_f64(x: &Tensor, weight: &Tensor) -> Result<Tensor> {
    Ok(x.matmul(&exact(weight)?.t()?)?)
}

/// `QMatMul` also rounds `x` to 8 bits, in blocks whose size depends on the processor.
fn in_q8_0(x: &Tensor, weight: &Tensor) -> Result<Tensor> {
    let layer = QMatMul::from_qtensor(QTensor::quantize(weight, GgmlDType::Q8_0)?)?;
    Ok(layer.forward(&x.to_dtype(DType::F32)?)?.to_dtype(DType::BF16)?)
}

/// The exact result of the experts that have [`weights`].
pub fn formula(x: &Tensor, logits: &Tensor, routing: Routing) -> Result<Tensor> {
    mix(&weights()?, in_f64, x, logits, routing)
}

/// Every expert sees every token, and those that were not chosen get a weight of zero.
fn mix(
    stacks: &[Tensor; 3],
    product: Product,
    x: &Tensor,
    logits: &Tensor,
    routing: Routing,
) -> Result<Tensor> {
    let weigh = |logits: &Vec<f64>| {
        let ahead = |of: usize| {
            (0..COUNT).filter(|&other| (logits[other], of) > (logits[of], other)).count()
        };
        let shares =
            (0..COUNT).map(|of| if ahead(of) < routing.top_k { logits[of].exp() } else { 0.0 });
        let all = logits.iter().map(|logit| logit.exp()).sum();
        let total: f64 = if routing.renormalize { shares.clone().sum() } else { all };
        Vec::from_iter(shares.map(|share| share / total))
    };
    let weights = Vec::from_iter(exact(logits)?.reshape(((), COUNT))?.to_vec2()?.iter().map(weigh));
    let weights = Tensor::new(weights, &Device::Cpu)?.t()?.unsqueeze(2)?;
    let rows = exact(x)?.reshape(((), HIDDEN))?;
    let expert = |index: usize| {
        let times = |x: &Tensor, which: usize| product(x, &stacks[which].i(index)?);
        exact(&times(&(times(&rows, 0)?.silu()? * times(&rows, 1)?)?, 2)?)
    };
    let results = Tensor::stack(&(0..COUNT).map(expert).collect::<Result<Vec<_>>>()?, 0)?;
    Ok(results.broadcast_mul(&weights)?.sum(0)?.reshape(x.shape())?)
}

fn compare(
    experts: &Experts,
    stacks: &[Tensor; 3],
    product: Product,
    device: &Device,
) -> Result<()> {
    ensure!(experts.is_grouped() == device.is_cuda(), "is_grouped is {}", experts.is_grouped());
    prepare(device, |_| ())?;
    // With one token most experts are idle. The logits have many ties.
    for (tokens, top_k, renormalize) in [(1, 2, true), (35, 3, false), (3, COUNT, true)] {
        let x = random((2, tokens, 2 * HIDDEN), 4, device)?.narrow(2, HIDDEN, HIDDEN)?;
        let (logits, routing) =
            (random((2, tokens, COUNT), 5, device)?, Routing { top_k, renormalize });
        expect(
            &experts.forward(&x, &logits, routing)?,
            &mix(stacks, product, &x, &logits, routing)?,
            SLACK,
        )
        .with_context(|| format!("2 x {tokens} tokens, {routing:?}"))?;
    }
    Ok(())
}

fn dense_experts_follow_the_router(device: &Device) -> Result<()> {
    compare(&dense(device)?, &weights()?, in_f64, device)
}

fn gguf_experts_follow_the_router(device: &Device) -> Result<()> {
    let [gate, up, down] = weights()?.map(|stack| QTensor::quantize(&stack, GgmlDType::Q8_0));
    let (gate, up, down) = (gate?, up?, down?);
    let experts = Experts::from_qtensors(&gate, &up, &down, DType::BF16, device)?;
    if device.is_cuda() {
        let [gate, up, down] = [&gate, &up, &down].map(|stack| stack.dequantize(&Device::Cpu));
        compare(&experts, &[gate?, up?, down?], in_f64, device)?;
    } else {
        compare(&experts, &weights()?, in_q8_0, device)?;
    }
    refusal(Experts::from_qtensors(&gate, &up, &gate, DType::BF16, device), "do not agree")
}

fn quantized_experts_stay_close(device: &Device) -> Result<()> {
    let (x, logits) = (random((35, HIDDEN), 1, device)?, random((35, COUNT), 2, device)?);
    let routing = Routing { top_k: 2, renormalize: true };
    let expected = formula(&x, &logits, routing)?;
    let norm = |all: &Tensor| all.sqr()?.sum_all()?.sqrt()?.to_scalar::<f64>();
    // In each of three products, FP8 loses about 4% and int4 about 7%.
    for (how, bound) in [(Quantize::Fp8, 0.1), (Quantize::Int4, 0.2)] {
        let experts = dense(device)?.quantize(how)?;
        prepare(device, |_| ())?;
        let got = exact(&experts.forward(&x, &logits, routing)?)?;
        let error = norm(&(got - &expected)?)? / norm(&expected)?;
        ensure!(error <= bound, "in {how:?} the relative error is {error}");
        refusal(experts.quantize(how), "quantized already")?;
    }
    Ok(())
}

fn shards_of_experts_add_up(device: &Device) -> Result<()> {
    let (x, logits) = (random((9, HIDDEN), 1, device)?, random((9, COUNT), 2, device)?);
    let routing = Routing { top_k: 2, renormalize: true };
    let part = |rank| {
        let shard = (checkpoint(device)?, Shard { dim: 0, rank, world_size: 2 });
        exact(&Experts::load(HIDDEN, INNER, COUNT, shard)?.forward(&x, &logits, routing)?)
    };
    expect(&(part(0)? + part(1)?)?, &formula(&x, &logits, routing)?, SLACK)
}

fn experts_refuse_what_does_not_suit_them(device: &Device) -> Result<()> {
    let (experts, x, logits) =
        (dense(device)?, random((3, HIDDEN), 1, device)?, random((3, COUNT), 2, device)?);
    let top = |top_k| Routing { top_k, renormalize: true };
    refusal(experts.forward(&x, &logits, top(0)), "top_k is 0")?;
    refusal(experts.forward(&x, &logits, top(7)), "top_k is 7")?;
    refusal(
        experts.forward(&x, &logits.narrow(0, 0, 2)?, top(2)),
        "expected: [3, 6], got: [2, 6]",
    )?;
    refusal(
        experts.forward(&x.narrow(1, 0, 8)?, &logits, top(2)),
        "expected: [3, 256], got: [3, 8]",
    )?;
    let nothing = VarBuilder::from_tensors(HashMap::new(), DType::BF16, device);
    refusal(Experts::load(HIDDEN, INNER, 0, nothing.clone()), "at least one")?;
    refusal(Experts::load(HIDDEN, INNER, 2, nothing.pp("mlp.experts")), "mlp.experts.0.gate_proj")
}
