//! What the host cannot check: offsets that are bad, late or changing, and very large stacks.

use anyhow::{Context, Result, ensure};
use cudarc::driver::CudaSlice;
use cutlass_rs::half::bf16;
use cutlass_rs::internal::Replay;
use cutlass_rs::{Error, Gemm, GroupedGemm, MatMut, MatRef, OffsetReport, Shape};

use super::BF16;
use crate::harness::backend::Backend;
use crate::harness::rig::Rig;
use crate::harness::trial::Trial;

pub fn trials(backend: Backend) -> Vec<Trial> {
    macro_rules! named {
        ($($kind:ident $test:ident),+) => {vec![$({
            let name = concat!("grouped::", stringify!($test));
            backend.$kind(name, None, move || $test(&Rig::new(backend)?))
        }),+]};
    }
    named![
        trial bad_offsets_compute_nothing_and_are_reported,
        trial nothing_is_read_before_the_previous_kernel_ends,
        trial consecutive_calls_share_a_workspace,
        trial a_stack_of_weights_passes_32_bits,
        // Another test's waiting for the context would end the capture.
        solo_trial a_graph_follows_the_offsets
    ]
}

const ROWS: usize = 40;
const EXPERTS: usize = 4;
const SIDE: usize = 64;
const UNTOUCHED: f32 = -1.0;

/// A is all ones and expert `e`'s weights are all `e + 1`, so a row of D shows which expert took it.
struct Layer<'a> {
    rig: &'a Rig,
    gemm: GroupedGemm<bf16>,
    x: CudaSlice<bf16>,
    w: CudaSlice<bf16>,
    workspace: CudaSlice<u8>,
    report: OffsetReport,
}

impl<'a> Layer<'a> {
    fn new(rig: &'a Rig) -> Result<Self> {
        let gemm = build(rig)?;
        let bytes = gemm.workspace_bytes(Shape::new(ROWS, SIDE, SIDE).batched(EXPERTS))?;
        Ok(Self {
            x: rig.upload(ROWS * SIDE, |_| 1.0)?,
            w: rig.upload(EXPERTS * SIDE * SIDE, |index| (index / (SIDE * SIDE) + 1) as f32)?,
            workspace: rig.stream.alloc_zeros(bytes)?,
            report: OffsetReport::new(&rig.stream)?,
            gemm,
            rig,
        })
    }

    fn output(&self) -> Result<CudaSlice<bf16>> {
        self.rig.upload(ROWS * SIDE, |_| UNTOUCHED)
    }

    fn launch(&mut self, offsets: &CudaSlice<i32>, y: &mut CudaSlice<bf16>) -> Result<()> {
        let x = MatRef::row_major(&self.x, ROWS, SIDE)?;
        let w = MatRef::row_major(&self.w, SIDE, SIDE)?.batched(EXPERTS, SIDE * SIDE)?;
        let experts = self.gemm.experts(x, w.t(), MatMut::row_major(y, ROWS, SIDE)?, offsets);
        Ok(experts.report(&mut self.report).launch(&mut self.workspace, &self.rig.stream)?)
    }

    fn expect_routing(&self, y: &CudaSlice<bf16>, offsets: [i32; EXPERTS + 1]) -> Result<()> {
        for (index, got) in self.rig.download(y)?.into_iter().enumerate() {
            let row = (index / SIDE) as i32;
            let expert = offsets.windows(2).position(|pair| (pair[0]..pair[1]).contains(&row));
            let expected = expert.map_or(UNTOUCHED, |expert| ((expert + 1) * SIDE) as f32);
            ensure!(got == expected, "with {offsets:?}, row {row} has {got}, not {expected}");
        }
        Ok(())
    }

    fn bad_offset(&self) -> Result<Option<(usize, i32)>> {
        match self.report.check(&self.rig.stream) {
            Err(Error::BadOffset { index, value, rows: ROWS, .. }) => Ok(Some((index, value))),
            other => Ok(other.map(|()| None)?),
        }
    }
}

fn build(rig: &Rig) -> Result<GroupedGemm<bf16>> {
    rig.grouped_if(BF16, Gemm::builder::<bf16>(), None)?.context("another signature")
}

const ROUTINGS: [[i32; EXPERTS + 1]; 3] =
    [[0, 10, 10, 33, 40], [0, 0, 0, 0, 40], [5, 6, 30, 31, 31]];

