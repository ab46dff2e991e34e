//! Each step of the `ladder` example has what it claims to add, and nothing that a later one adds.

use std::fs;

use anyhow::{Result, bail};
use cutlass_rs::config::Target;
use cutlass_rs::internal::compiler;
use cutlass_rs_build::{Artifact, map_in_parallel, run};
use cutlass_rs_support::examples::ladder::{STEPS, Step};

use self::Technique::*;
use crate::listing::Listing;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Technique {
    CpAsync,
    MmaSync,
    Tma,
    Wgmma,
    RegisterSplit,
    Persistence,
    Multicast,
    Spilling,
}

const CLAIMS: [(&str, &[Technique]); STEPS.len()] = [
    ("naive", &[]),
    ("tiled", &[CpAsync]),
    ("mma", &[CpAsync, MmaSync]),
    ("tma", &[MmaSync, Tma]),
    ("specialized", &[Tma, Wgmma, RegisterSplit]),
    ("persistent", &[Tma, Wgmma, RegisterSplit, Persistence]),
    ("multicast", &[Tma, Wgmma, RegisterSplit, Persistence, Multicast]),
];

fn techniques(code: &Listing) -> Vec<Technique> {
    let signs = [
        (CpAsync, code.has("LDGSTS")),
        (MmaSync, code.has("HMMA")),
        (Tma, code.has("UTMALDG")),
        (Wgmma, code.has("HGMMA")),
        (RegisterSplit, code.has("USETMAXREG")),
        // A block that has stored one tile goes on to multiply another.
        (Persistence, code.leads("STG", "HGMMA")),
        (Multicast, code.has("UTMALDG.2D.MULTICAST")),
        (Spilling, code.has("STL")),
    ];
    signs.into_iter().filter_map(|(technique, shows)| shows.then_some(technique)).collect()
}

fn disassemble(step: &Step) -> Result<Listing> {
    let folder = tempfile::tempdir()?;
    step.builder().precompile(&step.source(132), Target::Sm90a, &folder)?;
    let units = fs::read_dir(&folder)?.flatten();
    let cubins = units.map(|unit| unit.path().join(Artifact::Cubin.file_name()));
    let cubins = Vec::from_iter(cubins.filter(|cubin| cubin.exists()));
    let [cubin] = &cubins[..] else { bail!("{} shipped {} cubins", step.name, cubins.len()) };
    Listing::parse(&run(compiler()?.nvcc().tool("cuobjdump").arg("--dump-sass").arg(cubin))?)
}

#[test]
fn each_step_of_the_ladder_adds_its_instructions() -> Result<()> {
    let listings = map_in_parallel(&STEPS, disassemble);
    for ((step, listing), claim) in STEPS.iter().zip(listings).zip(CLAIMS) {
        assert_eq!((step.name, &techniques(&listing?)[..]), claim);
    }
    Ok(())
}
