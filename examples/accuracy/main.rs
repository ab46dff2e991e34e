//! Prints each type's error against `f64` as K grows, beside cuBLASLt's.

mod dense;
mod lab;
mod quantized;
mod sample;

use anyhow::Result;
use cutlass_rs::config::Signature;
use cutlass_rs::float8::F8E4M3;
use cutlass_rs::half::{bf16, f16};
use cutlass_rs::quant::{Blockwise, Mxfp4, Mxfp8, Nvfp4, Scaled};
use cutlass_rs::{Error, FastAccumulation, Gemm, Inputs, Tf32};
use dense::Dense;
use lab::Lab;
use quantized::Compared;
use sample::{Errors, M, N, Row};

/// One type, and how to measure it at each K.
struct Case {
    name: &'static str,
    signature: Signature,
    measure: fn(&Lab) -> Result<Vec<Row>>,
}

impl Case {
    const fn dense<I: Dense>(name: &'static str) -> Self {
        Self { name, signature: Gemm::<I, f32>::SIGNATURE, measure: dense::measure::<I> }
    }

    const fn quantized<I: Inputs<A: Compared, B: Compared>>(name: &'static str) -> Self {
        Self { name, signature: Gemm::<I, f32>::SIGNATURE, measure: quantized::measure::<I> }
    }
}

const CASES: &[Case] = &[
    Case::dense::<bf16>("bf16"),
    Case::dense::<f16>("f16"),
    Case::dense::<Tf32>("tf32"),
    Case::quantized::<Scaled<F8E4M3>>("FP8 per token"),
    Case::quantized::<FastAccumulation<Scaled<F8E4M3>>>("FP8 per token, fast accumulation"),
    Case::quantized::<Blockwise>("FP8 blockwise"),
    Case::quantized::<Scaled<i8>>("int8 per token"),
    Case::quantized::<Mxfp8>("MXFP8"),
    Case::quantized::<Mxfp4>("MXFP4"),
    Case::quantized::<Nvfp4>("NVFP4"),
];

fn main() -> Result<()> {
    if cutlass_rs::gpu_count() == 0 {
        println!("No GPU was found, so nothing was measured.");
        return Ok(());
    }
    eprintln!("Loading the kernels. The first run compiles them, which takes minutes.");
    let lab = Lab::new(CASES.iter().map(|case| case.signature))?;
    println!(
        "{}, cuBLASLt {}. Relative RMS errors of {M}x{N}xK products of normal numbers, stored as f32.\n\
         Accumulation is against f64 on the rounded or quantized values, and total against f64 on the\n\
         original numbers. Each type uses the one kernel that is named, if any is, to keep compiling\n\
         short. cuBLASLt uses its first algorithm, which may split K and so shorten its sums.",
        lab.context().name()?,
        lab.library.version()
    );
    for Case { name, signature, measure } in CASES {
        match measure(&lab) {
            Ok(rows) => {
                let config = lab.config(*signature).map(|config| format!(", {config}"));
                println!("\n{name}{}", config.unwrap_or_default());
                print_table(&rows);
            }
            Err(error) if matches!(error.downcast_ref(), Some(Error::UnsupportedTypes { .. })) => {
                println!("\n{name} is skipped: {error}");
            }
            Err(error) => return Err(error.context(name)),
        }
    }
    Ok(())
}

fn print_table(rows: &[Row]) {
    println!("      K  accumulation  cuBLASLt's       total  cuBLASLt's");
    for Row { k, ours, cublaslt } in rows {
        let theirs = |error: fn(&Errors) -> f64| {
            cublaslt.as_ref().map_or("-".into(), |errors| format!("{:.2e}", error(errors)))
        };
        println!(
            "{k:7} {:13.2e} {:>11} {:11.2e} {:>11}",
            ours.accumulation,
            theirs(|errors| errors.accumulation),
            ours.total,
            theirs(|errors| errors.total)
        );
    }
    if let Some(reason) = rows.iter().find_map(|row| row.cublaslt.as_ref().err()) {
        println!("No figure for cuBLASLt: {reason:#}");
    }
}