fn bad_offsets_compute_nothing_and_are_reported(rig: &Rig) -> Result<()> {
    let mut layer = Layer::new(rig)?;
    for (offsets, index) in [
        ([-1, 10, 20, 30, 40], 0),
        ([41, 41, 41, 41, 41], 0),
        ([0, i32::MIN, 20, 30, 40], 1),
        ([0, 20, 19, 30, 40], 2),
        ([0, 10, 20, i32::MAX, 40], 3),
        ([0, 10, 20, 30, 41], 4),
    ] {
        let mut y = layer.output()?;
        layer.launch(&rig.stream.clone_htod(&offsets)?, &mut y)?;
        let found = layer.bad_offset()?;
        ensure!(found == Some((index, offsets[index])), "{offsets:?} gave {found:?}");
        rig.expect_all(&y, UNTOUCHED)?;
    }
    let mut y = layer.output()?;
    layer.launch(&rig.stream.clone_htod(&ROUTINGS[0])?, &mut y)?;
    ensure!(layer.bad_offset()?.is_none());
    layer.expect_routing(&y, ROUTINGS[0])
}

fn nothing_is_read_before_the_previous_kernel_ends(rig: &Rig) -> Result<()> {
    let mut layer = Layer::new(rig)?;
    let (mut y, mut offsets) = (layer.output()?, rig.stream.clone_htod(&ROUTINGS[0])?);
    rig.stream.memset_zeros(&mut layer.x)?;
    rig.fill_late(&mut layer.x, 1.0)?;
    layer.launch(&offsets, &mut y)?;
    layer.expect_routing(&y, ROUTINGS[0])?;

    // Two ones in bf16 make a large offset.
    rig.fill_late(&mut offsets, 1.0)?;
    layer.launch(&offsets, &mut y)?;
    ensure!(layer.bad_offset()? == Some((0, 0x3f80_3f80)));
    Ok(())
}

fn consecutive_calls_share_a_workspace(rig: &Rig) -> Result<()> {
    let mut layer = Layer::new(rig)?;
    let prepare = |routing| Ok((routing, rig.stream.clone_htod(&routing)?, layer.output()?));
    let mut calls: Vec<_> =
        ROUTINGS.into_iter().cycle().take(12).map(prepare).collect::<Result<_>>()?;
    calls.iter_mut().try_for_each(|(_, offsets, y)| layer.launch(offsets, y))?;
    calls.iter().try_for_each(|(routing, _, y)| layer.expect_routing(y, *routing))
}

fn a_graph_follows_the_offsets(rig: &Rig) -> Result<()> {
    let mut layer = Layer::new(rig)?;
    let (untouched, mut y) = (layer.output()?, layer.output()?);
    let mut offsets = rig.stream.alloc_zeros(EXPERTS + 1)?;
    let graph = Replay::capture(&rig.stream, 1, |_| layer.launch(&offsets, &mut y))?;
    for routing in ROUTINGS {
        rig.stream.memcpy_htod(&routing, &mut offsets)?;
        rig.stream.memcpy_dtod(&untouched, &mut y)?;
        graph.launch()?;
        layer.expect_routing(&y, routing)?;
    }
    Ok(())
}

/// Only the last expert has weights other than zero, and they lie beyond element 2³¹.
fn a_stack_of_weights_passes_32_bits(rig: &Rig) -> Result<()> {
    // The padding of the rows makes the stack large without making the product so.
    let (experts, ld) = (513, (1 << 22) / SIDE);
    let mut w = rig.stream.alloc_zeros::<bf16>(experts * SIDE * ld)?;
    let last = (experts - 1) * SIDE * ld;
    rig.stream.memcpy_htod(&vec![bf16::ONE; SIDE * ld], &mut w.slice_mut(last..))?;
    let offsets =
        Vec::from_iter((0..=experts).map(|index| if index == experts { ROWS as i32 } else { 0 }));
    let offsets = rig.stream.clone_htod(&offsets)?;

    let gemm = build(rig)?;
    let bytes = gemm.workspace_bytes(Shape::new(ROWS, SIDE, SIDE).batched(experts))?;
    let (x, mut y) = (rig.upload(ROWS * SIDE, |_| 1.0)?, rig.upload(ROWS * SIDE, |_| UNTOUCHED)?);
    gemm.experts(
        MatRef::row_major(&x, ROWS, SIDE)?,
        MatRef::row_major_strided(&w, experts * SIDE, SIDE, ld)?.t(),
        MatMut::row_major(&mut y, ROWS, SIDE)?,
        &offsets,
    )
    .launch(&mut rig.stream.alloc_zeros::<u8>(bytes)?, &rig.stream)?;
    rig.expect_all(&y, SIDE as f32)
}
