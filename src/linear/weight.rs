//! A layer's weight on the device, in any format.

use std::fmt;
use std::sync::Arc;

use cudarc::driver::{CudaSlice, CudaStream};
use cutlass_rs_spec::DataType;
use float8::F8E4M3;

use super::Format;
use super::input::{Erased, erase};
use super::unpacked::{assemble, input_scale};
use crate::quant::{Blockwise, Mxfp4, Nvfp4, Quantized, Scaled};
use crate::weights::{Layer, PackedWeight, Packer};
use crate::{Error, MatRef, Result, SixteenBit};

/// A layer's N×K weight on the device, or those of all its experts, in any [`Format`].
///
/// It also converts from a [`PackedWeight`] or a [`Quantized`]. `T` is the type of a dense one. Any
/// other serves both f16 and bf16 activations.
pub struct Weight<T> {
    format: Format,
    stored: Stored<T>,
    input_scale: Option<f32>,
}

enum Stored<T> {
    Dense { elements: CudaSlice<T>, rows: usize, cols: usize },
    Packed(PackedWeight),
    Fp8(Quantized<Scaled<F8E4M3>>),
    BlockwiseFp8(Quantized<Blockwise>),
    Int8(Quantized<Scaled<i8>>),
    Nvfp4(Quantized<Nvfp4>),
    Mxfp4(Quantized<Mxfp4>),
}

impl<T: SixteenBit> Weight<T> {
    /// A row-major matrix. A gated layer's comes from [`interleave`](crate::interleave()), and
    /// `rows` counts those of all the experts.
    ///
    /// # Errors
    /// If the buffer is too short.
    pub fn dense(elements: CudaSlice<T>, rows: usize, cols: usize) -> Result<Self> {
        MatRef::row_major(&elements, rows, cols)?;
        Ok(Self::new(Format::Dense, Stored::Dense { elements, rows, cols }))
    }

    /// Copies a checkpoint's `layer` to the device as `format`, which is usually the
    /// [fastest](Format::fastest) for it. Nothing is rounded. `packer` is called only if the format
    /// is weight-only, and no other kernel is needed.
    ///
    /// # Errors
    /// If the layer is not stored in a way that `format` takes, or the device is out of memory.
    /// With [`Format::BlockwiseFp8`], each part and each slice must start at a multiple of 128 rows.
    pub fn load<'a>(
        stream: &Arc<CudaStream>,
        layer: impl Into<Layer<'a>>,
        format: Format,
        packer: impl FnOnce() -> Result<Packer>,
    ) -> Result<Self> {
        let layer = layer.into();
        let has = Format::WeightOnly(layer.format());
        let is_native = Format::native(layer.format()) == Some(format);
        let stored = match format {
            Format::WeightOnly(_) if format.takes(has) => {
                Stored::Packed(packer()?.pack(stream, layer.clone())?)
            }
            Format::Fp8 if is_native => Stored::Fp8(Quantized::upload(stream, &assemble(&layer)?)?),
            Format::BlockwiseFp8 if is_native => {
                Stored::BlockwiseFp8(Quantized::upload(stream, &assemble(&layer)?)?)
            }
            Format::Int8 if is_native => {
                Stored::Int8(Quantized::upload(stream, &assemble(&layer)?)?)
            }
            Format::Nvfp4 if is_native => {
                Stored::Nvfp4(Quantized::upload(stream, &assemble(&layer)?)?)
            }
            Format::Mxfp4 if is_native => {
                Stored::Mxfp4(Quantized::upload(stream, &assemble(&layer)?)?)
            }
            _ => return Err(wrong_format(has, format)),
        };
        Ok(Self { format, stored, input_scale: input_scale(&layer) })
    }

    /// The calibrated scale of NVFP4 activations, if it has one.
    pub fn input_scale(&self) -> Option<f32> {
        self.input_scale
    }

    /// Gives [`Format::Nvfp4`] the [scale](crate::quant::Quantize::tensor_scale) of its activations,
    /// which `load` takes from the checkpoint. Without one, each call measures it.
    ///
    /// # Errors
    /// If the weight has another format.
    pub fn with_input_scale(self, scale: f32) -> Result<Self> {
        match self.format {
            Format::Nvfp4 => Ok(Self { input_scale: Some(scale), ..self }),
            has => Err(wrong_format(has, Format::Nvfp4)),
        }
    }

    /// The weight as an operand.
    pub fn view(&self) -> WeightRef<'_> {
        let matrix = match &self.stored {
            Stored::Dense { elements, rows, cols } => {
                return MatRef::row_major(elements, *rows, *cols).expect("it was checked").into();
            }
            Stored::Packed(weight) => erase(weight.view()),
            Stored::Fp8(weight) => erase(weight.view()),
            Stored::BlockwiseFp8(weight) => erase(weight.view()),
            Stored::Int8(weight) => erase(weight.view()),
            Stored::Nvfp4(weight) => erase(weight.view()),
            Stored::Mxfp4(weight) => erase(weight.view()),
        };
        WeightRef { format: self.format, element: None, matrix, input_scale: self.input_scale }
    }

    /// The format that its layer must be built for.
    pub fn format(&self) -> Format {
        self.format
    }

    /// The number of rows, of all the experts together. It counts gates, ups and their padding.
    pub fn rows(&self) -> usize {
        let matrix = self.view().matrix;
        matrix.batch() * matrix.rows()
    }

    /// The number of columns.
    pub fn cols(&self) -> usize {
        self.view().matrix.cols()
    }

    fn new(format: Format, stored: Stored<T>) -> Self {
        Self { format, stored, input_scale: None }
    }
}

