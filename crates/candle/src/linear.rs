//! The stand-in for `candle_nn::Linear`.

use candle_core::quantized::QTensor;
use candle_core::{DType, Device, Error, Module, Result, Tensor, bail};
use candle_nn::VarBuilder;
use cutlass_rs::linear::Format;
use cutlass_rs::{Activation, Plain, WithSource};

use crate::kernels::Need;
use crate::load::{self, Part, Reader, Source};
use crate::matrix::{Matrix, Quantize};
use crate::product::Fused;
use crate::projection::{Projection, add};

/// `activation(x·weightᵀ + bias)`, with weights in any format. It stands in for [`candle_nn::Linear`] in
/// inference. Its clones share the weights.
#[derive(Clone, Debug)]
pub struct Linear {
    pub(crate) projection: Projection,
    pub(crate) has_residual: bool,
    _needs: Vec<Need>,
}

impl Linear {
    /// `weight` is `[out, in]` and `bias` is `[out]`. Both are shared, and not copied.
    pub fn new(weight: Tensor, bias: Option<Tensor>) -> Self {
        Self::of(Projection::dense(weight, Fused::new(bias, Activation::Identity)), false)
    }

    /// Loads a layer in whatever format the checkpoint holds it, with its bias if it has one.
    /// `source` is a builder, or `(builder, shard)`.
    ///
    /// # Errors
    /// If a tensor is missing or damaged, the layer needs a [configuration](crate::with_quantization_config)
    /// and has none, or it cannot be sharded so.
    pub fn load<'a>(in_dim: usize, out_dim: usize, source: impl Source<'a>) -> Result<Self> {
        Self::load_concatenated(in_dim, &[(out_dim, source)])
    }

    /// Loads layers that share an input, such as the queries', keys' and values', as one. Each part is
    /// its `out_dim` and its source, and their results lie side by side. A part takes another launch if
    /// its format differs from the last one's, or that one ends within a block of scales.
    ///
    /// # Errors
    /// As for [`load`](Self::load), or if there is no part.
    pub fn load_concatenated<'a>(
        in_dim: usize,
        parts: &[(usize, impl Source<'a>)],
    ) -> Result<Self> {
        let parts = parts.iter().map(|(out_dim, source)| Part::read(in_dim, *out_dim, source));
        Self::from_parts(&parts.collect::<Result<Vec<_>>>()?)
    }

    /// From GGUF tensors of `[out, in]` that share an input, whose results lie side by side. They can
    /// be on any device, and are copied. The layer takes and gives tensors of `dtype`.
    ///
    /// # Errors
    /// If there is no part, or the parts and the bias do not suit each other.
    pub fn from_qtensors(
        parts: &[&QTensor],
        bias: Option<Tensor>,
        dtype: DType,
        device: &Device,
    ) -> Result<Self> {
        let parts = parts.iter().map(|part| matrix_part(part, dtype, device));
        let parts = parts.collect::<Result<Vec<_>>>()?;
        let rows: usize = parts.iter().map(|part| part.rows.len()).sum();
        if let Some(bias) = bias.as_ref().filter(|bias| bias.dims() != [rows]) {
            bail!("the bias has shape {:?}, and the weight has {rows} rows", bias.shape());
        }
        let mut layer = Self::from_parts(&parts)?;
        let bias = bias.map(|bias| bias.to_dtype(dtype)?.to_device(device));
        layer.projection.fused.bias = bias.transpose()?;
        Ok(layer)
    }

    pub(crate) fn from_parts(parts: &[Part<'_>]) -> Result<Self> {
        let pieces = load::concatenate(parts)?;
        let Part { device, dtype, .. } = &parts[0];
        let or_zeros = |part: &Part| match &part.bias {
            Some(bias) => Ok(bias.clone()),
            None => Tensor::zeros(part.rows.len(), *dtype, device),
        };
        let bias = || Tensor::cat(&parts.iter().map(or_zeros).collect::<Result<Vec<_>>>()?, 0);
        let bias = parts.iter().any(|part| part.bias.is_some()).then(bias).transpose()?;
        let fused = Fused::new(bias, Activation::Identity);
        Ok(Self::of(Projection { pieces, device: device.clone(), dtype: *dtype, fused }, false))
    }

    fn of(projection: Projection, has_residual: bool) -> Self {
        let _needs = if has_residual {
            projection.needs::<WithSource>()
        } else {
            projection.needs::<Plain>()
        };
        Self { projection, has_residual, _needs }
    }

    /// Rounds a dense layer on its GPU. The original can then be dropped.
    ///
    /// # Errors
    /// If the weight is not a matrix of bf16 or f16 on a CUDA device, or the GPU lacks the format.
    pub fn quantize(&self, how: Quantize) -> Result<Self> {
        let pieces = self.projection.pieces.iter().map(|piece| piece.quantize(how, 1, false));
        let pieces = pieces.collect::<Result<_>>()?;
        Ok(Self::of(Projection { pieces, ..self.projection.clone() }, self.has_residual))
    }

    /// Applies `activation` after the bias.
    #[must_use]
    pub fn with_activation(mut self, activation: Activation) -> Self {
        self.projection.fused.activation = activation;
        self
    }

    /// Says that [`forward_add`](Self::forward_add) will be called, so that [`prepare`](crate::prepare)
    /// compiles its kernels. They serve `forward` too.
    #[must_use]
    pub fn with_residual(self) -> Self {
        Self::of(self.projection, true)
    }

    /// The weight, `[out, in]`.
    ///
    /// # Panics
    /// If the layer is quantized. [`dense_weight`](Self::dense_weight) does not.
    pub fn weight(&self) -> &Tensor {
        self.dense_weight().expect("a quantized layer's weight is not a tensor")
    }

    /// The weight, unless the layer is quantized.
    pub fn dense_weight(&self) -> Option<&Tensor> {
        if let [Matrix::Dense(weight)] = &self.projection.pieces[..] { Some(weight) } else { None }
    }

    /// The bias, if there is one.
    pub fn bias(&self) -> Option<&Tensor> {
        self.projection.fused.bias.as_ref()
    }

    /// The format of each of its launches. It is `None` for a product that
    /// [`cutlass_rs::linear`] does not run, such as on the CPU or in f32.
    pub fn formats(&self) -> impl Iterator<Item = Option<Format>> {
        self.projection.pieces.iter().map(Matrix::format)
    }

    /// `self.forward(x) + residual`, in the same launch. After [`prepare`](crate::prepare), that needs
    /// [`with_residual`](Self::with_residual), and otherwise candle adds the two.
    ///
    /// # Errors
    /// As for [`matmul`](crate::matmul), or if `residual` is not of the result's shape, type and device.
    pub fn forward_add(&self, x: &Tensor, residual: &Tensor) -> Result<Tensor> {
        if !self.has_residual && self.projection.is_prepared()? {
            return add(self.forward(x)?, Some(residual));
        }
        self.projection.multiply::<WithSource>(x, Some(residual))
    }
}

impl Module for Linear {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        match self.has_residual {
            true => self.projection.multiply::<WithSource>(x, None),
            false => self.projection.multiply::<Plain>(x, None),
        }
    }
}

