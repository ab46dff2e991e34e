//! What attention promises besides right values.

use anyhow::{Result, ensure};
use cudarc::driver::CudaSlice;
use cutlass_rs::attention::Mask;
use cutlass_rs::config::DataType;
use cutlass_rs::float8::F8E4M3;
use cutlass_rs::half::bf16;
use cutlass_rs::internal::Replay;
use cutlass_rs::{Error, Operand, SixteenBit};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use super::batch::{Batch, Lists, Stored};
use super::case::{Case, FP8_SCALES, Part, Storage, round};
use super::faults::{QUERIES, bits};
use super::{Test, Tester};
use crate::oracle::number::decode;

pub const ALL: [(&str, Test<bf16, bf16>); 6] = [
    ("bits_repeat", bits_repeat),
    ("graph", a_graph_follows_the_lengths),
    ("late_writes", operands_are_not_read_early),
    ("late_lists", lists_are_not_trusted_early),
    ("bad_numbers", a_bad_number_is_reported),
    ("random_lists", random_lists_stay_in_bounds),
];

const MIXED: [(usize, usize); 5] = [(1, 5000), (150, 400), (4, 900), (1, 30), (70, 70)];

/// More sequences than a warp reads at once, and more tiles than the GPU runs at once.
pub fn many_tiles_are_all_done<T: SixteenBit + Stored, C: Stored>(
    tester: &Tester<T, C>,
) -> Result<()> {
    let mixed = Vec::from_iter((0..150).map(|i| ([1, 20, 2, 50][i % 4], 1 + i * i % 170)));
    let decoding = Vec::from_iter((0..150).map(|i| (1, if i == 99 { 9000 } else { i })));
    for case in [
        Case::new(tester.size, Storage::Paged(16), &mixed),
        Case::new(tester.size, Storage::Paged(32), &decoding),
        Case { mask: Mask::None, ..Case::new(tester.size, Storage::Dense, &[(20, 30); 100]) },
    ] {
        tester.check(&Case { key_heads: 3, group: 2, ..case })?;
    }
    Ok(())
}

/// A block reads more keys than one look at the page table covers. In decode that needs the few splits
/// of `batch_invariant`.
pub fn long_splits_follow_the_pages<T: SixteenBit + Stored, C: Stored>(
    tester: &Tester<T, C>,
) -> Result<()> {
    let case = Case::new(tester.size, Storage::Paged(16), &[(1, 40_000), (20, 4500)]);
    tester.check(&Case { key_heads: 1, group: 2, ..case }).map(drop)
}

/// With one key, the output is its value.
pub fn every_fp8_code_is_read<T: SixteenBit + Stored>(tester: &Tester<T, F8E4M3>) -> Result<()> {
    for queries in QUERIES {
        let case =
            Case { mask: Mask::None, ..Case::new(tester.size, Storage::Dense, &[(queries, 1); 4]) };
        let mut batch = Batch::new(&tester.rig, &tester.attention, &case)?;
        let len = batch.values.buffer_mut().len();
        // Each head is followed by a gap of 16.
        let code = |index: usize| (index - index / (case.size + 16) * 16) as u8;
        let codes = Vec::from_iter((0..len).map(|index| F8E4M3::from_bits(code(index))));
        tester.rig.stream.memcpy_htod(&codes, batch.values.buffer_mut())?;
        batch.launch(&tester.attention)?;
        for (entry, answer) in batch.answers()?.iter().enumerate() {
            for (index, got) in answer.output.iter().enumerate() {
                let head = entry * case.key_heads + index / case.size % case.heads() / case.group;
                let code = (head * case.size + index % case.size) % 256;
                let value = decode(DataType::E4m3, code as u64) * f64::from(FP8_SCALES[1]);
                let expected = round(T::DATA_TYPE, value);
                ensure!(
                    *got == expected || (got.is_nan() && value.is_nan()),
                    "{code:#x} gave {got}"
                );
            }
        }
    }
    Ok(())
}

pub fn bits_ignore_the_batch(tester: &Tester) -> Result<()> {
    let together = tester.check(&Case::new(128, Storage::Paged(16), &MIXED))?;
    for (lengths, together) in MIXED.into_iter().zip(&together) {
        for count in [1, 12] {
            let case = Case::new(128, Storage::Paged(16), &vec![lengths; count]);
            let apart = tester.launch(&case)?.answers()?;
            ensure!(bits(&apart[count - 1]) == bits(together), "{lengths:?} differs among {count}");
        }
    }
    Ok(())
}

fn bits_repeat(tester: &Tester) -> Result<()> {
    let case = Case::new(128, Storage::Paged(16), &[MIXED; 10].concat()[3..]);
    let mut batch = tester.launch(&case)?;
    let first = Vec::from_iter(batch.answers()?.iter().map(bits));
    for _ in 0..5 {
        (0..20).try_for_each(|_| batch.launch(&tester.attention))?;
        ensure!(batch.answers()?.iter().map(bits).eq(first.iter().cloned()), "a run differs");
    }
    Ok(())
}

