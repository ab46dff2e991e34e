//! The JSON of the benchmark's `--mode plans`. The benchmark includes this file, because a crate that
//! the two shared would make `fit` compile kernels.

use serde::{Deserialize, Serialize};

pub const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
pub struct Report {
    pub format: u32,
    /// The target whose kernels were timed, if the device stood in for another.
    pub stand_in: Option<String>,
    /// SMs, megahertz, bytes a microsecond, and the bytes of L2.
    pub hardware: (u32, f32, f32, f32),
    /// Each one's name, and how many clusters of each size fit.
    pub kernels: Vec<(String, [u32; 8])>,
    pub shapes: Vec<Row>,
}

#[derive(Serialize, Deserialize)]
pub struct Row {
    /// M, N, K and the batch.
    pub shape: [usize; 4],
    /// The first is the cost model's.
    pub plans: Vec<Timing>,
}

#[derive(Serialize, Deserialize)]
pub struct Timing {
    pub kernel: usize,
    pub tile: [u32; 2],
    pub cluster: [u32; 2],
    pub splits: u32,
    pub pingpong: bool,
    pub microseconds: f32,
}
