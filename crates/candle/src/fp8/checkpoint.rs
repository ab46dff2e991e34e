//! Reads a quantized layer's tensors, under the names that published checkpoints use.

use candle_core::{DType, Device, Result, Tensor, bail};
use candle_nn::{Init, VarBuilder};
use cutlass_rs::float8::F8E4M3;
use cutlass_rs::quant::{Checkpoint, Format};

use crate::cuda::InCandle;

const BLOCK: usize = 128;

/// Despite its name, `weight_scale_inv` also multiplies the weight.
const SCALE_NAMES: [&str; 2] = ["weight_scale", "weight_scale_inv"];

/// The name under which `vb` stores scales, if it does.
pub fn scale_name(vb: &VarBuilder) -> Option<&'static str> {
    // Only a tensor that is stored can be had without giving its shape.
    let is_stored = |name| !invents_tensors(vb) || vb.get_unchecked(name).is_ok();
    SCALE_NAMES.into_iter().find(|&name| vb.contains_tensor(name) && is_stored(name))
}

/// Whether `vb` claims to contain any tensor at all, as `VarBuilder::zeros` does.
fn invents_tensors(vb: &VarBuilder) -> bool {
    vb.contains_tensor("no checkpoint has this name")
}

/// One layer, with its weight still on the host.
pub struct Stored {
    pub device: Device,
    pub is_blockwise: bool,
    pub bias: Option<Tensor>,
    name: String,
    rows: usize,
    cols: usize,
    values: Vec<u8>,
    /// One for each row, or for each block.
    scales: Vec<f32>,
}

impl Stored {
    pub fn read(cols: usize, rows: usize, vb: &VarBuilder) -> Result<Self> {
        let (name, host) = (vb.prefix(), vb.clone().set_device(Device::Cpu));
        let (scale_name, scales) = match scale_name(vb) {
            Some(stored) => (stored, host.get_unchecked_dtype(stored, DType::F32)?),
            None if invents_tensors(vb) => {
                let usual = SCALE_NAMES[0];
                (usual, host.get_with_hints_dtype(1, usual, Init::Const(1.0), DType::F32)?)
            }
            None => bail!(
                "{name} has neither weight_scale nor weight_scale_inv, so it is not an FP8 layer"
            ),
        };
        let blocks = [rows.div_ceil(BLOCK), cols.div_ceil(BLOCK)];
        let (is_blockwise, scales) = match *scales.dims() {
            [] | [1] | [1, 1] => (false, scales.flatten_all()?.broadcast_as(rows)?),
            [count] | [count, 1] if count == rows => (false, scales),
            [down, across] | [down, 1, across, 1] if [down, across] == blocks => (true, scales),
            ref other => bail!(
                "{name}.{scale_name} has shape {other:?}, and a {rows}x{cols} weight needs one scale, \
                 [{rows}, 1] for its channels, or {blocks:?} for blocks of {BLOCK}x{BLOCK}"
            ),
        };
        let weight =
            host.get_with_hints_dtype((rows, cols), "weight", Init::Const(0.0), DType::F8E4M3)?;
        Ok(Self {
            device: vb.device().clone(),
            is_blockwise,
            bias: vb.contains_tensor("bias").then(|| vb.get(rows, "bias")).transpose()?,
            values: weight
                .flatten_all()?
                .to_vec1::<F8E4M3>()?
                .into_iter()
                .map(|value| value.to_bits())
                .collect(),
            scales: scales.flatten_all()?.to_vec1()?,
            name,
            rows,
            cols,
        })
    }

    /// Puts each part's rows under the last one's.
    pub fn concatenate(parts: Vec<Self>) -> Result<Self> {
        let mut parts = parts.into_iter();
        let Some(first) = parts.next() else { bail!("there is no layer to concatenate") };
        parts.try_fold(first, |mut all, next| {
            all.check_same_kind(&next)?;
            if all.is_blockwise && !all.rows.is_multiple_of(BLOCK) {
                bail!(
                    "{} cannot follow {} rows, which end within a block of {BLOCK}",
                    next.name,
                    all.rows
                );
            }
            if let Some(either) = all.bias.as_ref().or(next.bias.as_ref()) {
                let or_zeros = |part: &Self| match &part.bias {
                    Some(bias) => Ok(bias.clone()),
                    None => Tensor::zeros(part.rows, either.dtype(), either.device()),
                };
                all.bias = Some(Tensor::cat(&[or_zeros(&all)?, or_zeros(&next)?], 0)?);
            }
            all.rows += next.rows;
            all.values.extend(next.values);
            all.scales.extend(next.scales);
            Ok(all)
        })
    }

