//! The command as a user runs it. It has no GPU here, and an nvcc that only writes empty files.

mod cache;
mod lists;
mod models;
mod others;
mod sandbox;
