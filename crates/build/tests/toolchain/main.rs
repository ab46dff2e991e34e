//! The toolchain in awkward environments. Nothing here needs a GPU or a network, or parses CUTLASS.

mod cache;
mod fetching;
mod locating;
mod sandbox;
