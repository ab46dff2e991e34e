//! A `Gemm` with no configuration.

use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use cudarc::driver::CudaSlice;
use cutlass_rs::config::{Arch, Scaling, Signature};
use cutlass_rs::half::bf16;
use cutlass_rs::internal::Replay;
use cutlass_rs::{
    Activation, Builder, Epilogue, Error, Gemm, LinearLayouts, MatMut, MatRef, Matmul, Operand,
    RowMajor, Shape, Tuning,
};
use cutlass_rs_support::samples;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use crate::harness::backend::Backend;
use crate::harness::check::check;
use crate::harness::erased::ErasedGemm;
use crate::harness::kernels;
use crate::harness::rig::Rig;
use crate::harness::trial::Trial;
use crate::oracle::problem::{Fusion, Problem, Source, Values};

pub fn trials(backend: Backend) -> Vec<Trial> {
    let mut trials = Vec::new();
    for line in kernels::AUTOMATIC {
        let (name, signature) =
            (format!("any_call::{}", line.replace(' ', "_")), samples::signature(line));
        trials
            .extend(backend.automatic_trial(&name, signature, move |rig| any_call(rig, signature)));
    }
    trials.extend(backend.automatic_trial(
        "a_fused_rows_bits_can_be_independent_of_m",
        samples::signature("bf16 bf16 rcr source"),
        a_fused_rows_bits_can_be_independent_of_m,
    ));
    for line in ["e4m3 bf16 rcr scaled", "e4m3 bf16 rcr blockwise"] {
        let (name, signature) =
            (format!("unpadded_rows::{}", line.replace(' ', "_")), samples::signature(line));
        let test = move |rig: &Rig| unpadded_rows(rig, signature);
        trials.extend(backend.automatic_trial(&name, signature, test));
    }
    trials
}

/// Those of how a call is made, whatever its type.
pub fn bf16_trials(backend: Backend) -> Vec<Trial> {
    let mut trials = Vec::new();
    let plain = kernels::automatic(backend.arch(), Gemm::<bf16>::SIGNATURE).unwrap_or_default();
    macro_rules! add {
        ($kind:ident, $obstacle:expr; $($test:ident),+) => {$(
            let name = concat!("automatic::", stringify!($test));
            let trial = backend.$kind(name, $obstacle, move || $test(&Rig::new(backend)?));
            trials.push(trial.running(plain.clone()));
        )+};
    }
    add!(trial, None;
        an_odd_output_keeps_the_fast_mainloop,
        inputs_are_not_read_before_the_previous_kernel_ends);
    let obstacle = backend.is_emulated().then_some("too slow under emulation");
    add!(trial, obstacle;
        the_same_call_gives_the_same_bits,
        a_rows_bits_can_be_independent_of_m,
        eight_threads_share_one_gemm,
        a_batch_may_be_longer_than_a_grid,
        a_view_beyond_its_allocation_is_refused,
        offsets_pass_32_bits);
    // Another test's allocations would count, and its waiting for the context would end a capture.
    add!(solo_trial, obstacle;
        memory_stays_flat,
        a_captured_chain_of_dependent_launches_is_right,
        a_tuning_is_saved_loaded_and_followed);
    trials
}

fn builder(rig: &Rig) -> Builder<Gemm<bf16>> {
    rig.backend.supply(Gemm::builder::<bf16>())
}

/// Shapes of every size, and operands of every alignment.
fn any_call(rig: &Rig, signature: Signature) -> Result<()> {
    let gemm = ErasedGemm::build(rig.backend, signature, None, &rig.context)?;
    let mut random = SmallRng::seed_from_u64(1);
    let (calls, largest) = match rig.backend.is_emulated() {
        true if signature.a.bits() <= 8 => (16, 8.0),
        true => (40, 8.0),
        false => (250, 10.5),
    };
    for call in 0..calls {
        let granule = [8, 8, 2, 1][call % 4];
        let mut extent = |granule: usize| {
            (2f64.powf(random.random_range(0.0..largest)) as usize).next_multiple_of(granule)
        };
        let (m, n, k) =
            (extent(1), extent(granule), if call % 25 == 0 { 0 } else { extent(granule) });
        let problem = Problem {
            packed: call % 3 != 0,
            skewed: [Operand::A, Operand::B, Operand::C, Operand::D].get(call % 11).copied(),
            source: [Source::Separate, Source::InPlace, Source::Ignored][call % 7 % 3],
            values: if call % 5 == 0 { Values::Normal } else { Values::Integers },
            fusion: if random.random() { Fusion::numbered(call) } else { Fusion::NONE },
            per_tensor: [random.random_ratio(1, 4), random.random_ratio(1, 4)],
            borrowed: random.random(),
            act_order: call % 6 == 1,
            any_bytes: !matches!(signature.scaling, Scaling::Nvfp4 | Scaling::Mx),
            ..Problem::new(Shape::new(m, n, k).batched(if call % 13 == 0 { 3 } else { 1 }))
        };
        check(&gemm, &rig.stream, &problem)?;
    }
    Ok(())
}

