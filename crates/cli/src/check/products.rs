//! A layer of one format: plain, gated or grouped.

use std::sync::Arc;

use anyhow::Result;
use cutlass_rs::cudarc::driver::{CudaContext, CudaStream};
use cutlass_rs::half::bf16;
use cutlass_rs::linear::{Format, GroupedLinear, Linear, Weight};
use cutlass_rs::weights::{Layer, Packer, Weights};
use cutlass_rs::{Activation, Gated, MatMut, MatRef, Shape, interleave};

use super::numbers;
use super::reference::{EXPERTS, K, Kind, N, Reference, offsets};

/// These reach the kernels for decoding, and those for prompts.
const TOKENS: [usize; 6] = [1, 7, 24, 70, 300, 2100];

pub enum Product {
    Plain(Linear<bf16>),
    Gated(Linear<bf16, Gated>),
    Grouped(GroupedLinear<bf16>),
}

impl Product {
    pub fn build(
        format: Format,
        kind: Kind,
        context: &Arc<CudaContext>,
    ) -> cutlass_rs::Result<Self> {
        let builder = Linear::builder::<bf16>(format);
        match kind {
            Kind::Plain => builder.layers([(N, K)]).build(context).map(Self::Plain),
            Kind::Gated => builder.gated().layers([(2 * N, K)]).build(context).map(Self::Gated),
            Kind::Grouped => builder.layers([(N, K)]).grouped().build(context).map(Self::Grouped),
        }
    }

    /// The largest error, as a share of what is allowed. `stored` is `None` for a dense layer.
    pub fn check(&self, stored: Option<Weights<'_>>, stream: &Arc<CudaStream>) -> Result<f64> {
        let (kind, format) = match self {
            Self::Plain(layer) => (Kind::Plain, layer.format()),
            Self::Gated(layer) => (Kind::Gated, layer.format()),
            Self::Grouped(layer) => (Kind::Grouped, layer.format()),
        };
        let (weight, rows) = match stored {
            Some(stored) => quantized(stored, format, kind, stream)?,
            None => dense(kind, stream)?,
        };
        let reference = Reference::new(kind, &rows);
        let mut worst = 0f64;
        for tokens in TOKENS {
            let (found, kernel) = self.multiply(&reference.activations(tokens), &weight, stream)?;
            let call = format!("{tokens} tokens on {kernel}");
            worst = worst.max(numbers::compare(&found, &reference.results(tokens), N, &call)?);
        }
        Ok(worst)
    }

    /// The results, and the kernel that made them.
    fn multiply(
        &self,
        activations: &[bf16],
        weight: &Weight<bf16>,
        stream: &Arc<CudaStream>,
    ) -> Result<(Vec<bf16>, String)> {
        let m = activations.len() / K;
        let input = stream.clone_htod(activations)?;
        let mut output = stream.clone_htod(&vec![bf16::NAN; m * N])?;
        let (x, y) = (MatRef::row_major(&input, m, K)?, MatMut::row_major(&mut output, m, N)?);
        let workspace = |bytes: usize| stream.alloc_zeros::<u8>(bytes.max(16));
        let plan = match self {
            Self::Plain(layer) => {
                let shape = Shape::new(m, N, K);
                let mut workspace = workspace(layer.workspace_bytes(shape)?)?;
                layer.forward(x, weight, y).launch(&mut workspace, stream)?;
                layer.plan(shape)
            }
            Self::Gated(layer) => {
                let shape = Shape::new(m, 2 * N, K);
                let mut workspace = workspace(layer.workspace_bytes(shape)?)?;
                let call = layer.forward(x, weight, y).activation(Activation::Silu);
                call.launch(&mut workspace, stream)?;
                layer.plan(shape)
            }
            Self::Grouped(layer) => {
                let shape = Shape::new(m, N, K).batched(EXPERTS);
                let mut workspace = workspace(layer.workspace_bytes(shape)?)?;
                let offsets = stream.clone_htod(&offsets(m).map(|offset| offset as i32))?;
                layer.forward(x, weight, y, &offsets).launch(&mut workspace, stream)?;
                layer.plan(shape)
            }
        };
        let found = stream.clone_dtoh(&output)?;
        stream.synchronize()?;
        Ok((found, plan?.kernel.to_string()))
    }
}

/// A weight on the device, and its rows before any interleaving.
type Loaded = (Weight<bf16>, Vec<Vec<f64>>);

fn dense(kind: Kind, stream: &Arc<CudaStream>) -> Result<Loaded> {
    let rows = kind.weights() * N;
    let elements = numbers::uniform(&mut numbers::random(), rows * K, 0.1);
    let on_device = if kind == Kind::Gated {
        let (gate, up) = elements.split_at(N * K);
        let (gate, up) = (stream.clone_htod(gate)?, stream.clone_htod(up)?);
        interleave(stream, MatRef::row_major(&gate, N, K)?, MatRef::row_major(&up, N, K)?)?
    } else {
        stream.clone_htod(&elements)?
    };
    Ok((Weight::dense(on_device, rows, K)?, elements.chunks(K).map(numbers::widen).collect()))
}

fn quantized(
    stored: Weights<'_>,
    format: Format,
    kind: Kind,
    stream: &Arc<CudaStream>,
) -> Result<Loaded> {
    let part = |index: usize| stored.slice_rows(index * N..(index + 1) * N);
    let layer = match kind {
        Kind::Plain => part(0)?.into(),
        Kind::Gated => Layer::interleave(part(0)?, part(1)?)?,
        Kind::Grouped => Layer::stack((0..EXPERTS).map(part).collect::<Result<Vec<_>, _>>()?)?,
    };
    let weight = Weight::load(stream, layer, format, || Packer::builder().build(stream.context()))?;
    Ok((weight, (0..kind.weights() * N).filter_map(|row| stored.row(row)).collect()))
}
