//! A call's operands once their addresses are known, and the checks that need those.

use std::mem;

use cutlass_rs_spec::select::{Alignment, Shape};
use cutlass_rs_spec::{KernelSpec, Order, Signature};

use super::call::Call;
use super::vectors::{PlacedVectors, Role};
use super::{gather, limits};
use crate::matrix::{Geometry, ScalesMut};
use crate::runtime::abi::weights::GatherArguments;
use crate::runtime::abi::{Blocks, Matrix, OutputScales, ProductArguments};
use crate::runtime::checks::{self, TMA_ALIGNMENT};
use crate::runtime::{Placed, Queue, Workspace};
use crate::weights::records_geometry;
use crate::{Operand, Result};

#[derive(Clone, Debug)]
pub(crate) struct Operands {
    a: Placed,
    /// The caller's A, if that is a copy of it at the start of the workspace.
    ungathered: Option<Placed>,
    b: Placed,
    /// D again, if there is no other C.
    c: Placed,
    d: Placed,
    output_scales: OutputScales,
    vectors: PlacedVectors,
    workspace: Workspace,
}

impl Operands {
    /// The guards that come with the operands must live until the kernel is enqueued.
    pub(super) fn place<'s, 'a: 's>(
        call: Call<'a>,
        workspace: Workspace,
        types: Signature,
        queue: Queue<'s>,
    ) -> Result<(Self, impl Sized + use<'s>)> {
        let source = call.c.filter(|_| call.scalars.beta != 0.0);
        let (a, b) = (queue.read(Operand::A, call.a.0)?, queue.read(Operand::B, call.b.0)?);
        let c = source.map(|(c, _)| queue.read(Operand::C, c)).transpose()?;
        let d = queue.write(Operand::D, call.d.0)?;
        let (vectors, vector_guards) = call.vectors.place(queue, types.gated)?;

        let matrices = [(a.0, call.a.1), (b.0, call.b.1), (d.0, call.d.1)];
        let mut operands = Self { workspace, ..Self::new(types, matrices, vectors) };
        if let (Some((address, _)), Some((_, geometry))) = (&c, source) {
            operands.c = Placed::new(Operand::C, *address, geometry, types.d);
        }
        if let Some(ScalesMut { blocks, tensor, row_stride, tensor_scale }) = call.output_scales {
            let (blocks, tensor) = (d.0 + blocks as u64, d.0 + tensor as u64);
            checks::aligned_address(Operand::D, blocks, TMA_ALIGNMENT)?;
            operands.output_scales = OutputScales {
                blocks: Blocks { address: blocks, row_stride, group_stride: 1 },
                tensor,
                tensor_scale,
                first_row: 0,
            };
        }
        if operands.vectors.address(Role::ColumnOrder).is_some() {
            let geometry = gather::geometry(call.a.1);
            let copy = Placed::new(Operand::Workspace, workspace.address, geometry, types.a);
            operands.ungathered = Some(mem::replace(&mut operands.a, copy));
        }
        Ok((operands, (a, b, c, d, vector_guards)))
    }

    /// A, B and D, each an address and the geometry there, with no other C and no workspace.
    pub fn new(types: Signature, [a, b, d]: [(u64, Geometry); 3], vectors: PlacedVectors) -> Self {
        Self {
            a: Placed::new(Operand::A, a.0, a.1, types.a),
            ungathered: None,
            b: Placed::new(Operand::B, b.0, stored(b.1, types), types.b),
            c: Placed::new(Operand::C, d.0, d.1, types.d),
            d: Placed::new(Operand::D, d.0, d.1, types.d),
            output_scales: OutputScales::default(),
            vectors,
            workspace: Workspace::default(),
        }
    }

    /// Operands to plan for, which are aligned and have no memory. The shape is within the limits.
    pub(super) fn imagined(types: Signature, shape: Shape, padding: Padding) -> Self {
        let matrices = padding.geometries(types, shape).map(|geometry| (0, geometry));
        Self::new(types, matrices, PlacedVectors::default())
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
        problem.output_scales = self.output_scales;
        arguments.workspace = self.workspace.address + self.gathered_bytes() as u64;
        self.vectors.write_to(arguments, zeros);
    }

    /// What copies A, if there is anything to copy. The shape is within the limits.
    pub(super) fn to_gather(&self) -> Option<GatherArguments> {
        let from = self.ungathered.as_ref().filter(|_| self.gathered_bytes() > 0)?;
        let offsets = self.vectors.address(Role::Offsets).unwrap_or(0);
        let order = self.vectors.address(Role::ColumnOrder)?;
        Some(gather::arguments(from, &self.a, order, (offsets, self.b.geometry().batch)))
    }

    fn gathered_bytes(&self) -> usize {
        let Geometry { rows, cols, batch, .. } = self.a.geometry();
        if self.ungathered.is_some() { gather::workspace_bytes([batch, rows, cols]) } else { 0 }
    }

    /// With `any_m`, a single row counts as if others followed it.
    pub(super) fn alignment(&self, any_m: bool) -> Alignment {
        let of = |first: &Placed, second: &Placed, with_line| {
            first.alignment(with_line, any_m).min(second.alignment(with_line, any_m))
        };
        Alignment {
            input_starts: of(&self.a, &self.b, false),
            inputs: of(&self.a, &self.b, true),
            output: of(&self.c, &self.d, true),
        }
    }

    pub(super) fn check(&self, kernel: &KernelSpec, workspace_bytes: usize) -> Result<()> {
        let (a, workspace_bytes) =
            (self.ungathered.as_ref().unwrap_or(&self.a), self.gathered_bytes() + workspace_bytes);
        self.check_alignment(kernel)?;
        a.check_alignment(kernel.signature().a.bytes(), false)?;
        let c = (!self.c.coincides_with(&self.d)).then_some(&self.c);
        let inputs = ([a, &self.b].into_iter().chain(c).map(Placed::span))
            .chain(self.vectors.iter().map(|(operand, bytes, _)| (operand, bytes)));
        inputs.clone().try_for_each(|input| checks::apart(self.d.span(), input))?;
        if workspace_bytes == 0 {
            return Ok(());
        }
        let used = self.workspace.first(workspace_bytes)?;
        (inputs.chain([self.d.span()]))
            .try_for_each(|other| checks::apart((Operand::Workspace, &used), other))
    }

    pub(super) fn check_alignment(&self, kernel: &KernelSpec) -> Result<()> {
        let config = kernel.config();
        // TMA's loads fill what is past the end of a line with zeros. Every other access moves whole
        // vectors, and that includes TMA's stores.
        for input in [&self.a, &self.b] {
            input.check_alignment(config.load_bytes, !kernel.features().uses_tma)?;
        }
        let store_bytes =
            if config.direct_store { kernel.signature().d.bytes() } else { TMA_ALIGNMENT };
        for output in [&self.d, &self.c] {
            output.check_alignment(store_bytes, true)?;
        }
        self.vectors.iter().try_for_each(|(operand, bytes, needs)| {
            checks::aligned_address(operand, bytes.start, needs.into())
        })
    }
}

