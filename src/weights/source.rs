//! One part of a layer, and what the packing kernel is told of it.

use std::sync::Arc;

use cudarc::driver::{CudaSlice, CudaStream};
use cutlass_rs_spec::packing::{Offset, Scale};
use cutlass_rs_spec::{DataType, WeightFormat};
use cutlass_rs_weights::{Description, Field, Layout, Weights};

use super::rounding::Rounding;
use crate::matrix::{Geometry, Readable};
use crate::runtime::abi::weights as abi;
use crate::runtime::{Placed, Queue};
use crate::{Operand, Result};

#[derive(Clone)]
pub(super) enum Source<'a> {
    Checkpoint(Box<Weights<'a>>),
    Matrix { buffer: &'a dyn Readable, geometry: Geometry, element: DataType, rounding: Rounding },
}

impl Source<'_> {
    /// Its experts, the rows of each, and its columns.
    pub fn shape(&self) -> [usize; 3] {
        match self {
            Self::Checkpoint(weights) => {
                [weights.experts(), weights.description().expert_rows as usize, weights.cols()]
            }
            Self::Matrix { geometry, .. } => [geometry.batch, geometry.rows, geometry.cols],
        }
    }

    pub fn format(&self) -> WeightFormat {
        match self {
            Self::Checkpoint(weights) => weights.format(),
            Self::Matrix { rounding, .. } => rounding.format(),
        }
    }

    pub fn column_order(&self) -> Vec<u32> {
        match self {
            Self::Checkpoint(weights) => weights.column_order(),
            Self::Matrix { geometry, .. } => Vec::from_iter(0..geometry.cols as u32),
        }
    }

    /// Brings it to the device, and has `launch` read it there. The shape is within the limits.
    pub fn lend(
        &self,
        stream: &Arc<CudaStream>,
        queue: Queue<'_>,
        launch: impl FnOnce(abi::Source) -> Result<()>,
    ) -> Result<()> {
        match *self {
            Self::Checkpoint(ref weights) => {
                let upload = |bytes: &[u8]| {
                    stream.clone_htod(if bytes.is_empty() { &[0][..] } else { bytes })
                };
                let tensors: Vec<_> =
                    weights.tensors().map(upload).into_iter().collect::<Result<_, _>>()?;
                let read = |tensor| queue.read(Operand::Input, tensor as &CudaSlice<u8>);
                let guards: Vec<_> = tensors.iter().map(read).collect::<Result<_>>()?;
                launch(describe(weights.description(), |tensor| guards[usize::from(tensor)].0))
            }
            Self::Matrix { buffer, geometry, element, rounding } => {
                let matrix = queue.read(Operand::Input, buffer)?;
                let placed = Placed::new(Operand::Input, matrix.0, geometry, element);
                placed.check_alignment(element.bytes(), false)?;
                let (source, bytes) = to_round(&placed, geometry, element, rounding);
                let mut groups = stream.alloc_zeros::<u8>(bytes)?;
                let (address, _guard) = queue.write(Operand::Quantized, &mut groups)?;
                let [scale, zero] =
                    [source.scale, source.zero].map(|field| abi::Field { address, ..field });
                launch(abi::Source { scale, zero, ..source })
            }
        }
    }
}

fn describe(description: &Description, address_of: impl Fn(u8) -> u64) -> abi::Source {
    let modes = |Layout { extents, strides, outer_stride }| abi::Modes {
        shifts: extents.map(|extent| extent.ilog2() as u16),
        strides,
        outer_stride,
    };
    let field = |Field { rows, columns, offset, tensor, width, encoding }| abi::Field {
        address: address_of(tensor),
        matrix_stride: 0,
        rows: modes(rows),
        columns: modes(columns),
        offset,
        width,
        encoding: encoding.into(),
    };
    abi::Source {
        code: field(description.code),
        code_high: field(description.code_high),
        zero: field(description.zero),
        scale: field(description.scale),
        second_scale: field(description.second_scale),
        minimum: field(description.minimum),
        minimum_scale: field(description.minimum_scale),
        experts: description.experts,
        expert_rows: description.expert_rows,
        expert_stride: description.expert_stride,
        row_step: description.row_step,
        columns: description.columns,
        first_row: description.first_row,
        first_column: description.first_column,
        group_size: description.group_size,
        fixed_zero: description.fixed_zero,
        second_scale_divides: description.second_scale_divides,
    }
}

/// Also gives the bytes of a buffer for the scales and zeros, whose fields lack its address.
fn to_round(
    matrix: &Placed,
    geometry: Geometry,
    element: DataType,
    rounding: Rounding,
) -> (abi::Source, usize) {
    /// Each group has a bf16, and then a byte and its padding.
    const GROUP_BITS: u64 = 32;
    let packing = rounding.format().packing();
    let is_by_row = packing.scale == Scale::None;
    let group_size = if is_by_row { Description::WHOLE_ROW } else { packing.group.into() };
    let [experts, rows, columns] = [geometry.batch, geometry.rows, geometry.cols].map(|n| n as u32);

    let field = |width, encoding, [matrix_stride, row, column]: [u64; 3]| abi::Field {
        matrix_stride,
        rows: abi::Modes { outer_stride: row, ..abi::Modes::default() },
        columns: abi::Modes { outer_stride: column, ..abi::Modes::default() },
        width,
        encoding,
        ..abi::Field::default()
    };
    let row = GROUP_BITS * u64::from(columns.div_ceil(group_size));
    let groups = [u64::from(rows) * row, row, GROUP_BITS];
    let zero = abi::Field { offset: 16, ..field(8, abi::Encoding::Unsigned, groups) };
    let matrix = matrix.to_abi();
    let encoding = if element == DataType::F16 { abi::Encoding::F16 } else { abi::Encoding::Bf16 };
    let strides = [matrix.batch_stride, matrix.ld, 1].map(|elements| 16 * elements as u64);
    let source = abi::Source {
        code: abi::Field { address: matrix.address, ..field(16, encoding, strides) },
        scale: field(16, abi::Encoding::Bf16, groups),
        zero: if packing.offset == Offset::Zero { zero } else { abi::Field::default() },
        experts,
        expert_rows: rows,
        row_step: 1,
        columns,
        group_size,
        ..abi::Source::default()
    };
    (source, (u64::from(experts) * groups[0] / 8) as usize)
}
