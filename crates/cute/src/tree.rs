//! The nesting that tuples, coordinates, layouts and tilers share.

use std::{fmt, slice};

use crate::{Error, Result};

/// How deep tuples can nest, in text, in code and in a result. `(2,(3,4))` has depth 2.
pub const MAX_DEPTH: usize = 32;

/// How many leaves a tuple can hold, at all depths together. An empty tuple counts as one, and a
/// layout in a tiler counts as all of its own.
pub const MAX_LEAVES: usize = 1024;

/// What a tree holds.
pub(crate) trait Leaf {
    /// How much of [`MAX_LEAVES`] it takes.
    fn leaf_count(&self) -> usize {
        1
    }
}

impl Leaf for i64 {}

/// A tree grows only through [`Tree::try_tuple`], so recursion over any tree is bounded.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum Tree<T> {
    Leaf(T),
    Tuple(Vec<Self>),
}

impl<T: Leaf> Tree<T> {
    /// Stops reading `modes` as soon as they pass a limit.
    pub(crate) fn try_tuple(modes: impl IntoIterator<Item = Result<Self>>) -> Result<Self> {
        let mut leaves = 0;
        let within_limits = |mode: Result<Self>| {
            let mode = mode?;
            leaves += mode.leaf_count();
            if mode.depth() >= MAX_DEPTH {
                Err(Error::TooDeep)
            } else if leaves > MAX_LEAVES {
                Err(Error::TooManyLeaves)
            } else {
                Ok(mode)
            }
        };
        modes.into_iter().map(within_limits).collect::<Result<_>>().map(Self::Tuple)
    }

    pub(crate) fn leaf_count(&self) -> usize {
        match self {
            Self::Leaf(leaf) => leaf.leaf_count(),
            Self::Tuple(modes) => modes.iter().map(Self::leaf_count).sum::<usize>().max(1),
        }
    }
}

impl<T> Tree<T> {
    /// A leaf is its own only mode.
    pub(crate) fn modes(&self) -> &[Self] {
        match self {
            Self::Leaf(_) => slice::from_ref(self),
            Self::Tuple(modes) => modes,
        }
    }

    pub(crate) fn depth(&self) -> usize {
        match self {
            Self::Leaf(_) => 0,
            Self::Tuple(modes) => 1 + modes.iter().map(Self::depth).max().unwrap_or(0),
        }
    }

    pub(crate) fn leaves(&self) -> Vec<T>
    where
        T: Copy,
    {
        match self {
            Self::Leaf(leaf) => vec![*leaf],
            Self::Tuple(modes) => modes.iter().flat_map(Self::leaves).collect(),
        }
    }

    /// Visits the leaves from left to right.
    pub(crate) fn map<U>(&self, f: &mut impl FnMut(&T) -> U) -> Tree<U> {
        match self {
            Self::Leaf(leaf) => Tree::Leaf(f(leaf)),
            Self::Tuple(modes) => Tree::Tuple(modes.iter().map(|mode| mode.map(f)).collect()),
        }
    }

    /// Replaces each leaf with a tree, from left to right.
    pub(crate) fn graft<U: Leaf>(
        &self,
        f: &mut impl FnMut(&T) -> Result<Tree<U>>,
    ) -> Result<Tree<U>> {
        match self {
            Self::Leaf(leaf) => f(leaf),
            Self::Tuple(modes) => Tree::try_tuple(modes.iter().map(|mode| mode.graft(f))),
        }
    }

    /// Replaces each leaf of `profile` with what `f` makes of it and of the part of this tree in
    /// the same place. `profile` can be shallower than this tree. Otherwise it must nest alike.
    pub(crate) fn align<'a, U, V>(
        &'a self,
        profile: &Tree<U>,
        f: &impl Fn(&'a Self, &U) -> Option<V>,
    ) -> Option<Tree<V>> {
        match (self, profile) {
            (_, Tree::Leaf(leaf)) => f(self, leaf).map(Tree::Leaf),
            (Self::Tuple(modes), Tree::Tuple(profiles)) if modes.len() == profiles.len() => {
                let aligned = modes.iter().zip(profiles).map(|(mode, inner)| mode.align(inner, f));
                aligned.collect::<Option<_>>().map(Tree::Tuple)
            }
            _ => None,
        }
    }
}

impl<T: fmt::Display> fmt::Display for Tree<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Leaf(leaf) => write!(f, "{leaf}"),
            Self::Tuple(modes) => {
                f.write_str("(")?;
                for (index, mode) in modes.iter().enumerate() {
                    write!(f, "{}{mode}", if index == 0 { "" } else { "," })?;
                }
                f.write_str(")")
            }
        }
    }
}