impl From<candle_nn::Linear> for Linear {
    fn from(layer: candle_nn::Linear) -> Self {
        Self::new(layer.weight().clone(), layer.bias().cloned())
    }
}

pub(crate) fn matrix_part<'a>(tensor: &'a QTensor, dtype: DType, to: &Device) -> Result<Part<'a>> {
    tensor.shape().dims2()?;
    Part::of_qtensor(tensor, dtype, to)
}

/// Loads a layer and its bias, as [`candle_nn::linear()`] does, in whatever format the checkpoint holds it.
///
/// # Errors
/// As for [`Linear::load`], or if there is no bias.
pub fn linear(in_dim: usize, out_dim: usize, vb: VarBuilder) -> Result<Linear> {
    linear_b(in_dim, out_dim, true, vb)
}

/// Loads a layer, as [`candle_nn::linear_no_bias`] does, in whatever format the checkpoint holds it.
///
/// # Errors
/// As for [`Linear::load`].
pub fn linear_no_bias(in_dim: usize, out_dim: usize, vb: VarBuilder) -> Result<Linear> {
    linear_b(in_dim, out_dim, false, vb)
}

/// Loads a layer, and its bias if asked, as [`candle_nn::linear_b`] does, in whatever format the
/// checkpoint holds it.
///
/// # Errors
/// As for [`Linear::load`], or if a bias is asked for and there is none.
pub fn linear_b(in_dim: usize, out_dim: usize, bias: bool, vb: VarBuilder) -> Result<Linear> {
    if Reader::new(&vb).quantization([out_dim, in_dim])?.is_none() {
        return candle_nn::linear_b(in_dim, out_dim, bias, vb).map(Linear::from);
    }
    let mut part = Part::read(in_dim, out_dim, &vb)?;
    if bias && part.bias.is_none() {
        return Err(Error::CannotFindTensor { path: vb.pp("bias").prefix() }.bt());
    }
    part.bias.take_if(|_| !bias);
    Linear::from_parts(&[part])
}