/// A real model's FP8 layer, whose K is no multiple of 16, as it lies in the checkpoint.
fn unpadded_rows(rig: &Rig, signature: Signature) -> Result<()> {
    let gemm = ErasedGemm::build(rig.backend, signature, None, &rig.context)?;
    [1, 40, 300].into_iter().try_for_each(|m| {
        let problem = Problem::new(Shape::new(m, 264, 2740));
        check(
            &gemm,
            &rig.stream,
            &Problem { packed: true, any_bytes: true, borrowed: true, ..problem },
        )
    })
}

fn an_odd_output_keeps_the_fast_mainloop(rig: &Rig) -> Result<()> {
    let gemm = builder(rig).build(&rig.context)?;
    for m in [1, 128, 1024] {
        let kernel = gemm.plan(Shape::new(m, 50257, 768))?.kernel;
        let config = kernel.config();
        ensure!(
            (m == 1 || kernel.arch() == rig.backend.arch())
                && config.direct_store
                && config.load_bytes == 16,
            "{kernel}"
        );
    }
    let (m, n) = if rig.backend.is_emulated() { (130, 257) } else { (300, 50257) };
    check(
        &ErasedGemm::new(gemm),
        &rig.stream,
        &Problem { packed: true, ..Problem::new(Shape::new(m, n, 64)) },
    )
}

/// The weights are prefetched early, and that must not show.
fn inputs_are_not_read_before_the_previous_kernel_ends(rig: &Rig) -> Result<()> {
    let gemm = builder(rig).build(&rig.context)?;
    let n = if rig.backend.is_emulated() { 256 } else { 4096 };
    for (m, k) in [(8, 256), (1024, 128), (40, 127)] {
        for late in 0..2 {
            let value = |input| f32::from(input != late);
            let mut inputs = [rig.upload(m * k, |_| value(0))?, rig.upload(n * k, |_| value(1))?];
            let mut y = rig.upload(m * n, |_| 0.0)?;
            rig.fill_late(&mut inputs[late], 1.0)?;
            linear(rig, &gemm, &inputs[0], &inputs[1], &mut y, Shape::new(m, n, k))?;
            rig.expect_all(&y, k as f32)?;
        }
    }
    Ok(())
}

fn linear(
    rig: &Rig,
    gemm: &Gemm<bf16>,
    x: &CudaSlice<bf16>,
    w: &CudaSlice<bf16>,
    y: &mut CudaSlice<bf16>,
    shape: Shape,
) -> Result<()> {
    Ok(describe(gemm, x, w, y, shape)?.launch(&rig.stream)?)
}

fn describe<'a, E: Epilogue>(
    gemm: &'a Gemm<bf16, bf16, LinearLayouts, E>,
    x: &'a CudaSlice<bf16>,
    w: &'a CudaSlice<bf16>,
    y: &'a mut CudaSlice<bf16>,
    Shape { m, n, k, .. }: Shape,
) -> Result<Matmul<'a, bf16, RowMajor, E>> {
    Ok(gemm.matmul(
        MatRef::row_major(x, m, k)?,
        MatRef::row_major(w, n, k)?.t(),
        MatMut::row_major(y, m, n)?,
    ))
}

fn the_same_call_gives_the_same_bits(rig: &Rig) -> Result<()> {
    let gemm = builder(rig).build(&rig.context)?;
    let (m, n, k) = (24, 512, 16384);
    let splits = gemm.plan(Shape::new(m, n, k))?.splits;
    ensure!(splits > 1 || rig.backend.arch() == Arch::Sm100, "this shape is meant to be split");
    let (x, w, mut y) = (rig.normal(m * k)?, rig.normal(n * k)?, rig.upload(m * n, |_| 0.0)?);
    let mut result =
        || linear(rig, &gemm, &x, &w, &mut y, Shape::new(m, n, k)).and_then(|()| rig.download(&y));
    let first = result()?;
    for _ in 0..50 {
        ensure!(result()? == first);
    }
    Ok(())
}

const MOST_ROWS: usize = 2100;

fn a_rows_bits_can_be_independent_of_m(rig: &Rig) -> Result<()> {
    let gemm = builder(rig).batch_invariant().build(&rig.context)?;
    rows_are_independent_of_m(rig, &gemm, |matmul, _, _| matmul.launch(&rig.stream))
}

