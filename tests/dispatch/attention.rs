//! What attention refuses, and which kernels it launches.

use std::sync::Arc;

use cudarc::driver::CudaContext;
use cutlass_rs::attention::{Attend, Attention, HeadsMut, HeadsRef, Mask, Rotary, Sequences};
use cutlass_rs::config::Target;
use cutlass_rs::half::bf16;
use cutlass_rs::{MatRef, RawBuffer, Result};

use crate::recorder::{assert_refused, buffer, context, journal, vector};

const INPUT: u64 = 1 << 50;
const OUTPUT: u64 = 2 << 50;
const WORKSPACE: u64 = 3 << 50;
const OTHER: u64 = 4 << 50;

const QUERIES: [usize; 4] = [2, 1, 32, 128];
const KEYS: [usize; 4] = [2, 4096, 8, 128];

struct Rig {
    gpu: Arc<CudaContext>,
    attention: Attention<bf16>,
    input: RawBuffer<bf16>,
    output: RawBuffer<bf16>,
}

impl Rig {
    fn new() -> Result<Self> {
        let gpu = context(90);
        let attention = Attention::builder::<bf16>(128).build(&gpu)?;
        journal();
        Ok(Self { attention, input: buffer(&gpu, INPUT), output: buffer(&gpu, OUTPUT), gpu })
    }

    fn attend(&mut self, queries: [usize; 4], keys: [usize; 4]) -> Result<Attend<'_, bf16, bf16>> {
        let (from, keys) = (
            HeadsRef::token_major(&self.input, queries)?,
            HeadsRef::token_major(&self.input, keys)?,
        );
        Ok(self.attention.attend(
            from,
            keys,
            keys,
            HeadsMut::token_major(&mut self.output, queries)?,
        ))
    }

    fn list(&self, len: usize) -> RawBuffer<i32> {
        vector(&self.gpu, INPUT, len)
    }
}

fn launch_with(call: Attend<'_, bf16, bf16>, gpu: &Arc<CudaContext>, bytes: usize) -> Result<()> {
    call.launch(&mut vector(gpu, WORKSPACE, bytes), &gpu.default_stream())
}

/// The first word of each launch or clearing.
fn enqueued() -> Vec<String> {
    let words = journal().into_iter().filter_map(|line| line.split(' ').next().map(str::to_owned));
    words.filter(|word| word == "launch" || word == "clear").collect()
}

#[test]
fn a_head_size_without_a_kernel_is_refused() {
    let gpu = context(90);
    for size in [0, 12, 264, usize::MAX] {
        let message = format!("a head's size must be a multiple of 8 from 8 to 256, and is {size}");
        assert_refused(Attention::builder::<bf16>(size).build(&gpu), &message);
    }
    assert_refused(
        Attention::builder::<bf16>(72).fp8_cache().precompile(Target::Sm80, "unused"),
        "a head's size must be a multiple of 16 from 16 to 256, and is 72",
    );
}

#[test]
fn a_view_lies_within_its_buffer() -> Result<()> {
    let mut short = vector::<bf16>(&context(90), INPUT, 1023);
    assert_refused(
        HeadsRef::head_major(&short, [2, 4, 2, 64]),
        "a view of shape [2, 4, 2, 64] with strides [512, 64, 256] needs a buffer of 1024 elements, \
         and this one has 1023",
    );
    assert!(HeadsRef::token_major(&short, [usize::MAX; 4]).is_err());
    let repeated = HeadsRef::strided(&short, [9, 4, 2, 64], [0, 128, 64])?;
    assert_refused(repeated.narrow(1..3), "heads 1..3 are not within the matrix's 2");
    assert_refused(
        HeadsMut::strided(&mut short, [9, 4, 2, 64], [0, 128, 64]),
        "a view of shape [9, 4, 2, 64] with strides [0, 128, 64] overlaps itself, so it cannot be an output",
    );
    Ok(())
}

