//! Runs Blackwell kernels on Hopper, to check their results. It is test support, and says nothing of speed.
//!
//! Hopper has clusters, mbarriers and TMA. What it lacks (tensor memory, `tcgen05`, cluster launch
//! control, paired loads and FP4) is replaced in the real kernel's PTX by calls into `device/instructions.cu`.

mod lower;
mod tensor_map;

use std::fs;
use std::path::PathBuf;

use anyhow::Result;
use cutlass_rs_build::{Artifact, Nvcc, digest, run};
use cutlass_rs_spec::{DataType, KernelSpec, Order, Target};
pub use lower::isolate;
use regex::Regex;
use tempfile::NamedTempFile;
pub use tensor_map::encode_tiled;

/// Shared memory that an emulated kernel needs after its own, for one scratch barrier.
pub const EXTRA_SHARED_BYTES: u32 = 16;

const SOURCES: [(&str, &str); 7] = [
    ("cluster.cuh", include_str!("../device/cluster.cuh")),
    ("operands.cuh", include_str!("../device/operands.cuh")),
    ("tensor_core.cuh", include_str!("../device/tensor_core.cuh")),
    ("operations.cuh", include_str!("../device/operations.cuh")),
    ("tensor_loads.cuh", include_str!("../device/tensor_loads.cuh")),
    ("warp_mma.cuh", include_str!("../device/warp_mma.cuh")),
    ("instructions.cu", include_str!("../device/instructions.cu")),
];

/// Why `spec` cannot run under emulation, if it cannot.
pub fn obstacle(spec: &KernelSpec) -> Option<&'static str> {
    let signature = spec.signature();
    let k_major = (signature.a_order, signature.b_order) == (Order::RowMajor, Order::ColMajor);
    // The elastic kernel stores as it does on Hopper.
    let m_major_output = (signature.d_order == Order::ColMajor) != spec.config().swapped
        && !spec.features().chooses_tile;
    if (signature.a == DataType::Tf32 && !k_major)
        || (signature.d.bits() == 32 && m_major_output && !spec.config().direct_store)
    {
        Some("Hopper's TMA lacks the swizzle of its transposed 32-bit tiles")
    } else if spec.resources().shared_bytes + EXTRA_SHARED_BYTES > 227 * 1024 {
        Some("it leaves no shared memory for the emulation's barrier")
    } else {
        None
    }
}

/// Turns sm100 and sm120 PTX into Hopper cubins.
#[derive(Debug)]
pub struct Emulator<'a> {
    nvcc: &'a Nvcc,
    /// The PTX of `instructions.cu`, without and with stream-K.
    libraries: [String; 2],
    cache: Option<PathBuf>,
}

impl<'a> Emulator<'a> {
    /// Compiles the emulated instructions.
    ///
    /// # Errors
    /// If nvcc fails.
    pub fn new(nvcc: &'a Nvcc) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        for (name, text) in SOURCES {
            fs::write(folder.path().join(name), text)?;
        }
        let compile = |stream_k: &str| -> Result<String> {
            // Relocatable, or nvcc would drop functions that nothing calls yet.
            let flags = ["-std=c++17", "--ptx", "-rdc=true", "-arch=compute_90a", stream_k];
            run(nvcc.command().args(flags).arg("instructions.cu").current_dir(&folder))?;
            let ptx = fs::read_to_string(folder.path().join("instructions.ptx"))?;
            // Private names hold a hash of the folder's path, which would defeat the cache.
            let hashed = Regex::new("[0-9a-f]{8}(_15_instructions_cu)")?;
            Ok(hashed.replace_all(&ptx, "00000000$1").into_owned())
        };
        let libraries = [compile("-DSTREAM_K=0")?, compile("-DSTREAM_K=1")?];
        Ok(Self { nvcc, libraries, cache: None })
    }

    /// Keeps cubins in `folder`, and assembles none that it holds.
    #[must_use]
    pub fn with_cache(self, folder: PathBuf) -> Self {
        Self { cache: Some(folder), ..self }
    }

    /// The cubin for one kernel's PTX, as [`isolate`] gives it.
    ///
    /// # Errors
    /// If the kernel has an instruction that neither Hopper nor the emulation implements.
    pub fn assemble(&self, kernel: &str, has_stream_k: bool) -> Result<Vec<u8>> {
        let library = &self.libraries[usize::from(has_stream_k)];
        let lowered = lower::lower(kernel, library)?;
        let Some(cache) = &self.cache else { return self.run_ptxas(&lowered) };

        let entry = cache.join(digest([self.nvcc.version(), &lowered]));
        if let Ok(cubin) = fs::read(&entry) {
            return Ok(cubin);
        }
        let cubin = self.run_ptxas(&lowered)?;
        // A rename, so that no reader sees half of it.
        fs::create_dir_all(cache)?;
        let scratch = NamedTempFile::new_in(cache)?;
        fs::write(&scratch, &cubin)?;
        scratch.persist(entry)?;
        Ok(cubin)
    }

    fn run_ptxas(&self, ptx: &str) -> Result<Vec<u8>> {
        let folder = tempfile::tempdir()?;
        fs::write(folder.path().join(Artifact::Ptx.file_name()), ptx)?;
        self.nvcc.assemble(folder.path(), Target::Sm90a)?;
        Ok(fs::read(folder.path().join(Artifact::Cubin.file_name()))?)
    }
}
