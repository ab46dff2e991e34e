//! What the tests, the benchmark and the examples that measure share. It is not published.

#![allow(missing_docs, reason = "only this repository uses it")]

pub mod bench;
pub mod checkpoints;
pub mod cublaslt;
pub mod examples;
pub mod libraries;
pub mod nvrtc;
pub mod samples;
pub mod spills;
