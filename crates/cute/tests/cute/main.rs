//! The algebra against its laws, against known results, and against CuTe's C++.

mod cpp;
mod drawing;
mod errors;
mod examples;
mod generate;
mod laws;
mod limits;
mod notation;

use cutlass_rs_cute::{Layout, Result};

fn layout(text: &str) -> Layout {
    text.parse().unwrap()
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(result: Result<T>, message: &str) {
    assert_eq!(result.unwrap_err().to_string(), message);
}
