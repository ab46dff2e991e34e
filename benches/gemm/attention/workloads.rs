//! The batches that attention is timed on.

use cutlass_rs_support::bench::shapes::Draw;
use serde::Serialize;

#[derive(Clone, Debug, Serialize)]
pub struct Workload {
    /// Each sequence's keys. A prefill has as many queries, and a decode one.
    pub lengths: Vec<usize>,
    pub is_decode: bool,
    pub heads: usize,
    pub key_heads: usize,
    pub size: usize,
    pub is_fp8: bool,
}

impl Workload {
    pub fn keys(&self) -> usize {
        self.lengths.iter().sum()
    }

    pub fn cache_bytes(&self) -> usize {
        self.keys() * self.key_heads * self.size * if self.is_fp8 { 2 } else { 4 }
    }

    /// Those of a causal prefill.
    pub fn operations(&self) -> usize {
        self.lengths.iter().map(|length| 2 * length * length * self.heads * self.size).sum()
    }
}

/// 32 heads on 8, as Llama-3-8B has. Each entry is a batch, its length and a head size.
pub fn suite() -> Vec<Workload> {
    let prefills = [
        [1, 512, 128],
        [1, 2048, 128],
        [1, 8192, 128],
        [8, 2048, 128],
        [4, 4096, 64],
        [2, 4096, 256],
    ];
    let decodes =
        [[1, 512, 128], [1, 4096, 128], [1, 32768, 128], [16, 2048, 128], [64, 2048, 128]];
    let fp8 = [[1, 65536, 128], [64, 2048, 128], [64, 4096, 64], [16, 4096, 256]];
    let with = |is_decode, is_fp8| {
        move |[batch, length, size]: [usize; 3]| Workload {
            lengths: vec![length; batch],
            is_decode,
            heads: 32,
            key_heads: 8,
            size,
            is_fp8,
        }
    };
    let all = prefills.map(with(false, false)).into_iter().chain(decodes.map(with(true, false)));
    all.chain(fp8.map(with(true, true))).collect()
}

/// 20 prefills and 20 decodes. A batch's lengths are from a quarter of its longest up to that.
pub fn random(seed: u64) -> Vec<Workload> {
    let mut draw = Draw::new(seed);
    let workload = |index: usize| {
        let is_decode = index >= 20;
        let (batch, longest) = match is_decode {
            false => (draw.log_uniform(1.0, 8.0), draw.log_uniform(512.0, 8192.0)),
            true => (draw.log_uniform(1.0, 64.0), draw.log_uniform(512.0, 16384.0)),
        };
        let lengths =
            (0..batch).map(|_| draw.log_uniform(longest as f64 / 4.0, longest as f64)).collect();
        let group = draw.log_uniform(1.0, 16.0);
        let key_heads = draw.log_uniform(16.0, 64.0).div_ceil(group);
        let size = [128, 64, 128, 256][index % 4];
        Workload { lengths, is_decode, heads: key_heads * group, key_heads, size, is_fp8: false }
    };
    (0..40).map(workload).collect()
}
