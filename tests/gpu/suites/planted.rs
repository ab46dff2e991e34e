//! Shows that emulated tests can fail. Each fault is planted in a kernel that otherwise passes, and
//! runs in a process of its own, since a trap takes the context with it.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use cudarc::driver::CudaContext;
use cutlass_rs::config::KernelSpec;
use cutlass_rs::{Gemm, Shape, half::bf16};
use cutlass_rs_support::samples;
use regex::{Captures, Regex};
use tempfile::NamedTempFile;

use super::tensor_memory;
use crate::harness::backend::Backend;
use crate::harness::check::check;
use crate::harness::emulation::{self, Emulation};
use crate::harness::erased::ErasedGemm;
use crate::harness::trial::Trial;
use crate::oracle::problem::Problem;

struct Fault {
    name: &'static str,
    /// A sample's line, or `SMALL`.
    victim: &'static str,
    /// Makes the faulty PTX from the victim's.
    plant: fn(&str) -> Result<String>,
    /// The failure must say one of these.
    symptoms: &'static [&'static str],
}

const ONE_SM: &str = "sm100_1sm_128x128x64_c2x2 bf16 bf16 rcr";
const TWO_SM: &str = "sm100_2sm_256x128x64_c2x2 bf16 bf16 rcr";
/// It has no multicast, so a plain arrival can take the place of any commit.
const ALONE: &str = "sm100_1sm_64x48x64_c1x1 bf16 bf16 rcr";
/// It has only two accumulators. With more, the scheduler's queue holds the next product back.
const WIDE: &str = "sm100_1sm_128x192x64_c1x1 bf16 bf16 rcr";
/// The kernel in `tensor_memory.cu`.
const SMALL: &str = "small";

const WRONG_RESULT: &str = "elements of D are wrong";
const TRAP: &str = "CUDA_ERROR_LAUNCH_FAILED";
const NOT_COMMITTED: &str = "used before the commit";
const STILL_LOADING: &str = "overwritten before its tcgen05.wait::ld";

const MMA: &str = r"(?<opcode>tcgen05\.mma\S+ \S+) (?<a>\S+), (?<b>\S+), (?<idesc>\S+),";
const COMMIT: &str = r"tcgen05\.commit\S+ (?<barrier>\[[^\]]+\]);";
const ARRIVE: &str = "mbarrier.arrive.shared::cluster.b64 _, $barrier;";
const WAIT_FOR_LOADS: &str = r"tcgen05\.wait::ld[^;]*;";

const FAULTS: &[Fault] = &[
    Fault {
        name: "wrong_stride",
        victim: ONE_SM,
        // Halves the stride between A's groups of eight rows.
        plant: |ptx| {
            edit(ptx, MMA, ".reg .b64 a; sub.s64 a, $a, 0x2000000000; $opcode a, $b, $idesc,")
        },
        symptoms: &[WRONG_RESULT],
    },
    Fault {
        name: "swapped_operands",
        victim: ONE_SM,
        plant: |ptx| edit(ptx, MMA, "$opcode $b, $a, $idesc,"),
        symptoms: &[WRONG_RESULT],
    },
    Fault {
        name: "wrong_cluster_shape",
        victim: TWO_SM,
        plant: |_| {
            let other = samples::kernel("sm100_2sm_256x128x64_c2x1 bf16 bf16 rcr");
            edit(&emulation::ptx(&other)?, &other.to_string(), &samples::kernel(TWO_SM).to_string())
        },
        symptoms: &[WRONG_RESULT, TRAP],
    },
    Fault {
        name: "unimplemented_field",
        victim: ONE_SM,
        // Asks for A to be negated.
        plant: |ptx| edit(ptx, MMA, ".reg .b32 i; or.b32 i, $idesc, 0x2000; $opcode $a, $b, i,"),
        symptoms: &["not implemented: sparsity"],
    },
    Fault {
        name: "missing_commit",
        victim: ONE_SM,
        plant: |ptx| edit(ptx, r"tcgen05\.commit[^;]*;", ""),
        symptoms: &[TRAP],
    },
    Fault {
        name: "missing_wait_for_loads",
        victim: ONE_SM,
        plant: |ptx| edit(ptx, WAIT_FOR_LOADS, ""),
        symptoms: &[STILL_LOADING],
    },
    Fault {
        name: "missing_wait_for_a_pairs_loads",
        victim: TWO_SM,
        plant: |ptx| edit(ptx, WAIT_FOR_LOADS, ""),
        symptoms: &[STILL_LOADING],
    },
    Fault {
        name: "missing_wait_for_stores",
        victim: SMALL,
        plant: |ptx| edit(ptx, r"tcgen05\.wait::st[^;]*;", ""),
        symptoms: &["multiplied before its tcgen05.wait::st"],
    },
    Fault {
        name: "diverged_warp",
        victim: SMALL,
        plant: |ptx| {
            let most = ".reg .b32 lane; .reg .pred most; mov.u32 lane, %laneid; setp.ne.u32 most, lane, 7;";
            edit(ptx, WAIT_FOR_LOADS, &format!("{{ {most} @most $0 }}"))
        },
        symptoms: &["part of a warp runs an aligned instruction"],
    },
    Fault {
        name: "early_release_of_a_stage",
        victim: ALONE,
        plant: |ptx| arrive_in_place_of_commits(ptx, true),
        symptoms: &[WRONG_RESULT],
    },
    Fault {
        name: "accumulator_announced_with_no_commit",
        victim: ALONE,
        plant: |ptx| arrive_in_place_of_commits(ptx, false),
        symptoms: &[NOT_COMMITTED],
    },
    Fault {
        name: "early_release_of_an_accumulator",
        victim: WIDE,
        plant: load_after_the_release,
        symptoms: &[NOT_COMMITTED, STILL_LOADING, WRONG_RESULT],
    },
];

