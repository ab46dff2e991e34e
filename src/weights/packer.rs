//! Packing on the GPU.

use std::path::Path;
use std::sync::Arc;

use cudarc::driver::{CudaContext, CudaStream};
use cutlass_rs_spec::{PackSpec, Target};

use super::layer::{Layer, Part, Role};
use super::packed::{PackedWeight, records_geometry};
use crate::interleave::GATE_RUN;
use crate::runtime::abi::weights::{Destination, PackArguments};
use crate::runtime::{Device, Finder, LaunchStyle, LoadedKernel, Queue, checks, in_context, ship};
use crate::{Builder, Operand, Result};

/// Far more than any GPU has.
const MAX_BYTES: u64 = 1 << 40;

/// Packs weights of every format. It runs on any supported GPU.
#[derive(Clone, Debug)]
pub struct Packer {
    device: Device,
    kernel: LoadedKernel<PackArguments>,
}

impl Builder<Packer> {
    /// Finds or compiles the kernel, and loads it. Compiling it takes some seconds.
    ///
    /// # Errors
    /// If the device is not supported, or the kernel cannot be had.
    pub fn build(self, context: &Arc<CudaContext>) -> Result<Packer> {
        in_context(context, || {
            let device = Device::query(context)?;
            let kernel = Finder::new(&self.options.sources)?.load(PackSpec, &device)?;
            Ok(Packer { device, kernel })
        })
    }

    /// Compiles the kernel into `folder`, for [`precompiled`](Self::precompiled). It needs no GPU.
    ///
    /// # Errors
    /// If the toolchain cannot be had, or the folder cannot be written.
    pub fn precompile(&self, target: Target, folder: impl AsRef<Path>) -> Result<()> {
        ship(&[PackSpec], target, folder.as_ref())
    }
}

impl Packer {
    /// Starts a `Packer`.
    pub fn builder() -> Builder<Self> {
        Builder::new()
    }

    /// Uploads `layer`'s parts one at a time, packs them, and waits for `stream`. The result can then
    /// be used on any stream of the context.
    ///
    /// # Errors
    /// If the layer is empty or too large, its parts' act-orders differ, or the device is out of memory.
    pub fn pack<'a>(
        &self,
        stream: &Arc<CudaStream>,
        layer: impl Into<Layer<'a>>,
    ) -> Result<PackedWeight> {
        let layer = layer.into();
        layer.check_size()?;
        let (Layer { experts, rows, cols, .. }, format) = (&layer, layer.format());
        let elements = records_geometry(format.packing(), [*experts, *rows, *cols]).span();
        checks::at_most(Operand::Quantized, "bytes", 2 * elements, MAX_BYTES)?;
        let order = layer.column_order()?;

        self.device.submit(stream, |queue| {
            let mut packed = PackedWeight {
                format,
                experts: *experts,
                rows: *rows,
                cols: *cols,
                is_interleaved: layer.is_interleaved,
                records: stream.alloc_zeros(elements as usize)?,
                factors: stream.alloc_zeros(experts * rows)?,
                one: stream.clone_htod(&[1.0])?,
                column_order: order.map(|order| stream.clone_htod(&order)).transpose()?,
            };
            layer.parts.iter().try_for_each(|part| self.add(part, &mut packed, stream, queue))?;
            stream.synchronize()?;
            Ok(packed)
        })
    }

    fn add(
        &self,
        part: &Part<'_>,
        packed: &mut PackedWeight,
        stream: &Arc<CudaStream>,
        queue: Queue<'_>,
    ) -> Result<()> {
        let PackedWeight { format, rows, cols, .. } = *packed;
        let records = queue.write(Operand::Quantized, &mut packed.records)?;
        let factors = queue.write(Operand::Quantized, &mut packed.factors)?;
        let order = packed.column_order.as_ref().map(|order| queue.read(Operand::Quantized, order));
        let order = order.transpose()?;

        let skipping = |address: u64, bytes: usize| address + (part.first_expert * bytes) as u64;
        let record_bytes = 2 * records_geometry(format.packing(), [1, rows, cols]).batch_stride;
        let to = Destination {
            records: skipping(records.0, record_bytes),
            factors: skipping(factors.0, rows * size_of::<f32>()),
            order: order.as_ref().map_or(0, |order| skipping(order.0, cols * size_of::<u32>())),
            packing: format.packing().into(),
            rows: rows as u32,
            first_row: part.first_row as u32,
            run_stride: if part.role == Role::Plain { GATE_RUN } else { 2 * GATE_RUN } as u32,
            run_offset: if part.role == Role::Up { GATE_RUN as u32 } else { 0 },
        };
        part.source.lend(stream, queue, |from| {
            let style = LaunchStyle::unclustered(false);
            // SAFETY: the queue is from the kernel's device. A source's fields lie within its buffers,
            // and the layer has put its rows, columns and experts within the weight's.
            unsafe { self.kernel.launch(&PackArguments { from, to }, queue, style) }
        })
    }
}
