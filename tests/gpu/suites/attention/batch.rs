//! A case on the device: stored as it asks, with poison in every gap.

use std::iter;

use anyhow::{Result, ensure};
use cudarc::driver::CudaSlice;
use cutlass_rs::attention::{Append, Attend, Attention, HeadsMut, HeadsRef, Sequences};
use cutlass_rs::config::DataType;
use cutlass_rs::float8::F8E4M3;
use cutlass_rs::half::{bf16, f16};
use cutlass_rs::{MatRef, Number, OffsetReport, SixteenBit};

use super::case::{Answer, Case, FP8_SCALES, Numbers, Storage};
use crate::harness::rig::Rig;
use crate::oracle::number::{decode, encode};

/// A type that queries or a cache can have.
pub trait Stored: Number {
    fn nearest(value: f64) -> Self;
    fn widen(self) -> f64;

    fn scale<T>(call: Attend<'_, T, Self>) -> Attend<'_, T, Self> {
        call
    }

    fn scale_append<T>(call: Append<'_, T, Self>) -> Append<'_, T, Self> {
        call
    }
}

macro_rules! stored {
    ($($type:ty { $($method:item)* })+) => {$(
        impl Stored for $type {
            fn nearest(value: f64) -> Self {
                Self::from_bits(encode(Self::DATA_TYPE, value) as _)
            }

            fn widen(self) -> f64 {
                decode(Self::DATA_TYPE, self.to_bits().into())
            }

            $($method)*
        }
    )+};
}

stored! {
    f16 {}
    bf16 {}
    F8E4M3 {
        fn scale<T>(call: Attend<'_, T, Self>) -> Attend<'_, T, Self> {
            call.cache_scales(FP8_SCALES[0], FP8_SCALES[1])
        }

        fn scale_append<T>(call: Append<'_, T, Self>) -> Append<'_, T, Self> {
            call.cache_scales(FP8_SCALES[0], FP8_SCALES[1])
        }
    }
}

/// An entry of the batch, or a page, and a token in it.
pub type Place = (usize, usize);

/// Heads with a gap after each.
pub struct Tensor<T> {
    buffer: CudaSlice<T>,
    shape: [usize; 4],
    strides: [usize; 3],
    /// The elements before this are never uploaded or read back.
    start: usize,
}

impl<T: Stored> Tensor<T> {
    /// `numbers` go to the tokens at `places`, and all else from the entry `first` on is `filler`.
    pub fn new(
        (rig, case): (&Rig, &Case),
        (shape @ [batch, tokens, heads, size], first): ([usize; 4], usize),
        places: &[Place],
        numbers: impl Iterator<Item = f64>,
        filler: f64,
    ) -> Result<Self> {
        let (line, entry) = (size + 16, tokens * heads * (size + 16));
        let strides = if case.is_head_major {
            [entry, line, tokens * line]
        } else {
            [entry, heads * line, line]
        };
        let buffer = rig.stream.alloc_zeros(batch * entry + 1)?;
        let mut tensor = Self { buffer, shape, strides, start: first * entry };
        let mut host = vec![T::nearest(filler); tensor.buffer.len() - tensor.start];
        tensor
            .indices(places)
            .zip(numbers)
            .for_each(|(index, number)| host[index] = T::nearest(number));
        rig.stream.memcpy_htod(&host, &mut tensor.buffer.slice_mut(tensor.start..))?;
        Ok(tensor)
    }

    /// The numbers of the tokens at `places`. All else must still be NaN.
    pub fn read(&self, rig: &Rig, places: &[Place]) -> Result<Vec<f64>> {
        let host = rig.stream.clone_dtoh(&self.buffer.slice(self.start..))?;
        rig.stream.synchronize()?;
        let mut all = Vec::from_iter(host.into_iter().map(T::widen));
        let take = |index: usize| std::mem::replace(&mut all[index], f64::NAN);
        let numbers = self.indices(places).map(take).collect();
        ensure!(all.iter().all(|number| number.is_nan()), "a gap was written");
        Ok(numbers)
    }

    pub fn view(&self) -> Result<HeadsRef<'_, T>> {
        Ok(HeadsRef::strided(&self.buffer, self.shape, self.strides)?)
    }

    pub fn view_mut(&mut self) -> Result<HeadsMut<'_, T>> {
        Ok(HeadsMut::strided(&mut self.buffer, self.shape, self.strides)?)
    }

    pub fn buffer_mut(&mut self) -> &mut CudaSlice<T> {
        &mut self.buffer
    }

    fn indices(&self, places: &[Place]) -> impl Iterator<Item = usize> {
        let ([.., heads, size], [entry, token, head]) = (self.shape, self.strides);
        let starts = places.iter().map(move |place| place.0 * entry + place.1 * token - self.start);
        starts.flat_map(move |start| {
            (0..heads * size).map(move |i| start + i / size * head + i % size)
        })
    }
}

/// The lists that describe a batch.
pub struct Lists {
    pub query_offsets: CudaSlice<i32>,
    pub key_offsets: CudaSlice<i32>,
    pub key_lengths: CudaSlice<i32>,
    pub page_table: CudaSlice<i32>,
    pub table_columns: usize,
}

impl Lists {
    pub fn sequences(&self, case: &Case) -> Result<Sequences<'_>> {
        let table = MatRef::row_major(&self.page_table, case.lengths.len(), self.table_columns)?;
        let sequences = match case.storage {
            Storage::Dense => Sequences::default(),
            Storage::Ragged => Sequences::ragged(&self.query_offsets, &self.key_offsets),
            Storage::Cached => Sequences::cached(&self.key_lengths),
            Storage::Paged(_) => Sequences::paged(table, &self.key_lengths),
        };
        Ok(if case.has_ragged_queries {
            sequences.query_offsets(&self.query_offsets)
        } else {
            sequences
        })
    }
}

pub struct Batch<'a, T, C> {
    pub rig: &'a Rig,
    pub case: &'a Case,
    pub numbers: Vec<Numbers>,
    /// Of each sequence's tokens in turn.
    pub query_places: Vec<Place>,
    pub key_places: Vec<Place>,
    pub lists: Lists,
    pub queries: Tensor<T>,
    pub keys: Tensor<C>,
    pub values: Tensor<C>,
    pub output: Tensor<T>,
    pub report: OffsetReport,
    sinks: CudaSlice<f32>,
    log_sum_exp: CudaSlice<f32>,
    workspace: CudaSlice<u8>,
}

