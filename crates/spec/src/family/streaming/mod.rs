//! This crate's kernel that needs no TMA: for any GPU, and for any alignment.

mod cost;
mod narrow;
mod narrow_cost;
mod partition;
mod tiles;

pub(crate) use cost::FITTED;
pub(crate) use narrow_cost::FITTED as NARROW_FITTED;

use super::common::expansion::scales_sums;
use super::common::wgmma::{self, promotes};
use super::{Block, Family, Features, Outputs};
use crate::DataType::{Bf16, F16, I8};
use crate::Schedule::{StreamingBlockScaled, StreamingWgmma};
use crate::cpp::{Cpp, alias, constant, packing};
use crate::rules::{Verdict, options, types};
use crate::select::{Candidate, Case, Estimate, Partition, Problem, Shape, Tiling};
use crate::shared_memory::{microscale_bytes, row_bytes, shared_capacity, stage_bytes, vectors};
use crate::{Abilities, Arch, Config, KernelSpec, Order, Scaling, SetupSpec, Signature};
use tiles::Warps;

/// What one `cp.async` moves.
const CHUNK_BYTES: u32 = 16;

pub(crate) struct Streaming;

impl Streaming {
    /// Whether it has instructions for these inputs.
    pub const fn takes(Signature { a, scaling, .. }: Signature) -> bool {
        (matches!(a, F16 | Bf16 | I8) || a.is_fp8()) && !scaling.is_micro()
    }

    /// Whether its form for sm120 has.
    const fn takes_block_scaled(Signature { a, b, scaling, .. }: Signature) -> bool {
        scaling.is_micro() && a.bits() == b.bits()
    }

    pub const fn normalize(signature: &mut Signature, config: &mut Config) {
        signature.fast_accumulation &=
            signature.a.is_fp8() && matches!(signature.scaling, Scaling::Rows);
        config.direct_store = true;
        // It stores only column-major, so that few tokens are the instructions' short side.
        config.swapped = matches!(signature.d_order, Order::RowMajor);
    }

    pub const fn features(spec: &KernelSpec) -> Features {
        let is_grouped = spec.signature().grouped;
        Features {
            uses_tma: false,
            is_persistent: is_grouped,
            splits_k: !is_grouped,
            shares_sms: !spec.config().clustered_splits,
            chooses_tile: false,
            has_stream_k: false,
            gates_when_swapped: true,
            follows_traversal: false,
            prefetches: !is_grouped,
            invariant_for: if Warps::of(spec).slices > 1 {
                Outputs::None
            } else if spec.signature().packing.is_some() {
                // Every tile that scales its sums has slices.
                Outputs::Any
            } else if uses_wgmma(spec) && !shifts(spec) && !is_grouped {
                // It competes with CUTLASS's kernel for a misaligned D, which rounds beta·C.
                Outputs::Aligned
            } else {
                Outputs::Any
            },
            default_stage_limit: 4,
        }
    }

    pub const fn check(spec: &KernelSpec) -> Verdict {
        let (config, input) = (spec.config(), spec.signature().a);
        attempt!(types::inputs(spec));
        require!(
            !is_block_scaled(spec) || Self::takes_block_scaled(spec.signature()),
            Types,
            "sm120's streaming kernel takes NVFP4 or MX, and A and B of one width; use no configuration",
        );
        require!(
            is_block_scaled(spec) || Self::takes(spec.signature()),
            Types about input.name(),
            "the streaming kernel has no instruction for @; use f16, bf16, i8 or FP8",
        );
        attempt!(types::output(spec));
        attempt!(options::check(spec));
        attempt!(tiles::check(spec));
        require!(
            config.cluster.m == 1 && config.cluster.n == 1,
            ClusterSize,
            "the streaming kernel's blocks share no loads; use 1x1",
        );
        require!(
            !shifts(spec) || !is_block_scaled(spec),
            Alignment,
            "NVFP4 and MX rows are always aligned to 16 bytes, and # is no use; use 16",
            config.load_bytes,
        );
        require!(
            !shifts(spec) || config.load_bytes == input.bytes(),
            Alignment about input.name(),
            "the streaming kernel takes @ that is aligned to 16 bytes or to #, not to #; use 16",
            input.bytes(), config.load_bytes,
        );
        require!(
            !uses_wgmma(spec) || spec.stages() >= 3,
            Stages,
            "wgmma reads one stage while the next is made ready, so # is too few; use 3 or 4",
            spec.stages(),
        );
        Ok(())
    }