fn edit(ptx: &str, pattern: &str, replacement: &str) -> Result<String> {
    let pattern = Regex::new(pattern)?;
    ensure!(pattern.is_match(ptx), "the kernel has no {pattern}");
    Ok(pattern.replace_all(ptx, replacement).into())
}

/// A stage's commit is the first after its multiplications. Any other is an accumulator's.
fn arrive_in_place_of_commits(ptx: &str, of_stages: bool) -> Result<String> {
    let (commit, mut previous_end) = (Regex::new(COMMIT)?, 0);
    let edited = commit.replace_all(ptx, |found: &Captures<'_>| {
        let whole = found.get_match();
        let is_a_stages = ptx[previous_end..whole.start()].contains("tcgen05.mma");
        previous_end = whole.end();
        let mut text = String::new();
        found.expand(if is_a_stages == of_stages { ARRIVE } else { "$0" }, &mut text);
        text
    });
    ensure!(edited != ptx, "the kernel has no such commit");
    Ok(edited.into())
}

/// Repeats the last load of a tile after the arrival that releases it.
fn load_after_the_release(ptx: &str) -> Result<String> {
    let (before, _) = ptx.rsplit_once("tcgen05.wait::ld").context("no wait")?;
    let load = Regex::new(r"tcgen05\.ld[^;]*;")?.find_iter(before).last().context("no load")?;
    let release = Regex::new(r"mbarrier\.arrive[^;]*;")?;
    let end = release.find_at(ptx, before.len()).context("no release")?.end();
    // Some compilers copy the loaded registers before the wait, so that is repeated too.
    let load = before[load.start()..].trim_end().trim_end_matches('{');
    let again = format!("{load} tcgen05.wait::ld.sync.aligned;");
    Ok(format!("{} {again}{}", &ptx[..end], &ptx[end..]))
}

impl Fault {
    fn kernel(&self) -> Option<KernelSpec> {
        (self.victim != SMALL).then(|| samples::kernel(self.victim))
    }

    fn cubin(&self) -> Result<Vec<u8>> {
        let ptx = self.kernel().map_or_else(tensor_memory::ptx, |spec| emulation::ptx(&spec))?;
        emulation::lower(&(self.plant)(&ptx)?, false)
    }
}

pub fn trials() -> impl Iterator<Item = Trial> {
    FAULTS.iter().map(|fault| {
        Backend::Sm100Emulated
            .trial(&format!("planted::{}", fault.name), None, || is_caught(fault))
            .running(fault.kernel())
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

/// Checks a fault's victim, with `cubin` in place of its code.
pub fn run_in_this_process(victim: &str, cubin: &Path) -> Result<()> {
    if victim == SMALL {
        return tensor_memory::check(fs::read(cubin)?);
    }
    let context = CudaContext::new(0)?;
    let gemm = Gemm::builder::<bf16>()
        .runtime_config(samples::kernel(victim).config())
        .stand_in(Emulation::substituting(fs::read(cubin)?))
        .build(&context)?;
    check(
        &ErasedGemm::new(gemm),
        &context.default_stream(),
        // A block reuses each of its stages and accumulators.
        &Problem::new(Shape::new(768, 512, 256)),
    )
}