/// Where B's memory lies. That of packed weights is not a matrix of their elements.
pub(crate) fn stored(b: Geometry, types: Signature) -> Geometry {
    types.packing.map_or(b, |packing| records_geometry(packing, [b.batch, b.cols, b.rows]))
}

/// How the lines of A and B lie, when only a shape is known.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Padding {
    /// One straight after another, but for the padding that quantized matrices always have.
    Packed,
    /// Each as aligned as any kernel needs.
    Aligned,
}

impl Padding {
    /// Those of A, B and D. The shape is within the limits.
    pub fn geometries(
        self,
        types: Signature,
        Shape { m, n, k, batch, .. }: Shape,
    ) -> [Geometry; 3] {
        let is_padded = self == Self::Aligned || types.has_quantized_a();
        let step = if is_padded { 256 / types.a.bits() as usize } else { 1 };
        let step = step.next_multiple_of(types.depth_step());
        let geometry = |order, rows: usize, cols: usize, step| {
            let (lines, length) =
                if order == Order::RowMajor { (rows, cols) } else { (cols, rows) };
            let ld = length.next_multiple_of(step);
            Geometry { batch, batch_stride: lines * ld, ..Geometry::new(order, rows, cols, ld) }
        };
        let b = geometry(types.b_order, k, limits::padded_columns(n, types), step);
        let is_shared = types.packing.is_some() && !types.grouped;
        [
            geometry(types.a_order, m, k, step),
            if is_shared { Geometry { batch: 1, batch_stride: 0, ..b } } else { b },
            geometry(types.d_order, m, n / types.columns_per_output() as usize, 1),
        ]
    }
}
