//! One call of a product, with its types erased so that launching is compiled once.

use cutlass_rs_spec::select::Shape;
use cutlass_rs_spec::{Signature, WeightFormat};

use super::epilogue::Activation;
use super::limits;
use super::vectors::Vectors;
use crate::matrix::{Geometry, Readable, ScalesMut, Writable};
use crate::runtime::abi::{self, Problem, ProductArguments};
use crate::runtime::{LoadedKernel, checks};
use crate::{Error, Operand, Result};

pub(super) struct Call<'a> {
    pub a: Input<'a>,
    pub b: Input<'a>,
    /// `None` is D itself.
    pub c: Option<Input<'a>>,
    pub d: (&'a mut dyn Writable, Geometry),
    pub output_scales: Option<ScalesMut>,
    pub vectors: Vectors<'a>,
    pub scalars: Scalars,
}

impl Call<'_> {
    /// Refuses a packed weight that kernels for `signature` would misread.
    pub fn check_format(&self, signature: Signature, can_gather: bool) -> Result<()> {
        let Some((narrow, packing)) = self.vectors.narrow.zip(signature.packing) else {
            return Ok(());
        };
        if signature.gated && !narrow.is_interleaved {
            return Err(Error::NotInterleaved {});
        }
        let has = narrow.format;
        if has.packing() != packing || (has.has_act_order() && !can_gather) {
            return Err(Error::WrongWeightFormat {
                has,
                needs: WeightFormat::new(packing, can_gather),
            });
        }
        Ok(())
    }

    /// The shape that the matrices agree on.
    pub fn shape(&self, signature: Signature) -> Result<Shape> {
        let (a, b, d) = (&self.a.1, &self.b.1, &self.d.1);
        let (step, parts) =
            (limits::column_step(signature), signature.columns_per_output() as usize);
        checks::multiple(Operand::B, "columns", b.cols, step)?;
        if signature.packing.is_some() {
            // Only the experts' call finds each matrix's factors.
            checks::exactly(Operand::B, "matrices", b.batch, 1)?;
        }
        // D may end within the last run of a gated B.
        let ends_in_last_run = d.cols.div_ceil(step / parts) == b.cols / step;
        let width = if ends_in_last_run { d.cols } else { b.cols / parts };
        let c = self.c.as_ref().map_or(d, |(_, c)| c);
        use Operand::{A, B, C, D};
        let is_gate_source = signature.gated && self.c.is_some();
        let (c_width, c_is_like) = if is_gate_source { (b.cols, B) } else { (d.cols, D) };
        if is_gate_source {
            checks::exactly(D, "matrices", d.batch, 1)?;
        }
        // One matrix serves a whole batch.
        let batch = |input: &Geometry| if input.batch == 1 { d.batch } else { input.batch };
        for (operand, dimension, has, needs, other) in [
            (B, "rows", b.rows, a.cols, A),
            (D, "rows", d.rows, a.rows, A),
            (D, "columns", d.cols, width, B),
            (C, "rows", c.rows, d.rows, D),
            (C, "columns", c.cols, c_width, c_is_like),
            (A, "matrices", batch(a), d.batch, D),
            (B, "matrices", batch(b), d.batch, D),
            (C, "matrices", batch(c), d.batch, D),
        ] {
            if has != needs {
                return Err(Error::ShapeMismatch { operand, dimension, has, needs, other });
            }
        }
        self.vectors.check_parts(b.cols)?;
        if let Some(has) = self.scalars.swiglu_limit.filter(|limit| limit.is_nan() || *limit <= 0.0)
        {
            return Err(Error::BadSwigluLimit { has });
        }
        Ok(Shape::new(d.rows, parts * width, a.cols).batched(d.batch))
    }
}

pub(super) type Input<'a> = (&'a dyn Readable, Geometry);

#[derive(Clone, Copy)]
pub(super) struct Scalars {
    pub activation: Activation,
    /// If there is one, the clamped SwiGLU takes the activation's place.
    pub swiglu_limit: Option<f32>,
    pub alpha: f64,
    pub beta: f64,
}

impl Scalars {
    pub fn write_to(
        self,
        problem: &mut Problem,
        kernel: &LoadedKernel<ProductArguments>,
    ) -> Result<()> {
        (problem.alpha, problem.beta) = (self.alpha, self.beta);
        problem.activation = self.activation.to_abi();
        if let Some(limit) = self.swiglu_limit {
            kernel.check_reads(1, "the clamped SwiGLU")?;
            (problem.activation, problem.swiglu_limit) = (abi::Activation::ClampedSwiglu, limit);
        }
        Ok(())
    }
}
