//! One stored layer, read and checked, before it is joined to others.

use std::ops::Range;
use std::thread;

use candle_core::quantized::{GgmlDType, QMatMul, QTensor, ggml_file};
use candle_core::{DType, Device, Error, Result, Tensor, bail};
use candle_nn::init::DEFAULT_KAIMING_NORMAL;
use candle_nn::var_builder::Shard;
use cutlass_rs::config::Target;
use cutlass_rs::linear::Format;
use cutlass_rs::weights::{Quantization, Weights};

use super::Source;
use super::reader::{Raw, Reader};
use crate::cuda::InCandle;

pub struct Part<'a> {
    pub name: String,
    pub device: Device,
    /// That of the activations.
    pub dtype: DType,
    pub bias: Option<Tensor>,
    /// The shard's, of each expert.
    pub rows: Range<usize>,
    pub cols: Range<usize>,
    pub(super) stored: Stored<'a>,
}

/// Only a CUDA device has the last two.
pub(super) enum Stored<'a> {
    /// On the device: a matrix, or one for each expert.
    Dense(Tensor),
    /// On the device, for candle's kernels.
    Ggml(QMatMul),
    Quantized(Quantization, Vec<(&'static str, Raw<'a>)>),
    Gguf(Raw<'a>),
}

impl<'a> Part<'a> {
    /// Reads a layer in whatever format it has, with its bias if it has one.
    pub fn read<'b>(in_dim: usize, out_dim: usize, source: &impl Source<'b>) -> Result<Self> {
        let part = Self::read_for_any_type(in_dim, out_dim, source)?;
        if matches!(part.stored, Stored::Quantized(..)) && !is_16_bit(part.dtype) {
            let Self { name, dtype, .. } = part;
            bail!(
                "{name} is quantized, so on a GPU its builder must be BF16 or F16, not {dtype:?}"
            );
        }
        Ok(part)
    }

    /// As [`read`](Self::read), for a layer whose calls may not be of the builder's type.
    pub fn read_for_any_type<'b>(
        in_dim: usize,
        out_dim: usize,
        source: &impl Source<'b>,
    ) -> Result<Self> {
        let (vb, shard) = source.open();
        let read = || {
            let (extents, reader) = ([out_dim, in_dim], Reader::new(&vb));
            let [rows, cols] = divide(extents, shard)?;
            let stored = match reader.quantization(extents)? {
                Some(kind) => Stored::Quantized(kind, reader.tensors(kind, extents)?),
                None if shard.world_size == 1 => {
                    Stored::Dense(vb.get_with_hints(&extents, "weight", DEFAULT_KAIMING_NORMAL)?)
                }
                None => {
                    let own =
                        reader.matrix(extents, vb.dtype())?.narrow(0, rows.start, rows.len())?;
                    let own = own.narrow(1, cols.start, cols.len())?.force_contiguous()?;
                    Stored::Dense(own.to_device(vb.device())?)
                }
            };
            // The ranks that divide the inputs add up their results, so one of them adds the bias.
            let has_bias = vb.contains_tensor("bias") && cols.start == 0;
            let bias = || vb.get(out_dim, "bias")?.narrow(0, rows.start, rows.len());
            let (bias, device) = (has_bias.then(bias).transpose()?, vb.device().clone());
            let name = vb.prefix();
            Self { name, device, dtype: vb.dtype(), bias, rows, cols, stored }.checked(extents)
        };
        read().map_err(|cause| cannot_load(&vb.prefix(), cause))
    }

    /// `tensor` is a matrix, or one for each expert.
    pub fn of_qtensor(tensor: &'a QTensor, dtype: DType, device: &Device) -> Result<Self> {
        let (kind, dims) = (tensor.dtype(), tensor.shape().dims());
        let name = format!("a {kind:?} tensor of shape {dims:?}");
        let ([rows, cols] | [_, rows, cols]) = *dims else { bail!("{name} is not a matrix") };
        let has_kernel = gguf_name(kind).filter(|_| device.is_cuda() && is_16_bit(dtype));
        let stored = match (kind, has_kernel) {
            (GgmlDType::F32 | GgmlDType::F16 | GgmlDType::BF16, _) => {
                let dense = tensor.dequantize(&tensor.device())?.to_dtype(dtype)?;
                Stored::Dense(dense.to_device(device)?)
            }
            (_, Some(dtype)) => {
                let (name, shape) = (name.clone(), dims.to_vec());
                Stored::Gguf(Raw { name, dtype, shape, bytes: tensor.data()? })
            }
            (_, None) => {
                if device.is_cuda() {
                    log::info!("{name} has no kernel for {dtype:?}, so candle's QMatMul takes it");
                }
                let own =
                    ggml_file::qtensor_from_ggml(kind, &tensor.data()?, dims.to_vec(), device)?;
                Stored::Ggml(QMatMul::from_qtensor(own)?)
            }
        };
        Ok(Self {
            name,
            device: device.clone(),
            dtype,
            bias: None,
            rows: 0..rows,
            cols: 0..cols,
            stored,
        })
    }

    /// The shard's weights, and the format that they have on `target`. `None` unless they are to be uploaded.
    pub(super) fn quantized(&self, target: Target) -> Result<Option<(Weights<'_>, Format)>> {
        let Some(whole) = self.whole()? else { return Ok(None) };
        let format = match self.stored {
            Stored::Quantized(quantization, _) => {
                let (own, foreseen) = (whole.format(), quantization.weight_format(whole.cols()));
                // A layer whose act-order happens to be the plain one still shares the others' kernels.
                let is_foreseen = Format::WeightOnly(foreseen).takes(Format::WeightOnly(own));
                let stored = if is_foreseen { foreseen } else { own };
                Format::fastest(stored, quantization.has_quantized_activations(), target)
            }
            _ => Format::WeightOnly(whole.format()),
        };
        Ok(Some((self.shard(whole)?, format)))
    }

    fn whole(&self) -> Result<Option<Weights<'_>>> {
        let weights = match &self.stored {
            Stored::Dense(_) | Stored::Ggml(_) => return Ok(None),
            Stored::Gguf(tensor) => Weights::gguf(tensor.view()),
            Stored::Quantized(quantization, tensors) => quantization.read(&self.name, |name| {
                tensors.iter().find(|(own, _)| *own == name).map(|(_, tensor)| tensor.view())
            }),
        };
        weights.map(Some).in_candle()
    }

    fn shard<'w>(&self, whole: Weights<'w>) -> Result<Weights<'w>> {
        let rows = whole.slice_rows(self.rows.clone());
        rows.and_then(|rows| rows.slice_cols(self.cols.clone())).in_candle()
    }

    /// On a device that has no kernels for it, it becomes dense.
    fn checked(self, extents: [usize; 2]) -> Result<Self> {
        let Some(whole) = self.whole()? else { return Ok(self) };
        if [whole.rows(), whole.cols()] != extents || whole.experts() != 1 {
            let [rows, cols] = extents;
            bail!("it is {}x{}, and the layer is {rows}x{cols}", whole.rows(), whole.cols());
        }
        let own = self.shard(whole)?;
        if self.device.is_cuda() {
            return Ok(self);
        }
        let dense = dequantize(own)?.to_dtype(self.dtype)?.to_device(&self.device)?;
        Ok(Self { stored: Stored::Dense(dense), ..self })
    }
}

