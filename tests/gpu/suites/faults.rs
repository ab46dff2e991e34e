//! The kinds of fault that other CUTLASS bindings have shipped, and that need a GPU to show.
//! `sweep` covers K = 0 and NaN in an unread C for every kernel, and `tests/dispatch` the refusals.

use std::sync::Barrier;
use std::{ptr, thread};

use anyhow::{Context, Result, ensure};
use cudarc::driver::{CudaSlice, sys};
use cutlass_rs::config::{Arch, KernelSpec};
use cutlass_rs::half::bf16;
use cutlass_rs::{
    Error, Gemm, LinearLayouts, MatMut, MatRef, Operand, Shape, Split, Traversal, WithSource,
};
use cutlass_rs_support::samples;

use crate::harness::backend::Backend;
use crate::harness::check::check;
use crate::harness::erased::ErasedGemm;
use crate::harness::kernels;
use crate::harness::rig::Rig;
use crate::harness::trial::Trial;
use crate::oracle::problem::Problem;

pub fn trials(backend: Backend) -> Vec<Trial> {
    macro_rules! named {
        ($($test:ident),+ $(,)?) => {
            vec![$(backend.trial(concat!("fault::", stringify!($test)), None, move || $test(&Rig::new(backend)?))),+]
        };
    }
    let mut trials = named![
        a_window_is_all_that_is_touched,
        a_refusal_leaves_d_and_the_context_intact,
        empty_outputs_write_nothing,
        dependent_launches_give_the_same_bits,
        nothing_is_read_before_the_previous_kernel_ends,
        offsets_pass_32_bits,
        the_callers_stream_is_used,
        two_threads_split_k_at_once,
        a_stale_error_is_left_for_its_owner,
    ];
    // Another test's waiting for the context would end the capture.
    trials.push(backend.solo_trial(
        "fault::a_graph_replays_after_its_gemm_is_dropped",
        None,
        move || a_graph_replays_after_its_gemm_is_dropped(&Rig::new(backend)?),
    ));
    let specs = [false, true].map(|stream_k| spec(backend, stream_k));
    let mut trials = Vec::from_iter(trials.into_iter().map(|trial| trial.running(specs)));

    let usual = kernels::built_in(backend.arch())[0];
    let is_missing = backend.is_available() && !kernels::is_built_in(&usual, backend.target());
    let twice = backend.trial(
        "fault::a_kernel_can_be_built_in_and_loaded",
        is_missing.then_some("it is not built in"),
        move || a_kernel_can_be_built_in_and_loaded(&Rig::new(backend)?, usual),
    );
    trials.push(twice.running([usual]));
    trials
}

type SourceGemm = Gemm<bf16, bf16, LinearLayouts, WithSource>;

fn spec(backend: Backend, stream_k: bool) -> KernelSpec {
    let config = match (backend.arch(), stream_k) {
        (Arch::Sm90, false) => "sm90_pingpong_128x128x64_c2x1",
        (Arch::Sm90, true) => "sm90_cooperative_128x128x64_c1x1_streamk",
        (_, false) => "sm100_2sm_256x128x64_c2x1",
        (_, true) => "sm100_1sm_128x64x64_c1x1_streamk",
    };
    samples::kernel(&format!("{config} bf16 bf16 rcr source"))
}

impl Rig {
    fn gemm(&self, stream_k: bool) -> Result<SourceGemm> {
        let builder =
            self.backend.configure(Gemm::builder::<bf16>(), &spec(self.backend, stream_k));
        Ok(builder.with_source().build(&self.context)?)
    }
}

const SIDE: usize = 128;

fn square(buffer: &CudaSlice<bf16>) -> cutlass_rs::Result<MatRef<'_, bf16>> {
    MatRef::row_major(buffer, SIDE, SIDE)
}

fn square_mut(buffer: &mut CudaSlice<bf16>) -> cutlass_rs::Result<MatMut<'_, bf16>> {
    MatMut::row_major(buffer, SIDE, SIDE)
}

/// -1, 0 or 1, with no short period.
fn pattern(index: usize) -> f32 {
    (index.wrapping_mul(2_654_435_761) >> 13) as f32 % 3.0 - 1.0
}

