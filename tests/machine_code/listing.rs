//! A kernel's disassembly, and the paths through it.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use regex::Regex;

/// The instructions of one function, in the order of their addresses.
pub struct Listing(Vec<Instruction>);

struct Instruction {
    /// The opcode with its modifiers, such as `STG.E.128`.
    opcode: String,
    /// The indices of those that can run next.
    successors: Vec<usize>,
}

impl Listing {
    const INSTRUCTION_BYTES: usize = 16;

    /// Reads what `cuobjdump --dump-sass` prints for a cubin that has one function.
    pub fn parse(sass: &str) -> Result<Self> {
        let functions = sass.matches("Function :").count();
        ensure!(functions == 1, "expected one function, and found {functions}");
        let line =
            Regex::new(r"/\*[[:xdigit:]]+\*/ +(?<guard>@\S+ +)?(?<opcode>[^ ;]+)(?<rest>.*);")?;
        let instructions = line.captures_iter(sass).enumerate().map(|(index, line)| {
            let (opcode, operands) = (&line["opcode"], line["rest"].trim());
            let is_branch = opcode.starts_with("BRA");
            // A branch can also have its condition as a first operand.
            let is_certain = line.name("guard").is_none() && !operands.contains(',');
            let mut successors = Vec::new();
            if is_branch {
                let (_, address) = operands.rsplit_once("0x").context("a branch has no address")?;
                successors.push(usize::from_str_radix(address, 16)? / Self::INSTRUCTION_BYTES);
            }
            if !(is_certain && (is_branch || opcode == "EXIT")) {
                successors.push(index + 1);
            }
            Ok(Instruction { opcode: opcode.to_owned(), successors })
        });
        instructions.collect::<Result<_>>().map(Self)
    }

    /// Whether an opcode starts with `prefix`.
    pub fn has(&self, prefix: &str) -> bool {
        self.find(prefix).next().is_some()
    }

    /// Whether a thread can run an instruction like `later` after one like `earlier`.
    pub fn leads(&self, earlier: &str, later: &str) -> bool {
        let (mut reached, mut frontier) = (BTreeSet::new(), Vec::from_iter(self.find(earlier)));
        while let Some(index) = frontier.pop() {
            let successors = self.0.get(index).into_iter().flat_map(|at| &at.successors);
            frontier.extend(successors.filter(|&&next| reached.insert(next)));
        }
        self.find(later).any(|index| reached.contains(&index))
    }

    fn find(&self, prefix: &str) -> impl Iterator<Item = usize> {
        (0..self.0.len()).filter(move |&index| self.0[index].opcode.starts_with(prefix))
    }
}
