//! The description of attention's kernels.

use std::fmt;

use crate::family::macro_for_widths;
use crate::{Arch, ArgumentLayout, DataType, Instantiation};

/// The head sizes that kernels are compiled for. Each also serves the smaller ones.
pub const HEAD_SIZES: [u32; 3] = [64, 128, 256];

/// The rows of a decode tile, which are those of one `mma.sync`.
pub const DECODE_ROWS: u32 = 16;

/// What a kernel does for a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    /// Attends for many queries, with TMA and `wgmma`.
    Sm90Prefill,
    /// The same with `mma.sync`.
    Prefill,
    /// Attends for a few queries, and splits the keys.
    Decode,
    /// Adds those splits up.
    Merge,
    /// Writes new keys and values into the cache.
    Append,
    /// Reports bad offsets, lengths and page numbers.
    Check,
}

/// One kernel of an `Attention`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct AttentionSpec {
    /// What it does.
    pub role: Role,
    /// The type of the queries and of the output.
    pub element: DataType,
    /// That of the keys and the values.
    pub cache: DataType,
    /// One of [`HEAD_SIZES`].
    pub head_size: u32,
}

/// How a block works.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tiling {
    /// Pairs of a query and a head.
    pub rows: u32,
    /// The keys of one step.
    pub keys: u32,
    /// Those of the block.
    pub warps: u32,
    /// For Hopper's prefill, a stage has a step's keys and its values. Otherwise it has one or the other.
    pub stages: u32,
    /// The blocks that the registers must leave room for on an SM.
    pub blocks_per_sm: u32,
}

impl AttentionSpec {
    /// The kernel for long sequences on a GPU of `arch`.
    pub fn prefill_role(arch: Arch, cache: DataType) -> Role {
        if arch == Arch::Sm90 && cache.bits() == 16 { Role::Sm90Prefill } else { Role::Prefill }
    }

    /// Every portable kernel fits the 99 KiB of the smallest GPUs.
    pub fn tiling(self) -> Tiling {
        let tiling = |rows, keys, warps, stages, blocks_per_sm| Tiling {
            rows,
            keys,
            warps,
            stages,
            blocks_per_sm,
        };
        match (self.role, self.head_size) {
            (Role::Sm90Prefill, 64) => tiling(192, 128, 16, 3, 1),
            (Role::Sm90Prefill, 128) => tiling(128, 128, 12, 3, 1),
            (Role::Sm90Prefill, _) => tiling(128, 80, 12, 2, 1),
            // 128 keys would spill registers on Ampere and consumer Blackwell.
            (Role::Prefill, 64) => tiling(128, 64, 4, 4, 2),
            (Role::Prefill, 128) => tiling(128, 64, 4, 3, 2),
            (Role::Prefill, _) => tiling(64, 64, 4, 2, 2),
            (Role::Decode, _) => {
                let keys = (16 << 10) / self.key_bytes();
                tiling(DECODE_ROWS, keys, (keys / 16).min(4), 5, 2)
            }
            (Role::Merge, _) => tiling(DECODE_ROWS, 0, 4, 1, 1),
            (Role::Append, _) => tiling(1, 0, 8, 1, 1),
            (Role::Check, _) => tiling(0, 0, 32, 1, 1),
        }
    }

    /// Those of a block. Each kernel asserts that it agrees.
    pub fn shared_bytes(self) -> u32 {
        let Tiling { rows, keys, stages, .. } = self.tiling();
        let (queries, ring) = (rows * 2 * self.head_size, stages * keys * self.key_bytes());
        match self.role {
            Role::Sm90Prefill => queries + 2 * ring + 1024,
            // With an FP8 cache, each row of queries has a scale.
            Role::Prefill | Role::Decode if self.cache.bits() == 8 => queries + ring + 4 * rows,
            Role::Prefill | Role::Decode => queries + ring,
            Role::Merge | Role::Append => 0,
            Role::Check => 8,
        }
    }

    /// Those of one head of one key.
    pub fn key_bytes(self) -> u32 {
        self.head_size * self.cache.bits() / 8
    }

    /// Those of a split's result for one row: its numerators, and a padded denominator.
    pub fn partial_row_bytes(self) -> u32 {
        4 * self.head_size + 16
    }
}

impl fmt::Display for AttentionSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { role, element, cache, head_size } = self;
        let role = format!("{role:?}").to_ascii_lowercase();
        let Tiling { rows, keys, warps, stages, .. } = self.tiling();
        write!(f, "attention_{role}_{rows}x{keys}x{head_size}_w{warps}_s{stages}_{element}_{cache}")
    }
}

impl Instantiation for AttentionSpec {
    const LAYOUT: ArgumentLayout = ArgumentLayout::ATTENTION;

    fn cpp_prelude(&self) -> String {
        let (define, headers): (_, &[_]) = match self.role {
            Role::Sm90Prefill => (macro_for_widths(&[self.tiling().keys]), &["sm90/prefill"]),
            _ => (None, &["portable/prefill", "portable/decode", "merge", "append", "check"]),
        };
        let include = |name| format!("#include \"cutlass_rs/attention/{name}.h\"\n");
        let define = define.map(|name| format!("#define {name}\n"));
        define.into_iter().chain(headers.iter().map(include)).collect()
    }

    fn cpp_definition(&self) -> String {
        let Tiling { rows, keys, warps, stages, blocks_per_sm } = self.tiling();
        format!(
            "struct {self}_spec {{
  using Element = {element};
  using Cache = {cache};
  static constexpr int kHeadSize = {head_size}, kRows = {rows}, kKeys = {keys};
  static constexpr int kWarps = {warps}, kStages = {stages}, kBlocksPerSm = {blocks_per_sm};
  static constexpr int kSharedBytes = {shared_bytes}, kPartialRowBytes = {partial_row_bytes};
}};
using {self} = cutlass_rs::attention::{role:?}<{self}_spec>;
",
            element = self.element.cpp(),
            cache = self.cache.cpp(),
            head_size = self.head_size,
            shared_bytes = self.shared_bytes(),
            partial_row_bytes = self.partial_row_bytes(),
            role = self.role,
        )
    }

    fn instructions(&self) -> Arch {
        if self.role == Role::Sm90Prefill { Arch::Sm90 } else { Arch::Sm80 }
    }
}
