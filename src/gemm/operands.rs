//! A call's operands once their addresses are known, and the checks that need those.

use std::mem;
use std::ops::Range;

use cudarc::driver::CudaStream;
use cutlass_rs_spec::select::Alignment;
use cutlass_rs_spec::{DataType, KernelSpec, Order, Signature};

use super::PlacedVectors;
use super::call::Call;
use super::checks::at_most;
use crate::matrix::{Access, Geometry, Writable};
use crate::runtime::abi::{Matrix, ProductArguments};
use crate::{Error, Operand, Result};

const TMA_ALIGNMENT: u32 = 16;
const MAX_STRIDE_BYTES: u64 = (1 << 40) - 1;

#[derive(Clone, Debug)]
pub(crate) struct Operands {
    pub a: Placed,
    pub b: Placed,
    /// D again, if there is no other C.
    pub c: Placed,
    pub d: Placed,
    pub vectors: PlacedVectors,
    pub workspace: Workspace,
}

impl Operands {
    /// Makes `stream` wait for other streams' use of the buffers. The guards that come with the
    /// operands must live until the kernel is enqueued.
    pub(super) fn place<'s, 'a: 's>(
        call: Call<'a>,
        workspace: Workspace,
        types: Signature,
        stream: &'s CudaStream,
    ) -> Result<(Self, impl Sized + use<'s>)> {
        let source = call.c.filter(|_| call.scalars.beta != 0.0);
        let (a, b) = (call.a.0.read(stream), call.b.0.read(stream));
        let c = source.map(|(c, geometry)| (c.read(stream), geometry));
        let d = call.d.0.write(stream);
        let (vectors, vector_guards) = call.vectors.place(stream, types.gated)?;
        stream.context().check_err()?;

        let (c_address, c_geometry) =
            c.as_ref().map_or((d.0, call.d.1), |(c, geometry)| (c.0, *geometry));
        let operands = Self {
            a: Placed::new(Operand::A, a.0, call.a.1, types.a),
            b: Placed::new(Operand::B, b.0, call.b.1, types.b),
            c: Placed::new(Operand::C, c_address, c_geometry, types.d),
            d: Placed::new(Operand::D, d.0, call.d.1, types.d),
            vectors,
            workspace,
        };
        Ok((operands, (a, b, c, d, vector_guards)))
    }

    /// `zeros` is the address that a K of zero reads in place of A and B.
    pub(super) fn write_to(&self, arguments: &mut ProductArguments, swapped: bool, zeros: u64) {
        let problem = &mut arguments.problem;
        let zero = Matrix { address: zeros, ..Matrix::default() };
        [problem.a, problem.b] =
            if problem.k == 0 { [zero; 2] } else { [self.a.to_abi(), self.b.to_abi()] };
        if swapped {
            mem::swap(&mut problem.a, &mut problem.b);
        }
        (problem.c, problem.d) = (self.c.to_abi(), self.d.to_abi());
        arguments.workspace = self.workspace.address;
        self.vectors.write_to(arguments, zeros);
    }

    /// With `any_m`, a single row counts as if others followed it.
    pub fn alignment(&self, any_m: bool) -> Alignment {
        let of = |operands: [&Placed; 2], with_line: bool| {
            let measures = operands
                .into_iter()
                .filter(|operand| !operand.bytes.is_empty())
                .flat_map(|operand| {
                    let geometry = operand.geometry;
                    let unused_ld =
                        if any_m { geometry.ld.max(geometry.lines().1) as u64 } else { 0 };
                    operand
                        .measures(with_line)
                        .map(|(_, bytes)| bytes)
                        .chain([unused_ld.wrapping_mul(operand.element_bits) / 8])
                });
            Alignment::of(measures)
        };
        let inputs = [&self.a, &self.b];
        Alignment {
            input_starts: of(inputs, false),
            inputs: of(inputs, true),
            output: of([&self.c, &self.d], true),
        }
    }

    pub fn check(&self, kernel: &KernelSpec, workspace_bytes: usize) -> Result<()> {
        let config = kernel.config();
        // TMA's loads fill what is past the end of a line with zeros. Every other access moves whole
        // vectors, and that includes TMA's stores.
        for input in [&self.a, &self.b] {
            input.check_alignment(config.load_bytes, !kernel.features().uses_tma)?;
        }
        for output in [&self.d, &self.c] {
            output.check_alignment(
                if config.direct_store { output.element_bits as u32 / 8 } else { TMA_ALIGNMENT },
                true,
            )?;
        }

        for (operand, bytes, needs) in self.vectors.iter() {
            aligned(operand, OFFSET, bytes.start % u64::from(TMA_ALIGNMENT), needs.into())?;
        }

        // The borrow checker keeps cudarc's buffers apart, but not raw ones.
        let in_place = (&self.c.bytes, self.c.strides()) == (&self.d.bytes, self.d.strides());
        let matrices = [&self.a, &self.b].into_iter().chain((!in_place).then_some(&self.c));
        let inputs = (matrices.map(|matrix| (matrix.operand, &matrix.bytes)))
            .chain(self.vectors.iter().map(|(operand, bytes, _)| (operand, bytes)));
        let inputs_are_apart_from = |written, bytes: &Range<u64>| {
            inputs.clone().try_for_each(|input| check_apart((written, bytes), input))
        };
        inputs_are_apart_from(Operand::D, &self.d.bytes)?;
        if workspace_bytes == 0 {
            return Ok(());
        }
        let used = self.workspace.first(workspace_bytes)?;
        inputs_are_apart_from(Operand::Workspace, &used)?;
        check_apart((Operand::Workspace, &used), (Operand::D, &self.d.bytes))
    }
}