fn a_graph_follows_the_lengths(tester: &Tester) -> Result<()> {
    let (stream, case) = (&tester.rig.stream, Case::new(128, Storage::Paged(16), &MIXED));
    let mut batch = Batch::new(&tester.rig, &tester.attention, &case)?;
    let graph = Replay::capture(stream, 3, |_| batch.launch(&tester.attention))?;
    for divisor in [1, 2, 7, 100] {
        let lengths = MIXED.map(|(_, keys)| keys / divisor);
        for (numbers, keys) in batch.numbers.iter_mut().zip(lengths) {
            numbers.keys.truncate(keys * case.key_heads * case.size);
        }
        stream.memcpy_htod(&lengths.map(|keys| keys as i32), &mut batch.lists.key_lengths)?;
        graph.launch()?;
        batch.verify(|_| true)?;
    }
    Ok(())
}

fn operands_are_not_read_early(tester: &Tester) -> Result<()> {
    for queries in QUERIES {
        let number = |part, _, normal| if part == Part::Values { f64::NAN } else { normal };
        let case = Case { number, ..Case::new(128, Storage::Dense, &[(queries, 1000)]) };
        let mut batch = Batch::new(&tester.rig, &tester.attention, &case)?;
        tester.rig.fill_late(batch.values.buffer_mut(), 0.0)?;
        batch.launch(&tester.attention)?;
        ensure!(batch.answers()?[0].output.iter().all(|&number| number == 0.0), "it read early");
    }
    Ok(())
}

/// The decode kernel reads them early, and must notice that they then change.
fn lists_are_not_trusted_early(tester: &Tester) -> Result<()> {
    for (count, operand) in [3, 130]
        .into_iter()
        .flat_map(|count| [Operand::KeyLengths, Operand::PageTable].map(|operand| (count, operand)))
    {
        let case = Case::new(128, Storage::Paged(16), &vec![(1, 3000 / count); count]);
        let mut batch = tester.launch(&case)?;
        let all_bits = |batch: &Batch<'_, bf16, bf16>| {
            anyhow::Ok(Vec::from_iter(batch.answers()?.iter().map(bits)))
        };
        let before = all_bits(&batch)?;
        tester.rig.fill_late(list(&mut batch.lists, operand), 0.0)?;
        batch.launch(&tester.attention)?;
        let during = all_bits(&batch)?;
        batch.launch(&tester.attention)?;
        ensure!(during != before && during == all_bits(&batch)?, "{operand} of {count} was stale");
    }
    Ok(())
}

fn list(lists: &mut Lists, operand: Operand) -> &mut CudaSlice<i32> {
    match operand {
        Operand::QueryOffsets => &mut lists.query_offsets,
        Operand::KeyOffsets => &mut lists.key_offsets,
        Operand::KeyLengths => &mut lists.key_lengths,
        _ => &mut lists.page_table,
    }
}

fn a_bad_number_is_reported(tester: &Tester) -> Result<()> {
    let stream = &tester.rig.stream;
    for queries in QUERIES {
        // Each spoils the last sequence.
        for (storage, operand, index) in [
            (Storage::Ragged, Operand::QueryOffsets, 3),
            (Storage::Ragged, Operand::KeyOffsets, 3),
            (Storage::Cached, Operand::KeyLengths, 2),
            (Storage::Paged(16), Operand::KeyLengths, 2),
            (Storage::Paged(16), Operand::PageTable, 2 * 20 + 7),
        ] {
            for value in [-1, 5000, i32::MAX, i32::MIN] {
                let case = Case::new(128, storage, &[(1, 320), (30, 50), (queries, 200)]);
                let mut batch = Batch::new(&tester.rig, &tester.attention, &case)?;
                stream.memcpy_htod(
                    &[value],
                    &mut list(&mut batch.lists, operand).slice_mut(index..=index),
                )?;
                batch.launch(&tester.attention)?;
                let said = batch.report.check(stream);
                let names_it = matches!(said, Err(Error::BadIndex { operand: o, index: i, value: v, .. })
                    if (o, i, v) == (operand, index, value));
                ensure!(names_it, "{value} in {operand} was reported as {said:?}");
                batch.verify(|sequence| sequence < 2)?;
            }
        }
    }
    Ok(())
}

/// compute-sanitizer sees a stray read. Without it, this shows that nothing faults or writes a gap.
fn random_lists_stay_in_bounds(tester: &Tester) -> Result<()> {
    let (stream, mut random) = (&tester.rig.stream, SmallRng::seed_from_u64(1));
    for storage in [Storage::Ragged, Storage::Cached, Storage::Paged(16)] {
        let case = Case::new(128, storage, &[(3, 300), (40, 90)].repeat(20));
        let mut batch = Batch::new(&tester.rig, &tester.attention, &case)?;
        for most in [20, 900, 9000, i32::MAX] {
            for operand in [
                Operand::QueryOffsets,
                Operand::KeyOffsets,
                Operand::KeyLengths,
                Operand::PageTable,
            ] {
                let list = list(&mut batch.lists, operand);
                let numbers =
                    Vec::from_iter((0..list.len()).map(|_| random.random_range(-2..most)));
                stream.memcpy_htod(&numbers, list)?;
            }
            batch.launch(&tester.attention)?;
            batch.answers()?;
            ensure!(batch.report.check(stream).is_err(), "numbers up to {most} passed");
        }
    }
    Ok(())
}
