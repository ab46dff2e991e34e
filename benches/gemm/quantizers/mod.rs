//! The quantizers, against the rate at which the card copies memory.

mod check;
mod report;

use anyhow::{Context, Result};
use check::{BAND, Checked, check};
use cutlass_rs::MatRef;
use cutlass_rs::float8::F8E4M3;
use cutlass_rs::half::bf16;
use cutlass_rs::internal::Replay;
use cutlass_rs::quant::{
    Blockwise, Groupwise, Mxfp4, Mxfp8, Nvfp4, Quantize, Quantized, Quantizer, Scaled,
};
use cutlass_rs_support::bench::ceilings::copy_rate;
use cutlass_rs_support::bench::harness::Harness;
use cutlass_rs_support::bench::noise::Noise;
use report::{Report, Row};

/// Rows and columns: long prefills of Llama-3-8B's hidden and intermediate activations.
const INPUTS: [[usize; 2]; 2] = [[128 * BAND, 4096], [64 * BAND, 14336]];

/// The largest number that calibration would find among the inputs.
const CALIBRATED: f32 = 6.0;
const E4M3_MAX: f32 = 448.0;
const E2M1_MAX: f32 = 6.0;

/// One way to call a quantizer.
struct Mode<F: Checked> {
    name: &'static str,
    /// How often it must read the input.
    reads: usize,
    choose: fn(Quantize<'_, bf16, F>) -> Quantize<'_, bf16, F>,
}

impl<F: Checked> Mode<F> {
    fn usual(name: &'static str) -> Self {
        Self { name, reads: 1, choose: |call| call }
    }
}

pub fn run(harness: &Harness) -> Result<Report> {
    let mut sweep = Sweep { harness, noise: Noise::new(&harness.stream, 1.0)?, rows: Vec::new() };
    let terabytes_per_second = copy_rate(&harness.stream)?;
    sweep.format::<Scaled<F8E4M3>>(&[
        Mode::usual("FP8 per token"),
        Mode { name: "FP8 per tensor, dynamic", reads: 2, choose: |call| call.per_tensor() },
        Mode {
            name: "FP8 per tensor, fixed",
            reads: 1,
            choose: |call| call.tensor_scale(CALIBRATED / E4M3_MAX),
        },
    ])?;
    sweep.format::<Scaled<i8>>(&[Mode::usual("int8 per token")])?;
    sweep.format::<Groupwise>(&[Mode::usual("FP8 groupwise")])?;
    sweep.format::<Blockwise>(&[Mode::usual("FP8 blockwise")])?;
    sweep.format::<Mxfp8>(&[Mode::usual("MXFP8")])?;
    sweep.format::<Mxfp4>(&[Mode::usual("MXFP4")])?;
    sweep.format::<Nvfp4>(&[
        Mode { reads: 2, ..Mode::usual("NVFP4, dynamic") },
        Mode {
            name: "NVFP4, fixed",
            reads: 1,
            choose: |call| call.tensor_scale(CALIBRATED / (E2M1_MAX * E4M3_MAX)),
        },
    ])?;
    let header = harness.header("quantizers", "bf16".into())?;
    Ok(Report { header, terabytes_per_second, rows: sweep.rows })
}

struct Sweep<'a> {
    harness: &'a Harness,
    noise: Noise<bf16>,
    rows: Vec<Row>,
}

impl Sweep<'_> {
    fn format<F: Checked>(&mut self, modes: &[Mode<F>]) -> Result<()> {
        let quantizer = Quantizer::builder::<bf16, F>()
            .dependent_launch(self.harness.method.dependent_launch)
            .build(self.harness.context())?;
        for mode in modes {
            eprintln!("{}", mode.name);
            for [rows, cols] in INPUTS {
                let row = self.measure(&quantizer, mode, rows, cols);
                self.rows.push(row.with_context(|| format!("{}, {rows}x{cols}", mode.name))?);
            }
        }
        Ok(())
    }

    fn measure<F: Checked>(
        &self,
        quantizer: &Quantizer<bf16, F>,
        mode: &Mode<F>,
        rows: usize,
        cols: usize,
    ) -> Result<Row> {
        let (harness, stream) = (self.harness, &self.harness.stream);
        let input_bytes = rows * cols * size_of::<bf16>();
        // With one copy, a pass that ran backwards would find its start in L2.
        let copies = harness.copies(input_bytes).max(2);
        let mut buffers = (0..copies)
            .map(|_| Ok((self.noise.buffer(rows * cols)?, Quantized::zeros(stream, rows, cols)?)))
            .collect::<Result<Vec<_>>>()?;
        let quantize = |(input, output): &mut (_, _)| {
            let input = MatRef::row_major(&*input, rows, cols)?;
            Ok((mode.choose)(quantizer.quantize(input, output)).launch(stream)?)
        };

        quantize(&mut buffers[0])?;
        let result = buffers[0].1.download(stream)?;
        check(&result, &self.noise)?;

        let mut launch = |call: usize| quantize(&mut buffers[call % copies]);
        let calls = harness.calls(copies, &mut launch)?;
        let [microseconds] = harness.times([&Replay::capture(stream, calls, launch)?])?;
        let output_bytes = size_of_val(result.values()) + size_of_val(result.scales());
        let Mode { name, reads, .. } = *mode;
        Ok(Row { name, rows, cols, microseconds, reads, input_bytes, output_bytes })
    }
}
