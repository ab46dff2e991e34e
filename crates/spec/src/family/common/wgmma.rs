//! What every Hopper kernel has: consumer warpgroups that issue `wgmma` and hold its accumulators.

use crate::cpp::{Cpp, constant};
use crate::family::Block;
use crate::resources::{WARPGROUP, min};
use crate::rules::tile::{self, MAX_BOX};
use crate::rules::{Verdict, cluster, is_multiple_up_to, nearest_multiple, usual_n_step};
use crate::select::Costs;
use crate::shared_memory::Extent;
use crate::{Abilities, Arch, DataType, KernelSpec, Signature};

const REGISTER_FILE: u32 = 65536;
const MAX_THREAD_REGISTERS: u32 = 255;
/// `setmaxnreg` counts in eights, from this many.
const MIN_PRODUCER_REGISTERS: u32 = 24;
/// What a consumer needs for addresses, loop state and the epilogue.
const WORKING_REGISTERS: u32 = 32;

/// An SM's multiplications in a cycle, times the bytes of an element.
const RATE: f32 = 4096.0;

fitted! {
    /// One consumer's cycles to multiply and promote 64 rows over 128 elements of K, with no overlap.
    PROMOTED_PIECE = 70.0;
    PROMOTED_COLUMN = 3.4;
    WITH_TWO_BUFFERS = 0.5;
    WITH_BLOCK_SCALES = 1.16;
}

/// Whether the catalogue has `wgmma` kernels for this product.
pub fn serves(abilities: Abilities, signature: Signature) -> bool {
    let lacks_instruction =
        matches!(signature.a, DataType::F32 | DataType::F64) || signature.a.is_packed_integer();
    abilities.arch == Arch::Sm90
        && !lacks_instruction
        // These would have to be swapped, and then could not gate.
        && !(signature.gated && must_swap(signature))
}

/// wgmma reads tf32 from shared memory only along K, and only A can come from registers instead.
/// So a lone N-major B has to take A's place.
pub const fn must_swap(signature: Signature) -> bool {
    let [a, b] = signature.inputs();
    matches!(a.data_type, DataType::Tf32) && a.is_k_major && !b.is_k_major
}

/// Whether the mainloop adds each 128 elements of K to its totals by ordinary instructions.
pub const fn promotes(signature: Signature) -> bool {
    signature.a.is_fp8() && !signature.fast_accumulation && !signature.scaling.is_micro()
}

/// The warpgroups that share one tile's rows.
#[derive(Clone, Copy)]
pub struct Consumers<'a> {
    pub spec: &'a KernelSpec,
    pub count: u32,
    /// The registers that each thread can give to accumulators and their scales.
    pub room: u32,
    /// How many blockwise scales the tile's channels have, for each 128 elements of K.
    pub channel_scales: u32,
}

