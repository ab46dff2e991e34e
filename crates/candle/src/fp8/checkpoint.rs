//! Reads a quantized layer's tensors, under the names that published checkpoints use.

use candle_core::{DType, Device, Result, Tensor, bail};
use candle_nn::{Init, VarBuilder};
use cutlass_rs::float8::F8E4M3;
use cutlass_rs::quant::{Checkpoint, Format};

use super::scales::{BLOCK, Scales};
use crate::cuda::InCandle;

/// One layer, with its weight still on the host.
pub struct Stored {
    pub device: Device,
    pub is_blockwise: bool,
    pub bias: Option<Tensor>,
    name: String,
    /// The rows of each part that was quantized apart.
    parts: Vec<usize>,
    cols: usize,
    values: Vec<u8>,
    /// One for each row, or for each block.
    scales: Vec<f32>,
}

impl Stored {
    /// The weight's `parts` have so many rows each, and were quantized apart.
    pub fn read(cols: usize, parts: &[usize], vb: &VarBuilder) -> Result<Self> {
        let (name, host) = (vb.prefix(), vb.clone().set_device(Device::Cpu));
        let rows = parts.iter().try_fold(0, |sum: usize, &rows| sum.checked_add(rows));
        let Some(rows) = rows.filter(|_| !parts.is_empty()) else {
            bail!("{name}.weight cannot have parts of {parts:?} rows")
        };
        let Scales { is_blockwise, values: scales } = Scales::read(cols, parts, vb)?;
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
            scales,
            name,
            parts: parts.to_vec(),
            cols,
        })
    }

    /// Puts each part's rows under the last one's.
    pub fn concatenate(parts: Vec<Self>) -> Result<Self> {
        let mut parts = parts.into_iter();
        let Some(first) = parts.next() else { bail!("there is no layer to concatenate") };
        parts.try_fold(first, |mut all, next| {
            all.check_same_kind(&next)?;
            if let Some(either) = all.bias.as_ref().or(next.bias.as_ref()) {
                let or_zeros = |part: &Self| match &part.bias {
                    Some(bias) => Ok(bias.clone()),
                    None => Tensor::zeros(part.rows(), either.dtype(), either.device()),
                };
                all.bias = Some(Tensor::cat(&[or_zeros(&all)?, or_zeros(&next)?], 0)?);
            }
            all.parts.extend(next.parts);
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

    fn rows(&self) -> usize {
        self.parts.iter().sum()
    }

    /// The weight's rows, cut after each part that ends within a block. A kernel counts blocks from its
    /// first row, so no other cut is needed, and nothing has to be rounded again.
    pub fn into_pieces<F: Format<Scale = f32>>(self) -> Result<Vec<Checkpoint<F>>> {
        let Self { is_blockwise, parts, cols, values, scales, .. } = self;
        let (mut values, mut scales) = (values.into_iter(), scales.into_iter());
        let piece = |parts: &[usize]| {
            let rows: usize = parts.iter().sum();
            let count =
                if is_blockwise { rows.div_ceil(BLOCK) * cols.div_ceil(BLOCK) } else { rows };
            let values = values.by_ref().take(rows * cols).collect();
            Checkpoint::new(rows, cols, values, scales.by_ref().take(count).collect()).in_candle()
        };
        parts
            .split_inclusive(|rows| is_blockwise && !rows.is_multiple_of(BLOCK))
            .map(piece)
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use cutlass_rs::quant::{Blockwise, Scaled};

    use super::*;
    use crate::{Fp8Linear, linear};

    fn ones(shape: &[usize], dtype: DType) -> Result<Tensor> {
        Tensor::ones(shape, DType::F32, &Device::Cpu)?.to_dtype(dtype)
    }

    fn read(rows: usize, scale_name: &str, scale_shape: &[usize]) -> Result<Stored> {
        read_parts(&[rows], scale_name, (ones(scale_shape, DType::BF16)? * 0.5)?)
    }

    /// A weight of ones, with 300 columns.
    fn read_parts(parts: &[usize], scale_name: &str, scales: Tensor) -> Result<Stored> {
        let tensors = HashMap::from([
            ("up.weight".to_owned(), ones(&[parts.iter().sum(), 300], DType::F8E4M3)?),
            (format!("up.{scale_name}"), scales),
        ]);
        Stored::read(
            300,
            parts,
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
    fn e8m0_scales_are_powers_of_two_in_either_type() -> Result<()> {
        for dtype in [DType::F8E8M0, DType::U8] {
            let bytes = [115, 120, 127, 128, 0, 126];
            let scales = Tensor::from_raw_buffer(&bytes, dtype, &[2, 3], &Device::Cpu)?;
            let stored = read_parts(&[200], "weight_scale_inv", scales)?;
            assert!(stored.is_blockwise);
            assert_eq!(
                stored.scales,
                [-12, -7, 0, 1, -127, -1].map(|power| 2f64.powi(power) as f32)
            );
        }
        for plain in [[1.0f32, 2.0, 63.0], [127.0, 120.0, 0.5]] {
            let scales = Tensor::new(&[plain], &Device::Cpu)?;
            assert_eq!(read_parts(&[100], "weight_scale_inv", scales)?.scales, plain);
        }
        Ok(())
    }

    /// Each piece's rows, and the first number of each row.
    fn first_column<F: Format<Scale = f32>>(stored: Stored) -> Result<(Vec<usize>, Vec<f64>)> {
        let pieces = stored.into_pieces::<F>()?;
        let column = pieces.iter().flat_map(Checkpoint::dequantize).step_by(300).collect();
        Ok((pieces.iter().map(Checkpoint::rows).collect(), column))
    }

    #[test]
    fn parts_that_end_within_a_block_keep_their_scales() -> Result<()> {
        // Each row of blocks has its own number.
        let numbered = |first: u32, count: u32| {
            let numbers =
                (Tensor::arange(first, first + count, &Device::Cpu)?.to_dtype(DType::F32)? + 0.5)?;
            numbers.unsqueeze(1)?.repeat((1, 3))
        };
        let parts = [(256, 0, 2), (5440, 2, 43), (192, 45, 2), (128, 47, 1)];
        let each_row = parts.iter().flat_map(|&(rows, first, _)| {
            (0..rows).map(move |row| f64::from(first) + (row / 128) as f64 + 0.5)
        });
        let expected = (vec![256 + 5440, 192, 128], each_row.collect());
        let layers = parts.map(|(rows, first, count)| {
            read_parts(&[rows], "weight_scale", numbered(first, count)?)
        });
        let concatenated = Stored::concatenate(layers.into_iter().collect::<Result<_>>()?)?;
        let fused = read_parts(&parts.map(|(rows, ..)| rows), "weight_scale", numbered(0, 48)?)?;
        for stored in [concatenated, fused] {
            assert!(first_column::<Blockwise>(stored)? == expected);
        }
        Ok(())
    }

    #[test]
    fn fused_parts_can_have_one_scale_each() -> Result<()> {
        let scales = Tensor::new(&[0.5f32, 2.0, 4.0], &Device::Cpu)?;
        let (pieces, column) =
            first_column::<Scaled<F8E4M3>>(read_parts(&[2, 1, 1], "weight_scale", scales)?)?;
        assert_eq!((pieces, column), (vec![4], vec![0.5, 0.5, 2.0, 4.0]));
        Ok(())
    }

    #[test]
    fn a_builder_of_zeros_loads_either_kind_of_layer() -> Result<()> {
        let zeros = VarBuilder::zeros(DType::BF16, &Device::Cpu);
        for vb in [zeros.pp("up"), zeros.rename_f(str::to_uppercase)] {
            assert!(!Fp8Linear::is_quantized(&vb));
            assert_eq!(linear(300, 200, vb.clone())?.weight().dims(), [200, 300]);
            let checkpoint = Stored::read(300, &[200], &vb)?.into_pieces::<Scaled<F8E4M3>>()?;
            assert_eq!(checkpoint[0].dequantize(), vec![0.0; 200 * 300]);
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
        let apart = refusal(read(576, "weight_scale_inv", &[6, 3]));
        assert!(
            apart.starts_with("up.weight_scale_inv has shape [6, 3]")
                && apart.contains("load_fused")
        );
        let no_parts = read_parts(&[], "weight_scale", ones(&[1], DType::F32)?);
        assert!(refusal(no_parts).starts_with("up.weight cannot have parts of [] rows"));
        let packed = Tensor::from_raw_buffer(&[0; 6], DType::F6E2M3, &[2, 3], &Device::Cpu)?;
        assert!(
            refusal(read_parts(&[200], "weight_scale", packed))
                .contains("up.weight_scale cannot be read")
        );
        let mixed = vec![read(200, "weight_scale", &[1])?, blockwise()?];
        assert!(refusal(Stored::concatenate(mixed)).contains("only one of"));
        Ok(())
    }
}
