//! A broken rule, worded the same at compile time and at run time.

use std::fmt;

/// The rules that a configuration can break.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Rule {
    /// The mainloop has an instruction for the operands' types.
    Types,
    /// The tile's M suits the instruction.
    TileM,
    /// The tile's N suits the instruction.
    TileN,
    /// The tile's K suits the instruction.
    TileK,
    /// The tile divides among whole warpgroups of 128 threads.
    Warpgroups,
    /// The cluster is one that the hardware can form.
    ClusterSize,
    /// A 2-SM kernel's cluster holds whole pairs.
    ClusterPairing,
    /// A shared tile divides among the blocks that load it.
    Multicast,
    /// The tile suits an operand whose K is not contiguous.
    OperandLayout,
    /// The stages divide into the periods of their shared-memory swizzle.
    Swizzle,
    /// The mainloop can load this few bytes at a time.
    Alignment,
    /// The mainloop supports stream-K.
    StreamK,
    /// The kernel can pair each gate with its up.
    Gating,
    /// The mainloop has a form that takes many problems.
    Grouping,
    /// The mainloop and the tile suit the blockwise scales.
    Scales,
    /// The accumulators fit in tensor memory.
    TensorMemory,
    /// The warpgroups' shares of registers fit in the register file.
    RegisterFile,
    /// The accumulators fit in a consumer's share of registers.
    ConsumerRegisters,
    /// The pipeline has at least two stages.
    Stages,
    /// The stages fit in shared memory.
    SharedMemory,
}

impl Rule {
    const fn name(self) -> &'static str {
        match self {
            Self::Types => "types",
            Self::TileM => "tile M",
            Self::TileN => "tile N",
            Self::TileK => "tile K",
            Self::Warpgroups => "warpgroups",
            Self::ClusterSize => "cluster size",
            Self::ClusterPairing => "2-SM pairing",
            Self::Multicast => "multicast",
            Self::OperandLayout => "operand layout",
            Self::Swizzle => "swizzle",
            Self::Alignment => "alignment",
            Self::StreamK => "stream-K",
            Self::Gating => "gating",
            Self::Grouping => "grouping",
            Self::Scales => "scales",
            Self::TensorMemory => "tensor memory",
            Self::RegisterFile => "register file",
            Self::ConsumerRegisters => "consumer registers",
            Self::Stages => "stages",
            Self::SharedMemory => "shared memory",
        }
    }
}

const MAX_NUMBERS: usize = 8;

/// Why a configuration was refused. It prints the rule, the numbers and a value that would work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Violation {
    rule: Rule,
    template: &'static str,
    subject: &'static str,
    numbers: [u64; MAX_NUMBERS],
}

impl Violation {
    /// Each `#` in `template` stands for the next of `numbers`.
    pub(crate) const fn new(rule: Rule, template: &'static str, numbers: &[u64]) -> Self {
        let mut padded = [0; MAX_NUMBERS];
        padded.split_at_mut(numbers.len()).0.copy_from_slice(numbers);
        Self { rule, template, subject: "", numbers: padded }
    }

    /// Sets the text that `@` stands for in the template.
    pub(crate) const fn about(self, subject: &'static str) -> Self {
        Self { subject, ..self }
    }

    /// The rule that was broken.
    pub const fn rule(&self) -> Rule {
        self.rule
    }

    #[track_caller]
    pub(crate) const fn panic(&self) -> ! {
        panic!("{}", self.message().as_str())
    }

    const fn message(&self) -> Message {
        let mut message = Message { bytes: [0; _], len: 0 };
        message.push(self.rule.name().as_bytes());
        message.push(b": ");
        let (mut template, mut next_number) = (self.template.as_bytes(), 0);
        while let [byte, rest @ ..] = template {
            match *byte {
                b'@' => message.push(self.subject.as_bytes()),
                b'#' => {
                    message.push_number(self.numbers[next_number]);
                    next_number += 1;
                }
                byte => message.push(&[byte]),
            }
            template = rest;
        }
        message
    }
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.message().as_str())
    }
}

impl std::error::Error for Violation {}

/// A string that can be built in a constant, where `format!` cannot run.
struct Message {
    bytes: [u8; 512],
    len: usize,
}

impl Message {
    const fn push(&mut self, text: &[u8]) {
        let free = self.bytes.split_at_mut(self.len).1;
        free.split_at_mut(text.len()).0.copy_from_slice(text);
        self.len += text.len();
    }

    const fn push_number(&mut self, number: u64) {
        if number >= 10 {
            self.push_number(number / 10);
        }
        self.push(&[b'0' + (number % 10) as u8]);
    }

    const fn as_str(&self) -> &str {
        match str::from_utf8(self.bytes.split_at(self.len).0) {
            Ok(text) => text,
            Err(_) => panic!("a message is made of whole strings"),
        }
    }
}
