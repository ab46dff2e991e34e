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

#[cfg(test)]
mod tests {
    use cutlass_rs_support::checkpoints::{Numbers, RandomCheckpoint};
    use float8::F8E4M3;

    use super::*;
    use crate::quant::{Blockwise, Mxfp4, Nvfp4, Scaled};

    fn random(format: &str, rows: usize, seed: u64) -> RandomCheckpoint {
        RandomCheckpoint::new(format.parse().unwrap(), [rows, 320], Numbers::Any, [0, seed])
    }

    fn numbers(weights: Weights<'_>) -> Vec<Vec<f64>> {
        (0..weights.rows()).filter_map(|row| weights.row(row)).collect()
    }

    fn every_layer_keeps_its_numbers<F: Format<Scale: Scale>>(format: &str) -> Result<()> {
        let checkpoints = [random(format, 256, 1), random(format, 140, 2), random(format, 140, 3)];
        let [whole, gate, up] = checkpoints.each_ref().map(RandomCheckpoint::weights);
        let check = |what, layer: Layer<'_>, rows: Vec<Vec<f64>>| {
            assert!(assemble::<F>(&layer)?.dequantize() == rows.concat(), "{format}, {what}");
            Ok::<_, Error>(())
        };
        let shard = whole.slice_rows(128..256)?.slice_cols(128..320)?;
        check("a shard", shard.into(), numbers(shard))?;
        let both = [numbers(whole), numbers(gate)].concat();
        check("concatenated", Layer::concatenate([whole, gate])?, both)?;
        let woven = |gate, up| {
            let halves = [gate, up].map(numbers).map(|mut half| {
                half.resize(144, vec![0.0; 320]);
                half
            });
            Vec::from_iter((0..288).map(|row| halves[row / 8 % 2][row / 16 * 8 + row % 8].clone()))
        };
        let experts = Layer::interleave(Layer::stack([gate, up])?, Layer::stack([up, gate])?)?;
        check("gated experts", experts, [woven(gate, up), woven(up, gate)].concat())
    }

    #[test]
    fn parts_shards_and_experts_keep_their_numbers() -> Result<()> {
        every_layer_keeps_its_numbers::<Scaled<F8E4M3>>("e4m3_row")?;
        every_layer_keeps_its_numbers::<Blockwise>("e4m3_g128_f32")?;
        every_layer_keeps_its_numbers::<Scaled<i8>>("int8_row")?;
        every_layer_keeps_its_numbers::<Nvfp4>("nvfp4")?;
        every_layer_keeps_its_numbers::<Mxfp4>("mxfp4")
    }

    #[test]
    fn blocks_are_not_parted() -> Result<()> {
        let checkpoint = random("e4m3_g128_f32", 140, 1);
        let weights = checkpoint.weights();
        for (layer, cause) in [
            (Layer::concatenate([weights; 2])?, "140 rows before one of its parts"),
            (weights.slice_rows(70..140)?.into(), "70 rows before its slice"),
            (weights.deinterleave()[0].into(), "2 stored rows to a row"),
        ] {
            let refusal = assemble::<Blockwise>(&layer).unwrap_err().to_string();
            assert!(refusal.contains(cause), "{refusal}");
        }
        Ok(())
    }
}