    pub fn check_same_kind(&self, other: &Self) -> Result<()> {
        if self.is_blockwise != other.is_blockwise {
            bail!("only one of {} and {} has blockwise scales", self.name, other.name);
        }
        Ok(())
    }

    pub fn into_checkpoint<F: Format<Scale = f32>>(self) -> Result<Checkpoint<F>> {
        Checkpoint::new(self.rows, self.cols, self.values, self.scales).in_candle()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use cutlass_rs::quant::Scaled;

    use super::*;
    use crate::{Fp8Linear, linear};

    fn read(rows: usize, scale_name: &str, scale_shape: &[usize]) -> Result<Stored> {
        let ones =
            |shape: &[usize], dtype| Tensor::ones(shape, DType::F32, &Device::Cpu)?.to_dtype(dtype);
        let tensors = HashMap::from([
            ("up.weight".to_owned(), ones(&[rows, 300], DType::F8E4M3)?),
            (format!("up.{scale_name}"), (ones(scale_shape, DType::BF16)? * 0.5)?),
        ]);
        Stored::read(
            300,
            rows,
            &VarBuilder::from_tensors(tensors, DType::BF16, &Device::Cpu).pp("up"),
        )
    }

    #[test]
    fn each_published_form_of_the_scales_is_read() -> Result<()> {
        for (name, shape, is_blockwise, count) in [
            ("weight_scale", &[][..], false, 200),
            ("weight_scale", &[1], false, 200),
            ("weight_scale", &[200], false, 200),
            ("weight_scale", &[200, 1], false, 200),
            ("weight_scale", &[2, 3], true, 6),
            ("weight_scale", &[2, 1, 3, 1], true, 6),
            ("weight_scale_inv", &[2, 3], true, 6),
        ] {
            let stored = read(200, name, shape)?;
            assert_eq!(
                (stored.is_blockwise, stored.scales),
                (is_blockwise, vec![0.5; count]),
                "{shape:?}"
            );
            assert_eq!(stored.values, vec![F8E4M3::ONE.to_bits(); 200 * 300]);
        }
        Ok(())
    }

    #[test]
    fn a_builder_of_zeros_loads_either_kind_of_layer() -> Result<()> {
        let zeros = VarBuilder::zeros(DType::BF16, &Device::Cpu);
        for vb in [zeros.pp("up"), zeros.rename_f(str::to_uppercase)] {
            assert!(!Fp8Linear::is_quantized(&vb));
            assert_eq!(linear(300, 200, vb.clone())?.weight().dims(), [200, 300]);
            let checkpoint = Stored::read(300, 200, &vb)?.into_checkpoint::<Scaled<F8E4M3>>()?;
            assert_eq!(checkpoint.dequantize(), vec![0.0; 200 * 300]);
        }
        Ok(())
    }

    #[test]
    fn stored_scales_are_never_ignored() -> Result<()> {
        let scales = Tensor::ones(1, DType::F32, &Device::Cpu)?;
        let tensors = HashMap::from([("weight_scale".to_owned(), scales)]);
        let honest = VarBuilder::from_tensors(tensors, DType::BF16, &Device::Cpu);
        let claiming_all = honest.clone().rename_f(|_| "weight_scale".to_owned());
        for vb in [honest, claiming_all] {
            let refusal = linear(300, 200, vb).unwrap_err().to_string();
            assert!(refusal.contains("is quantized"), "{refusal}");
        }
        Ok(())
    }

    #[test]
    fn refusals_name_the_tensor() -> Result<()> {
        let refusal = |outcome: Result<Stored>| {
            outcome.err().map(|error| error.to_string()).unwrap_or_default()
        };
        assert!(refusal(read(200, "scale", &[1])).starts_with("up has neither weight_scale"));
        assert!(
            refusal(read(200, "weight_scale", &[200, 3]))
                .starts_with("up.weight_scale has shape [200, 3]")
        );
        let blockwise = || read(200, "weight_scale_inv", &[2, 3]);
        assert!(
            refusal(Stored::concatenate(vec![blockwise()?, blockwise()?]))
                .contains("within a block")
        );
        let mixed = vec![read(200, "weight_scale", &[1])?, blockwise()?];
        assert!(refusal(Stored::concatenate(mixed)).contains("only one of"));
        Ok(())
    }
}
