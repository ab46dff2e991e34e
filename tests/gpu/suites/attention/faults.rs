//! Faults that other attention libraries have shipped.

use anyhow::{Result, ensure};
use cutlass_rs::SixteenBit;
use cutlass_rs::attention::Mask;
use cutlass_rs::half::bf16;

use super::batch::Stored;
use super::case::{Answer, Case, Part, Storage};
use super::{Test, Tester};

pub const ALL: [(&str, Test<bf16, bf16>); 8] = [
    ("last_partial_page", the_table_ends_at_the_last_page),
    ("empty_sequences", sequences_may_be_empty),
    ("long_offsets", a_cache_may_pass_32_bits),
    ("split_pages", split_keys_write_every_row),
    ("window_width", a_window_counts_its_own_key),
    ("group_sizes", any_group_size_decodes),
    ("extreme_scores", extreme_scores_stay_right),
    ("causal_first_row", a_causal_first_row_is_the_first_value),
];

/// One number of queries for the decode kernel, and one for the prefill kernel.
pub const QUERIES: [usize; 2] = [1, 40];

pub fn bits(answer: &Answer) -> Vec<u64> {
    answer.output.iter().chain(&answer.log_sum_exp).map(|number| number.to_bits()).collect()
}

pub fn unused_slots_may_hold_nan<T: SixteenBit + Stored, C: Stored>(
    tester: &Tester<T, C>,
) -> Result<()> {
    for queries in QUERIES {
        for storage in [Storage::Cached, Storage::Paged(16), Storage::Paged(128)] {
            let lengths = [32, 64, 96, 48, 13, 128].map(|keys| (queries, keys));
            let case = Case { mask: Mask::None, ..Case::new(tester.size, storage, &lengths) };
            let (poisoned, clean) =
                (tester.check(&case)?, tester.check(&Case { filler: 0.0, ..case })?);
            ensure!(poisoned.iter().map(bits).eq(clean.iter().map(bits)), "{storage:?} differs");
        }
    }
    Ok(())
}

fn the_table_ends_at_the_last_page(tester: &Tester) -> Result<()> {
    let check = |queries| tester.check(&Case::new(128, Storage::Paged(64), &[(queries, 257)]));
    QUERIES.into_iter().try_for_each(|queries| check(queries).map(drop))
}

fn sequences_may_be_empty(tester: &Tester) -> Result<()> {
    let batches: [&[_]; _] = [
        &[(3, 0), (0, 5), (2, 4)],
        &[(300, 0), (0, 500), (200, 40)],
        &[(1, 0), (1, 0)],
        &[(50, 0)],
        &[(0, 7)],
        &[(0, 0)],
        &[],
    ];
    for lengths in batches {
        for storage in [Storage::Ragged, Storage::Cached, Storage::Paged(16)] {
            tester.check(&Case::new(128, storage, lengths))?;
        }
    }
    Ok(())
}

fn a_cache_may_pass_32_bits(tester: &Tester) -> Result<()> {
    let case = Case::new(128, Storage::Paged(16), &QUERIES.map(|queries| (queries, 70)));
    let unused_pages = (1 << 31) / (16 * case.key_heads * case.size);
    tester.check(&Case { unused_pages, ..case }).map(drop)
}

fn split_keys_write_every_row(tester: &Tester) -> Result<()> {
    let case = Case::new(128, Storage::Paged(256), &[(1, 1024); 2]);
    tester.check(&Case { key_heads: 4, group: 1, ..case })?;
    tester.check(&Case::new(128, Storage::Paged(16), &[(1, 20_000), (16, 3), (5, 900)])).map(drop)
}

fn a_window_counts_its_own_key(tester: &Tester) -> Result<()> {
    for (tokens, expected) in [(8, 5.5), (40, 37.5)] {
        let case = Case {
            mask: Mask::SlidingWindow(4),
            number: |part, token, _| if part == Part::Values { token as f64 } else { 0.0 },
            ..Case::new(128, Storage::Dense, &[(tokens, tokens)])
        };
        let last = tester.check(&case)?[0].output.last().copied();
        ensure!(last == Some(expected), "the last row is {last:?}");
    }
    Ok(())
}

fn any_group_size_decodes(tester: &Tester) -> Result<()> {
    for (heads, key_heads) in [(40, 8), (24, 4), (28, 4), (64, 4), (71, 1)] {
        let case = Case::new(128, Storage::Paged(16), &[(1, 300), (1, 77), (3, 1000)]);
        tester.check(&Case { key_heads, group: heads / key_heads, ..case })?;
    }
    Ok(())
}

fn extreme_scores_stay_right(tester: &Tester) -> Result<()> {
    // A third of the keys tie for the top score, which is near 10¹⁰ or −10⁶.
    let huge = |part, token: usize, normal| match part {
        Part::Values => normal,
        Part::Keys if !token.is_multiple_of(3) => 2e4,
        _ => 3e4,
    };
    let negative = |part, token: usize, normal| match part {
        Part::Values => normal,
        Part::Keys => -300.0 * (1 + token % 3) as f64,
        Part::Queries => 300.0,
    };
    for number in [huge, negative] {
        let lengths = QUERIES.map(|queries| (queries, 700));
        tester.check(&Case { number, ..Case::new(128, Storage::Ragged, &lengths) })?;
    }
    Ok(())
}

fn a_causal_first_row_is_the_first_value(tester: &Tester) -> Result<()> {
    let dense = Case::new(128, Storage::Dense, &[(200, 200); 2]);
    for case in [dense, Case::new(128, Storage::Ragged, &[(4, 4), (130, 130)])] {
        let batch = tester.launch(&case)?;
        for (answer, numbers) in batch.verify(|_| true)?.iter().zip(&batch.numbers) {
            ensure!(answer.output[..128] == numbers.values[..128], "{case:?}");
        }
    }
    Ok(())
}
