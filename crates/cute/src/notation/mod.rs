//! CuTe's notation, read and written.

mod cursor;
mod parse;
mod print;

pub use cursor::MAX_TEXT_BYTES;
