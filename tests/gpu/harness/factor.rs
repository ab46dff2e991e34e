//! Host matrices as the typed views that the crate takes.

use std::sync::{Arc, LazyLock};

use anyhow::Result;
use cudarc::driver::{CudaContext, CudaSlice, CudaStream, CudaView, CudaViewMut};
use cutlass_rs::half::{bf16, f16};
use cutlass_rs::quant::{Blockwise, Groupwise, Mxfp4, Mxfp8, Nvfp4, Quantized, Scaled};
use cutlass_rs::weights::{Packed, Packer};
use cutlass_rs::{Bit, EightBit, Element, Fp8, I4, Layout, MatMut, MatRef, RowMajor};

use crate::oracle::format::{KnownFormat, Scales};
use crate::oracle::host_input::{HostInput, InputScales};
use crate::oracle::host_matrix::{HostMatrix, Placement};

pub struct DeviceMatrix {
    pub bytes: CudaSlice<u8>,
    placement: Placement,
}

impl DeviceMatrix {
    pub fn upload(stream: &Arc<CudaStream>, matrix: &HostMatrix) -> Result<Self> {
        Ok(Self { bytes: stream.clone_htod(&matrix.bytes)?, placement: matrix.placement })
    }

    pub fn elements<T: Element>(&self) -> Elements<CudaView<'_, T>> {
        // SAFETY: any bits are a valid element, and allocations are aligned for any of them.
        let all = unsafe { self.bytes.transmute(self.bytes.len() / size_of::<T>()) };
        Elements(all.expect("the length fits").slice(self.placement.offset..), self.placement)
    }

    /// Calls `write` with the matrix.
    pub fn lend_mut<T: Element, L: Layout>(
        &mut self,
        write: &mut dyn FnMut(MatMut<'_, T, L>) -> Result<()>,
    ) -> Result<()> {
        Self::lend_all_mut(vec![self], |matrices| write(matrices.remove(0)))
    }

    /// Calls `write` with all the matrices at once.
    pub fn lend_all_mut<T: Element, L: Layout>(
        matrices: Vec<&mut Self>,
        write: impl FnOnce(&mut Vec<MatMut<'_, T, L>>) -> Result<()>,
    ) -> Result<()> {
        let mut wholes: Vec<(CudaViewMut<'_, T>, Placement)> = Vec::new();
        for Self { bytes, placement } in matrices {
            // SAFETY: any bits are a valid element, and allocations are aligned for any of them.
            let whole = unsafe { bytes.transmute_mut(bytes.len() / size_of::<T>()) };
            wholes.push((whole.expect("the length fits"), *placement));
        }
        let mut buffers: Vec<_> =
            wholes.iter_mut().map(|(whole, at)| (whole.slice_mut(at.offset..), *at)).collect();
        let views = buffers.iter_mut().map(|(buffer, at)| {
            MatMut::strided(buffer, at.rows, at.cols, at.ld)?.batched(at.batch, at.batch_stride)
        });
        write(&mut views.collect::<Result<_, _>>()?)
    }
}

/// A buffer that starts at a matrix's first element.
pub struct Elements<B>(B, Placement);

impl<T: Element> Elements<CudaView<'_, T>> {
    pub fn view<L: Layout>(&self) -> cutlass_rs::Result<MatRef<'_, T, L>> {
        let Self(buffer, at) = self;
        MatRef::strided(buffer, at.rows, at.cols, at.ld)?.batched(at.batch, at.batch_stride)
    }
}

pub type Reader<'a, T, L = RowMajor> = &'a mut dyn FnMut(MatRef<'_, T, L>) -> Result<()>;

/// What A or B can hold: a type of element, or a format.
pub trait Factor<L>: Sized {
    /// Uploads `input`, and calls `read` with it.
    fn lend(input: &HostInput, stream: &Arc<CudaStream>, read: Reader<'_, Self, L>) -> Result<()>;
}

macro_rules! unscaled {
    ($($element:ty),+) => {$(
        impl<L: Layout> Factor<L> for $element {
            fn lend(input: &HostInput, stream: &Arc<CudaStream>, read: Reader<'_, Self, L>) -> Result<()> {
                read(DeviceMatrix::upload(stream, &input.numbers)?.elements().view()?)
            }
        }
    )+};
}

unscaled!(f16, bf16, f32, f64, i8);

macro_rules! packed {
    ($($element:ident through $method:ident),+) => {$(
        impl Factor<RowMajor> for $element {
            fn lend(input: &HostInput, stream: &Arc<CudaStream>, read: Reader<'_, Self>) -> Result<()> {
                read(DeviceMatrix::upload(stream, &input.numbers.packed())?.elements().view()?.$method())
            }
        }
    )+};
}

packed!(I4 through as_i4, Bit through as_bits);

macro_rules! borrowable {
    ($($format:ident<$bound:ident> through $method:ident),+) => {$(
        impl<T: $bound> Factor<RowMajor> for $format<T> {
            fn lend(input: &HostInput, stream: &Arc<CudaStream>, read: Reader<'_, Self>) -> Result<()> {
                let InputScales::Borrowed(scales) = &input.scales else {
                    return lend_checkpoint(input, stream, read);
                };
                let (numbers, scales) = (DeviceMatrix::upload(stream, &input.numbers)?, upload(stream, scales)?);
                read(numbers.elements::<T>().view()?.$method(&scales)?)
            }
        }
    )+};
}

borrowable!(Scaled<EightBit> through with_scales, Blockwise<Fp8> through with_block_scales);

macro_rules! only_uploaded {
    ($([$($generics:tt)*] $format:ty),+) => {$(
        impl<$($generics)*> Factor<RowMajor> for $format {
            fn lend(input: &HostInput, stream: &Arc<CudaStream>, read: Reader<'_, Self>) -> Result<()> {
                lend_checkpoint(input, stream, read)
            }
        }
    )+};
}

only_uploaded!([T: Fp8] Groupwise<T>, [T: Fp8] Mxfp8<T>, [] Mxfp4, [] Nvfp4);

/// Every test has the same device's primary context.
pub static PACKER: LazyLock<Packer> = LazyLock::new(|| {
    let context = CudaContext::new(0).expect("the GPU is usable");
    Packer::builder().build(&context).expect("the packer compiles")
});

impl Factor<RowMajor> for Packed {
    fn lend(input: &HostInput, stream: &Arc<CudaStream>, read: Reader<'_, Self>) -> Result<()> {
        let InputScales::Narrow(narrow) = &input.scales else {
            unreachable!("a weight-only product has narrow weights");
        };
        read(PACKER.pack(stream, narrow.layer()?)?.view())
    }
}

fn lend_checkpoint<F: KnownFormat>(
    input: &HostInput,
    stream: &Arc<CudaStream>,
    read: Reader<'_, F>,
) -> Result<()> {
    read(Quantized::upload(stream, &input.checkpoint()?)?.view())
}

fn upload(stream: &Arc<CudaStream>, scales: &Scales) -> Result<CudaSlice<f32>> {
    Ok(stream.clone_htod(&Vec::from_iter(scales.values.iter().map(|&scale| scale as f32)))?)
}
