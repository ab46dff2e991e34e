//! Builds kernels, runs them on a backend, and hands their results to the oracle.

pub mod backend;
pub mod case;
pub mod check;
pub mod destination;
pub mod emulation;
pub mod erased;
pub mod factor;
pub mod kernels;
pub mod prepare;
pub mod rig;
pub mod trial;
mod types;
