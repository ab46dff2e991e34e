//! A layer's weights as the tensor cores take them when the activations are quantized too.

use cutlass_rs_weights::{Description, Weights};

use crate::quant::{Checkpoint, Format, Scheme};
use crate::runtime::checks;
use crate::weights::{Layer, Part, Role};
use crate::{Error, Operand, Result};

/// How a format's scales are taken from a row of a checkpoint.
pub(super) trait Scale: Sized {
    fn append(weights: &Weights<'_>, row: usize, to: &mut Vec<Self>);
}

impl Scale for f32 {
    fn append(weights: &Weights<'_>, row: usize, to: &mut Vec<Self>) {
        to.extend(weights.scales(row));
    }
}

impl Scale for u8 {
    fn append(weights: &Weights<'_>, row: usize, to: &mut Vec<Self>) {
        to.extend_from_slice(weights.scale_bytes(row));
    }
}

/// Puts `layer` together on the host. Its parts are stored as `F`.
pub(super) fn assemble<F: Format<Scale: Scale>>(layer: &Layer<'_>) -> Result<Checkpoint<F>> {
    layer.check_size()?;
    let of_expert = |expert| {
        let half = |role| concatenate::<F>(layer, expert, role);
        match layer.parts.iter().any(|part| part.has(expert, Role::Gate)) {
            true => Checkpoint::interleave(&half(Role::Gate)?, &half(Role::Up)?),
            false => half(Role::Plain),
        }
    };
    let mut experts: Vec<_> = (0..layer.experts).map(of_expert).collect::<Result<_>>()?;
    if experts.len() == 1 { Ok(experts.swap_remove(0)) } else { Checkpoint::stack(&experts) }
}

/// The largest of the parts' scales for the activations, which all of them share.
pub(super) fn input_scale(layer: &Layer<'_>) -> Option<f32> {
    let mut scales = layer.parts.iter().map(|part| part.weights()?.input_scale());
    scales.try_fold(0.0, |largest: f32, scale| Some(largest.max(scale?)))
}

fn concatenate<F: Format<Scale: Scale>>(
    layer: &Layer<'_>,
    expert: usize,
    role: Role,
) -> Result<Checkpoint<F>> {
    let step = F::SCHEME.rows_per_scale();
    let (mut rows, mut values, mut scales, mut tensor_scales) = (0, vec![], vec![], vec![]);
    for part in layer.parts.iter().filter(|part| part.has(expert, role)) {
        let weights = own_rows(part, expert)?;
        if F::SCHEME == Scheme::Blocks {
            check_blocks(weights.description(), rows, step)?;
        }
        values.reserve(weights.rows() * layer.cols * F::DATA_TYPE.bits() as usize / 8);
        for row in 0..weights.rows() {
            weights.append_codes(row, &mut values);
            if row % step == 0 {
                Scale::append(&weights, row, &mut scales);
            }
        }
        rows += weights.rows();
        tensor_scales.resize(rows, weights.tensor_scale());
    }
    Ok(Checkpoint::<F>::new(rows, layer.cols, values, scales)?.with_row_scales(tensor_scales))
}

fn own_rows<'a>(part: &Part<'a>, expert: usize) -> Result<Weights<'a>> {
    let own = expert - part.first_expert;
    Ok(part.weights().ok_or(Error::NotStored {})?.slice_experts(own..own + 1)?)
}

/// The kernels count blocks from a matrix's first row.
fn check_blocks(part: &Description, rows_before: usize, block: usize) -> Result<()> {
    checks::exactly(Operand::Input, "stored rows to a row", part.row_step as usize, 1)?;
    checks::multiple(Operand::Input, "rows before its slice", part.first_row as usize, block)?;
    checks::multiple(Operand::Input, "rows before one of its parts", rows_before, block)
}
