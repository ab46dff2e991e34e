//! gpt-oss-20b's experts in MXFP4, against the rate of a copy.

use std::fmt;

use anyhow::Result;
use cutlass_rs::half::bf16;
use cutlass_rs::weights::{Layer, Packer, WeightFormat};
use cutlass_rs::{ByExpert, RowMajor};
use cutlass_rs::{Epilogue, GroupedGemm, LinearLayouts, MatMut, MatRef, Matmul, Shape, WeightOnly};
use cutlass_rs_support::bench::ceilings::copy_rate;
use cutlass_rs_support::bench::harness::Harness;
use cutlass_rs_support::bench::header::Header;
use cutlass_rs_support::bench::noise::Noise;
use cutlass_rs_support::bench::summary::describe;
use cutlass_rs_support::bench::verify::{Exact, Expected, ROUNDING};
use cutlass_rs_support::checkpoints::{Numbers, RandomCheckpoint};
use serde::Serialize;

use crate::moe::{Router, Routing};

const ROUTER: Router = Router { experts: 32, top: 4 };
/// The hidden size, and each expert's intermediate size.
const WIDTH: usize = 2880;
const TOKENS: [usize; 4] = [1, 16, 256, 4096];
const SWIGLU_LIMIT: f32 = 7.0;
/// It brings the sums to where the gate bends.
const ALPHA: f64 = 1.0 / 32.0;

#[derive(Serialize)]
pub struct Report {
    #[serde(flatten)]
    header: Header,
    /// Bytes read and written by a copy of 1 GiB.
    terabytes_per_second: f64,
    rows: Vec<Row>,
}

#[derive(Serialize)]
struct Row {
    layer: &'static str,
    tokens: usize,
    microseconds: f64,
    /// Those of the experts that get a token, as the checkpoint holds them.
    weight_bytes: usize,
    plan: String,
}

type Call<'a, E> = Matmul<'a, bf16, RowMajor, E, ByExpert<'a>>;

pub fn run(harness: &Harness) -> Result<Report> {
    let format: WeightFormat = "mxfp4".parse()?;
    let (builder, context) = (super::builder(harness, format), harness.context());
    let gate_up = builder.clone().gated().grouped().build(context)?;
    let down = builder.grouped().build(context)?;
    // Every expert has the same numbers, in memory of its own.
    let checkpoint = RandomCheckpoint::new(format, [2 * WIDTH, WIDTH], Numbers::Any, [0, 0]);
    let [gate, up] = checkpoint.weights().deinterleave();
    let dot = |weights: cutlass_rs::weights::Weights<'_>, x: &[f64], col| {
        let Exact { value, size } =
            Exact::dot(x.iter().copied(), weights.row(col).into_iter().flatten());
        Exact { value: ALPHA * value, size: ALPHA * size }
    };
    let swiglu = |x: &[f64], col| {
        let (gate, up, limit) = (dot(gate, x, col), dot(up, x, col), f64::from(SWIGLU_LIMIT));
        let (opened, factor) = (gate.value.min(limit), up.value.clamp(-limit, limit) + 1.0);
        let value = opened / (1.0 + (-1.702 * opened).exp()) * factor;
        Exact { value, size: gate.size * factor.abs() + up.size * opened.abs() }
    };

    let bench = Bench {
        harness,
        packer: Packer::builder().build(context)?,
        noise: Noise::new(&harness.stream, 1.0)?,
    };
    let first = Expert {
        name: "gate and up",
        layer: Layer::interleave(gate, up)?,
        bytes: checkpoint.bytes(),
    };
    let mut rows =
        bench.time(&gate_up, &first, |call| call.clamped_swiglu(SWIGLU_LIMIT), swiglu)?;
    let second = Expert { name: "down", layer: gate.into(), bytes: checkpoint.bytes() / 2 };
    rows.extend(bench.time(&down, &second, |call| call, |x, col| dot(gate, x, col))?);
    Ok(Report {
        header: harness.header("gpt-oss", "bf16 activations".to_owned())?,
        terabytes_per_second: copy_rate(&harness.stream)?,
        rows,
    })
}

struct Expert<'a> {
    name: &'static str,
    layer: Layer<'a>,
    bytes: usize,
}

struct Bench<'a> {
    harness: &'a Harness,
    packer: Packer,
    noise: Noise<bf16>,
}

impl Bench<'_> {
    /// `exact` gives a column of the result from a token's activations.
    fn time<E: Epilogue>(
        &self,
        gemm: &GroupedGemm<WeightOnly<bf16>, bf16, LinearLayouts, E>,
        expert: &Expert<'_>,
        finish: impl Fn(Call<'_, E>) -> Call<'_, E>,
        exact: impl Fn(&[f64], usize) -> Exact,
    ) -> Result<Vec<Row>> {
        let (Self { harness, packer, noise }, stream) = (self, &self.harness.stream);
        let layer = Layer::stack(vec![expert.layer.clone(); ROUTER.experts])?;
        let copies = super::copies(harness, packer, &layer, ROUTER.top * expert.bytes)?;
        let n = copies[0].view().rows();
        let bias = stream.alloc_zeros::<bf16>(ROUTER.experts * n)?;
        let row = |tokens| {
            let (offsets, m) = (ROUTER.offsets(Routing::Even, tokens), tokens * ROUTER.top);
            let active = offsets.windows(2).filter(|rows| rows[0] < rows[1]).count();
            let offsets =
                stream.clone_htod(&Vec::from_iter(offsets.iter().map(|&at| at as i32)))?;
            let (x, mut y) = (noise.buffer(m * WIDTH)?, stream.alloc_zeros(m * WIDTH)?);
            let shape = Shape::new(m, n, WIDTH).batched(ROUTER.experts);
            let mut workspace = stream.alloc_zeros(gemm.workspace_bytes(shape)?)?;
            let mut launch = |call: usize| {
                let (x, y) =
                    (MatRef::row_major(&x, m, WIDTH)?, MatMut::row_major(&mut y, m, WIDTH)?);
                let experts = gemm.experts(x, copies[call % copies.len()].view().t(), y, &offsets);
                Ok(finish(experts.alpha(ALPHA).bias(&bias)).launch(&mut workspace, stream)?)
            };
            let replay = harness.capture(harness.calls(copies.len(), &mut launch)?, launch)?;
            let [microseconds] = harness.times([&replay])?;
            let exact = |row, col| exact(&Vec::from_iter(noise.run(row * WIDTH, WIDTH)), col);
            Expected::new([m, WIDTH], ROUNDING, exact).check(&y, WIDTH)?;
            let (layer, plan) = (expert.name, describe(gemm.plan(shape)?));
            Ok(Row { layer, tokens, microseconds, weight_bytes: active * expert.bytes, plan })
        };
        TOKENS.into_iter().map(row).collect()
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}Copy rate: {:.2} TB/s.\n", self.header, self.terabytes_per_second)?;
        writeln!(f, "{:12} tokens       µs  TB/s  of copy  plan", "")?;
        for Row { layer, tokens, microseconds, weight_bytes, plan } in &self.rows {
            let rate = 1e-6 * *weight_bytes as f64 / microseconds;
            let percent = 100.0 * rate / self.terabytes_per_second;
            writeln!(
                f,
                "{layer:12} {tokens:6} {microseconds:8.1} {rate:5.2} {percent:7.0}%  {plan}"
            )?;
        }
        Ok(())
    }
}
