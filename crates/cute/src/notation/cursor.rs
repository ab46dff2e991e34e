//! Tokens, tuples, and the position of an error.

use std::{iter, mem};

use crate::arithmetic::overflow;
use crate::tree::{Leaf, Tree};
use crate::{Error, MAX_DEPTH, Result};

/// How long a text can be. Anything within the other limits prints far shorter.
pub const MAX_TEXT_BYTES: usize = 1 << 20;

/// An error quotes this much of a number that is too long.
const QUOTED_DIGITS: usize = 40;

/// A place in text, always at the start of a token or at the end. A copy of it can look ahead.
#[derive(Clone, Copy)]
pub(super) struct Cursor<'a> {
    rest: &'a str,
    text_length: usize,
}

impl Cursor<'_> {
    /// Reads all of `text` by one rule.
    pub(super) fn parse<T>(text: &str, rule: impl FnOnce(&mut Cursor) -> Result<T>) -> Result<T> {
        // Looking ahead reads a text once for each level of nesting, spaces and all.
        if text.len() > MAX_TEXT_BYTES {
            return Err(Error::Parse { position: MAX_TEXT_BYTES, cause: Error::TooLong.into() });
        }
        let mut cursor = Cursor { rest: text.trim_start(), text_length: text.len() };
        let value = rule(&mut cursor)?;
        if cursor.rest.is_empty() { Ok(value) } else { Err(cursor.expected("the end of the text")) }
    }

    /// Places an error here, unless it has a place already.
    pub(super) fn locate(self, cause: Error) -> Error {
        match cause {
            Error::Parse { .. } => cause,
            _ => Error::Parse { position: self.text_length - self.rest.len(), cause: cause.into() },
        }
    }

    fn expected(self, expected: impl Into<String>) -> Error {
        self.locate(Error::Syntax { expected: expected.into(), found: self.rest.chars().next() })
    }

    /// Takes `token`, in either case, if it is next.
    pub(super) fn eat(&mut self, token: &str) -> bool {
        match self.rest.split_at_checked(token.len()) {
            Some((next, rest)) if next.eq_ignore_ascii_case(token) => {
                self.rest = rest.trim_start();
                true
            }
            _ => false,
        }
    }

    pub(super) fn expect(&mut self, token: &str) -> Result<()> {
        if self.eat(token) { Ok(()) } else { Err(self.expected(format!("'{token}'"))) }
    }

    /// Takes `_` if it is next, and does not begin a static integer.
    pub(super) fn eat_underscore(&mut self) -> bool {
        let begins_integer = |next: char| next == '-' || next.is_ascii_digit();
        self.rest.strip_prefix('_').is_some_and(|rest| !rest.starts_with(begins_integer))
            && self.eat("_")
    }

    /// Reads `4` or `-4`, or the static `_4` or `_-4`.
    pub(super) fn integer(&mut self) -> Result<i64> {
        let signed = self.rest.strip_prefix('_').unwrap_or(self.rest);
        let unsigned = signed.strip_prefix('-').unwrap_or(signed);
        let rest = unsigned.trim_start_matches(|next: char| next.is_ascii_digit());
        if rest.len() == unsigned.len() {
            return Err(self.expected("an integer"));
        }
        let number = &signed[..signed.len() - rest.len()];
        let value = number.parse().map_err(|_| {
            let ellipsis = if number.len() > QUOTED_DIGITS { "..." } else { "" };
            self.locate(overflow(format_args!("{number:.QUOTED_DIGITS$}{ellipsis}")))
        })?;
        self.rest = rest.trim_start();
        Ok(value)
    }

    /// Reads the modes of a tuple inside `depth` others, if `open` is next.
    pub(super) fn tuple<T: Leaf>(
        &mut self,
        [open, close]: [&str; 2],
        depth: usize,
        mode: impl Fn(&mut Self) -> Result<Tree<T>>,
    ) -> Result<Option<Tree<T>>> {
        let start = *self;
        if !self.eat(open) {
            return Ok(None);
        }
        // A tree checks its depth as it is built, which is too late for the parser's own stack.
        if depth >= MAX_DEPTH {
            return Err(start.locate(Error::TooDeep));
        }
        let mut is_first = true;
        let modes = iter::from_fn(|| {
            if self.eat(close) {
                None
            } else if mem::take(&mut is_first) || self.eat(",") {
                Some(mode(self))
            } else {
                Some(Err(self.expected(format!("',' or '{close}'"))))
            }
        });
        Tree::try_tuple(modes).map(Some).map_err(|cause| start.locate(cause))
    }
}