/// The extents of the batch and of its tokens, and the place of each token.
fn lay_out(counts: &[usize], is_ragged: bool) -> ([usize; 2], Vec<Place>) {
    if is_ragged {
        let total = counts.iter().sum();
        return ([1, total], (0..total).map(|token| (0, token)).collect());
    }
    let places =
        counts.iter().enumerate().flat_map(|(entry, &count)| iter::repeat(entry).zip(0..count));
    ([counts.len(), counts.iter().copied().max().unwrap_or(0)], places.collect())
}

fn offsets(counts: &[usize]) -> Vec<usize> {
    (0..=counts.len()).map(|end| counts[..end].iter().sum()).collect()
}

impl<'a, T: SixteenBit + Stored, C: Stored> Batch<'a, T, C> {
    pub fn new(rig: &'a Rig, attention: &Attention<T, C>, case: &'a Case) -> Result<Self> {
        let (query_counts, key_counts): (Vec<_>, Vec<_>) = case.lengths.iter().copied().unzip();
        let ([batch, tokens], query_places) = lay_out(&query_counts, case.has_ragged_queries);
        let (mut extents, mut key_places) = lay_out(&key_counts, case.storage == Storage::Ragged);
        let (count, mut table_columns, mut table) = (case.lengths.len(), 0, Vec::new());
        if let Storage::Paged(size) = case.storage {
            // The sequences' pages alternate, and run backwards.
            table_columns = extents[1].div_ceil(size);
            table = vec![i32::MAX as usize; count * table_columns];
            let slots =
                (0..table_columns).rev().flat_map(|slot| (0..count).zip(iter::repeat(slot)));
            extents = [case.unused_pages, size];
            for (entry, slot) in slots.filter(|&(entry, slot)| slot * size < key_counts[entry]) {
                table[entry * table_columns + slot] = extents[0];
                extents[0] += 1;
            }
            for (entry, token) in &mut key_places {
                (*entry, *token) = (table[*entry * table_columns + *token / size], *token % size);
            }
        }
        let list = |numbers: &[usize]| {
            rig.stream.clone_htod(&Vec::from_iter(numbers.iter().map(|&number| number as i32)))
        };
        let draw = |&lengths| case.numbers([T::DATA_TYPE, C::DATA_TYPE], lengths);
        let numbers = Vec::from_iter(case.lengths.iter().map(draw));
        let all = |part: fn(&Numbers) -> &[f64]| numbers.iter().flat_map(part).copied();
        let step = ([batch, tokens, case.heads(), case.size], 0);
        let cache = ([extents[0], extents[1], case.key_heads, case.size], case.unused_pages);
        let workspace_bytes =
            attention.workspace_bytes(count, tokens, case.heads(), case.key_heads)?;
        Ok(Self {
            lists: Lists {
                query_offsets: list(&offsets(&query_counts))?,
                key_offsets: list(&offsets(&key_counts))?,
                key_lengths: list(&key_counts)?,
                page_table: list(&table)?,
                table_columns,
            },
            queries: Tensor::new(
                (rig, case),
                step,
                &query_places,
                all(|one| &one.queries),
                f64::NAN,
            )?,
            keys: Tensor::new((rig, case), cache, &key_places, all(|one| &one.keys), case.filler)?,
            values: Tensor::new(
                (rig, case),
                cache,
                &key_places,
                all(|one| &one.values),
                case.filler,
            )?,
            output: Tensor::new((rig, case), step, &[], iter::empty(), f64::NAN)?,
            report: OffsetReport::new(&rig.stream)?,
            sinks: rig.stream.clone_htod(&case.sinks())?,
            log_sum_exp: rig.stream.clone_htod(&vec![f32::NAN; batch * tokens * case.heads()])?,
            workspace: rig.stream.clone_htod(&vec![u8::MAX; workspace_bytes])?,
            rig,
            case,
            numbers,
            query_places,
            key_places,
        })
    }

