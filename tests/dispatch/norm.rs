//! What a norm refuses.

use cutlass_rs::half::bf16;
use cutlass_rs::quant::{Groupwise, Quantized};
use cutlass_rs::{MatMut, MatRef, Result, RmsNorm};

use crate::recorder::{assert_refused, buffer, context, journal, vector};

const INPUT: u64 = 1 << 50;
const OUTPUT: u64 = 2 << 50;
const SUM: u64 = 3 << 50;

/// The input has 3 rows of `columns`. It returns the number of launches.
fn launch(columns: usize, weights: usize, epsilon: f32, sum: (u64, usize)) -> Result<usize> {
    let gpu = context(90);
    let norm = RmsNorm::builder::<bf16>().quantizing::<Groupwise>().build(&gpu)?;
    let (input, weight, mut sums) =
        (buffer(&gpu, INPUT), vector(&gpu, INPUT, weights), buffer(&gpu, sum.0));
    let mut output = Quantized::new_in(buffer(&gpu, OUTPUT), 3, columns)?;
    journal();
    norm.quantize(MatRef::row_major(&input, 3, columns)?, &weight, epsilon, &mut output)
        .accumulate(MatMut::row_major(&mut sums, sum.1, columns)?)
        .launch(&gpu.default_stream())?;
    Ok(journal().iter().filter(|line| line.starts_with("launch")).count())
}

#[test]
fn a_sum_a_norm_and_a_quantizer_are_one_launch() -> Result<()> {
    for columns in [8, 4096, 4104, 16384] {
        assert_eq!(launch(columns, columns, 0.0, (SUM, 3))?, 1);
    }
    Ok(())
}

#[test]
fn a_bad_norm_names_its_fault() {
    let sum = (SUM, 3);
    for (outcome, message) in [
        (
            launch(16392, 16392, 0.0, sum),
            "the input has 16392 columns, and this kernel takes at most 16384",
        ),
        (launch(64, 63, 0.0, sum), "the norm's weight has 63 elements, and needs 64"),
        (launch(64, 64, -1.0, sum), "the epsilon must be finite and not negative, and is -1"),
        (launch(64, 64, 0.0, (SUM, 2)), "the sum has 2 rows, and needs 3"),
        (launch(64, 64, 0.0, (INPUT + 16, 3)), "the sum overlaps the input in memory"),
        (launch(64, 64, 0.0, (OUTPUT, 3)), "the quantized matrix overlaps the sum in memory"),
        (
            launch(60, 60, 0.0, sum),
            "the input's leading dimension is 120 bytes, and this kernel needs a multiple of 16 bytes",
        ),
    ] {
        assert_refused(outcome, message);
    }
}