fn a_window_is_all_that_is_touched(rig: &Rig) -> Result<()> {
    let whole = |buffer| MatRef::row_major(buffer, 256, 256);
    let input = rig.upload(256 * 256, |index| pattern(index % 4099))?;
    let mut output = rig.upload(256 * 256, |_| 1000.0)?;
    let (a, w, c) = (
        whole(&input)?.submatrix(3..99, 8..88)?,
        whole(&input)?.submatrix(100..180, 96..176)?,
        whole(&input)?.submatrix(150..246, 16..96)?,
    );
    let d = MatMut::row_major(&mut output, 256, 256)?.submatrix(40..136, 64..144)?;
    rig.gemm(false)?.matmul(a, w.t(), d).source(c, 1.0).launch(&rig.stream)?;

    let at = |row: usize, col: usize| pattern((row * 256 + col) % 4099);
    for (index, got) in rig.download(&output)?.into_iter().enumerate() {
        let expected = match (index / 256, index % 256) {
            (row @ 40..136, col @ 64..144) => {
                let (i, j) = (row - 40, col - 64);
                (0..80).map(|k| at(3 + i, 8 + k) * at(100 + j, 96 + k)).sum::<f32>()
                    + at(150 + i, 16 + j)
            }
            _ => 1000.0,
        };
        ensure!(got == expected, "element {index} is {got}, not {expected}");
    }
    Ok(())
}

fn a_refusal_leaves_d_and_the_context_intact(rig: &Rig) -> Result<()> {
    let (gemm, ones, mut d) = (
        rig.gemm(false)?,
        rig.upload(SIDE * SIDE + 1, |_| 1.0)?,
        rig.upload(SIDE * SIDE, |_| 7.0)?,
    );
    let shifted = ones.slice(1..);
    let misaligned = MatRef::row_major(&shifted, SIDE, SIDE)?;
    let refusal =
        gemm.matmul(misaligned, square(&ones)?.t(), square_mut(&mut d)?).launch(&rig.stream);
    ensure!(
        matches!(refusal, Err(Error::Misaligned { operand: Operand::A, needs: 16, .. })),
        "{refusal:?}"
    );
    rig.expect_all(&d, 7.0)?;
    gemm.matmul(square(&ones)?, square(&ones)?.t(), square_mut(&mut d)?).launch(&rig.stream)?;
    rig.expect_all(&d, SIDE as f32)
}

fn empty_outputs_write_nothing(rig: &Rig) -> Result<()> {
    let gemm = ErasedGemm::new(rig.gemm(false)?);
    let shapes = [Shape::new(0, 64, 64), Shape::new(64, 0, 64), Shape::new(64, 64, 64).batched(0)];
    shapes.into_iter().try_for_each(|shape| check(&gemm, &rig.stream, &Problem::new(shape)))
}

fn dependent_launches_give_the_same_bits(rig: &Rig) -> Result<()> {
    // Each product rotates the rows by one place, so a stale or early read shows in the end.
    let rotation =
        rig.upload(SIDE * SIDE, |index| f32::from((index / SIDE + 1) % SIDE == index % SIDE))?;
    let start = |index: usize| (index % 251) as f32;
    for dependent in [false, true] {
        let builder = rig.backend.configure(Gemm::builder::<bf16>(), &spec(rig.backend, false));
        let gemm = builder.with_source().dependent_launch(dependent).build(&rig.context)?;
        let (mut from, mut to) =
            (rig.upload(SIDE * SIDE, start)?, rig.upload(SIDE * SIDE, |_| f32::NAN)?);
        for _ in 0..200 {
            gemm.matmul(square(&from)?, square(&rotation)?.t(), square_mut(&mut to)?)
                .launch(&rig.stream)?;
            (from, to) = (to, from);
        }
        let expected =
            (0..SIDE * SIDE).map(|index| start(index / SIDE * SIDE + (index + 200) % SIDE));
        ensure!(
            rig.download(&from)?.into_iter().eq(expected),
            "wrong with dependent launch = {dependent}"
        );
    }
    Ok(())
}

fn nothing_is_read_before_the_previous_kernel_ends(rig: &Rig) -> Result<()> {
    let gemm = rig.gemm(false)?;
    let (mut input, mut d) = (rig.upload(SIDE * SIDE, |_| 0.0)?, rig.upload(SIDE * SIDE, |_| 0.0)?);
    rig.fill_late(&mut input, 1.0)?;
    let matmul = gemm.matmul(square(&input)?, square(&input)?.t(), square_mut(&mut d)?);
    matmul.source(square(&input)?, 3.0).launch(&rig.stream)?;
    rig.expect_all(&d, SIDE as f32 + 3.0)
}

fn offsets_pass_32_bits(rig: &Rig) -> Result<()> {
    // The last rows start beyond element 2^31.
    let (rows, ld, k) = (136, 1 << 24, 64);
    let [mut a, mut d] =
        [rig.stream.alloc_zeros::<bf16>(rows * ld)?, rig.stream.alloc_zeros(rows * ld)?];
    let last = (rows - 1) * ld;
    rig.stream.memcpy_htod(&vec![bf16::ONE; k], &mut a.slice_mut(last..last + k))?;
    let input = MatRef::row_major_strided(&a, rows, k, ld)?;
    let output = MatMut::row_major_strided(&mut d, rows, rows, ld)?;
    rig.gemm(false)?.matmul(input, input.t(), output).launch(&rig.stream)?;
    let row = rig.download(&rig.stream.clone_dtod(&d.slice(last..last + rows))?)?;
    ensure!(
        row[..rows - 1].iter().all(|&value| value == 0.0) && row[rows - 1] == k as f32,
        "{row:?}"
    );
    Ok(())
}

