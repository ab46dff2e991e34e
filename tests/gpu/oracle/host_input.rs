//! A, or B's transpose, with any scales that it has.

use std::ops::Range;

use anyhow::Result;
use cutlass_rs::quant::Checkpoint;

use crate::oracle::format::{KnownFormat, Scales};
use crate::oracle::host_matrix::{HostMatrix, Placement};
use crate::oracle::narrow::NarrowInput;

pub struct HostInput {
    pub numbers: HostMatrix,
    pub scales: InputScales,
}

pub enum InputScales {
    None,
    /// In a plain buffer, as the numbers then are.
    Borrowed(Scales),
    /// From a checkpoint.
    Uploaded(Scales),
    /// From the checkpoints of a gate and an up.
    Interleaved([Scales; 2]),
    /// From the checkpoints of experts that have this many rows each.
    Stacked(usize, Vec<InputScales>),
    /// In checkpoints of narrow weights, whose expansion the numbers are.
    Narrow(NarrowInput),
}

impl InputScales {
    fn at(&self, row: usize, col: usize) -> f64 {
        match self {
            Self::None | Self::Narrow(_) => 1.0,
            Self::Borrowed(scales) | Self::Uploaded(scales) => scales.at(row, col),
            Self::Interleaved(halves) => halves[half_of(row)].at(row / 16 * 8 + row % 8, col),
            Self::Stacked(each, experts) => experts[row / each].at(row % each, col),
        }
    }
}

impl HostInput {
    pub fn get(&self, position @ [_, row, col]: [usize; 3]) -> f64 {
        self.numbers.get(position) * self.scales.at(row, col)
    }

    pub fn checkpoint<F: KnownFormat>(&self) -> Result<Checkpoint<F>> {
        self.assemble(0..self.numbers.placement.rows, &self.scales)
    }

    fn assemble<F: KnownFormat>(
        &self,
        rows: Range<usize>,
        scales: &InputScales,
    ) -> Result<Checkpoint<F>> {
        match scales {
            InputScales::Uploaded(scales) => self.checkpoint_of(rows.collect(), scales),
            InputScales::Interleaved(halves) => {
                let [gate, up] = [0, 1].map(|half| {
                    let rows = rows.clone().filter(|&row| half_of(row) == half);
                    self.checkpoint_of(rows.collect(), &halves[half])
                });
                Ok(Checkpoint::interleave(&gate?, &up?)?)
            }
            InputScales::Stacked(each, experts) => {
                let experts = (rows.step_by(*each).zip(experts))
                    .map(|(first, scales)| self.assemble(first..first + each, scales));
                Ok(Checkpoint::stack(&experts.collect::<Result<Vec<_>>>()?)?)
            }
            InputScales::None | InputScales::Borrowed(_) | InputScales::Narrow(_) => {
                unreachable!("it has no checkpoint")
            }
        }
    }

    fn checkpoint_of<F: KnownFormat>(
        &self,
        rows: Vec<usize>,
        scales: &Scales,
    ) -> Result<Checkpoint<F>> {
        let (Placement { cols, .. }, bits) = (self.numbers.placement, F::DATA_TYPE.bits() as usize);
        let mut bytes = vec![0; rows.len() * cols * bits / 8];
        let positions = rows.iter().flat_map(|&row| (0..cols).map(move |col| [0, row, col]));
        for (position, bit) in positions.zip((0..).step_by(bits)) {
            bytes[bit / 8] |= (self.numbers.bits(position) as u8) << (bit % 8);
        }
        let stored = scales.values.iter().copied().map(F::encode_scale).collect();
        Ok(F::with_tensor_scale(Checkpoint::new(rows.len(), cols, bytes, stored)?, scales.tensor))
    }
}

/// 0 for a gate's row, and 1 for an up's.
fn half_of(row: usize) -> usize {
    row / 8 % 2
}
