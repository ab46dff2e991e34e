//! Divides a call among the kernels and their blocks, from what the host knows of it.
//!
//! Each sequence goes to the decode kernel or the prefill kernel by its own number of queries. Only
//! the device knows those of a ragged batch, so that runs both, and each skips the other's sequences.

use cutlass_rs_spec::attention::{AttentionSpec, DECODE_ROWS, Role};
use cutlass_rs_spec::select::Hardware;

use crate::Operand;
use crate::Result;
use crate::runtime::abi::attention::{Divisor, Schedule};
use crate::runtime::checks;

/// The decode kernel takes a sequence with at most this many queries, and rows for each key head.
pub(super) const SHORT_QUERIES: usize = 16;
const SHORT_ROWS: usize = 64;
/// The most heads in a prefill tile. Every tile's rows are a multiple of it.
const PACKED_HEADS: usize = 16;
/// Taller prefill tiles are faster, but even out the work only if each SM gets this many of them.
const TALL_TILES_PER_SM: usize = 6;
/// The rows of a tile that is not tall. Hopper's kernel needs those of two warpgroups.
const USUAL_ROWS: usize = 128;
/// The part of L2 that the keys and values of one section of heads may take.
const L2_SHARE: f32 = 2.0 / 3.0;
/// The workspace starts with the counter of tiles, padded for the splits' headers that follow.
pub(super) const COUNTER_BYTES: usize = 16;
const HEADER_BYTES: usize = 8;

/// How the decode kernel splits keys. A step is 32 KiB of keys and values.
struct Splitting {
    least_steps: u32,
    usual_steps: u32,
    most_splits: usize,
    /// With none, the rest of the batch plays no part.
    waves: u32,
}

const BALANCED: Splitting =
    Splitting { least_steps: 1, usual_steps: 24, most_splits: 64, waves: 4 };
const INVARIANT: Splitting =
    Splitting { least_steps: 4, usual_steps: 4, most_splits: 16, waves: 0 };
/// Merging takes as long as this many steps, so shorter sequences are not split.
const MERGE_STEPS: usize = 3;
/// Once the tiles fill the SMs, memory is the limit, and sequences of up to this many steps are not split.
const SATURATED_STEPS: usize = 10;
/// The bytes that the decode kernel pulls into L2 while the previous kernel ends.
const PREFETCHED_BYTES: usize = 16 << 20;
/// With no more heads than this in all, four threads share each one's splits.
const FEW_HEADS: usize = 256;

/// A call, or the bounds of one.
#[derive(Clone, Copy, Debug)]
pub(super) struct Extents {
    pub sequences: usize,
    /// Those of each sequence, or if they are ragged, of all together.
    pub queries: usize,
    pub is_ragged: bool,
    pub key_heads: usize,
    pub group: usize,
    /// The most that one sequence can have, and that its queries can see between them.
    pub keys: usize,
    /// Whether every tile has the same work.
    pub is_uniform: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Plan {
    pub decode: Option<Schedule>,
    pub merge: Option<Schedule>,
    pub prefill: Option<Schedule>,
    /// Whether the prefill's blocks take their tiles from a counter at the start of the workspace.
    pub counts_tiles: bool,
    /// Where the splits' results lie in the workspace.
    pub partials: usize,
    pub workspace_bytes: usize,
}

#[derive(Debug)]
pub(super) struct Scheduler {
    pub prefill: AttentionSpec,
    pub hardware: Hardware,
    /// Those of the decode kernel that run at once.
    pub wave_blocks: u32,
    pub is_batch_invariant: bool,
    /// Whether a kernel can start before the previous one ends.
    pub starts_early: bool,
}

impl Scheduler {
    /// `call` is within the limits on sizes.
    pub fn plan(&self, call: Extents) -> Result<Plan> {
        let mut plan = Plan::default();
        if call.sequences * call.queries * call.key_heads * call.group == 0 {
            return Ok(plan);
        }
        let mut short_queries = (SHORT_ROWS / call.group).clamp(1, SHORT_QUERIES);
        // Among long prompts with no earlier keys, a short one is not worth two more launches.
        let are_prompts =
            call.keys <= call.queries && call.queries > 8 * SHORT_QUERIES * call.sequences;
        if are_prompts && !self.is_batch_invariant {
            short_queries = 0;
        }
        if call.queries > short_queries {
            self.plan_prefill(call, short_queries, &mut plan)?;
        }
        if call.queries <= short_queries || (call.is_ragged && short_queries > 0) {
            self.plan_decode(call, short_queries, &mut plan)?;
        }
        Ok(plan)
    }