pub(super) fn cannot_load(name: &str, cause: Error) -> Error {
    cause.context(format!("cannot load {}", if name.is_empty() { "the layer" } else { name }))
}

fn is_16_bit(dtype: DType) -> bool {
    matches!(dtype, DType::BF16 | DType::F16)
}

fn gguf_name(kind: GgmlDType) -> Option<&'static str> {
    Some(match kind {
        GgmlDType::Q4_0 => "Q4_0",
        GgmlDType::Q5_0 => "Q5_0",
        GgmlDType::Q8_0 => "Q8_0",
        GgmlDType::Q4K => "Q4_K",
        GgmlDType::Q5K => "Q5_K",
        GgmlDType::Q6K => "Q6_K",
        _ => return None,
    })
}

/// A shard's rows and columns.
fn divide(
    extents: [usize; 2],
    Shard { dim, rank, world_size }: Shard,
) -> Result<[Range<usize>; 2]> {
    if dim > 1 || rank >= world_size {
        bail!("there is no rank {rank} of {world_size} along dimension {dim} of a matrix");
    }
    if !extents[dim].is_multiple_of(world_size) {
        bail!(
            "{} {} do not divide among {world_size} ranks",
            extents[dim],
            ["outputs", "inputs"][dim]
        );
    }
    let (mut ranges, each) = (extents.map(|extent| 0..extent), extents[dim] / world_size);
    ranges[dim] = rank * each..(rank + 1) * each;
    Ok(ranges)
}

fn dequantize(weights: Weights<'_>) -> Result<Tensor> {
    let (rows, cols) = (weights.rows(), weights.cols());
    let mut values = vec![0f32; rows * cols];
    let share = values.len().div_ceil(thread::available_parallelism().map_or(1, usize::from));
    thread::scope(|scope| {
        for (first, own) in (0..).step_by(share).zip(values.chunks_mut(share)) {
            scope.spawn(move || {
                for (index, value) in (first..).zip(own) {
                    *value =
                        weights.get(index / cols, index % cols).expect("it is in range") as f32;
                }
            });
        }
    });
    Tensor::from_vec(values, (rows, cols), &Device::Cpu)
}
