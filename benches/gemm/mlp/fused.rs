//! This crate's MLP: a gated product, and one that adds the residual.

use anyhow::Result;
use cudarc::driver::CudaSlice;
use cutlass_rs::half::bf16;
use cutlass_rs::internal::Replay;
use cutlass_rs::{Gated, Gemm, LinearLayouts, MatMut, MatRef, Shape, WithSource, interleave};
use cutlass_rs_support::bench::harness::Harness;
use cutlass_rs_support::bench::summary::describe;

use super::layer::Layer;

pub struct Fused {
    gate_up: Gemm<bf16, bf16, LinearLayouts, Gated>,
    down: Gemm<bf16, bf16, LinearLayouts, WithSource>,
}

impl Fused {
    pub fn new(harness: &Harness) -> Result<Self> {
        let builder = harness.builder::<bf16>();
        Ok(Self {
            gate_up: builder.clone().gated().build(harness.context())?,
            down: builder.with_source().build(harness.context())?,
        })
    }

    pub fn tuned(&self, layer: &Layer<'_>) -> Result<Self> {
        let Self { gate_up, down } = self;
        Ok(Self {
            gate_up: gate_up.with_tuning(&gate_up.tune(&[layer.wide_shape()], |_| ())?)?,
            down: down.with_tuning(&down.tune(&[layer.down_shape()], |_| ())?)?,
        })
    }

    pub fn plans(&self, layer: &Layer<'_>) -> Result<[String; 2]> {
        Ok([self.gate_up.plan(layer.wide_shape())?, self.down.plan(layer.down_shape())?]
            .map(describe))
    }

    /// Checks the result, and then captures that many calls.
    pub fn replay(
        &self,
        harness: &Harness,
        layer: &mut Layer<'_>,
        interleaved: &[CudaSlice<bf16>],
        calls: usize,
    ) -> Result<Replay> {
        layer.verify(|layer| self.launch(layer, interleaved, 0))?;
        harness.capture(calls, |call| self.launch(layer, interleaved, call))
    }

    fn launch(
        &self,
        layer: &mut Layer<'_>,
        interleaved: &[CudaSlice<bf16>],
        call: usize,
    ) -> Result<()> {
        let (Shape { m, n, k, .. }, stream) = (layer.shape, layer.stream());
        let copy = call % layer.copies();
        let x = MatRef::row_major(&layer.x, m, k)?;
        let gate_up = MatRef::row_major(&interleaved[copy], 2 * n, k)?;
        let mut hidden = MatMut::row_major(&mut layer.hidden, m, n)?;
        self.gate_up.matmul(x, gate_up.t(), hidden.reborrow()).launch(stream)?;

        let down = MatRef::row_major(&layer.downs[copy], k, n)?;
        let residual = MatRef::row_major(&layer.residual, m, k)?;
        let y = MatMut::row_major(&mut layer.y, m, k)?;
        Ok(self.down.matmul(hidden.as_ref(), down.t(), y).source(residual, 1.0).launch(stream)?)
    }
}

/// Each copy of the gate and up weights, as a gated product reads it.
pub fn interleave_weights(layer: &Layer<'_>) -> Result<Vec<CudaSlice<bf16>>> {
    let Shape { n, k, .. } = layer.shape;
    let weave = |gate_up| {
        let both = MatRef::row_major(gate_up, 2 * n, k)?;
        Ok(interleave(
            layer.stream(),
            both.submatrix(0..n, 0..k)?,
            both.submatrix(n..2 * n, 0..k)?,
        )?)
    };
    layer.gate_ups.iter().map(weave).collect()
}