    fn plan_prefill(&self, call: Extents, short_queries: usize, plan: &mut Plan) -> Result<()> {
        let packed_heads = PACKED_HEADS.min(1 << call.group.trailing_zeros());
        let tiles = |rows: usize| {
            let tile_queries = rows / packed_heads;
            let down = if call.is_ragged {
                call.queries / tile_queries + call.sequences.min(call.queries / (short_queries + 1))
            } else {
                call.queries.div_ceil(tile_queries) * call.sequences
            };
            down * call.key_heads * call.group / packed_heads
        };
        // Only Hopper's kernel is persistent, and only it can leave some of its rows unused.
        let is_hoppers = self.prefill.role == Role::Sm90Prefill;
        let mut tile_rows = self.prefill.tiling().rows as usize;
        let are_few = tiles(tile_rows) < TALL_TILES_PER_SM * self.hardware.sm_count as usize;
        if is_hoppers && are_few && !self.is_batch_invariant {
            tile_rows = tile_rows.min(USUAL_ROWS);
        }
        let most_items = countable(tiles(tile_rows))?;
        let section_keys =
            L2_SHARE * self.hardware.l2_bytes / (2 * self.prefill.key_bytes()) as f32;

        let blocks = if is_hoppers { most_items.min(self.hardware.sm_count) } else { most_items };
        // Clearing a counter costs a launch. A fixed order does as well if the tiles only get shorter.
        let only_shortens =
            call.sequences == 1 && call.keys * call.key_heads <= section_keys as usize;
        plan.counts_tiles = most_items > 2 * blocks && !only_shortens && !call.is_uniform;
        plan.workspace_bytes = if plan.counts_tiles { COUNTER_BYTES } else { 0 };
        plan.prefill = Some(Schedule {
            blocks,
            most_items,
            packed_heads: Divisor::new(packed_heads),
            short_queries: short_queries as i32,
            section_keys: section_keys as i32,
            tile_rows: Divisor::new(tile_rows),
            ..Schedule::default()
        });
        Ok(())
    }

    fn plan_decode(&self, call: Extents, short_queries: usize, plan: &mut Plan) -> Result<()> {
        let splitting = if self.is_batch_invariant { INVARIANT } else { BALANCED };
        let Splitting { least_steps, usual_steps, mut most_splits, mut waves } = splitting;
        let decode = AttentionSpec { role: Role::Decode, ..self.prefill };
        let rows = call.queries.min(short_queries) * call.group;
        let tiles = call.sequences * call.key_heads * rows.div_ceil(DECODE_ROWS as usize);
        // A window can start within a step.
        let steps = call.keys.div_ceil(decode.tiling().keys as usize) + 1;
        most_splits = most_splits.min(steps.div_ceil(least_steps as usize));
        let fills_sms = tiles >= self.hardware.sm_count as usize;
        let unsplit = if fills_sms { SATURATED_STEPS } else { MERGE_STEPS };
        if steps <= unsplit + 1 && !self.is_batch_invariant {
            (most_splits, waves) = (1, 0);
        }
        // This bounds what `steps_of_a_split` can choose on the device.
        let wave = self.wave_blocks as usize;
        let filled = (tiles * (steps + steps / 1024 + 1)).div_ceil(wave * usual_steps as usize);
        let bound = if waves == 0 { usize::MAX } else { tiles + filled.min(waves as usize) * wave };
        let most_items = countable((tiles * most_splits).min(bound))?;
        let early_blocks = if self.starts_early { most_items.min(self.wave_blocks) } else { 0 };
        let prefetched_bytes = PREFETCHED_BYTES / early_blocks.max(1) as usize;
        let has_few_heads = call.sequences * call.key_heads * call.group <= FEW_HEADS;
        let partial_rows = rows.min(DECODE_ROWS as usize);
        let schedule = Schedule {
            blocks: most_items,
            most_items,
            packed_heads: Divisor::new(call.group),
            short_queries: short_queries as i32,
            wave_blocks: self.wave_blocks,
            waves,
            least_steps,
            usual_steps,
            early_blocks,
            prefetched_keys: (prefetched_bytes / (2 * decode.key_bytes() as usize)) as i32,
            merge_ways: if has_few_heads && !self.is_batch_invariant { 4 } else { 1 },
            most_splits: most_splits as u32,
            partial_rows: partial_rows as i32,
            ..Schedule::default()
        };
        plan.decode = Some(schedule);
        if most_splits > 1 {
            plan.merge = Some(schedule);
            plan.partials = (COUNTER_BYTES + call.sequences * HEADER_BYTES).next_multiple_of(16);
            let item_bytes = partial_rows * self.prefill.partial_row_bytes() as usize;
            plan.workspace_bytes = plan.partials + most_items as usize * item_bytes;
        }
        Ok(())
    }
}

fn countable(items: usize) -> Result<u32> {
    checks::at_most(Operand::Queries, "tiles", items as u128, 1 << 30)?;
    Ok(items as u32)
}