#[test]
fn shapes_that_disagree_name_their_operand() -> Result<()> {
    let mut rig = Rig::new()?;
    let (gpu, [one, two, three]) = (rig.gpu.clone(), [1, 2, 3].map(|len| rig.list(len)));
    let entries = rig.list(8);
    let table = MatRef::row_major(&entries, 2, 4)?;
    let (dense, ragged) = (Sequences::default(), Sequences::ragged(&three, &three));
    for (queries, keys, sequences, message) in [
        ([2, 1, 32, 64], KEYS, dense, "Q has 64 elements in a head, and needs 128"),
        (QUERIES, [2, 9, 8, 64], dense, "K has 64 elements in a head, and needs 128"),
        (QUERIES, [2, 9, 5, 128], dense, "Q has 32 heads, and needs a multiple of 5"),
        (QUERIES, [3, 9, 8, 128], dense, "K has 3 entries in its batch, and needs 2"),
        (QUERIES, KEYS, ragged, "Q has 2 entries in its batch, and needs 1"),
        ([1, 7, 32, 128], KEYS, ragged, "K has 2 entries in its batch, and needs 1"),
        (QUERIES, KEYS, Sequences::cached(&one), "the list of lengths has 1 elements, and needs 2"),
        (
            [1, 7, 32, 128],
            KEYS,
            Sequences::ragged(&three, &two),
            "the list of key offsets has 2 elements, and needs 3",
        ),
        (
            QUERIES,
            [9, 8, 8, 128],
            Sequences::paged(table, &two),
            "K has 8 tokens in a page, and needs a multiple of 16",
        ),
        (
            [1, 1, 32, 128],
            KEYS,
            Sequences::paged(table, &one),
            "the page table has 2 rows, and needs 1",
        ),
        ([2, 1, 2048, 128], KEYS, dense, "Q has 2048 heads, and this kernel takes at most 1024"),
        (
            QUERIES,
            [2, 1 << 30, 8, 128],
            dense,
            "K has 1073741824 tokens, and this kernel takes at most 536870912",
        ),
    ] {
        let call = rig.attend(queries, keys)?.sequences(sequences);
        assert_refused(launch_with(call, &gpu, 1 << 30), message);
    }
    Ok(())
}

#[test]
fn options_out_of_range_are_refused() -> Result<()> {
    let mut rig = Rig::new()?;
    let gpu = rig.gpu.clone();
    let launch = |call: Attend<'_, _, _>| launch_with(call, &gpu, 1 << 30);
    let (sinks, mut logs) = (vector(&gpu, INPUT, 8), vector(&gpu, OTHER, 32));
    assert_refused(
        launch(rig.attend(QUERIES, KEYS)?.scale(f32::NAN)),
        "the scale must be finite, and is NaN",
    );
    assert_refused(
        launch(rig.attend(QUERIES, KEYS)?.soft_cap(0.0)),
        "the soft cap must be positive and finite, and is 0",
    );
    assert_refused(
        launch(rig.attend(QUERIES, KEYS)?.mask(Mask::SlidingWindow(0))),
        "a sliding window must be at least 1, and is 0",
    );
    assert_refused(
        launch(rig.attend(QUERIES, KEYS)?.sinks(&sinks)),
        "the list of sinks has 8 elements, and needs 32",
    );
    assert_refused(
        launch(rig.attend(QUERIES, KEYS)?.log_sum_exp(&mut logs)),
        "the log-sum-exp has 32 elements, and needs 64",
    );
    Ok(())
}

#[test]
fn buffers_are_aligned_and_apart() -> Result<()> {
    let mut rig = Rig::new()?;
    let gpu = rig.gpu.clone();
    for (address, message) in [
        (INPUT + 256, "the output overlaps Q in memory"),
        (WORKSPACE, "the workspace overlaps the output in memory"),
        (
            OUTPUT + 8,
            "the output's offset from an aligned address is 8 bytes, and this kernel needs a multiple of 16 bytes",
        ),
    ] {
        rig.output = buffer(&gpu, address);
        assert_refused(launch_with(rig.attend(QUERIES, KEYS)?, &gpu, 1 << 30), message);
    }
    Ok(())
}

#[test]
fn a_small_prefill_gets_shorter_tiles_unless_bits_must_ignore_the_batch() -> Result<()> {
    let mut rig = Rig::new()?;
    let (gpu, builder) = (rig.gpu.clone(), Attention::builder::<bf16>(64));
    // Each of the 8 key heads has 2048 rows.
    for (builder, rows) in [(builder.clone(), 128), (builder.batch_invariant(), 192)] {
        rig.attention = builder.build(&gpu)?;
        journal();
        launch_with(rig.attend([1, 512, 32, 64], [1, 512, 8, 64])?, &gpu, 0)?;
        let grid = format!("launch {},1,1 ", 8 * 2048_usize.div_ceil(rows));
        let calls = journal();
        assert!(calls.iter().any(|call| call.starts_with(&grid)), "{grid}in {calls:?}");
    }
    Ok(())
}

