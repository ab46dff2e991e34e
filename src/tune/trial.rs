//! Scratch operands of one shape, and graphs that run a plan on them.

use std::sync::Arc;

use cudarc::driver::{CudaSlice, CudaStream, DevicePtr};
use cutlass_rs_spec::DataType;
use float8::{F8E4M3, F8E5M2};
use half::{bf16, f16};

use super::timing::{Replay, calls_lasting, medians, weight_copies};
use crate::gemm::{Choice, KernelSet, Operands, Padding, PlacedVectors, Role, stored};
use crate::matrix::Geometry;
use crate::quant::{ScaleLayout, Scheme};
use crate::{Result, Shape};

/// Each operand starts as aligned as an allocation of its own.
const ALIGNMENT: usize = 256;
const NOISE_ELEMENTS: usize = 65_521;
/// Repeated, it is a finite scale of every type.
const SCALE_BYTE: u8 = 0x3c;

pub(super) struct Trial<'a> {
    kernels: &'a KernelSet,
    stream: &'a Arc<CudaStream>,
    shape: Shape,
    /// One for each copy of the weights.
    operands: Vec<Operands>,
    /// What `operands` point into. It is freed in the order of `stream`.
    _memory: [CudaSlice<u8>; 2],
}

impl<'a> Trial<'a> {
    pub fn new(kernels: &'a KernelSet, stream: &'a Arc<CudaStream>, shape: Shape) -> Result<Self> {
        let types = kernels.planner.signature;
        let [a, b, d] = Padding::Packed.geometries(types, shape);
        let bytes = |geometry: Geometry, element: DataType| {
            // Far more than any GPU has, so that the allocation fails and no sum overflows.
            let bytes = (geometry.span() * u128::from(element.bits())).div_ceil(8).min(1 << 50);
            (bytes as usize).next_multiple_of(ALIGNMENT)
        };
        let [a_bytes, b_bytes, d_bytes] =
            [bytes(a, types.a), bytes(stored(b, types), types.b), bytes(d, types.d)];
        // A large A or D pushes the weights out of L2 by itself.
        let l2_bytes =
            (kernels.device.hardware.l2_bytes as usize).saturating_sub((a_bytes + d_bytes) / 3);
        let copies = weight_copies(b_bytes, l2_bytes);

        let mut memory = stream.alloc_zeros::<u8>(d_bytes + a_bytes + copies * b_bytes)?;
        fill_with_noise(&mut memory, types.a)?;
        let base = memory.device_ptr(stream).0;
        let padded = Shape::new(shape.m, b.cols, shape.k);
        let (scales, vectors) = scales(stream, Scheme::of(types.scaling), padded, types.gated)?;
        let with_copy = |copy| {
            let offsets = [(d_bytes, a), (d_bytes + a_bytes + copy * b_bytes, b), (0, d)];
            let matrices = offsets.map(|(offset, geometry)| (base + offset as u64, geometry));
            Operands::new(types, matrices, vectors.clone())
        };
        Ok(Self {
            kernels,
            stream,
            shape,
            operands: (0..copies).map(with_copy).collect(),
            _memory: [memory, scales],
        })
    }

    /// The microseconds that a call takes in each chain. A chain repeats its plans in turn, for about
    /// `microseconds` in each of the `rounds`.
    pub fn time<const N: usize>(
        &self,
        chains: &[[Choice; N]],
        microseconds: f64,
        rounds: usize,
    ) -> Result<Vec<f64>> {
        let expected = chains[0][0].1.estimate.total.into();
        let calls = calls_lasting(microseconds, expected, self.operands.len()).next_multiple_of(N);
        let replays: Vec<_> =
            chains.iter().map(|chain| self.capture(chain, calls)).collect::<Result<_>>()?;
        Ok(medians(self.stream, &Vec::from_iter(&replays), rounds)?)
    }

    /// The graph must be replayed only while this trial lives.
    fn capture(&self, chain: &[Choice], calls: usize) -> Result<Replay> {
        Replay::capture(self.stream, calls, |call| {
            let (choice, operands) =
                (&chain[call % chain.len()], &self.operands[call % self.operands.len()]);
            // There is no workspace to split K through.
            let arguments = self.kernels.arguments(self.shape, choice, Some(crate::Split::Off))?;
            self.kernels.device.submit(self.stream, |queue| {
                // SAFETY: the queue is from the set's device, and the operands were laid out for this
                // shape in memory that the trial owns.
                unsafe { self.kernels.enqueue(choice, arguments, operands, queue) }
            })
        })
    }
}

/// One buffer that serves as all of both operands' scales.
fn scales(
    stream: &Arc<CudaStream>,
    schemes: [Option<Scheme>; 2],
    Shape { m, n, k, .. }: Shape,
    gated: bool,
) -> Result<(CudaSlice<u8>, PlacedVectors)> {
    let mut vectors = PlacedVectors::default();
    let [Some(a), Some(b)] = schemes else { return Ok((stream.null()?, vectors)) };
    let layouts = [ScaleLayout::new(a, m, k)?, ScaleLayout::new(b, n, k)?];
    let longest = m.max(n).max(layouts[0].len()).max(layouts[1].len());
    let memory = stream.clone_htod(&vec![SCALE_BYTE; longest * size_of::<f32>()])?;
    let address = memory.device_ptr(stream).0;
    vectors.set(Role::TokenScales, address, m, 4);
    vectors.set(Role::ChannelScales, address, n, 4);
    vectors.set(Role::TokenBlocks, address, layouts[0].len(), a.scale_bytes());
    vectors.set(Role::ChannelBlocks, address, layouts[1].len(), b.scale_bytes());
    vectors.set_strides(layouts.map(|layout| layout.strides(false)), gated)?;
    Ok((memory, vectors))
}

/// Zeros would draw less power than real data, and run at a higher clock.
fn fill_with_noise(memory: &mut CudaSlice<u8>, element: DataType) -> Result<()> {
    let mut state = 1u64;
    let mut noise = Vec::new();
    for _ in 0..NOISE_ELEMENTS {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        // The sum of four uniform bytes is close enough to normal.
        let value = (state.to_be_bytes()[..4].iter().map(|&byte| f64::from(byte)).sum::<f64>()
            - 510.0)
            / 147.8;
        match element {
            DataType::F16 => noise.extend(f16::from_f64(value).to_le_bytes()),
            DataType::Bf16 => noise.extend(bf16::from_f64(value).to_le_bytes()),
            DataType::F64 => noise.extend(value.to_le_bytes()),
            // As a quantizer leaves them, which is with the largest near the end of the range.
            DataType::E4m3 => noise.push(F8E4M3::from_f64(100.0 * value).to_bits()),
            DataType::E5m2 => noise.push(F8E5M2::from_f64(1e4 * value).to_bits()),
            DataType::I8 | DataType::E2m1 => noise.push(((30.0 * value) as i8).cast_unsigned()),
            _ if element.is_packed_integer() => noise.push(state.to_be_bytes()[0]),
            _ => noise.extend((value as f32).to_le_bytes()),
        }
    }
    let (stream, len) = (memory.stream().clone(), memory.len());
    let mut filled = noise.len().min(len);
    stream.memcpy_htod(&noise[..filled], memory)?;
    while filled < len {
        let count = filled.min(len - filled);
        let (done, mut rest) = memory.split_at_mut(filled);
        stream.memcpy_dtod(&done.slice(..count), &mut rest)?;
        filled += count;
    }
    Ok(stream.synchronize()?)
}
