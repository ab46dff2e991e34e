//! Putting parts together, in as few matrices as their formats allow.

use std::sync::Arc;

use candle_core::{Result, Tensor, bail};
use cutlass_rs::MatRef;
use cutlass_rs::linear::{Format, Weight};
use cutlass_rs::weights::{Layer, Weights};

use super::part::{Part, Stored, cannot_load};
use crate::cuda::{self, InCandle, Scalar, with_scalar};
use crate::kernels::{self, Packing};
use crate::matrix::Matrix;
use crate::memory;
use crate::product::{check_alike, check_device};

/// Kernels count blockwise scales from a matrix's first row.
const BLOCK: usize = 128;

/// The rows of each part after those of the one before. Parts that cannot share a matrix get their own.
pub fn concatenate(parts: &[Part<'_>]) -> Result<Vec<Matrix>> {
    let opened = open(parts)?;
    let shares = |last: &Opened, next: &Opened| {
        let ends_block = last.part.rows.len().is_multiple_of(BLOCK);
        last.joins(next) && (ends_block || last.format() != Some(Format::BlockwiseFp8))
    };
    let join = |run: &[Opened]| match (&run[0].part.stored, quantized(run)) {
        (_, Some(weights)) => upload(run, Layer::concatenate(weights)),
        (Stored::Ggml(weight), _) => {
            Ok(Matrix::Ggml(weight.clone(), [run[0].part.rows.len(), run[0].part.cols.len()]))
        }
        _ => Tensor::cat(&dense(run)?, 0).map(Matrix::Dense),
    };
    opened.chunk_by(shares).map(join).collect()
}

/// One matrix with each expert's rows after the last one's. A part is one expert, or a stack of them.
/// `None` if the parts differ in format, or the kernels do not take them.
pub fn stack(experts: &[Part<'_>]) -> Result<Option<Matrix>> {
    let opened = open(experts)?;
    if !can_stack(&opened) {
        return Ok(None);
    }
    match quantized(&opened) {
        Some(weights) => upload(&opened, Layer::stack(weights)).map(Some),
        None => stack_dense(dense(&opened)?.into_iter().map(Ok)).map(Some),
    }
}

/// As [`stack`], with each expert's gates and ups interleaved. A gated layer is a single expert.
pub fn interleave(gates: &[Part<'_>], ups: &[Part<'_>]) -> Result<Option<Matrix>> {
    let opened = open(gates.iter().chain(ups))?;
    let (gates, ups) = opened.split_at(gates.len());
    let pairs_join = gates.len() == ups.len() && gates.iter().zip(ups).all(|(a, b)| a.joins(b));
    if !pairs_join || !can_stack(&opened) {
        return Ok(None);
    }
    match quantized(gates).zip(quantized(ups)) {
        Some((gates, ups)) => {
            let layer = || Layer::interleave(Layer::stack(gates)?, Layer::stack(ups)?);
            upload(&opened, layer()).map(Some)
        }
        None => {
            let pairs = dense(gates)?.into_iter().zip(dense(ups)?);
            stack_dense(pairs.map(|(gate, up)| interleave_tensors(&gate, &up))).map(Some)
        }
    }
}

/// A part, with its weights if they are still on the host.
struct Opened<'p> {
    part: &'p Part<'p>,
    quantized: Option<(Weights<'p>, Format)>,
}

impl Opened<'_> {
    fn format(&self) -> Option<Format> {
        match self.part.stored {
            Stored::Dense(_) => Some(Format::Dense),
            _ => self.quantized.map(|(_, format)| format),
        }
    }

    /// Whether their rows can share a matrix.
    fn joins(&self, other: &Self) -> bool {
        let order = |own: &Self| {
            let reordered = own.quantized.filter(|(weights, _)| weights.format().has_act_order());
            reordered.map(|(weights, _)| weights.column_order())
        };
        self.format().is_some() && self.format() == other.format() && order(self) == order(other)
    }
}

fn open<'p, 'a: 'p>(parts: impl IntoIterator<Item = &'p Part<'a>>) -> Result<Vec<Opened<'p>>> {
    let parts = Vec::from_iter(parts);
    let Some(first) = parts.first() else { bail!("there is no layer to load") };
    let target = || cutlass_rs::target_of(cuda::stream(&first.device)?.context()).in_candle();
    let is_quantized =
        |part: &&Part| matches!(part.stored, Stored::Quantized(..) | Stored::Gguf(_));
    let target = parts.iter().any(is_quantized).then(target).transpose()?;
    let open = |part: &'p Part<'a>| {
        check_device(&part.device, &first.device, "concatenate")?;
        if (part.cols.len(), part.dtype) != (first.cols.len(), first.dtype) {
            let [has, needs] = [part, first].map(|it| format!("{} {:?}", it.cols.len(), it.dtype));
            bail!("it takes {has} inputs, and {} takes {needs}", first.name);
        }
        let quantized = target.map(|target| part.quantized(target)).transpose()?.flatten();
        Ok(Opened { part, quantized })
    };
    parts.iter().map(|part| open(part).map_err(|cause| cannot_load(&part.name, cause))).collect()
}

fn can_stack(parts: &[Opened]) -> bool {
    let kind = |own: &Opened| (own.format(), own.part.rows.len());
    parts[0].part.device.is_cuda()
        && parts[0].format().is_some()
        && parts.iter().all(|own| kind(own) == kind(&parts[0]))
}

fn quantized<'p>(parts: &[Opened<'p>]) -> Option<Vec<Weights<'p>>> {
    parts.iter().map(|own| own.quantized.map(|(weights, _)| weights)).collect()
}

