//! All that a call reads besides its matrices: scales, bias, offsets and scalars in device memory.

use std::ops::Range;

use cutlass_rs_spec::DataType;

use crate::matrix::{Access, BlockStrides, Narrow, Parts, Scales, VectorRef};
use crate::runtime::abi::{self, Blocks, ProductArguments, Vector, VectorElement};
use crate::runtime::{Queue, checks};
use crate::{Error, Operand, Result};

#[derive(Clone, Copy, Debug)]
pub(crate) enum Role {
    TokenScales,
    ChannelScales,
    TokenBlocks,
    ChannelBlocks,
    Bias,
    Alpha,
    OutputScale,
    Offsets,
    ColumnOrder,
}

const ROLES: [Role; 9] = {
    use Role::*;
    [
        TokenScales,
        ChannelScales,
        TokenBlocks,
        ChannelBlocks,
        Bias,
        Alpha,
        OutputScale,
        Offsets,
        ColumnOrder,
    ]
};

impl Role {
    fn operand(self) -> Operand {
        match self {
            Self::TokenScales | Self::TokenBlocks => Operand::ScalesOfA,
            Self::ChannelScales | Self::ChannelBlocks | Self::ColumnOrder => Operand::ScalesOfB,
            Self::Bias => Operand::Bias,
            Self::Alpha => Operand::Alpha,
            Self::OutputScale => Operand::OutputScale,
            Self::Offsets => Operand::Offsets,
        }
    }
}

/// A call's vectors, as the caller gave them.
pub(super) struct Vectors<'a> {
    by_role: [Option<VectorRef<'a>>; ROLES.len()],
    /// Of A's blocks and of B's.
    strides: [BlockStrides; 2],
    /// Of B's blocks.
    pub parts: Parts,
    pub bias_type: DataType,
    /// B's, if it is packed.
    pub narrow: Option<Narrow<'a>>,
}

impl<'a> Vectors<'a> {
    pub fn new(a: Scales<'a>, b: Scales<'a>) -> Self {
        let order = b.narrow.and_then(|narrow| narrow.column_order);
        Self {
            by_role: [None, b.rows, None, b.blocks, None, None, None, None, order],
            narrow: b.narrow,
            strides: [b.strides; 2],
            parts: b.parts,
            bias_type: DataType::F32,
        }
        .with_a(a)
    }

    pub fn with_a(mut self, a: Scales<'a>) -> Self {
        self.by_role[Role::TokenScales as usize] = a.rows.or(self.narrow.map(|narrow| narrow.one));
        (self.by_role[Role::TokenBlocks as usize], self.strides[0]) = (a.blocks, a.strides);
        self
    }

    pub fn set(&mut self, role: Role, vector: VectorRef<'a>) {
        self.by_role[role as usize] = Some(vector);
    }

    fn iter(&self) -> impl Iterator<Item = (Role, VectorRef<'a>)> {
        ROLES.into_iter().zip(self.by_role).filter_map(|(role, vector)| Some((role, vector?)))
    }

    /// Scales were checked against their matrix as they joined it.
    pub fn check_lengths(&self, channels: usize) -> Result<()> {
        self.iter().try_for_each(|(role, vector)| match role {
            Role::Bias => checks::exactly(Operand::Bias, "elements", vector.len, channels),
            Role::Alpha | Role::OutputScale => {
                checks::exactly(role.operand(), "elements", vector.len, 1)
            }
            _ => Ok(()),
        })
    }

    /// A kernel finds scales from a problem's first column, so that must be where they start afresh.
    pub fn check_parts(&self, channels: usize) -> Result<()> {
        match self.parts.rows() {
            Some(has) if has != channels => {
                Err(Error::ScalesDoNotSuitExperts { has, needs: channels })
            }
            _ => Ok(()),
        }
    }

