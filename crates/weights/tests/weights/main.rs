//! Every test starts from a layer that the format's own library wrote.

mod configs;
mod extremes;
mod fuzz;
mod layer;
mod libraries;
mod refusals;
mod slices;