#[test]
fn each_sequence_has_a_kernel_and_the_workspace_query_covers_it() -> Result<()> {
    let mut rig = Rig::new()?;
    let (gpu, offsets) = (rig.gpu.clone(), rig.list(5));
    let ragged = Sequences::ragged(&offsets, &offsets);
    let dense = Sequences::default();
    for (batch, tokens, keys, sequences, expected) in [
        (4, 0, 500, dense, ""),
        (4, 1, 60, dense, "launch"),
        (4, 16, 100_000, dense, "launch launch"),
        (1, 2048, 2048, dense, "launch"),
        (4, 2048, 2048, dense, "clear launch"),
        (1, 8192, 8192, ragged, "clear launch"),
        (1, 8192, 9000, ragged, "clear launch launch launch"),
    ] {
        let bytes = rig.attention.workspace_bytes(4, tokens, 32, 8)?;
        let call = rig.attend([batch, tokens, 32, 128], [batch, keys, 8, 128])?;
        launch_with(call.sequences(sequences).mask(Mask::Causal), &gpu, bytes)?;
        assert_eq!(enqueued().join(" "), expected, "{batch}x{tokens}x{keys}");
    }
    let [few, many] = [16, 1 << 20].map(|tokens| rig.attention.workspace_bytes(4, tokens, 32, 8));
    assert_eq!(few?, many?);
    let refused = launch_with(rig.attend(QUERIES, KEYS)?, &gpu, 16);
    assert!(matches!(refused, Err(cutlass_rs::Error::WorkspaceTooSmall { has: 16, .. })));
    Ok(())
}

#[test]
fn rotary_tables_must_suit_the_heads_and_the_positions() -> Result<()> {
    let Rig { gpu, attention, input, mut output } = Rig::new()?;
    let (angles, [mut keys, mut values]) =
        (buffer(&gpu, INPUT), [4, 5].map(|at| buffer(&gpu, at << 50)));
    let mut append = |positions, pairs| {
        let (new, table) = (
            HeadsRef::token_major(&input, [2, 1, 8, 128])?,
            MatRef::row_major(&angles, positions, pairs)?,
        );
        let cache =
            [HeadsMut::token_major(&mut keys, KEYS)?, HeadsMut::token_major(&mut values, KEYS)?];
        let (queries, rotated) =
            (HeadsRef::token_major(&input, QUERIES)?, HeadsMut::token_major(&mut output, QUERIES)?);
        let call = attention.append([new; 2], cache, Sequences::default());
        call.rotary(Rotary::halves(table, table), queries, rotated).launch(&gpu.default_stream())
    };
    assert_refused(
        append(4096, 128),
        "the table of cosines has 128 columns, and this kernel takes at most 64",
    );
    assert_refused(
        append(4096, 12),
        "the table of cosines has 12 columns, and needs a multiple of 8",
    );
    assert_refused(
        append(4095, 64),
        "K has 4096 tokens to rotate by the tables' rows, and this kernel takes at most 4095",
    );
    append(4096, 64)?;
    assert_eq!(enqueued(), ["launch"]);
    Ok(())
}

#[test]
fn a_norm_needs_the_queries() -> Result<()> {
    let Rig { gpu, attention, input, .. } = Rig::new()?;
    let (weight, [mut keys, mut values]) =
        (vector(&gpu, INPUT, 128), [4, 5].map(|at| buffer(&gpu, at << 50)));
    let new = HeadsRef::token_major(&input, [2, 1, 8, 128])?;
    let cache =
        [HeadsMut::token_major(&mut keys, KEYS)?, HeadsMut::token_major(&mut values, KEYS)?];
    let call =
        attention.append([new; 2], cache, Sequences::default()).normalize(&weight, &weight, 0.0);
    assert_refused(
        call.launch(&gpu.default_stream()),
        "an append that normalizes must also have a rotary; for no rotation, give it tables of no columns",
    );
    Ok(())
}

#[test]
fn a_precompiled_folder_serves_with_compiling_forbidden() -> anyhow::Result<()> {
    let (folder, builder) =
        (tempfile::tempdir()?, Attention::builder::<bf16>(96).forbid_compiling());
    let refused = builder.clone().build(&context(90));
    assert!(matches!(refused, Err(cutlass_rs::Error::KernelUnavailable { .. })));
    builder.precompile(Target::Sm90a, &folder)?;
    builder.precompiled(folder.path()).build(&context(90))?;
    Ok(())
}
