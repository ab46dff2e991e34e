//! Copies between a checkpoint on the host and a quantized matrix on the device.

use std::sync::Arc;

use cudarc::driver::{CudaStream, result};

use super::arrangement::{Arrangement, Contents, pitch};
use super::checkpoint::{ALL_ROWS, row_bytes};
use super::{Checkpoint, Format, Quantized, Scheme};
use crate::runtime::{Queue, checks};
use crate::{BufferMut, Element, Operand, Result};

/// Rows that need padding, or that a slice has parted, are gathered on the host this many bytes at a time.
const STAGING_BYTES: usize = 4 << 20;

impl<F: Format> Quantized<F> {
    /// Copies `checkpoint` to the device, and lays its scales out for the kernels.
    ///
    /// # Errors
    /// If the device is out of memory.
    pub fn upload(
        stream: &Arc<CudaStream>,
        checkpoint: &Checkpoint<F, impl AsRef<[u8]>>,
    ) -> Result<Self> {
        let Checkpoint { rows, cols, parts, .. } = *checkpoint;
        let mut matrix = Self::allocate(stream, rows, cols, parts)?;
        matrix.write(stream, checkpoint)?;
        Ok(matrix)
    }

    /// Waits for `stream`, and copies the matrix to the host in a checkpoint's plain layout.
    ///
    /// # Errors
    /// If the driver fails.
    pub fn download(&self, stream: &Arc<CudaStream>) -> Result<Checkpoint<F>> {
        let Arrangement { cols, layout, starts, contents, .. } = self.arrangement;
        let Contents { rows, rows_per_scale, parts, .. } = contents;
        let (bytes, pitch) = (row_bytes::<F>(cols)?, pitch::<F>(cols));
        let values: Vec<u8> = self.read(stream, 0, starts.scales.max(1))?;
        let scales: Vec<F::Scale> = self.read(stream, starts.scales, layout.len())?;
        let tensor_scales = match F::SCHEME {
            Scheme::Nvfp4 => {
                self.read(stream, starts.tensor_scales, self.arrangement.row_scales())?
            }
            _ => vec![1.0],
        };
        stream.synchronize()?;

        let scaled_rows = if rows_per_scale == ALL_ROWS { 1 } else { parts.padded(rows) };
        let index = &layout.indexer();
        let places = (0..scaled_rows)
            .step_by(rows_per_scale)
            .flat_map(|row| (0..F::SCHEME.groups(cols)).map(move |group| index(row, group)));
        Ok(Checkpoint {
            rows,
            cols,
            values: (0..rows).flat_map(|row| &values[row * pitch..][..bytes]).copied().collect(),
            pitch: bytes,
            scales: places.map(|index| scales[index]).collect(),
            rows_per_scale,
            parts,
            tensor_scales,
        })
    }

    fn read<T: Element>(&self, stream: &Arc<CudaStream>, at: usize, len: usize) -> Result<Vec<T>> {
        let bytes = self.memory.slice(at..);
        // SAFETY: any bits are an `Element`.
        let part = unsafe { bytes.transmute::<T>(len) }.expect("each part lies within the memory");
        Ok(stream.clone_dtoh(&part)?)
    }
}

impl<F: Format, M: BufferMut<u8>> Quantized<F, M> {
    /// As [`upload`](Quantized::upload), into this matrix, which then has `checkpoint`'s number of rows.
    /// Each blockwise expert of a stack takes its rows rounded up to 128 of the capacity. It waits for
    /// `stream`, and so cannot be captured in a graph.
    ///
    /// # Errors
    /// If the checkpoint does not fit. The matrix is then untouched.
    pub fn load(
        &mut self,
        stream: &CudaStream,
        checkpoint: &Checkpoint<F, impl AsRef<[u8]>>,
    ) -> Result<()> {
        let rows = checkpoint.parts.padded(checkpoint.rows) as u128;
        checks::exactly(Operand::Input, "columns", checkpoint.cols, self.cols())?;
        checks::at_most(Operand::Input, "rows", rows, self.capacity() as u64)?;
        self.write(stream, checkpoint)
    }

    /// The arrangement has room for `checkpoint`.
    fn write(
        &mut self,
        stream: &CudaStream,
        checkpoint: &Checkpoint<F, impl AsRef<[u8]>>,
    ) -> Result<()> {
        let Checkpoint { rows, cols, rows_per_scale, parts, ref tensor_scales, .. } = *checkpoint;
        let Arrangement { layout, starts, .. } = self.arrangement;
        let mut scales = vec![F::Scale::default(); layout.len()];
        let index = layout.indexer();
        for row in (0..parts.padded(rows)).step_by(layout.row_step()) {
            for (group, &scale) in checkpoint.padded_row_scales(row).iter().enumerate() {
                scales[index(row, group)] = scale;
            }
        }
        let (bytes, pitch) = (row_bytes::<F>(cols)?, pitch::<F>(cols));
        Queue::with(stream, |queue| {
            let (address, _guard) = queue.write(Operand::Quantized, &mut self.memory)?;
            let at = |start: usize| address + start as u64;
            // SAFETY: each part fits in its place, within the buffer whose guard is alive. The driver
            // has read pageable memory when it returns, and the values, which may be pinned, are
            // borrowed until the stream has finished.
            unsafe {
                result::memcpy_htod_async(at(starts.scales), &scales, queue.handle())?;
                result::memcpy_htod_async(at(starts.tensor_scales), tensor_scales, queue.handle())?;
                if [bytes, checkpoint.pitch] == [pitch; 2] {
                    let values = &checkpoint.values.as_ref()[..rows * pitch];
                    result::memcpy_htod_async(address, values, queue.handle())?;
                    return Ok(stream.synchronize()?);
                }
                let step = (STAGING_BYTES / pitch.max(1)).clamp(1, rows.max(1));
                let mut staged = vec![0; step * pitch];
                for first in (0..rows).step_by(step) {
                    let staged = &mut staged[..step.min(rows - first) * pitch];
                    for (row, padded) in (first..).zip(staged.chunks_mut(pitch.max(1))) {
                        padded[..bytes].copy_from_slice(checkpoint.row(row));
                    }
                    result::memcpy_htod_async(at(first * pitch), staged, queue.handle())?;
                }
            }
            // This fails in a capture, whose replays would read the host's memory after it is freed.
            Ok(stream.synchronize()?)
        })?;
        let has_tensor_scale_per_row = tensor_scales.len() > 1;
        self.arrangement.contents =
            Contents { rows, rows_per_scale, parts, has_tensor_scale_per_row };
        Ok(())
    }
}
