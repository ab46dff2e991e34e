//! Operands in an arena, in the caller's own buffers, and sliced. Each gives the bits of an owned one.

use anyhow::{Context, Result, ensure};
use cudarc::driver::CudaSlice;
use cutlass_rs::config::{DataType, Order};
use cutlass_rs::float8::F8E4M3;
use cutlass_rs::half::bf16;
use cutlass_rs::quant::{
    Blockwise, Checkpoint, Groupwise, Mxfp4, Mxfp8, Nvfp4, Quantized, Scaled, scale_count,
    scale_layout,
};
use cutlass_rs::{BufferMut, Element, Gated, Gemm, Inputs, LinearLayouts, MatMut, MatRef};

use crate::harness::backend::Backend;
use crate::harness::factor::DeviceMatrix;
use crate::harness::kernels;
use crate::harness::rig::Rig;
use crate::harness::trial::Trial;
use crate::oracle::format::{KnownFormat, Sharing};
use crate::oracle::host_matrix::Placement;
use crate::suites::quantizers;

const M: usize = 133;
const N: usize = 272;
/// As any type of scale, or as FP8, bytes of this are NaN.
const POISON: u8 = 0xff;

pub fn trials(backend: Backend) -> impl Iterator<Item = Trial> {
    let next = kernels::automatic(backend.arch(), Gemm::<Nvfp4>::SIGNATURE).unwrap_or_default();
    let gated = Gemm::<Nvfp4, Nvfp4, LinearLayouts, Gated>::SIGNATURE;
    let output = backend.automatic_trial("own_buffers::nvfp4_output", gated, an_output_in_an_arena);
    let trials = [
        trial::<Scaled<F8E4M3>>(backend, "scaled_e4m3"),
        trial::<Blockwise>(backend, "blockwise"),
        trial::<Mxfp8>(backend, "mxfp8"),
        trial::<Mxfp4>(backend, "mxfp4"),
        trial::<Nvfp4>(backend, "nvfp4"),
        trial::<(Mxfp8, Mxfp4)>(backend, "mxfp8_with_mxfp4"),
        output.map(|trial| trial.running(next)),
    ];
    trials.into_iter().flatten()
}

trait Layer: Inputs<A: Borrowed, B: KnownFormat, Output = bf16> {}

impl<I: Inputs<A: Borrowed, B: KnownFormat, Output = bf16>> Layer for I {}

fn trial<I: Layer>(backend: Backend, name: &str) -> Option<Trial> {
    backend.automatic_trial(&format!("own_buffers::{name}"), Gemm::<I, bf16>::SIGNATURE, |rig| {
        let gemm = rig.automatic(Gemm::builder::<I>())?;
        // Only the second has padding along K.
        [512, 330].into_iter().try_for_each(|k| run(rig, &gemm, k).context(format!("K = {k}")))
    })
}

fn run<I: Layer>(rig: &Rig, gemm: &Gemm<I, bf16>, k: usize) -> Result<()> {
    let stream = &rig.stream;
    let multiply = |x: MatRef<'_, I::A>, w: MatRef<'_, I::B>| product(rig, gemm, x, w);
    let x = filled(rig, Quantized::<I::A>::zeros(stream, M, k)?, M)?;
    let w = filled(rig, Quantized::<I::B>::zeros(stream, N, k)?, N)?;
    let (host_x, host_w) = (x.download(stream)?, w.download(stream)?);
    let owned = multiply(x.view(), w.view())?;

    let (capacity, x_bytes) = (M + 200, Quantized::<I::A>::bytes(M + 200, k)?);
    let bytes = x_bytes + 2 * Quantized::<I::B>::bytes(N, k)?;
    let mut arena = stream.clone_htod(&vec![POISON; bytes])?;
    let (first, mut rest) = arena.split_at_mut(x_bytes);
    let (second, third) = rest.split_at_mut((bytes - x_bytes) / 2);
    let lent_x = filled(rig, Quantized::new_in(first, capacity, k)?, M)?;
    let lent_w = filled(rig, Quantized::new_in(second, N, k)?, N)?;
    same(&multiply(lent_x.view(), lent_w.view())?, &owned).context("quantized in an arena")?;
    let mut loaded = Quantized::new_in(third, N, k)?;
    loaded.load(stream, &host_w)?;
    same(&multiply(x.view(), loaded.view())?, &owned).context("loaded into an arena")?;

    let own = OwnBuffers::new(rig, &host_x)?;
    same(&multiply(own.view(k)?, w.view())?, &owned).context("in the caller's buffers")?;

    let is_tiled = matches!(<I::A>::SHARING, Sharing::Nvfp4 | Sharing::Mx);
    let (tokens, channels, cols) = (128..M, 128..N - 8, if is_tiled { 0..k } else { 128..k - 50 });
    let sliced = multiply(
        x.view().slice(tokens.clone(), cols.clone())?,
        w.view().slice(channels.clone(), cols.clone())?,
    )?;
    let x = Quantized::upload(stream, &host_x.slice(tokens, cols.clone())?)?;
    let w = Quantized::upload(stream, &host_w.slice(channels, cols)?)?;
    same(&sliced, &multiply(x.view(), w.view())?).context("sliced on the device and on the host")
}