fn a_fused_rows_bits_can_be_independent_of_m(rig: &Rig) -> Result<()> {
    let gemm = rig.automatic(Gemm::builder::<bf16>().with_source().batch_invariant())?;
    rows_are_independent_of_m(rig, &gemm, |matmul, c, bias| {
        // Neither factor is a power of two, so every step rounds.
        let activated = matmul.alpha(0.03).bias(bias).activation(Activation::Gelu);
        activated.source(c, 0.7).launch(&rig.stream)
    })
}

/// `launch` is offered a C and a bias.
fn rows_are_independent_of_m<E: Epilogue>(
    rig: &Rig,
    gemm: &Gemm<bf16, bf16, LinearLayouts, E>,
    launch: impl for<'a> Fn(
        Matmul<'a, bf16, RowMajor, E>,
        MatRef<'a, bf16>,
        &'a CudaSlice<bf16>,
    ) -> cutlass_rs::Result<()>,
) -> Result<()> {
    for (n, k) in [(2048, 4096), (1001, 1024), (512, 1027)] {
        let (x, w) = (rig.normal(MOST_ROWS * k)?, rig.normal(n * k)?);
        let (c, bias) = (rig.normal(MOST_ROWS * n)?, rig.normal(n)?);
        let first_rows = |m: usize| {
            let mut y = rig.upload(m * n, |_| f32::NAN)?;
            let matmul = describe(gemm, &x, &w, &mut y, Shape::new(m, n, k))?;
            launch(matmul, MatRef::row_major(&c, m, n)?, &bias)?;
            rig.download(&y)
        };
        let all_rows = first_rows(MOST_ROWS)?;
        for m in [1, 7, 16, 33, 64, 100, 129, 256, 500, 1024] {
            ensure!(first_rows(m)? == all_rows[..m * n], "{}", gemm.plan(Shape::new(m, n, k))?);
        }
    }
    Ok(())
}

fn a_captured_chain_of_dependent_launches_is_right(rig: &Rig) -> Result<()> {
    let (gemm, side) = (builder(rig).build(&rig.context)?, 2048);
    // Each product rotates the rows by one place, so a stale or early read shows in the end.
    let rotation =
        rig.upload(side * side, |index| f32::from((index / side + 1) % side == index % side))?;
    let start = |index: usize| (index % 251) as f32;
    for m in [3, 64, 200, 1024] {
        let mut buffers = [rig.upload(m * side, start)?, rig.upload(m * side, |_| f32::NAN)?];
        let chain = Replay::capture(&rig.stream, 200, |_| {
            let [from, to] = &mut buffers;
            linear(rig, &gemm, from, &rotation, to, Shape::new(m, side, side))?;
            buffers.reverse();
            anyhow::Ok(())
        })?;
        chain.launch()?;
        let expected = (0..m * side).map(|index| start(index / side * side + (index + 200) % side));
        ensure!(rig.download(&buffers[0])?.into_iter().eq(expected), "wrong at M = {m}");
    }
    Ok(())
}

fn a_batch_may_be_longer_than_a_grid(rig: &Rig) -> Result<()> {
    let gemm = ErasedGemm::new(builder(rig).build(&rig.context)?);
    [8, 3].into_iter().try_for_each(|side| {
        let shape = Shape::new(2, side, side).batched(70_000);
        check(&gemm, &rig.stream, &Problem { packed: true, ..Problem::new(shape) })
    })
}

/// The second rows of X and Y lie over 2³¹ elements from their first.
fn offsets_pass_32_bits(rig: &Rig) -> Result<()> {
    let (gemm, n, k) = (builder(rig).build(&rig.context)?, 64, 64);
    let w = rig.upload(n * k, |_| 1.0)?;
    // An even stride goes to the decode kernel, and an odd one to the streaming kernel.
    for ld in [(1 << 31) + 8, (1 << 31) + 1] {
        let (mut x, mut y) =
            (rig.stream.alloc_zeros::<bf16>(ld + k)?, rig.stream.alloc_zeros::<bf16>(ld + n)?);
        rig.stream.memcpy_htod(&vec![bf16::ONE; k], &mut x.slice_mut(ld..))?;
        let (a, d) = (
            MatRef::row_major_strided(&x, 2, k, ld)?,
            MatMut::row_major_strided(&mut y, 2, n, ld)?,
        );
        gemm.matmul(a, MatRef::row_major(&w, n, k)?.t(), d).launch(&rig.stream)?;
        ensure!(rig.stream.clone_dtoh(&y.slice(ld..))? == vec![bf16::from_f32(k as f32); n]);
        ensure!(rig.stream.clone_dtoh(&y.slice(..n))? == vec![bf16::ZERO; n]);
    }
    Ok(())
}