impl Consumers<'_> {
    const fn rows(self) -> u32 {
        self.spec.config().tile.m / self.count
    }

    /// The registers that hold a thread's share of the tile.
    pub const fn totals(self) -> u32 {
        self.rows() * self.spec.config().tile.n / WARPGROUP
    }

    /// How many partial sums, each of 64 rows over 128 elements of K, a consumer has under way.
    const fn promotion_buffers(self) -> u32 {
        let each = self.spec.config().tile.n / 2 + self.scale_registers();
        match promotes(self.spec.signature()) {
            false => 0,
            true if self.totals() + 2 * each <= self.room => 2,
            true => 1,
        }
    }

    /// The blockwise scales that go with one partial sum.
    const fn scale_registers(self) -> u32 {
        match (self.spec.is_blockwise(), self.spec.config().swapped) {
            (false, _) => 0,
            (true, true) => self.spec.config().tile.n / 4,
            (true, false) => self.channel_scales,
        }
    }

    pub const fn block(self, threads: u32, register_split: Option<(u32, u32)>) -> Block {
        let partial_sums = self.promotion_buffers() * self.spec.config().tile.n / 2;
        let accumulator_registers = self.totals() + partial_sums;
        Block { threads, accumulator_registers, register_split, accumulator_stages: 0 }
    }

    /// Every stage's blockwise scales.
    pub const fn scales(self, stages: u64) -> Extent {
        let Some(group) = self.spec.signature().scaling.group() else { return Extent::NONE };
        let groups = self.spec.config().tile.k.div_ceil(group) as u64;
        let each = (self.spec.tokens_and_channels().0 + self.channel_scales) as u64;
        Extent::new(stages * (groups * each * 4).next_multiple_of(16), 16)
    }

    pub fn members(self) -> Vec<String> {
        vec![
            constant("kConsumers", self.count),
            constant("kBlockwise", self.spec.is_blockwise()),
            constant("kPromotionBuffers", self.promotion_buffers()),
        ]
    }

    pub fn costs(self, exposed: f32) -> Costs {
        let tile = self.spec.config().tile;
        let pieces = self.rows() / 64 * (tile.k / 128);
        let piece = PROMOTED_PIECE.get() + PROMOTED_COLUMN.get() * tile.n as f32;
        let overlap = [0.0, 1.0, WITH_TWO_BUFFERS.get()][self.promotion_buffers() as usize];
        let scales = if self.spec.is_blockwise() { WITH_BLOCK_SCALES.get() } else { 1.0 };
        Costs { promotion: pieces as f32 * piece * overlap * scales, ..Costs::new(RATE, exposed) }
    }

    /// The rules that follow those of the tile's own sides.
    pub const fn check(self) -> Verdict {
        let spec = self.spec;
        attempt!(tile::stored_width(spec, 1));
        attempt!(tile::transposed_depth(spec));
        attempt!(a_in_registers(spec));
        attempt!(tile::swizzle(spec));
        attempt!(cluster::shape(spec));
        // CUTLASS's mainloop divides the tile's shape by the cluster's.
        let (tile_n, n) = (spec.config().tile.n, spec.config().cluster.n);
        require!(
            tile_n.is_multiple_of(n) || n.is_multiple_of(tile_n),
            ClusterSize,
            "on sm90 a cluster's N must divide the tile's, and # does not divide #; use 8",
            n,
            tile_n,
        );
        attempt!(cluster::multicast(spec));
        self.check_registers()
    }

    const fn check_registers(self) -> Verdict {
        let (spec, rows) = (self.spec, self.rows());
        let resources = spec.resources();
        let accumulators = resources.accumulator_registers;
        let a_fragments =
            if spec.loads_a_into_registers() { rows * spec.config().tile.k / WARPGROUP } else { 0 };
        let others =
            WORKING_REGISTERS + a_fragments + self.promotion_buffers() * self.scale_registers();
        let share = match resources.register_split {
            Some((_, consumer)) => consumer,
            None => min(
                MAX_THREAD_REGISTERS,
                REGISTER_FILE / resources.threads.next_multiple_of(WARPGROUP) / 8 * 8,
            ),
        };
        let n_step = usual_n_step(spec);
        let held_rows = rows + if promotes(spec.signature()) { 64 } else { 0 };
        let fitting_n = share.saturating_sub(others) * WARPGROUP / held_rows / n_step * n_step;
        require!(
            fitting_n > 0,
            ConsumerRegisters,
            "A's fragments take # of a consumer thread's # registers, leaving none for accumulators; \
         use a tile K of 32",
            a_fragments,
            share,
        );

        let needed = (accumulators + others).next_multiple_of(8);
        let split_total = WARPGROUP * (MIN_PRODUCER_REGISTERS + 2 * needed);
        require!(
            resources.register_split.is_none() || split_total <= REGISTER_FILE,
            RegisterFile,
            "a setmaxnreg split of # for the producer and # for each of two consumers (# accumulators) \
         takes # registers, and an SM has #; use a tile N of #",
            MIN_PRODUCER_REGISTERS,
            needed,
            accumulators,
            split_total,
            REGISTER_FILE,
            fitting_n,
        );
        require!(
            accumulators + others <= share,
            ConsumerRegisters,
            "# accumulators and # other registers do not fit a consumer thread's #, and would spill; \
         use a tile N of #",
            accumulators,
            others,
            share,
            fitting_n,
        );
        Ok(())
    }
}

/// `step` is the multiple that advice is given in.
pub const fn rows(spec: &KernelSpec, step: u32) -> Verdict {
    let m = spec.config().tile.m;
    require!(
        is_multiple_up_to(m, 64, MAX_BOX),
        TileM,
        "# is not a multiple of wgmma's 64 rows, up to the 256 that one TMA load covers; use #",
        m,
        nearest_multiple(m, step, MAX_BOX),
    );
    Ok(())
}

pub const fn columns_and_depth(spec: &KernelSpec) -> Verdict {
    attempt!(tile::columns(spec, 32));
    tile::depth(spec)
}

pub const fn promotion_depth(spec: &KernelSpec) -> Verdict {
    let k = spec.config().tile.k;
    require!(
        !promotes(spec.signature()) || k.is_multiple_of(128),
        TileK,
        "accurate FP8 sums are promoted every 128 elements, which do not make #; use #",
        k,
        k.next_multiple_of(128),
    );
    Ok(())
}

const fn a_in_registers(spec: &KernelSpec) -> Verdict {
    if !spec.loads_a_into_registers() {
        return Ok(());
    }
    let [a, b] = spec.template_signature().inputs();
    let (n, k) = (spec.config().tile.n, spec.config().tile.k);
    require!(
        !a.is_k_major,
        OperandLayout,
        "swapping these tf32 operands gives wgmma an N-major B, which it cannot read; \
             remove Swapped",
    );
    require!(
        k.is_multiple_of(32),
        OperandLayout,
        "tf32 whose K is not contiguous passes through registers, and that mainloop frees a \
             stage only after several instructions: tile K must be a multiple of 32, not #; use #",
        k,
        k.next_multiple_of(32),
    );
    require!(
        b.is_k_major || (k == 32 && n.is_multiple_of(32)),
        OperandLayout,
        "with neither tf32 operand contiguous in K, B is transposed in 32x32 blocks, which \
             do not make a tile of N = # and K = #; use N = # and K = 32",
        n,
        k,
        n.next_multiple_of(32),
    );
    Ok(())
}

/// `widths` are those of the instructions that CuTe has to declare for the kernel.
pub fn cpp(header: &'static str, class: &'static str, widths: &[u32], members: Vec<String>) -> Cpp {
    Cpp { define: macro_for_widths(widths), ..Cpp::new(header, class, members) }
}

/// CuTe declares the unusual widths only under a macro, as they are slow to parse.
pub fn macro_for_widths(widths: &[u32]) -> Option<&'static str> {
    let is_usual = |width: &u32| matches!(width, 8 | 16 | 32 | 64 | 96 | 128 | 192 | 256);
    (!widths.iter().all(is_usual)).then_some("CUTE_SM90_EXTENDED_MMA_SHAPES_ENABLED")
}
