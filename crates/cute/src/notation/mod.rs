//! CuTe's notation, read and written.

mod cursor;
mod parse;
mod print;