fn the_callers_stream_is_used(rig: &Rig) -> Result<()> {
    // The stream does not synchronize with the default one, and this kernel has no dependent launch.
    let builder = rig.backend.configure(Gemm::builder::<bf16>(), &spec(rig.backend, false));
    let gemm = builder.with_source().dependent_launch(false).build(&rig.context)?;
    let (mut input, mut d) = (rig.upload(SIDE * SIDE, |_| 0.0)?, rig.upload(SIDE * SIDE, |_| 0.0)?);
    rig.fill_late(&mut input, 1.0)?;
    gemm.matmul(square(&input)?, square(&input)?.t(), square_mut(&mut d)?).launch(&rig.stream)?;
    rig.expect_all(&d, SIDE as f32)
}

fn two_threads_split_k_at_once(rig: &Rig) -> Result<()> {
    let shared = rig.gemm(true)?;
    let together = Barrier::new(2);
    let work = |m: usize| -> Result<()> {
        together.wait();
        // An emulated image has one tensor memory, so it cannot run twice at once.
        let gemm = ErasedGemm::new(if rig.backend.is_emulated() {
            rig.gemm(true)?
        } else {
            shared.clone()
        });
        let traversal = Traversal::AUTO.split(Split::StreamK);
        let problem = Problem { traversal, ..Problem::new(Shape::new(m, 136, 2048)) };
        (0..5).try_for_each(|_| check(&gemm, &rig.context.per_thread_stream(), &problem))
    };
    thread::scope(|scope| {
        let other = scope.spawn(|| work(100));
        work(200).and(other.join().expect("the other thread does not panic"))
    })
}

fn a_kernel_can_be_built_in_and_loaded(rig: &Rig, spec: KernelSpec) -> Result<()> {
    let folder = tempfile::tempdir()?;
    cutlass_rs::precompile(&[spec], rig.backend.target(), &folder)?;
    let built_in = rig.backend.configure(Gemm::builder::<bf16>(), &spec);
    let loaded = built_in.clone().precompiled(folder.path());
    let gemms = [built_in.build(&rig.context)?, loaded.build(&rig.context)?].map(ErasedGemm::new);
    let problem = Problem::new(Shape::new(200, 136, 72));
    gemms.iter().chain(&gemms).try_for_each(|gemm| check(gemm, &rig.stream, &problem))
}

fn a_stale_error_is_left_for_its_owner(rig: &Rig) -> Result<()> {
    let (gemm, ones, mut d) =
        (rig.gemm(false)?, rig.upload(SIDE * SIDE, |_| 1.0)?, rig.upload(SIDE * SIDE, |_| 0.0)?);
    // SAFETY: a null result pointer is refused before anything is allocated.
    let failure = unsafe { sys::cuMemAlloc_v2(ptr::null_mut(), 1) }.result();
    ensure!(failure.is_err());
    rig.context.record_err(failure);
    gemm.matmul(square(&ones)?, square(&ones)?.t(), square_mut(&mut d)?).launch(&rig.stream)?;
    ensure!(rig.context.check_err() == failure);
    rig.expect_all(&d, SIDE as f32)
}

fn a_graph_replays_after_its_gemm_is_dropped(rig: &Rig) -> Result<()> {
    let (k, traversal) = (512, Traversal::AUTO.split(Split::Ways(4)));
    let gemm = rig.gemm(true)?;
    let (ones, mut d) = (rig.upload(SIDE * k, |_| 1.0)?, rig.upload(SIDE * SIDE, |_| 0.0)?);
    let mut workspace = rig
        .stream
        .alloc_zeros::<u8>(gemm.workspace_bytes(Shape::new(SIDE, SIDE, k), traversal)?)?;

    rig.stream.begin_capture(sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)?;
    let x = MatRef::row_major(&ones, SIDE, k)?;
    let matmul = gemm.matmul(x, x.t(), square_mut(&mut d)?).accumulate(1.0);
    matmul.traversal(traversal).workspace(&mut workspace).launch(&rig.stream)?;
    let flags = sys::CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH;
    let graph = rig.stream.end_capture(flags)?.context("nothing was captured")?;
    drop(gemm);

    (0..3).try_for_each(|_| graph.launch())?;
    rig.expect_all(&d, 3.0 * k as f32)
}
