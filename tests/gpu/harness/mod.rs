//! Builds kernels, runs them on a backend, and hands their results to the oracle.

pub mod backend;
pub mod case;
pub mod check;
pub mod erased;
pub mod factor;
pub mod kernels;
pub mod rig;
mod types;