/// Each expert's matrix.
fn dense(parts: &[Opened]) -> Result<Vec<Tensor>> {
    let mut matrices = Vec::new();
    for own in parts {
        let Stored::Dense(weight) = &own.part.stored else {
            bail!("{} is not dense", own.part.name)
        };
        match *weight.dims() {
            [experts, _, _] => {
                (0..experts).try_for_each(|at| weight.get(at).map(|it| matrices.push(it)))?
            }
            _ => matrices.push(weight.clone()),
        }
    }
    Ok(matrices)
}

/// It holds one of the `matrices` at a time.
fn stack_dense(mut matrices: impl ExactSizeIterator<Item = Result<Tensor>>) -> Result<Matrix> {
    let count = matrices.len();
    let Some(first) = matrices.next().transpose()? else { bail!("there is no expert to load") };
    if count == 1 {
        return Ok(Matrix::Dense(first));
    }
    let (rows, cols) = first.dims2()?;
    let stack = Tensor::zeros((count * rows, cols), first.dtype(), first.device())?;
    for (index, matrix) in [Ok(first)].into_iter().chain(matrices).enumerate() {
        stack.slice_set(&matrix?.contiguous()?, 0, index * rows)?;
    }
    Ok(Matrix::Dense(stack))
}

/// `layer` is made of `parts`, which have one format.
fn upload(parts: &[Opened], layer: cutlass_rs::Result<Layer<'_>>) -> Result<Matrix> {
    let upload = || {
        let Some(format) = parts[0].format() else { bail!("no kernel takes it") };
        let stream = cuda::stream(&parts[0].part.device)?;
        let is_packed = matches!(format, Format::WeightOnly(_));
        let packer =
            is_packed.then(|| kernels::get(stream.context(), &Packing, None)).transpose()?;
        let packer = || Ok(packer.expect("only a weight-only format is packed"));
        let weight = Weight::load(&stream, layer.in_candle()?, format, packer).in_candle()?;
        Ok(Matrix::Quantized(Arc::new(weight)))
    };
    upload().map_err(|cause| cannot_load(&parts[0].part.name, cause))
}

/// Two matrices on a CUDA device, as the weight of a gated product.
pub fn interleave_tensors(gate: &Tensor, up: &Tensor) -> Result<Tensor> {
    check_alike(gate, up, "interleave")?;
    with_scalar!(gate, "interleave", T => interleave_as::<T>(&gate.contiguous()?, &up.contiguous()?))
}

fn interleave_as<T: Scalar>(gate: &Tensor, up: &Tensor) -> Result<Tensor> {
    let stream = cuda::stream(gate.device())?;
    let [gates, ups] = [gate, up].map(memory::input);
    let (gates, ups) = (gates.view::<T>()?, ups.view::<T>()?);
    let ((rows, cols), (up_rows, up_cols)) = (gate.dims2()?, up.dims2()?);
    let interleaved = || {
        cutlass_rs::interleave(
            &stream,
            MatRef::row_major(&gates, rows, cols)?,
            MatRef::row_major(&ups, up_rows, up_cols)?,
        )
    };
    cuda::tensor(interleaved().in_candle()?, (2 * rows.next_multiple_of(8), cols), gate.device())
}
