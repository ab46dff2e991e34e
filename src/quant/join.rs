//! Checkpoints that are put together from others: gates with their ups, and stacks of experts.

use super::layout::BLOCK;
use super::{Checkpoint, Format, ScaleLayout, Scheme};
use crate::interleave::{GATE_RUN, check_halves};
use crate::matrix::Parts;
use crate::runtime::checks;
use crate::{Error, Operand, Result};

impl<F: Format, V: AsRef<[u8]>> Checkpoint<F, V> {
    /// Makes the weight of a [`Gated`](crate::Gated) product, as [`interleave`](crate::interleave)
    /// does. Every element keeps its scale, so nothing is rounded again. The result is not in a
    /// layout that [`new`](Self::new) takes: store the halves, and interleave as you load them.
    ///
    /// The last runs are padded with zeros. So unless an expert has a multiple of 8 rows, interleave
    /// each before you [`stack`](Self::stack) them.
    ///
    /// # Errors
    /// If the shapes differ, or blockwise halves are themselves interleaved, or are stacks that would
    /// need padding.
    pub fn interleave(gate: &Self, up: &Self) -> Result<Checkpoint<F>> {
        check_halves([gate.rows, gate.cols], [up.rows, up.cols])?;
        if F::SCHEME == Scheme::Blocks {
            for (operand, half) in [(Operand::Gate, gate), (Operand::Up, up)] {
                checks::exactly(operand, "rows to a scale", half.rows_per_scale, BLOCK)?;
                let each = half.parts.rows().unwrap_or(0);
                checks::multiple(operand, "rows for each expert", each, GATE_RUN)?;
                checks::exactly(
                    operand,
                    "rows for each expert",
                    each,
                    gate.parts.rows().unwrap_or(0),
                )?;
            }
        }
        let rows = 2 * gate.rows.next_multiple_of(GATE_RUN);
        let sources = (0..rows).map(|row| {
            ([gate, up][row / GATE_RUN % 2], row / (2 * GATE_RUN) * GATE_RUN + row % GATE_RUN)
        });
        let rows_per_scale = ScaleLayout::new(F::SCHEME, rows, gate.cols)?.row_step();
        let each = gate.parts.rows().map_or(rows, |each| 2 * each);
        Checkpoint::from_experts(sources, gate.cols, rows_per_scale, each)
    }
}

impl<F: Format> Checkpoint<F> {
    /// Puts each expert's weight under the last one's, for
    /// [`GroupedGemm::experts`](crate::GroupedGemm::experts). Every element keeps its scales, those
    /// of its whole tensor included. Blockwise weights that end within a block keep their own blocks,
    /// so that stack suits only experts of their size.
    ///
    /// # Errors
    /// [`Error::InProblem`] for a weight that has another shape than the first, or other blocks.
    pub fn stack(experts: &[Self]) -> Result<Self> {
        let [first, ..] = experts else { return Self::new(0, 0, Vec::new(), Vec::new()) };
        let step =
            |expert: &Self| if F::SCHEME == Scheme::Blocks { expert.rows_per_scale } else { 1 };
        let part_rows = |expert: &Self| expert.parts.rows().unwrap_or(expert.rows);
        for (index, expert) in experts.iter().enumerate() {
            let same = |what, has, needs| checks::exactly(Operand::Quantized, what, has, needs);
            same("rows", expert.rows, first.rows)
                .and(same("columns", expert.cols, first.cols))
                .and(same("rows to a scale", step(expert), step(first)))
                .and(same("rows for each expert", part_rows(expert), part_rows(first)))
                .map_err(|cause| Error::InProblem { index, cause: Box::new(cause) })?;
        }
        let sources =
            experts.iter().flat_map(|expert| (0..expert.rows).map(move |row| (expert, row)));
        Self::from_experts(sources, first.cols, step(first), part_rows(first))
    }

    /// As [`from_rows`](Self::from_rows), if blocks of scales start afresh every `each` rows.
    fn from_experts<'a, V: AsRef<[u8]> + 'a>(
        sources: impl Iterator<Item = (&'a Checkpoint<F, V>, usize)> + Clone,
        cols: usize,
        rows_per_scale: usize,
        each: usize,
    ) -> Result<Self> {
        let rows = sources.clone().count();
        let count = if F::SCHEME == Scheme::Blocks { rows / each.max(1) } else { 1 };
        let parts = Parts::new(count, each).if_ragged();
        ScaleLayout::new(F::SCHEME, parts.padded(rows), cols)?;
        let mut stack = Self { parts, ..Self::from_rows(sources.clone(), cols, rows_per_scale) };
        if parts.rows().is_some() {
            let sources = Vec::from_iter(sources);
            let padded = sources.chunks(each).flat_map(|expert| {
                let scaled = (0..each.next_multiple_of(BLOCK)).step_by(rows_per_scale);
                scaled.map(|row| expert[row.min(each - 1)])
            });
            stack.scales =
                padded.flat_map(|(source, row)| source.row_scales(row)).copied().collect();
        }
        Ok(stack)
    }

    /// Each of `sources` is a matrix and one of its rows. One past its end is zeros, with the last
    /// row's scales.
    fn from_rows<'a, V: AsRef<[u8]> + 'a>(
        sources: impl Iterator<Item = (&'a Checkpoint<F, V>, usize)> + Clone,
        cols: usize,
        rows_per_scale: usize,
    ) -> Self {
        let (rows, mut values) = (sources.clone().count(), Vec::new());
        for (source, row) in sources.clone() {
            if row < source.rows {
                values.extend_from_slice(source.row(row));
            } else {
                values.resize(values.len() + source.row(0).len(), 0);
            }
        }
        let sources = sources.map(|(source, row)| (source, row.min(source.rows - 1)));
        let scaled = sources.clone().step_by(rows_per_scale);
        Self {
            rows,
            cols,
            values,
            pitch: cols * F::DATA_TYPE.bits() as usize / 8,
            scales: scaled.flat_map(|(source, row)| source.row_scales(row)).copied().collect(),
            rows_per_scale,
            parts: Parts::default(),
            tensor_scales: match F::SCHEME {
                Scheme::Nvfp4 if rows > 0 => {
                    sources.map(|(source, row)| source.tensor_scale(row)).collect()
                }
                _ => vec![1.0],
            },
        }
    }
}
