//! The benchmark's method, which docs/performance.md describes.

pub mod ceilings;
pub mod harness;
pub mod header;
pub mod method;
pub mod noise;
mod ordinary;
pub mod shapes;
pub mod summary;
pub mod verify;
