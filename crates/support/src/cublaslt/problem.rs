//! A product in cuBLASLt's terms. It is column-major, so it computes `Yᵀ = W·Xᵀ`: its A is W, and its
//! B is X.

use anyhow::{Result, bail};
use cudarc::cublaslt::sys::cublasComputeType_t::{
    CUBLAS_COMPUTE_32F, CUBLAS_COMPUTE_32F_FAST_TF32,
};
use cudarc::cublaslt::sys::cublasLtEpilogue_t::CUBLASLT_EPILOGUE_GELU_BIAS;
use cudarc::cublaslt::sys::cublasLtMatmulDescAttributes_t::*;
use cudarc::cublaslt::sys::cudaDataType;
use cutlass_rs::Shape;
use cutlass_rs::config::{DataType, Order, Signature};

use super::ScaleMode;
use super::descriptors::{Layout, Operation};

const CUBLAS_OP_T: i32 = 1;

/// What the heuristic assumes of an operand unless it is told less.
const ASSUMED_ALIGNMENT: u64 = 256;

/// `Y = alpha·X·Wᵀ`, with all three dense, and X and Y row-major. The matrices of a batch follow one
/// another.
#[derive(Clone, Copy, PartialEq)]
pub struct Problem {
    pub shape: Shape,
    pub input: DataType,
    pub output: DataType,
    /// That of Wᵀ, which is column-major in a linear layer.
    pub b_order: Order,
    /// X's and W's.
    pub scale_modes: Option<[ScaleMode; 2]>,
    pub fast_accumulation: bool,
    /// Adds a bias of Y's type, and applies GELU's tanh form.
    pub bias_gelu: bool,
    pub alpha: f32,
}

/// Where one call's operands are.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Addresses {
    pub x: u64,
    pub w: u64,
    pub y: u64,
    /// X's and W's, each aligned to 16 bytes.
    pub scales: [u64; 2],
    pub bias: u64,
    /// A matrix like Y, which is added to the product.
    pub residual: Option<u64>,
}

impl Problem {
    /// The types, B's order and the accumulation of `signature`, with no scales and no epilogue.
    pub fn new(signature: Signature, shape: Shape) -> Self {
        Self {
            shape,
            input: signature.a,
            output: signature.d,
            b_order: signature.b_order,
            scale_modes: None,
            fast_accumulation: signature.fast_accumulation,
            bias_gelu: false,
            alpha: 1.0,
        }
    }

    pub(super) fn operation(&self) -> Result<Operation> {
        let operation = Operation::new(match self.input {
            DataType::Tf32 => CUBLAS_COMPUTE_32F_FAST_TF32,
            _ => CUBLAS_COMPUTE_32F,
        })?;
        if self.b_order == Order::ColMajor {
            operation.set(CUBLASLT_MATMUL_DESC_TRANSA, CUBLAS_OP_T)?;
        }
        if let Some([x, w]) = self.scale_modes {
            operation.set(CUBLASLT_MATMUL_DESC_A_SCALE_MODE, w as i32)?;
            operation.set(CUBLASLT_MATMUL_DESC_B_SCALE_MODE, x as i32)?;
        }
        if self.fast_accumulation {
            operation.set(CUBLASLT_MATMUL_DESC_FAST_ACCUM, 1i8)?;
        }
        if self.bias_gelu {
            operation.set(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_GELU_BIAS)?;
        }
        Ok(operation)
    }

    /// The type, and cuBLASLt's rows and columns, of W, X and Y.
    fn matrices(&self) -> [(DataType, [usize; 2]); 3] {
        let Shape { m, n, k, .. } = self.shape;
        let w = if self.b_order == Order::ColMajor { [k, n] } else { [n, k] };
        [(self.input, w), (self.input, [k, m]), (self.output, [n, m])]
    }

    /// W's, X's and Y's.
    pub(super) fn layouts(&self) -> Result<[Layout; 3]> {
        let layout = |(of, extents)| Layout::new(element(of)?, extents, self.shape.batch);
        let [w, x, y] = self.matrices().map(layout);
        Ok([w?, x?, y?])
    }

    /// The bytes to which every line of W, X, the residual and Y is aligned.
    pub(super) fn alignments(&self, addresses: &Addresses) -> [u32; 4] {
        let [w, x, y] =
            self.matrices().map(|(of, [rows, _])| rows as u64 * u64::from(of.bits()) / 8);
        let residual = addresses.residual.unwrap_or(addresses.y);
        [addresses.w | w, addresses.x | x, residual | y, addresses.y | y]
            .map(|bits| 1 << (bits | ASSUMED_ALIGNMENT).trailing_zeros())
    }

    /// Sets the addresses that cuBLASLt keeps in the operation's descriptor.
    pub(super) fn point_at(&self, operation: &Operation, addresses: &Addresses) -> Result<()> {
        if self.scale_modes.is_some() {
            let [x, w] = addresses.scales;
            operation.set(CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, w)?;
            operation.set(CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, x)?;
        }
        if self.bias_gelu {
            operation.set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, addresses.bias)?;
        }
        Ok(())
    }
}

fn element(data_type: DataType) -> Result<cudaDataType> {
    Ok(match data_type {
        DataType::F16 => cudaDataType::CUDA_R_16F,
        DataType::Bf16 => cudaDataType::CUDA_R_16BF,
        DataType::Tf32 | DataType::F32 => cudaDataType::CUDA_R_32F,
        DataType::E4m3 => cudaDataType::CUDA_R_8F_E4M3,
        DataType::E2m1 => cudaDataType::CUDA_R_4F_E2M1,
        other => bail!("the cuBLASLt baseline does not take {other}"),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_alignment_is_the_least_of_the_address_and_the_line() {
        let signature = Signature::new(DataType::Bf16, DataType::F32);
        let linear = Problem::new(signature, Shape::new(3, 1024, 4300));
        let addresses = Addresses { w: 4096, x: 4098, y: 4096, ..Addresses::default() };
        assert_eq!(linear.alignments(&addresses), [8, 2, 256, 256]);
        let row_major = Problem { b_order: Order::RowMajor, ..linear };
        let addresses = Addresses { residual: Some(4100), ..addresses };
        assert_eq!(row_major.alignments(&addresses), [256, 2, 4, 256]);
    }
}
