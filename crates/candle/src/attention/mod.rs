//! Attention, with candle-flash-attn's calls and over a paged cache.

mod cache;
mod flash;
mod launch;
mod portable;
mod recipe;
mod rotary;
mod sequences;

pub use cache::PagedCache;
use candle_core::{Error, Result, Tensor, bail};
pub use flash::*;
pub use rotary::Rotary;
use sequences::Lists;
pub use sequences::Sequences;

use crate::product::check_alike;

/// How a query's product with a key becomes its score.
#[derive(Clone, Copy, Debug)]
struct Scores {
    scale: f32,
    /// The keys that a query sees before and after its own position. `usize::MAX` is all of them.
    window: [usize; 2],
    soft_cap: Option<f32>,
    /// What the stored keys and values are multiplied by.
    cache_scales: [f32; 2],
}

impl Scores {
    fn new(scale: f32, window: [Option<usize>; 2]) -> Self {
        let window = window.map(|keys| keys.unwrap_or(usize::MAX));
        Self { scale, window, soft_cap: None, cache_scales: [1.0; 2] }
    }

    fn check(&self) -> Result<()> {
        if !self.scale.is_finite() {
            bail!("the scale is {}, and must be finite", self.scale);
        }
        match self.soft_cap {
            Some(cap) if !(cap > 0.0 && cap.is_finite()) => {
                bail!("the soft cap is {cap}, and must be positive and finite")
            }
            _ => Ok(()),
        }
    }
}

/// Each tensor is `[batch, tokens, heads, size]`.
fn check_heads([q, k, v]: [&Tensor; 3]) -> Result<()> {
    [k, v].into_iter().try_for_each(|other| check_alike(q, other, "attention"))?;
    let ((_, _, heads, size), (_, _, key_heads, key_size)) = (q.dims4()?, k.dims4()?);
    if size != key_size {
        return Err(mismatch(q, k));
    }
    if k.dims() != v.dims() {
        return Err(mismatch(k, v));
    }
    if key_heads == 0 || !heads.is_multiple_of(key_heads) {
        bail!("{heads} query heads cannot share {key_heads} key heads");
    }
    Ok(())
}

fn mismatch(lhs: &Tensor, rhs: &Tensor) -> Error {
    let [lhs, rhs] = [lhs, rhs].map(|tensor| tensor.shape().clone());
    Error::ShapeMismatchBinaryOp { lhs, rhs, op: "attention" }.bt()
}