fn an_output_in_an_arena(rig: &Rig) -> Result<()> {
    let (stream, k, hidden) = (&rig.stream, 128, 192);
    let gate_and_up = rig.automatic(Gemm::builder::<Nvfp4>().output::<Nvfp4>().gated())?;
    let down = rig.automatic(Gemm::builder::<Nvfp4>())?;
    let random = |rows, cols| filled(rig, Quantized::<Nvfp4>::zeros(stream, rows, cols)?, rows);
    let (x, first, second) = (random(M, k)?, random(2 * hidden, k)?, random(N, hidden)?);
    let layer = |mut d: MatMut<'_, Nvfp4>| {
        gate_and_up.matmul(x.view(), first.view().t(), d.reborrow()).launch(stream)?;
        product(rig, &down, d.as_ref(), second.view())
    };
    let mut owned = Quantized::<Nvfp4>::zeros(stream, M, hidden)?;
    let mut arena = stream.clone_htod(&vec![POISON; Quantized::<Nvfp4>::bytes(M, hidden)?])?;
    let mut lent = Quantized::<Nvfp4>::new_in(&mut arena, M, hidden)?;
    same(&layer(lent.as_output(M, 40.0)?)?, &layer(owned.as_output(M, 40.0)?)?)
}

/// Quantizes into `matrix` numbers that depend only on their shape.
fn filled<F: KnownFormat, Memory: BufferMut<u8>>(
    rig: &Rig,
    mut matrix: Quantized<F, Memory>,
    rows: usize,
) -> Result<Quantized<F, Memory>> {
    let placement = Placement::new(Order::RowMajor, [rows, matrix.cols(), 1], 1, 0);
    let input = DeviceMatrix::upload(&rig.stream, &quantizers::varied(DataType::Bf16, placement))?;
    let quantizer = quantizers::load::<bf16, F>(rig)?;
    quantizer.quantize(input.elements().view()?, &mut matrix).launch(&rig.stream)?;
    Ok(matrix)
}

fn product<I: Inputs>(
    rig: &Rig,
    gemm: &Gemm<I, bf16>,
    x: MatRef<'_, I::A>,
    w: MatRef<'_, I::B>,
) -> Result<Vec<f32>> {
    let (m, n) = (x.rows(), w.rows());
    let mut y = rig.upload(m * n, |_| f32::NAN)?;
    gemm.matmul(x, w.t(), MatMut::row_major(&mut y, m, n)?).launch(&rig.stream)?;
    rig.download(&y)
}

/// A NaN on either side is a difference.
fn same(got: &[f32], expected: &[f32]) -> Result<()> {
    ensure!(expected.iter().any(|&value| value != 0.0), "the expected result is all zeros");
    let wrong = got.iter().zip(expected).enumerate().find(|(_, (got, expected))| got != expected);
    ensure!(wrong.is_none(), "the index, and what is and should be there: {wrong:?}");
    Ok(())
}

/// Activations as a user's kernel would leave them.
struct OwnBuffers<F: Borrowed> {
    values: CudaSlice<F::Value>,
    scales: CudaSlice<F::Scale>,
    tensor_scale: CudaSlice<f32>,
}

impl<F: Borrowed> OwnBuffers<F> {
    fn new(rig: &Rig, host: &Checkpoint<F>) -> Result<Self> {
        let rows = host.values().chunks(host.values().len() / M).map(|row| {
            let padding = vec![0; row.len().next_multiple_of(128) - row.len()];
            [row, &padding].concat()
        });
        let values = Vec::from_iter(rows.flatten().map(F::value));

        let layout = scale_layout::<F>(M, host.cols())?;
        let offsets: Vec<Vec<_>> = layout.modes().map(|mode| mode.offsets().collect()).collect();
        let mut scales = vec![F::NAN; scale_count::<F>(M, host.cols())?];
        for (row, start) in host.scales().chunks(host.scales().len() / M).zip(&offsets[0]) {
            for (group, offset) in offsets[1].iter().enumerate() {
                scales[(start + offset) as usize] = row.get(group).copied().unwrap_or_default();
            }
        }
        Ok(Self {
            values: rig.stream.clone_htod(&values)?,
            scales: rig.stream.clone_htod(&scales)?,
            tensor_scale: rig.stream.clone_htod(&[F::tensor_scale(host) as f32])?,
        })
    }

    fn view(&self, k: usize) -> cutlass_rs::Result<MatRef<'_, F>> {
        let (bytes, ld) = (k * F::DATA_TYPE.bits() as usize / 8, self.values.len() / M);
        F::with(MatRef::row_major_strided(&self.values, M, bytes, ld)?, self)
    }
}

trait Borrowed: KnownFormat {
    type Value: Element;
    const NAN: Self::Scale;

    fn value(byte: u8) -> Self::Value;

    fn with<'a>(
        values: MatRef<'a, Self::Value>,
        own: &'a OwnBuffers<Self>,
    ) -> cutlass_rs::Result<MatRef<'a, Self>>;
}

macro_rules! borrowed {
    ($($format:ty: $value:ty, $from:expr, $nan:expr, $method:ident($($field:ident),+);)+) => {$(
        impl Borrowed for $format {
            type Value = $value;
            const NAN: Self::Scale = $nan;

            fn value(byte: u8) -> $value {
                $from(byte)
            }

            fn with<'a>(
                values: MatRef<'a, $value>,
                own: &'a OwnBuffers<Self>,
            ) -> cutlass_rs::Result<MatRef<'a, Self>> {
                values.$method($(&own.$field),+)
            }
        }
    )+};
}

borrowed! {
    Scaled<F8E4M3>: F8E4M3, F8E4M3::from_bits, f32::NAN, with_scales(scales);
    Groupwise: F8E4M3, F8E4M3::from_bits, f32::NAN, with_group_scales(scales);
    Mxfp8: F8E4M3, F8E4M3::from_bits, POISON, with_mx_scales(scales);
    Mxfp4: u8, u8::from, POISON, as_mxfp4(scales);
    Nvfp4: u8, u8::from, POISON, as_nvfp4(scales, tensor_scale);
}
