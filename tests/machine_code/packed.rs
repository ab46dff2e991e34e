//! The instructions that multiply int4 and bits.

use std::collections::BTreeSet;

use anyhow::Result;
use cutlass_rs::config::{DataType, Signature, Target};
use cutlass_rs_spec::catalogue;

use crate::{compile, inspect, sass};

/// Each type's instruction on Ampere and Ada, and on Hopper.
const INSTRUCTIONS: [(DataType, [&str; 2]); 3] = [
    (DataType::I4, ["IMMA.16864.S4.S4.SAT", "IMMA.16832.S8.S8.SAT"]),
    (DataType::B1And, ["BMMA.168256.AND.POPC", "BMMA.168256.AND.POPC"]),
    (DataType::B1Xor, ["BMMA.168256.XOR.POPC", "BMMA.168256.AND.POPC"]),
];

#[test]
fn packed_integers_run_inline_on_each_targets_tensor_cores() -> Result<()> {
    for target in [Target::Sm80, Target::Sm89, Target::Sm90a] {
        let is_hopper = target == Target::Sm90a;
        for (input, instructions) in INSTRUCTIONS {
            let expected = instructions[usize::from(is_hopper)];
            let specs = catalogue::automatic(target, Signature::new(input, DataType::I32))?;
            for (spec, unit) in compile(&specs, target)? {
                inspect(&spec, &unit, target)?;
                let sass = sass(&spec, &unit)?;
                let found = BTreeSet::from_iter(
                    sass.split_whitespace().filter(|word| word.contains("MMA.")),
                );
                assert_eq!(found, BTreeSet::from([expected]), "{spec} for {target}");
                // ptxas calls a function in place of an instruction that Hopper lacks.
                assert!(!(is_hopper && sass.contains("CALL")), "{spec} makes a call");
            }
        }
    }
    Ok(())
}