    pub const fn block(spec: &KernelSpec) -> Block {
        let (tile, warps) = (spec.config().tile, Warps::of(spec));
        let sets = 1 + promotes(spec.signature()) as u32;
        Block {
            threads: warps.threads(),
            accumulator_registers: sets * tile.m * tile.n * warps.slices / warps.threads(),
            register_split: None,
            accumulator_stages: 0,
        }
    }

    pub const fn shared_bytes(spec: &KernelSpec, stages: u64) -> u64 {
        let rows = stages * row_bytes(spec, spec.config().tile.m) as u64;
        let padding = rows.next_multiple_of(1024) - rows;
        stages * whole_stage_bytes(spec) as u64 + padding + vectors(spec).bytes
    }
}

impl Family for Streaming {
    fn cpp(spec: &KernelSpec) -> Cpp {
        let (tile, warps) = (spec.config().tile, Warps::of(spec));
        let narrow = spec.signature().packing;
        let (header, mainloop) = match (uses_wgmma(spec), narrow) {
            _ if is_block_scaled(spec) => ("gemm/sm120/streaming_mainloop", "BlockScaled"),
            (true, None) => ("gemm/sm90/streaming_mainloop", "Warpgroup"),
            (true, Some(_)) => ("gemm/sm90/streaming_narrow_mainloop", "NarrowWarpgroup"),
            (false, None) => ("gemm/portable/streaming/warp_mainloop", "Warp"),
            (false, Some(_)) => ("gemm/portable/streaming/narrow_mainloop", "Narrow"),
        };
        let mut members = vec![
            packing(spec.signature()),
            constant("kRows", tile.m),
            constant("kColumns", tile.n),
            constant("kDepth", depth_bytes(spec) / spec.signature().a.bytes()),
            constant("kRowWarps", warps.rows),
            constant("kColumnWarps", warps.columns),
            constant("kThreads", warps.threads()),
            constant("kMinBlocks", Self::least_blocks_per_sm(spec)),
            constant("kPassColumns", pass_columns(spec)),
            constant("kSharedCapacity", shared_capacity(spec)),
            constant("kIsAligned", !shifts(spec)),
            constant("kBlockwise", spec.is_blockwise()),
            constant("kPromotes", promotes(spec.signature())),
            constant("kScalesSums", narrow.is_some_and(|packing| scales_sums(packing, tile.n))),
            constant("kSplitsInCluster", spec.config().clustered_splits),
            alias("Mainloop", format!("cutlass_rs::streaming::{mainloop}Mainloop")),
        ];
        let (kernel, class) = if spec.signature().grouped {
            members.push(SetupSpec::of(spec).scale_layouts());
            ("gemm/portable/streaming/grouped", "streaming::Grouped")
        } else {
            ("gemm/portable/streaming/dense", "streaming::Dense")
        };
        let is_any_width = uses_wgmma(spec) && narrow.is_some();
        let widths = Vec::from_iter((16..=tile.n).step_by(16).filter(|_| is_any_width));
        Cpp { second_header: Some(header), ..wgmma::cpp(kernel, class, &widths, members) }
    }

    fn catalogue(abilities: Abilities, signature: Signature) -> Vec<Config> {
        match signature.packing {
            Some(packing) => narrow::catalogue(abilities, signature, packing),
            None if Self::takes(signature) => tiles::catalogue(abilities, signature),
            None if Self::takes_block_scaled(signature) && abilities.arch == Arch::Sm120 => {
                tiles::block_scaled_catalogue(signature)
            }
            None => Vec::new(),
        }
    }