    /// The guards must live until the kernel is enqueued.
    pub fn place(
        &self,
        queue: Queue<'a>,
        gated: bool,
    ) -> Result<(PlacedVectors, [Option<Access<'a>>; ROLES.len()])> {
        let mut placed =
            PlacedVectors { bias_type: Some(self.bias_type), ..PlacedVectors::default() };
        let mut guards = [const { None }; ROLES.len()];
        for (role, vector) in self.iter() {
            let access = queue.read(role.operand(), vector.buffer)?;
            let address = access.0 + vector.start as u64;
            if vector.alignment > vector.element_bytes {
                checks::aligned_address(role.operand(), address, vector.alignment.into())?;
            }
            placed.set(role, address, vector.len, vector.element_bytes);
            guards[role as usize] = Some(access);
        }
        placed.set_strides(self.strides, gated)?;
        Ok((placed, guards))
    }
}

/// A call's vectors once their addresses are known.
#[derive(Clone, Debug, Default)]
pub(crate) struct PlacedVectors {
    /// Each one's bytes, and the size of its elements.
    by_role: [Option<(Range<u64>, u8)>; ROLES.len()],
    /// Between rows and between groups, of A's blocks and of B's.
    strides: [(i32, i32); 2],
    bias_type: Option<DataType>,
}

impl PlacedVectors {
    pub fn set(&mut self, role: Role, address: u64, len: usize, element_bytes: u8) {
        let end = address + len as u64 * u64::from(element_bytes);
        self.by_role[role as usize] = Some((address..end, element_bytes));
    }

    /// Comes after the blocks have been `set`.
    pub fn set_strides(&mut self, strides: [BlockStrides; 2], gated: bool) -> Result<()> {
        for (side, role) in [Role::TokenBlocks, Role::ChannelBlocks].into_iter().enumerate() {
            if self.by_role[role as usize].is_some() {
                let rows = strides[side].rows[usize::from(gated)]
                    .ok_or(Error::ScalesDoNotSuitGating {})?;
                self.strides[side] = (rows, strides[side].groups);
            }
        }
        Ok(())
    }

    /// The address of one, if the call has it.
    pub(super) fn address(&self, role: Role) -> Option<u64> {
        self.by_role[role as usize].as_ref().map(|(bytes, _)| bytes.start)
    }

    /// Each one's bytes, and the alignment that it needs.
    pub(super) fn iter(&self) -> impl Iterator<Item = (Operand, &Range<u64>, u8)> + Clone {
        ROLES.iter().zip(&self.by_role).filter_map(|(role, vector)| {
            vector.as_ref().map(|(bytes, element_bytes)| (role.operand(), bytes, *element_bytes))
        })
    }

    /// `zeros` stands in for the scales of an operand that has none because K is zero.
    pub(super) fn write_to(&self, arguments: &mut ProductArguments, zeros: u64) {
        let vector = |role: Role| match &self.by_role[role as usize] {
            None => Vector::default(),
            Some((bytes, size)) => Vector {
                address: bytes.start,
                stride_bytes: if bytes.end - bytes.start > (*size).into() { *size } else { 0 },
                element: VectorElement::F32,
            },
        };
        let blocks = |role: Role, (row_stride, group_stride)| match &self.by_role[role as usize] {
            Some((bytes, _)) if !bytes.is_empty() => {
                Blocks { address: bytes.start, row_stride, group_stride }
            }
            _ => Blocks { address: zeros, ..Blocks::default() },
        };
        let element = match self.bias_type {
            Some(DataType::F16) => VectorElement::F16,
            Some(DataType::Bf16) => VectorElement::Bf16,
            Some(DataType::F64) => VectorElement::F64,
            _ => VectorElement::F32,
        };
        arguments.problem.token_blocks = blocks(Role::TokenBlocks, self.strides[0]);
        arguments.problem.channel_blocks = blocks(Role::ChannelBlocks, self.strides[1]);
        arguments.groups.offsets = vector(Role::Offsets).address;
        arguments.problem.vectors = abi::Vectors {
            token_scales: vector(Role::TokenScales),
            channel_scales: vector(Role::ChannelScales),
            bias: Vector { element, ..vector(Role::Bias) },
            alpha: vector(Role::Alpha),
            output_scale: vector(Role::OutputScale),
        };
    }
}