impl<T: SixteenBit> From<PackedWeight> for Weight<T> {
    fn from(weight: PackedWeight) -> Self {
        Self::new(Format::WeightOnly(weight.format()), Stored::Packed(weight))
    }
}

macro_rules! from_quantized {
    ($($name:ident: $format:ty),+) => {$(
        impl<T: SixteenBit> From<Quantized<$format>> for Weight<T> {
            fn from(weight: Quantized<$format>) -> Self {
                Self::new(Format::$name, Stored::$name(weight))
            }
        }
    )+};
}

from_quantized!(Fp8: Scaled<F8E4M3>, BlockwiseFp8: Blockwise, Int8: Scaled<i8>, Nvfp4: Nvfp4, Mxfp4: Mxfp4);

impl<T: SixteenBit> fmt::Debug for Weight<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Weight({}x{} {})", self.rows(), self.cols(), self.format)
    }
}

/// A borrowed weight. It comes from a [`Weight`], or from a view of a dense N×K matrix.
#[derive(Clone, Copy, Debug)]
pub struct WeightRef<'a> {
    format: Format,
    /// That of a dense one.
    element: Option<DataType>,
    pub(super) matrix: MatRef<'a, Erased>,
    pub(super) input_scale: Option<f32>,
}

impl WeightRef<'_> {
    /// The kernels of `format` would misread any other weight, perhaps past its end.
    pub(super) fn check(&self, format: Format, element: DataType) -> Result<()> {
        match self.element {
            _ if !format.takes(self.format) => Err(wrong_format(self.format, format)),
            Some(has) if has != element => Err(wrong_format(has, element)),
            _ => Ok(()),
        }
    }
}

impl<'a, T: SixteenBit> From<MatRef<'a, T>> for WeightRef<'a> {
    fn from(matrix: MatRef<'a, T>) -> Self {
        let (matrix, element) = (erase(matrix), Some(T::DATA_TYPE));
        Self { format: Format::Dense, element, matrix, input_scale: None }
    }
}

impl<'a, T: SixteenBit> From<&'a Weight<T>> for WeightRef<'a> {
    fn from(weight: &'a Weight<T>) -> Self {
        weight.view()
    }
}

fn wrong_format(has: impl ToString, needs: impl ToString) -> Error {
    Error::WrongFormat { has: has.to_string(), needs: needs.to_string() }
}
