//! An attention problem: its sequences' numbers, and its right answer.

use cutlass_rs::attention::Mask;
use cutlass_rs::config::DataType;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use rand_distr::StandardNormal;
use serde::Serialize;

use crate::oracle::number::{decode, encode};

/// How a batch's keys are stored.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Storage {
    Dense,
    Ragged,
    Cached,
    Paged(usize),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Part {
    Queries,
    Keys,
    Values,
}

#[derive(Clone, Debug)]
pub struct Case {
    /// Each sequence's queries and keys.
    pub lengths: Vec<(usize, usize)>,
    pub key_heads: usize,
    pub group: usize,
    pub size: usize,
    pub storage: Storage,
    pub has_ragged_queries: bool,
    pub is_head_major: bool,
    pub mask: Mask,
    pub scale: Option<f32>,
    pub soft_cap: Option<f32>,
    pub has_sinks: bool,
    /// What the cache holds where it has no key.
    pub filler: f64,
    /// Pages before the first that is used.
    pub unused_pages: usize,
    /// Makes a number from its token and a standard normal one.
    pub number: fn(Part, usize, f64) -> f64,
}

/// One sequence, as `[tokens, heads, size]`. An FP8 cache's are the stored numbers.
#[derive(Serialize)]
pub struct Numbers {
    pub queries: Vec<f64>,
    pub keys: Vec<f64>,
    pub values: Vec<f64>,
}

/// One sequence's result, as `[queries, heads, size]` and `[queries, heads]`.
#[derive(Debug, Default, Serialize)]
pub struct Answer {
    pub output: Vec<f64>,
    pub log_sum_exp: Vec<f64>,
}

/// Those of an FP8 cache's keys and values.
pub const FP8_SCALES: [f32; 2] = [0.3, 0.07];

pub fn round(data_type: DataType, value: f64) -> f64 {
    decode(data_type, encode(data_type, value))
}

pub fn cache_scales(cache: DataType) -> [f64; 2] {
    if cache == DataType::E4m3 { FP8_SCALES.map(f64::from) } else { [1.0; 2] }
}

impl Case {
    /// Causal, with 8 heads on 2. The queries are ragged if they must be.
    pub fn new(size: usize, storage: Storage, lengths: &[(usize, usize)]) -> Self {
        let differ = lengths.windows(2).any(|pair| pair[0].0 != pair[1].0);
        Self {
            lengths: lengths.to_vec(),
            key_heads: 2,
            group: 4,
            size,
            storage,
            has_ragged_queries: differ || storage == Storage::Ragged,
            is_head_major: false,
            mask: Mask::Causal,
            scale: None,
            soft_cap: None,
            has_sinks: false,
            filler: f64::NAN,
            unused_pages: 0,
            number: |_, _, normal| normal,
        }
    }

    pub fn random(size: usize, random: &mut SmallRng) -> Self {
        let storage = match random.random_range(0..6) {
            0 => Storage::Dense,
            1 => Storage::Ragged,
            2 => Storage::Cached,
            _ => Storage::Paged([16, 16, 32, 48, 256][random.random_range(0..5)]),
        };
        let (is_ragged, count) =
            (storage != Storage::Dense && random.random(), random.random_range(1..5));
        let mut length = || {
            let (most_queries, most_keys) =
                [(2, 3000), (20, 700), (300, 500)][random.random_range(0..3)];
            (random.random_range(1..most_queries), random.random_range(1..most_keys))
        };
        let first = length();
        let lengths = Vec::from_iter((0..count).map(|_| match storage {
            Storage::Dense => first,
            _ if is_ragged => length(),
            _ => (first.0, length().1),
        }));
        let [before, after] = [(); 2].map(|()| random.random_range(1..200));
        let masks =
            [Mask::None, Mask::Causal, Mask::SlidingWindow(before), Mask::Band { before, after }];
        Self {
            key_heads: random.random_range(1..3),
            group: [1, 2, 3, 4, 7, 8, 12, 16][random.random_range(0..8)],
            is_head_major: random.random(),
            mask: masks[random.random_range(0..4)],
            scale: [None, None, None, Some(0.3), Some(-0.1), Some(0.0)][random.random_range(0..6)],
            soft_cap: random.random_ratio(1, 4).then_some(2.5),
            has_sinks: random.random_ratio(1, 4),
            ..Self::new(size, storage, &lengths)
        }
    }