    fn cluster_multiples(spec: &KernelSpec) -> &'static [u32] {
        if spec.config().clustered_splits { &[1, 2, 3, 4, 6, 8, 12, 16] } else { &[1, 2, 3, 4] }
    }

    /// Small tiles keep to 128 registers a thread, so that an SM holds 16 warps, unless they would spill.
    fn least_blocks_per_sm(spec: &KernelSpec) -> u32 {
        let Block { threads, accumulator_registers, .. } = Self::block(spec);
        let signature = spec.signature();
        if let Some(packing) = signature.packing {
            return narrow::least_threads_per_sm(spec, packing) / threads;
        }
        let demands = [shifts(spec), signature.grouped, promotes(signature), is_block_scaled(spec)];
        let is_demanding = demands.into_iter().filter(|&applies| applies).count() > 1
            || (shifts(spec) && !signature.is_k_major());
        let is_small = accumulator_registers <= 32 && !is_demanding;
        (if is_small { 512 } else { 256 }) / threads
    }

    fn deal(candidate: &Candidate, splits: u32, shape: Shape) -> (u32, u32) {
        partition::deal(candidate, splits, shape)
    }

    fn partitions(candidate: &Candidate, problem: &Problem, visit: impl FnMut(Partition)) {
        partition::promising(candidate, problem, visit);
    }

    fn admits(candidate: &Candidate, problem: &Problem, partition: Partition) -> bool {
        partition::can_split(candidate, problem, partition.splits)
            && partition == candidate.partition(partition.splits, problem.shape)
    }

    fn grid_y(_: &KernelSpec, tiling: &Tiling) -> u64 {
        tiling.partition.splits.into()
    }

    fn estimate(case: &Case<'_>) -> Estimate {
        match case.spec.signature().packing {
            Some(_) => narrow_cost::estimate(case),
            None => cost::estimate(case),
        }
    }
}

const fn uses_wgmma(spec: &KernelSpec) -> bool {
    matches!(spec.config().schedule, StreamingWgmma)
}

const fn is_block_scaled(spec: &KernelSpec) -> bool {
    matches!(spec.config().schedule, StreamingBlockScaled)
}

/// Those of A in one step along K.
const fn depth_bytes(spec: &KernelSpec) -> u32 {
    spec.config().tile.k.saturating_mul(spec.signature().a.bits()) / 8
}

/// Whether it takes lines of any alignment, which it shifts in shared memory.
const fn shifts(spec: &KernelSpec) -> bool {
    spec.config().load_bytes != CHUNK_BYTES
}

/// A stage's tiles, the chunk by which each of their lines can overflow, and its scales along K.
const fn whole_stage_bytes(spec: &KernelSpec) -> u32 {
    let (tile, [a, b]) = (spec.config().tile, spec.template_signature().inputs());
    let rows = if a.is_k_major { tile.m } else { tile.k };
    let columns = if b.is_k_major { tile.n } else { tile.k };
    // Records of narrow weights are always aligned.
    let lines = columns + if spec.signature().packing.is_some() { 0 } else { rows };
    let (tokens, channels) = spec.tokens_and_channels();
    let scales = (tile.k.div_ceil(128) * (tokens + channels / 8) * 4).next_multiple_of(16);
    stage_bytes(spec)
        + if shifts(spec) { lines * CHUNK_BYTES } else { 0 }
        + if spec.is_blockwise() { scales } else { microscale_bytes(spec, tile.m + tile.n) }
}

/// The columns whose sums fit in the stages' place at once.
fn pass_columns(spec: &KernelSpec) -> u32 {
    let tile = spec.config().tile;
    let column_bytes = Warps::of(spec).slices * (tile.m + 4) * 4;
    tile.n.min(1 << (spec.stages() * whole_stage_bytes(spec) / column_bytes).ilog2())
}
