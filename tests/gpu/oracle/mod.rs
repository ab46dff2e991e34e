//! Problems, their operands and their right answers, all worked out on the host.

pub mod format;
pub mod host_input;
pub mod host_matrix;
pub mod narrow;
pub mod number;
pub mod operands;
pub mod problem;
pub mod quantized_reference;
pub mod reference;
