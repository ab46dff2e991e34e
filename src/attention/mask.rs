//! Which keys a query sees.

use super::sequences::MAX_TOKENS;
use crate::runtime::abi::attention::Window;
use crate::{Error, Result};

/// Which keys a query sees. Masks are aligned at the bottom right: a sequence's last query has the
/// position of its last key. A query that sees no key gets zeros.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mask {
    /// All of its sequence's.
    #[default]
    None,
    /// Those up to its own position.
    Causal,
    /// This many, of which the last is at its own position. It is a model's `sliding_window`.
    SlidingWindow(usize),
    /// Its own position, and so many keys on each side. This is FlashAttention's `window_size`.
    Band {
        /// Earlier keys. `usize::MAX` is all of them.
        before: usize,
        /// Later keys.
        after: usize,
    },
}

impl Mask {
    pub(super) fn window(self) -> Result<Window> {
        let sides = match self {
            Self::None => [usize::MAX; 2],
            Self::Causal => [usize::MAX, 0],
            Self::SlidingWindow(0) => {
                let (what, needs) = ("a sliding window", "at least 1");
                return Err(Error::BadParameter { what, has: 0.0, needs });
            }
            Self::SlidingWindow(keys) => [keys - 1, 0],
            Self::Band { before, after } => [before, after],
        };
        let [before, after] = sides.map(|keys| keys.min(MAX_TOKENS) as i32);
        Ok(Window { before, after })
    }
}