/// The caller's scratch memory. The default is none.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Workspace {
    address: u64,
    bytes: usize,
}

impl Workspace {
    /// The guard must live until the kernel is enqueued.
    pub(super) fn place<'s>(
        buffer: &'s mut dyn Writable,
        stream: &'s CudaStream,
    ) -> (Self, Access<'s>) {
        let bytes = buffer.elements();
        let access = buffer.write(stream);
        (Self { address: access.0, bytes }, access)
    }

    /// The part that a kernel uses, if there is that much.
    pub(super) fn first(self, needs: usize) -> Result<Range<u64>> {
        if self.bytes < needs {
            return Err(Error::WorkspaceTooSmall { has: self.bytes, needs });
        }
        aligned(
            Operand::Workspace,
            OFFSET,
            self.address % u64::from(TMA_ALIGNMENT),
            TMA_ALIGNMENT,
        )?;
        Ok(self.address..self.address + needs as u64)
    }
}

type Span<'a> = (Operand, &'a Range<u64>);

fn check_apart((written, ours): Span<'_>, (other, theirs): Span<'_>) -> Result<()> {
    if ours.start.max(theirs.start) < ours.end.min(theirs.end) {
        return Err(Error::Aliased { written, other });
    }
    Ok(())
}

const OFFSET: &str = "offset from an aligned address";

/// A matrix at an address.
#[derive(Clone, Debug)]
pub(crate) struct Placed {
    operand: Operand,
    /// From its first byte to just past its last.
    bytes: Range<u64>,
    geometry: Geometry,
    element_bits: u64,
}

impl Placed {
    /// `geometry` lies within the buffer at `base`, so no product here can overflow.
    pub fn new(operand: Operand, base: u64, geometry: Geometry, element: DataType) -> Self {
        let bytes = |elements: u128| (elements * u128::from(element.bits()) / 8) as u64;
        let start = base + bytes(geometry.offset as u128);
        let element_bits = element.bits().into();
        Self { operand, bytes: start..start + bytes(geometry.span()), geometry, element_bits }
    }

    fn strides(&self) -> (u64, u64) {
        let (ld, batch_stride) = self.geometry.strides();
        (ld as u64, batch_stride as u64)
    }

    /// The numbers of bytes that a vector's size must divide.
    fn measures(&self, with_line: bool) -> impl Iterator<Item = (&'static str, u64)> + use<> {
        let (ld, batch_stride) = self.strides();
        let line =
            if self.geometry.order == Order::RowMajor { "row length" } else { "column length" };
        let all = [
            (OFFSET, self.bytes.start % u64::from(TMA_ALIGNMENT)),
            ("leading dimension", ld * self.element_bits / 8),
            ("batch stride", batch_stride * self.element_bits / 8),
            (line, self.geometry.lines().1 as u64 * self.element_bits / 8),
        ];
        all.into_iter().take(3 + usize::from(with_line))
    }

    pub fn check_alignment(&self, needs: u32, with_line: bool) -> Result<()> {
        if self.bytes.is_empty() {
            return Ok(());
        }
        self.measures(with_line).try_for_each(|(what, bytes)| {
            aligned(self.operand, what, bytes, needs)?;
            at_most(self.operand, "bytes in a stride", bytes.into(), MAX_STRIDE_BYTES)
        })
    }

    pub fn to_abi(&self) -> Matrix {
        let (ld, batch_stride) = self.strides();
        Matrix { address: self.bytes.start, ld: ld as i64, batch_stride: batch_stride as i64 }
    }
}

fn aligned(operand: Operand, what: &'static str, has: u64, needs: u32) -> Result<()> {
    let needs = needs.into();
    if has.is_multiple_of(needs) {
        Ok(())
    } else {
        Err(Error::Misaligned { operand, what, has, needs })
    }
}