fn eight_threads_share_one_gemm(rig: &Rig) -> Result<()> {
    let gemm = ErasedGemm::new(builder(rig).build(&rig.context)?);
    let work = |thread: usize| -> Result<()> {
        let stream = rig.context.new_stream()?;
        let shape =
            |call: usize| Shape::new(1 + (thread * 37 + call * 53) % 300, 520, 256 + 64 * thread);
        (0..20).try_for_each(|call| check(&gemm, &stream, &Problem::new(shape(call))))
    };
    thread::scope(|scope| {
        let threads: Vec<_> = (0..8).map(|thread| scope.spawn(move || work(thread))).collect();
        threads.into_iter().try_for_each(|thread| thread.join().expect("no thread panics"))
    })
}

/// In a release build, `alloc_zeros((1 << 63) + 8)` gives such a slice.
fn a_view_beyond_its_allocation_is_refused(rig: &Rig) -> Result<()> {
    let (gemm, n) = (builder(rig).build(&rig.context)?, 4096);
    let address = rig.stream.alloc_zeros::<u8>(16)?.leak();
    // SAFETY: the allocation is live, and the length is what is being tested.
    let huge = unsafe { rig.stream.upgrade_device_ptr::<bf16>(address, (1 << 63) + 8) };
    let (input, mut output) = (huge.slice(..n * n), rig.stream.alloc_zeros::<bf16>(n * n)?);
    let (x, y) = (MatRef::row_major(&input, n, n)?, MatMut::row_major(&mut output, n, n)?);
    let outcome = gemm.matmul(x, x.t(), y).launch(&rig.stream);
    ensure!(matches!(outcome, Err(Error::NotAllocated { has: 16, .. })), "{outcome:?}");
    Ok(())
}

fn memory_stays_flat(rig: &Rig) -> Result<()> {
    let (gemm, most) = (builder(rig).build(&rig.context)?, 600);
    let (input, mut output) = (rig.normal(most * most)?, rig.upload(most * most, |_| 0.0)?);
    let mut random = SmallRng::seed_from_u64(2);
    let mut usage_after = |calls: usize| -> Result<(usize, usize)> {
        for call in 0..calls {
            let [m, n, k] = std::array::from_fn(|_| {
                random.random_range(1..=most).next_multiple_of([8, 8, 1][call % 3])
            });
            linear(rig, &gemm, &input, &input, &mut output, Shape::new(m, n, k))?;
        }
        rig.stream.synchronize()?;
        let status = fs::read_to_string("/proc/self/status")?;
        let resident_kib = status
            .split_once("VmRSS:")
            .and_then(|(_, rest)| rest.split_whitespace().next()?.parse().ok());
        Ok((resident_kib.context("no VmRSS")?, rig.context.mem_get_info()?.0))
    };
    // The driver grows its queues during the first calls.
    let (warm, after) = (usage_after(10_000)?, usage_after(100_000)?);
    ensure!(after.0 < warm.0 + 1024, "the process grew from {} to {} KiB", warm.0, after.0);
    ensure!(after.1 >= warm.1, "free device memory fell from {} to {} bytes", warm.1, after.1);
    Ok(())
}

fn a_tuning_is_saved_loaded_and_followed(rig: &Rig) -> Result<()> {
    let gemm = builder(rig).build(&rig.context)?;
    let shapes =
        [Shape::new(16, 1024, 2048), Shape::new(1500, 2048, 264), Shape::new(5, 77, 33).batched(2)];
    let mut reports = Vec::new();
    let tuning = gemm
        .tune(&shapes, |progress| reports.push((progress.shape, progress.done, progress.total)))?;
    ensure!(reports == [(shapes[0], 1, 3), (shapes[1], 2, 3), (shapes[2], 3, 3)], "{reports:?}");

    let folder = tempfile::tempdir()?;
    tuning.save(folder.path().join("tuning.json"))?;
    let loaded = Tuning::load(folder.path().join("tuning.json"))?;
    ensure!(loaded == tuning);
    let tuned = gemm.with_tuning(&loaded)?;
    ensure!(!tuned.plan(Shape::new(17, 1024, 2048))?.tuned && !gemm.plan(shapes[0])?.tuned);
    for shape in shapes {
        ensure!(tuned.plan(shape)?.tuned);
        // A skewed call cannot follow the plan, and must still be right.
        for skewed in [None, Some(Operand::B)] {
            check(
                &ErasedGemm::new(tuned.clone()),
                &rig.stream,
                &Problem { packed: true, skewed, ..Problem::new(shape) },
            )?;
        }
    }
    Ok(())
}
