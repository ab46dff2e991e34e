//! D on the device, as the typed view that the crate takes.

use std::sync::Arc;

use anyhow::{Result, bail};
use cudarc::driver::{CudaStream, CudaView};
use cutlass_rs::config::DataType;
use cutlass_rs::float8::{F8E4M3, F8E5M2};
use cutlass_rs::half::{bf16, f16};
use cutlass_rs::quant::{Checkpoint, Nvfp4, Quantized};
use cutlass_rs::{Layout, MatMut, MatRef, RowMajor, Storable};

use crate::harness::factor::{DeviceMatrix, Elements};
use crate::oracle::host_matrix::{HostMatrix, Placement};

/// It is no power of two, and makes the largest gated sums saturate.
pub const TENSOR_SCALE: f32 = 3.0;
/// What every element of an NVFP4 D is until it is written: the largest number, with a scale of 1.
pub const UNWRITTEN: f32 = 6.0 * TENSOR_SCALE;

pub enum Destination {
    Numbers(DeviceMatrix),
    Nvfp4(Quantized<Nvfp4>),
}

impl Destination {
    /// An NVFP4 D takes only its size from `d`.
    pub fn upload(stream: &Arc<CudaStream>, d: &HostMatrix) -> Result<Self> {
        if d.data_type != DataType::E2m1 {
            return DeviceMatrix::upload(stream, d).map(Self::Numbers);
        }
        let Placement { rows, cols, .. } = d.placement;
        let (sixes, ones) = (vec![0x77; rows * cols / 2], vec![0x38; rows * cols / 16]);
        let unwritten = Checkpoint::new(rows, cols, sixes, ones)?.with_tensor_scale(TENSOR_SCALE);
        Ok(Self::Nvfp4(Quantized::upload(stream, &unwritten)?))
    }
}

/// What D can hold.
pub trait Sink<L>: Storable + Sized {
    /// Calls `write` with all the matrices at once.
    fn lend_all(
        all: Vec<&mut Destination>,
        write: impl FnOnce(&mut Vec<MatMut<'_, Self, L>>) -> Result<()>,
    ) -> Result<()>;

    fn source<'a>(_: &'a Elements<CudaView<'_, Self::Like>>) -> Result<MatRef<'a, Self, L>> {
        bail!("no product of this type has a C")
    }

    fn lend(
        d: &mut Destination,
        write: impl FnOnce(MatMut<'_, Self, L>) -> Result<()>,
    ) -> Result<()> {
        Self::lend_all(vec![d], |all| write(all.remove(0)))
    }
}

macro_rules! numbers {
    ($($output:ty),+) => {$(
        impl<L: Layout> Sink<L> for $output {
            fn lend_all(
                all: Vec<&mut Destination>,
                write: impl FnOnce(&mut Vec<MatMut<'_, Self, L>>) -> Result<()>,
            ) -> Result<()> {
                let matrices = all.into_iter().map(|d| match d {
                    Destination::Numbers(matrix) => matrix,
                    Destination::Nvfp4(_) => unreachable!("D has the product's type"),
                });
                DeviceMatrix::lend_all_mut(matrices.collect(), write)
            }

            fn source<'a>(c: &'a Elements<CudaView<'_, Self>>) -> Result<MatRef<'a, Self, L>> {
                Ok(c.view()?)
            }
        }
    )+};
}

numbers!(f16, bf16, f32, f64, i32, F8E4M3, F8E5M2);

impl Sink<RowMajor> for Nvfp4 {
    fn lend_all(
        all: Vec<&mut Destination>,
        write: impl FnOnce(&mut Vec<MatMut<'_, Self>>) -> Result<()>,
    ) -> Result<()> {
        let views = all.into_iter().map(|d| match d {
            Destination::Nvfp4(matrix) => matrix.as_output(matrix.rows(), TENSOR_SCALE),
            Destination::Numbers(_) => unreachable!("D has the product's type"),
        });
        write(&mut views.collect::<Result<_, _>>()?)
    }
}
