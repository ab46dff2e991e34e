//! The benchmark's method, which docs/performance.md describes.

pub mod ceilings;
pub mod harness;
pub mod noise;
pub mod shapes;
pub mod summary;
pub mod verify;