    pub fn heads(&self) -> usize {
        self.key_heads * self.group
    }

    pub fn sinks(&self) -> Vec<f32> {
        (0..self.heads()).map(|head| head as f32 * 0.7 - 2.0).collect()
    }

    /// They depend on the sequence's lengths, and not on its place in the batch.
    pub fn numbers(
        &self,
        [element, cache]: [DataType; 2],
        (queries, keys): (usize, usize),
    ) -> Numbers {
        let mut random = SmallRng::seed_from_u64((queries << 32 | keys) as u64);
        let mut draw = |part, tokens, heads, data_type, scale| {
            let width = heads * self.size;
            let number = |index| (self.number)(part, index / width, random.sample(StandardNormal));
            (0..tokens * width).map(number).map(|value| round(data_type, value / scale)).collect()
        };
        let [key_scale, value_scale] = cache_scales(cache);
        Numbers {
            queries: draw(Part::Queries, queries, self.heads(), element, 1.0),
            keys: draw(Part::Keys, keys, self.key_heads, cache, key_scale),
            values: draw(Part::Values, keys, self.key_heads, cache, value_scale),
        }
    }

    /// Plain attention, which rounds the scaled keys, the scores, the weights and the output to `precision`.
    pub fn answer(&self, numbers: &Numbers, cache: DataType, precision: DataType) -> Answer {
        let (size, round) = (self.size, |value| round(precision, value));
        let [key_scale, value_scale] = cache_scales(cache);
        let scale = self.scale.map_or((size as f64).sqrt().recip(), f64::from) * key_scale;
        let keys = Vec::from_iter(numbers.keys.iter().map(|key| round(key * scale)));
        let values = Vec::from_iter(numbers.values.iter().map(|value| round(value * value_scale)));
        let query_count = numbers.queries.len() / (self.heads() * size);
        let (key_count, sinks) = (keys.len() / (self.key_heads * size), self.sinks());

        let mut answer = Answer::default();
        for (row, query) in numbers.queries.chunks(size).enumerate() {
            let (token, head) = (row / self.heads(), row % self.heads());
            let position = (token + key_count) as i128 - query_count as i128;
            let seen = (0..key_count).filter(|&key| self.sees(key as i128 - position));
            let starts =
                Vec::from_iter(seen.map(|key| (key * self.key_heads + head / self.group) * size));
            let scores = Vec::from_iter(starts.iter().map(|&start| {
                let score = round(query.iter().zip(&keys[start..]).map(|(q, k)| q * k).sum());
                self.soft_cap.map(f64::from).map_or(score, |cap| round(cap * (score / cap).tanh()))
            }));
            let all = || scores.iter().copied().chain(self.has_sinks.then(|| sinks[head].into()));
            let top = all().fold(f64::NEG_INFINITY, f64::max);
            let total: f64 = all().map(|score| (score - top).exp()).sum();
            let mut output = vec![0.0; size];
            for (&start, score) in starts.iter().zip(&scores) {
                let weight = round((score - top).exp() / total);
                output.iter_mut().zip(&values[start..]).for_each(|(sum, v)| *sum += weight * v);
            }
            answer.output.extend(output.into_iter().map(round));
            answer.log_sum_exp.push(top + total.ln());
        }
        answer
    }

    /// Whether a query sees the key that is `ahead` of its own position.
    fn sees(&self, ahead: i128) -> bool {
        match self.mask {
            Mask::Causal => ahead <= 0,
            Mask::SlidingWindow(keys) => ahead <= 0 && -ahead < keys as i128,
            Mask::Band { before, after } => (-(before as i128)..=after as i128).contains(&ahead),
            _ => true,
        }
    }
}
