//! cuBLASLt's descriptors, each destroyed when it is dropped.

use std::ffi::c_void;

use anyhow::{Context, Result};
use cudarc::cublaslt::{result, sys};

macro_rules! descriptor {
    ($name:ident, $raw:ident, $attribute:ident, $set:ident, $destroy:ident) => {
        pub struct $name(sys::$raw);

        impl $name {
            pub fn raw(&self) -> sys::$raw {
                self.0
            }

            pub fn set<T: Copy>(&self, name: sys::$attribute, value: T) -> Result<()> {
                // SAFETY: the descriptor is live. cuBLASLt copies the value, and refuses one of the
                // wrong size.
                unsafe { result::$set(self.0, name, pointer(&value), size_of::<T>()) }
                    .with_context(|| format!("setting {name:?}"))
            }
        }

        impl Drop for $name {
            fn drop(&mut self) {
                // SAFETY: it is destroyed once, and enqueued work no longer needs it.
                unsafe { sys::$destroy(self.0) };
            }
        }
    };
}

descriptor!(
    Operation,
    cublasLtMatmulDesc_t,
    cublasLtMatmulDescAttributes_t,
    set_matmul_desc_attribute,
    cublasLtMatmulDescDestroy
);
descriptor!(
    Layout,
    cublasLtMatrixLayout_t,
    cublasLtMatrixLayoutAttribute_t,
    set_matrix_layout_attribute,
    cublasLtMatrixLayoutDestroy
);
descriptor!(
    Preference,
    cublasLtMatmulPreference_t,
    cublasLtMatmulPreferenceAttributes_t,
    set_matmul_pref_attribute,
    cublasLtMatmulPreferenceDestroy
);

impl Operation {
    pub fn new(compute: sys::cublasComputeType_t) -> Result<Self> {
        Ok(Self(result::create_matmul_desc(compute, sys::cudaDataType::CUDA_R_32F)?))
    }
}

impl Layout {
    /// `batch` dense column-major matrices, one after another.
    pub fn new(element: sys::cudaDataType, [rows, cols]: [usize; 2], batch: usize) -> Result<Self> {
        use sys::cublasLtMatrixLayoutAttribute_t::*;
        let layout =
            Self(result::create_matrix_layout(element, rows as u64, cols as u64, rows as i64)?);
        if batch > 1 {
            layout.set(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, i32::try_from(batch)?)?;
            layout.set(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, i64::try_from(rows * cols)?)?;
        }
        Ok(layout)
    }
}

impl Preference {
    /// `alignments` are the bytes of A's, B's, C's and D's.
    pub fn new(workspace_bytes: usize, alignments: [u32; 4]) -> Result<Self> {
        use sys::cublasLtMatmulPreferenceAttributes_t::*;
        let (preference, [a, b, c, d]) = (Self(result::create_matmul_pref()?), alignments);
        preference.set(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, workspace_bytes as u64)?;
        preference.set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, a)?;
        preference.set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, b)?;
        preference.set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, c)?;
        preference.set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, d)?;
        Ok(preference)
    }
}

pub fn pointer<T>(value: &T) -> *const c_void {
    std::ptr::from_ref(value).cast()
}
