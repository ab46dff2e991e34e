//! Timing the candidates on the caller's shapes, and keeping the winners.

mod file;
mod search;
pub(crate) mod timing;
mod trial;

pub use file::{Tuning, TuningError};
pub(crate) use search::tune;

use crate::Shape;

/// How far [`Gemm::tune`](crate::Gemm::tune) has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// The shape that has just been tuned.
    pub shape: Shape,
    /// Shapes tuned so far, this one included.
    pub done: usize,
    /// Shapes in all.
    pub total: usize,
}
