//! `Y = X·Wᵀ` in each format, against cuBLASLt's with bf16 weights.

use std::fmt;

use anyhow::{Context, Result, ensure};
use cudarc::driver::CudaSlice;
use cutlass_rs::half::bf16;
use cutlass_rs::internal::{Replay, medians};
use cutlass_rs::weights::{PackedWeight, Packer, WeightFormat};
use cutlass_rs::{Gemm, Inputs, MatMut, MatRef, Shape, Traversal, WeightOnly};
use cutlass_rs_support::bench::ceilings::copy_rate;
use cutlass_rs_support::bench::harness::{Harness, each_shape};
use cutlass_rs_support::bench::header::Header;
use cutlass_rs_support::bench::noise::Noise;
use cutlass_rs_support::bench::summary::{Score, Summary, describe};
use cutlass_rs_support::bench::verify::{Exact, Expected, ROUNDING};
use cutlass_rs_support::checkpoints::{Numbers, RandomCheckpoint};
use cutlass_rs_support::cublaslt::Problem;
use serde::Serialize;

use crate::product::{Baseline, Operands};

#[derive(Serialize)]
pub struct Report {
    #[serde(flatten)]
    header: Header,
    /// Bytes read and written by a copy of 1 GiB.
    terabytes_per_second: f64,
    formats: Vec<String>,
    rows: Vec<Row>,
}

/// Times are microseconds.
#[derive(Serialize)]
struct Row {
    m: usize,
    n: usize,
    k: usize,
    cublaslt: f64,
    /// One for each format.
    ours: Vec<Timing>,
}

#[derive(Serialize)]
struct Timing {
    microseconds: f64,
    packed_bytes: usize,
    plan: String,
}

/// One format's side of one shape. The replay runs only while the buffers live.
struct Contender {
    replay: Replay,
    copies: Vec<PackedWeight>,
    _workspace: CudaSlice<u8>,
}

pub fn run(harness: &Harness, formats: &[WeightFormat], shapes: &[Shape]) -> Result<Report> {
    for (format, shape) in
        formats.iter().flat_map(|format| shapes.iter().map(move |shape| (format, shape)))
    {
        let depth = RandomCheckpoint::depth(format.packing(), shape.k);
        ensure!(depth == shape.k, "{format} cannot have the K of {shape}; the next is {depth}");
        let can_exist = !format.has_act_order() || RandomCheckpoint::can_reorder(format.packing());
        ensure!(can_exist, "only integers in groups have act-order, unlike {format}");
    }
    let packer = Packer::builder().build(harness.context())?;
    let build = |&format| super::builder(harness, format).build(harness.context());
    let gemms: Vec<_> = formats.iter().map(build).collect::<Result<_, _>>()?;
    let noise = Noise::new(&harness.stream, 1.0)?;

    let rows = each_shape(shapes, |shape @ Shape { m, n, k, .. }| {
        let mut operands = Operands::new(harness, &noise, Problem::new(bf16::SIGNATURE, shape))?;
        let baseline = Baseline::new(&harness.library, &mut operands)?;
        // SAFETY: its operands live until the next shape.
        let launch = |algorithm, call| unsafe { baseline.launch(algorithm, call) };
        let calls =
            harness.calls(operands.weight_copies, |call| launch(baseline.algorithms[0], call))?;
        let capture = |&algorithm| harness.capture(calls, |call| launch(algorithm, call));
        let theirs: Vec<_> = baseline.algorithms.iter().map(capture).collect::<Result<_>>()?;

        let contender = |(gemm, &format)| {
            Contender::new(harness, &packer, gemm, format, &mut operands).with_context(|| format)
        };
        let ours: Vec<_> = gemms.iter().zip(formats).map(contender).collect::<Result<_>>()?;
        let mut replays = Vec::from_iter(ours.iter().map(|contender| &contender.replay));
        replays.push(&theirs[harness.fastest(&theirs)?]);
        let times = medians(&harness.stream, &replays, harness.method.effort.reported_rounds)?;
        let timing = |index: usize| {
            let (packed_bytes, plan) = (ours[index].copies[0].bytes(), gemms[index].plan(shape)?);
            Ok(Timing { microseconds: times[index], packed_bytes, plan: describe(plan) })
        };
        let ours = (0..formats.len()).map(timing).collect::<Result<_>>()?;
        Ok(Row { m, n, k, cublaslt: times[formats.len()], ours })
    })?;
    Ok(Report {
        header: harness.header("weights", "bf16 activations".to_owned())?,
        terabytes_per_second: copy_rate(&harness.stream)?,
        formats: formats.iter().map(ToString::to_string).collect(),
        rows,
    })
}

impl Contender {
    /// Checks the result, and then captures the calls.
    fn new(
        harness: &Harness,
        packer: &Packer,
        gemm: &Gemm<WeightOnly<bf16>>,
        format: WeightFormat,
        operands: &mut Operands<'_, bf16, bf16>,
    ) -> Result<Self> {
        let (shape @ Shape { m, n, k, .. }, stream) = (operands.problem.shape, &harness.stream);
        let checkpoint = RandomCheckpoint::new(format, [n, k], Numbers::Any, [0, 0]);
        let weights = checkpoint.weights();
        let copies = super::copies(harness, packer, &weights.into(), checkpoint.bytes())?;
        let mut workspace =
            stream.alloc_zeros(gemm.workspace_bytes(shape, Traversal::AUTO)?.max(1))?;
        let mut launch = |operands: &mut Operands<'_, bf16, bf16>, call: usize| {
            let (x, w) = (operands.inputs.x(), copies[call % copies.len()].view());
            let (x, y) = (MatRef::row_major(&x, m, k)?, MatMut::row_major(&mut operands.y, m, n)?);
            Ok(gemm.matmul(x, w.t(), y).workspace(&mut workspace).launch(stream)?)
        };
        let expected = Expected::new([m, n], ROUNDING, |row, col| {
            Exact::dot(operands.noise.run(row * k, k), weights.row(col).into_iter().flatten())
        });
        operands.verify(&expected, n, |operands| launch(operands, 0))?;
        let calls = harness.calls(copies.len(), |call| launch(operands, call))?;
        let replay = harness.capture(calls, |call| launch(operands, call))?;
        Ok(Self { replay, copies, _workspace: workspace })
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}Copy rate: {:.2} TB/s.", self.header, self.terabytes_per_second)?;
        for (index, format) in self.formats.iter().enumerate() {
            writeln!(f, "\n{format:>20} cuBLASLt     ours  ratio  TB/s  plan")?;
            let score = |&Row { m, n, k, cublaslt, ref ours }: &Row| Score {
                shape: Shape::new(m, n, k),
                untuned: cublaslt / ours[index].microseconds,
                tuned: None,
            };
            for row @ Row { cublaslt, ours, .. } in &self.rows {
                let (Score { shape, untuned, .. }, Timing { microseconds, packed_bytes, plan }) =
                    (score(row), &ours[index]);
                let rate = 1e-6 * *packed_bytes as f64 / microseconds;
                writeln!(
                    f,
                    "{shape:>20} {cublaslt:8.1} {microseconds:8.1} {untuned:6.3} {rate:5.2}  {plan}"
                )?;
            }
            write!(
                f,
                "{}",
                Summary::new(self.rows.iter().map(score), self.header.method.stand_in)
            )?;
        }
        Ok(())
    }
}