    pub fn launch(&mut self, attention: &Attention<T, C>) -> Result<()> {
        let (case, output) = (self.case, self.output.view_mut()?);
        let mut call =
            attention.attend(self.queries.view()?, self.keys.view()?, self.values.view()?, output);
        call = C::scale(call).sequences(self.lists.sequences(case)?).mask(case.mask);
        call = case.scale.into_iter().fold(call, Attend::scale);
        call = case.soft_cap.into_iter().fold(call, Attend::soft_cap);
        if case.has_sinks {
            call = call.sinks(&self.sinks);
        }
        // The report's kernel would hide an early read from a test of dependent launch.
        if case.storage != Storage::Dense {
            call = call.report(&mut self.report);
        }
        Ok(call.log_sum_exp(&mut self.log_sum_exp).launch(&mut self.workspace, &self.rig.stream)?)
    }

    /// What the latest launch stored, for each sequence.
    pub fn answers(&self) -> Result<Vec<Answer>> {
        let logs = self.rig.stream.clone_dtoh(&self.log_sum_exp)?;
        let output = self.output.read(self.rig, &self.query_places)?;
        let ([_, tokens, heads, size], mut first) = (self.output.shape, 0);
        let answer = |&(count, _): &(usize, usize)| {
            let (own, logs) = (first..first + count, &logs);
            first = own.end;
            let of_token = |&(entry, token): &Place| {
                (0..heads).map(move |head| f64::from(logs[(entry * heads + head) * tokens + token]))
            };
            Answer {
                output: output[own.start * heads * size..own.end * heads * size].to_vec(),
                log_sum_exp: self.query_places[own].iter().flat_map(of_token).collect(),
            }
        };
        Ok(self.case.lengths.iter().map(answer).collect())
    }

    /// Holds the `chosen` sequences to twice the largest error of plain attention in `T`.
    pub fn verify(&self, chosen: impl Fn(usize) -> bool) -> Result<Vec<Answer>> {
        let (answers, mut error, mut plain_error) = (self.answers()?, 0.0, 0.0);
        for (index, (got, numbers)) in answers.iter().zip(&self.numbers).enumerate() {
            if !chosen(index) {
                continue;
            }
            let [exact, plain] = [DataType::F64, T::DATA_TYPE]
                .map(|precision| self.case.answer(numbers, C::DATA_TYPE, precision));
            ensure!(got.output.iter().all(|one| one.is_finite()), "sequence {index} is not finite");
            let worst = |of: &Answer, so_far| {
                of.output
                    .iter()
                    .zip(&exact.output)
                    .map(|(a, b)| (a - b).abs())
                    .fold(so_far, f64::max)
            };
            (error, plain_error) = (worst(got, error), worst(&plain, plain_error));
            for (got, exact) in got.log_sum_exp.iter().zip(&exact.log_sum_exp) {
                let is_near =
                    exact.is_finite() && (got - exact).abs() <= 1e-4 * exact.abs().max(1.0);
                ensure!(got == exact || is_near, "sequence {index} has the LSE {got}, not {exact}");
            }
        }
        ensure!(
            error <= 2.0 * plain_error,
            "off by {error:e}, and plain attention by {plain_error:e}"
        );
        Ok(answers)
    }
}
