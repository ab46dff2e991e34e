//! Shows that emulated tests can fail. Each fault is planted in a kernel that otherwise passes, and
//! runs in a process of its own, since a trap takes the context with it.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use cudarc::driver::CudaContext;
use cutlass_rs::config::KernelSpec;
use cutlass_rs::{Gemm, Shape, half::bf16};
use cutlass_rs_support::samples;
use regex::Regex;
use tempfile::NamedTempFile;

use crate::harness::backend::Backend;
use crate::harness::check::check;
use crate::harness::emulation::{self, Emulation};
use crate::harness::erased::ErasedGemm;
use crate::harness::trial::Trial;
use crate::oracle::problem::Problem;

struct Fault {
    name: &'static str,
    victim: &'static str,
    /// Makes the faulty PTX.
    plant: fn(&KernelSpec) -> Result<String>,
    /// What the failure must say.
    symptoms: &'static [&'static str],
}

const ONE_SM: &str = "sm100_1sm_128x128x64_c2x2 bf16 bf16 rcr";
const WRONG_RESULT: &str = "elements of D are wrong";
const TRAP: &str = "CUDA_ERROR_LAUNCH_FAILED";

const FAULTS: &[Fault] = &[
    Fault {
        name: "wrong_stride",
        victim: ONE_SM,
        // Halves the stride between A's groups of eight rows.
        plant: |spec| {
            edit_mma(spec, ".reg .b64 a; sub.s64 a, $a, 0x2000000000; $opcode a, $b, $idesc,")
        },
        symptoms: &[WRONG_RESULT],
    },
    Fault {
        name: "swapped_operands",
        victim: ONE_SM,
        plant: |spec| edit_mma(spec, "$opcode $b, $a, $idesc,"),
        symptoms: &[WRONG_RESULT],
    },
    Fault {
        name: "wrong_cluster_shape",
        victim: "sm100_2sm_256x128x64_c2x2 bf16 bf16 rcr",
        plant: |spec| {
            let other = samples::kernel("sm100_2sm_256x128x64_c2x1 bf16 bf16 rcr");
            Ok(emulation::ptx(&other)?.replace(&other.to_string(), &spec.to_string()))
        },
        symptoms: &[WRONG_RESULT, TRAP],
    },
    Fault {
        name: "deadlock",
        victim: ONE_SM,
        plant: |spec| {
            Ok(Regex::new(r"tcgen05\.commit[^;]*;")?.replace_all(&emulation::ptx(spec)?, "").into())
        },
        symptoms: &[TRAP],
    },
    Fault {
        name: "unimplemented_field",
        victim: ONE_SM,
        // Asks for A to be negated.
        plant: |spec| edit_mma(spec, ".reg .b32 i; or.b32 i, $idesc, 0x2000; $opcode $a, $b, i,"),
        symptoms: &["CUDA_ERROR_ASSERT"],
    },
];

fn edit_mma(spec: &KernelSpec, replacement: &str) -> Result<String> {
    let mma = Regex::new(r"(?<opcode>tcgen05\.mma\S+ \S+) (?<a>\S+), (?<b>\S+), (?<idesc>\S+),")?;
    Ok(mma.replace_all(&emulation::ptx(spec)?, replacement).into())
}

impl Fault {
    fn cubin(&self) -> Result<Vec<u8>> {
        let victim = samples::kernel(self.victim);
        emulation::lower(&victim, &(self.plant)(&victim)?)
    }
}

pub fn trials() -> impl Iterator<Item = Trial> {
    FAULTS.iter().map(|fault| {
        Backend::Sm100Emulated
            .trial(&format!("planted::{}", fault.name), None, || is_caught(fault))
            .running([samples::kernel(fault.victim)])
            .compiling(|| fault.cubin())
    })
}

fn is_caught(fault: &Fault) -> Result<()> {
    let cubin = NamedTempFile::new()?;
    fs::write(&cubin, fault.cubin()?)?;
    let mut child = Command::new(std::env::current_exe()?);
    child.args(["--plant", fault.victim]).arg(cubin.path());
    let start = Instant::now();
    let output = child.output()?;
    let said = String::from_utf8_lossy(&output.stderr);
    ensure!(!output.status.success(), "the fault went unnoticed");
    ensure!(
        fault.symptoms.iter().any(|symptom| said.contains(symptom)),
        "it failed otherwise: {said}"
    );
    ensure!(start.elapsed() < Duration::from_secs(60), "it took {:?} to fail", start.elapsed());
    Ok(())
}

/// Checks the kernel that a sample's line describes, with `cubin` in place of its code.
pub fn run_in_this_process(victim: &str, cubin: &Path) -> Result<()> {
    let context = CudaContext::new(0)?;
    let gemm = Gemm::builder::<bf16>()
        .runtime_config(samples::kernel(victim).config())
        .stand_in(Emulation::substituting(fs::read(cubin)?))
        .build(&context)?;
    check(
        &ErasedGemm::new(gemm),
        &context.default_stream(),
        &Problem::new(Shape::new(256, 256, 128)),
    )
}
