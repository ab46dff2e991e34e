//! Runs one problem, and compares every element with a product computed here in `f64`.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use cudarc::driver::CudaStream;
use cutlass_rs::config::DataType;
use cutlass_rs::{Operand, Shape, Traversal};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use rand_distr::StandardNormal;

use crate::erased::{Call, DeviceMatrix, ErasedGemm};
use crate::host_matrix::{GUARD, HostMatrix, POISON, Placement};

/// Where C comes from, if the kernel has one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Source {
    Separate,
    InPlace,
    /// All NaN, with a beta of zero.
    Ignored,
}

#[derive(Clone, Copy, Debug)]
pub struct Problem {
    pub shape: Shape,
    /// Elements added to every leading dimension and batch stride.
    pub padding: usize,
    /// Whether lines keep their exact length. Otherwise they are rounded up to 8 elements.
    pub packed: bool,
    /// The operand that starts one element past an aligned address.
    pub skewed: Option<Operand>,
    /// The input that is one matrix for the whole batch.
    pub broadcast: Option<Operand>,
    pub source: Source,
    pub traversal: Traversal,
    /// Normally distributed inputs, with a bound on the error. Otherwise small integers, with none.
    pub real_values: bool,
}

impl Problem {
    pub fn new(shape: Shape) -> Self {
        Self {
            shape,
            padding: 0,
            packed: false,
            skewed: None,
            broadcast: None,
            source: Source::Separate,
            traversal: Traversal::AUTO,
            real_values: false,
        }
    }
}

// Powers of two, so that integer problems stay exact.
const ALPHA: f32 = 0.5;
const BETA: f32 = -2.0;

pub fn check(gemm: &ErasedGemm, stream: &Arc<CudaStream>, problem: &Problem) -> Result<()> {
    run(gemm, stream, problem).with_context(|| format!("{problem:?}"))
}

fn run(gemm: &ErasedGemm, stream: &Arc<CudaStream>, problem: &Problem) -> Result<()> {
    let (types, Shape { m, n, k, batch, .. }) = (gemm.signature(), problem.shape);
    let mut random = SmallRng::seed_from_u64((m * 31 + n * 17 + k) as u64);
    let mut value = || match problem.real_values {
        true => random.sample(StandardNormal),
        false => f64::from(random.random_range(-3..=3)),
    };
    let place = |operand, order, rows, cols, padding| {
        let batch = if problem.broadcast == Some(operand) { 1 } else { batch };
        let placement =
            Placement::new(order, [rows, cols, batch], if problem.packed { 1 } else { 8 }, padding);
        Placement {
            offset: placement.offset + usize::from(problem.skewed == Some(operand)),
            ..placement
        }
    };
    let a = HostMatrix::filled(
        types.a,
        place(Operand::A, types.a_order, m, k, problem.padding),
        &mut value,
    );
    let b = HostMatrix::filled(
        types.b,
        place(Operand::B, types.b_order, k, n, problem.padding),
        &mut value,
    );
    let d_placement = place(Operand::D, types.d_order, m, n, problem.padding);
    // Another padding than D's, so that one's strides cannot pass for the other's.
    let c_placement = place(Operand::C, types.d_order, m, n, 2 * problem.padding);
    let (c, beta) = match problem.source {
        Source::Separate if types.source => (HostMatrix::filled(types.d, c_placement, value), BETA),
        Source::InPlace if types.source => (HostMatrix::filled(types.d, d_placement, value), BETA),
        _ => (HostMatrix::poisoned(types.d, c_placement), 0.0),
    };
    let in_place = types.source && problem.source == Source::InPlace;
    let mut d = if in_place { c.clone() } else { HostMatrix::poisoned(types.d, d_placement) };

    let upload = |matrix: &HostMatrix| -> Result<_> {
        Ok(DeviceMatrix { bytes: stream.clone_htod(&matrix.bytes)?, placement: matrix.placement })
    };
    let (device_a, device_b, device_c, mut device_d) =
        (upload(&a)?, upload(&b)?, upload(&c)?, upload(&d)?);
    let workspace_bytes = gemm.workspace_bytes(problem.shape, problem.traversal)?;
    let mut workspace = stream.clone_htod(&vec![POISON; workspace_bytes + 2 * GUARD])?;
    let call = Call {
        a: &device_a,
        b: &device_b,
        c: (!in_place).then_some(&device_c),
        d: &mut device_d,
        alpha: ALPHA,
        beta,
        traversal: problem.traversal,
        workspace: workspace.slice_mut(GUARD..GUARD + workspace_bytes),
    };
    gemm.launch(call, stream)?;
    d.bytes = stream.clone_dtoh(&device_d.bytes)?;
    let workspace = stream.clone_dtoh(&workspace)?;
    stream.synchronize()?;

    compare(problem, [&a, &b, &c, &d], beta.into())?;
    let trespasses = d.trespasses();
    ensure!(trespasses == 0, "{trespasses} bytes around D were written");
    let mut around_workspace =
        workspace[..GUARD].iter().chain(&workspace[GUARD + workspace_bytes..]);
    ensure!(
        around_workspace.all(|&byte| byte == POISON),
        "bytes around the workspace were written"
    );
    Ok(())
}

fn compare(problem: &Problem, [a, b, c, d]: [&HostMatrix; 4], beta: f64) -> Result<()> {
    let Shape { m, n, k, batch, .. } = problem.shape;
    // Each addition may truncate to f32, and tf32 rounds both factors first.
    let input_rounding = if a.data_type == DataType::Tf32 { 2.0 * 2f64.powi(-11) } else { 0.0 };
    // In f64 the reference rounds as much as the kernel does.
    let addition = 2f64.powi(if a.data_type == DataType::F64 { -51 } else { -23 });
    let relative_to_magnitude = (k + 2) as f64 * addition + input_rounding;

    let (mut wrong, mut first) = (0, None);
    for matrix in 0..batch {
        let b_rows: Vec<Vec<f64>> =
            (0..k).map(|row| (0..n).map(|col| b.get([matrix, row, col])).collect()).collect();
        for row in 0..m {
            let (mut sums, mut magnitudes) = (vec![0.0; n], vec![0.0; n]);
            for (inner, b_row) in b_rows.iter().enumerate() {
                let factor = f64::from(ALPHA) * a.get([matrix, row, inner]);
                sums.iter_mut().zip(b_row).for_each(|(sum, b)| *sum += factor * b);
                if problem.real_values {
                    magnitudes
                        .iter_mut()
                        .zip(b_row)
                        .for_each(|(sum, b)| *sum += (factor * b).abs());
                }
            }
            for col in 0..n {
                let position = [matrix, row, col];
                let addend = if beta == 0.0 { 0.0 } else { beta * c.get(position) };
                let exact = sums[col] + addend;
                let slack = if problem.real_values {
                    relative_to_magnitude * (magnitudes[col] + addend.abs())
                } else {
                    0.0
                };
                let got = d.get(position);
                if !(d.rounded(exact - slack)..=d.rounded(exact + slack)).contains(&got) {
                    wrong += 1;
                    first.get_or_insert((position, got, exact));
                }
            }
        }
    }
    ensure!(
        wrong == 0,
        "{wrong} of {} elements of D are wrong; (position, got, exact): {first:?}",
        m * n * batch
    );
    Ok(())
}
