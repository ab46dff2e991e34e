//! A template: reads a weight from a safetensors file straight into GPU memory with cuFile, NVIDIA's
//! library for GPUDirect Storage, and multiplies by it.
//!
//! It needs `libcufile.so`, which comes with the CUDA toolkit, and cudarc's `cufile` feature. The direct path
//! also needs a driver, such as nvidia-fs, and a file system that the driver supports. Without those,
//! cuFile runs in compatibility mode: the same calls work, and copy through host memory.
//!
//! The example says which mode it ran in. Where cuFile could have taken either, set
//! `CUFILE_ALLOW_COMPAT_MODE=false`, and the read is then direct or fails. cuFile explains its failures
//! in `cufile.log`. In either mode it asks udev about the file's disk, so a container needs `/run/udev`.

use std::fs::File;
use std::io::ErrorKind;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use clap::Parser;
use cudarc::cufile::safe::Cufile;
use cudarc::cufile::sys::{self, CUfileDriverControlFlags::CU_FILE_ALLOW_COMPAT_MODE};
use cudarc::driver::{CudaContext, CudaSlice, CudaStream};
use cutlass_rs::{Gemm, MatMut, MatRef, gpu_count, half::bf16};
use memmap2::Mmap;
use safetensors::tensor::{Dtype, SafeTensors, TensorView};

/// Reads a weight with GPUDirect Storage, and multiplies a token by it.
#[derive(Parser)]
struct Options {
    /// A safetensors file. Without one, the example writes its own.
    file: Option<PathBuf>,
    /// A bf16 matrix in it, such as `model.layers.0.mlp.up_proj.weight`.
    #[arg(default_value = "weight")]
    name: String,
}

fn main() -> Result<()> {
    let Options { file, name } = Options::parse();
    let folder = tempfile::tempdir()?;
    let path = file.map_or_else(|| write_sample(folder.path(), &name), Ok)?;

    // Only the header is needed from this mapping, until the check at the end.
    let opened = File::open(&path).with_context(|| format!("cannot open {}", path.display()))?;
    // SAFETY: a checkpoint is not changed while it is being read.
    let mapped = unsafe { Mmap::map(&opened) }?;
    let weight = SafeTensors::deserialize(&mapped)?.tensor(&name)?;
    let (Dtype::BF16, &[n @ (1..), k @ (1..)]) = (weight.dtype(), weight.shape()) else {
        bail!("{name} is {} {:?}, and must be a bf16 matrix", weight.dtype(), weight.shape());
    };
    let offset = weight.data().as_ptr().addr() - mapped.as_ptr().addr();

    // SAFETY: cuFile's initializers are meant to run when it is loaded.
    let has_library = unsafe { sys::is_culib_present() };
    ensure!(
        has_library,
        "libcufile.so was not found; install cuFile, and have that very name on LD_LIBRARY_PATH"
    );
    if gpu_count() == 0 {
        println!("There is no GPU, so nothing ran.");
        return Ok(());
    }
    let stream = CudaContext::new(0)?.default_stream();
    let mut w = stream.alloc_zeros::<bf16>(n * k)?;
    let mode = read(&path, offset, &mut w)?;
    println!("Read {} bytes {mode}.", w.num_bytes());
    check(&stream, MatRef::row_major(&w, n, k)?, weight.data())
}

/// Fills `buffer` from the file's bytes at `offset`, and says how they travelled.
fn read(path: &Path, offset: usize, buffer: &mut CudaSlice<bf16>) -> Result<&'static str> {
    // The direct path goes round the page cache, which some file systems cannot do.
    let (file, is_uncached) =
        match File::options().read(true).custom_flags(libc::O_DIRECT).open(path) {
            Err(error) if error.kind() == ErrorKind::InvalidInput => (File::open(path)?, false),
            file => (file?, true),
        };
    let cufile = Cufile::new().context("cuFile could not start")?;
    let handle = cufile.register(file).context("cuFile refused the file; cufile.log says why")?;
    // It waits for the buffer's stream first, and returns once the bytes are on the GPU.
    let bytes = handle.sync_read(offset as i64, buffer).context("cuFile could not read")?;
    ensure!(bytes as usize == buffer.num_bytes(), "the file ended after {bytes} bytes");

    let driver = cufile.get_properties()?.nvfs;
    Ok(if !is_uncached {
        "in compatibility mode, as this file system has no O_DIRECT"
    } else if driver.dstatusflags == 0 {
        // Each of those flags is a kind of storage that has a direct path.
        "in compatibility mode, as no storage here has a GPUDirect driver"
    } else if driver.dcontrolflags & (1 << CU_FILE_ALLOW_COMPAT_MODE as u32) == 0 {
        "directly"
    } else {
        "directly if the driver supports this file system, and otherwise in compatibility mode. \
         Set CUFILE_ALLOW_COMPAT_MODE=false to be sure"
    })
}

/// Multiplies a token by `w`, and compares that with its product with the file's own `bytes`.
fn check(stream: &Arc<CudaStream>, w: MatRef<bf16>, bytes: &[u8]) -> Result<()> {
    let (n, k) = (w.rows(), w.cols());
    let token = Vec::from_iter((0..k).map(|col| bf16::from_f32((col % 5 + 1) as f32)));
    let (x, mut y) = (stream.clone_htod(&token)?, stream.alloc_zeros::<bf16>(n)?);
    let gemm = Gemm::builder::<bf16>().layers([(n, k)]).build(stream.context())?;
    gemm.matmul(MatRef::row_major(&x, 1, k)?, w.t(), MatMut::row_major(&mut y, 1, n)?)
        .launch(stream)?;

    for (index, (got, row)) in stream.clone_dtoh(&y)?.iter().zip(bytes.chunks(2 * k)).enumerate() {
        let weights = row.chunks(2).map(|pair| bf16::from_le_bytes([pair[0], pair[1]]));
        let terms = weights.zip(&token).map(|(w, x)| w.to_f64() * x.to_f64());
        let (sum, magnitude) = (terms.clone().sum::<f64>(), terms.map(f64::abs).sum::<f64>());
        // The rounding to bf16, and that of the f32 accumulators.
        let tolerance = sum.abs() / 256.0 + magnitude * 1e-4;
        ensure!((got.to_f64() - sum).abs() <= tolerance, "output {index} is {got}, not {sum}");
    }
    println!("1x{n}x{k}: correct");
    Ok(())
}

fn write_sample(folder: &Path, name: &str) -> Result<PathBuf> {
    let (n, k, path) = (2048, 1024, folder.join("sample.safetensors"));
    let number = |index: usize| bf16::from_f32((index * index % 8191 % 17) as f32 - 8.0);
    let bytes = Vec::from_iter((0..n * k).flat_map(|index| number(index).to_le_bytes()));
    let weight = TensorView::new(Dtype::BF16, vec![n, k], &bytes)?;
    safetensors::serialize_to_file([(name, weight)], None, &path)?;
    Ok(path)
}
