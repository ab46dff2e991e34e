//! Covers a product of strided tensors with as few launches as their strides allow, and no copy.

use candle_core::{Error, Layout, Result, Shape, bail};
use cutlass_rs::config::Order;

/// Indices of the operands in a [`Dim`]'s strides. The result is contiguous.
pub const A: usize = 0;
pub const B: usize = 1;
pub const RESIDUAL: usize = 2;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Dim {
    pub size: usize,
    pub strides: [usize; 3],
}

impl Dim {
    const UNIT: Self = Self { size: 1, strides: [0; 3] };

    /// `self` and the dimension inside it as one, if they lie so in every operand.
    fn merged(self, inner: Self) -> Option<Self> {
        let size = self.size * inner.size;
        match (self.size, inner.size) {
            (1, _) => Some(inner),
            (_, 1) => Some(self),
            _ => (self.strides == inner.strides.map(|stride| stride * inner.size))
                .then_some(Self { size, ..inner }),
        }
    }
}

/// Each launch multiplies `batch` matrices of `rows` rows.
#[derive(Debug, PartialEq)]
pub struct Walk {
    pub shape: Shape,
    pub rows: Dim,
    pub batch: Dim,
    pub n: usize,
    pub k: usize,
    /// The order and the leading dimension of A and of B.
    pub storage: [(Order, usize); 2],
    /// The dimensions that are left for a loop, from the innermost.
    outer: Vec<Dim>,
    starts: [usize; 3],
}

impl Walk {
    /// `a` is `[.., M, K]` and `b` is `[.., K, N]`, and their leading dimensions broadcast. The result has
    /// `width` columns, or else N. A residual's last dimension must be contiguous.
    pub fn new(
        a: &Layout,
        b: &Layout,
        residual: Option<&Layout>,
        width: Option<usize>,
    ) -> Result<Self> {
        let mismatch = |lhs: &Shape, rhs: &Shape, op| {
            Error::ShapeMismatchBinaryOp { lhs: lhs.clone(), rhs: rhs.clone(), op }.bt()
        };
        let (a_batch, b_batch, [m, n, k]) = match (a.dims(), b.dims()) {
            ([a_batch @ .., m, k], [b_batch @ .., depth, n]) if k == depth => {
                (a_batch, b_batch, [*m, *n, *k])
            }
            _ => return Err(mismatch(a.shape(), b.shape(), "matmul")),
        };
        let batch = Shape::from(a_batch).broadcast_shape_binary_op(&b_batch.into(), "matmul")?;
        let with = |last: [usize; 2]| batch.clone().extend(&last);
        let shape = with([m, width.unwrap_or(n)]);
        if let Some(residual) = residual.filter(|residual| *residual.shape() != shape) {
            return Err(mismatch(&shape, residual.shape(), "add"));
        }
        let (a, b) = (a.broadcast_as(with([m, k]))?, b.broadcast_as(with([k, n]))?);

        let rank = batch.rank();
        let dim = |index: usize| Dim {
            size: shape.dims()[index],
            strides: [Some(&a), Some(&b).filter(|_| index < rank), residual]
                .map(|layout| layout.map_or(0, |layout| layout.stride()[index])),
        };
        let along_k = a.stride()[rank + 1];
        let mut dims = vec![dim(rank)];
        for outer in (0..rank).rev().map(dim) {
            let is_rows = dims.len() == 1;
            // More rows have to share B, and to leave A a matrix.
            let suits = |rows: &Dim| {
                rows.strides[B] == 0 && storage(rows.size, k, rows.strides[A], along_k).is_some()
            };
            let inner = dims.last_mut().expect("it starts with the rows");
            match outer.merged(*inner).filter(|merged| !is_rows || suits(merged)) {
                Some(merged) => *inner = merged,
                None => dims.push(outer),
            }
        }
        let rows = dims[0];
        let transposed = |(order, ld)| {
            (if order == Order::RowMajor { Order::ColMajor } else { Order::RowMajor }, ld)
        };
        let (Some(of_a), Some(of_b)) = (
            storage(rows.size, k, rows.strides[A], along_k),
            storage(n, k, b.stride()[rank + 1], b.stride()[rank]).map(transposed),
        ) else {
            bail!(
                "one of each matrix's dimensions must be contiguous, and the strides are {:?} and {:?}",
                a.stride(),
                b.stride()
            )
        };
        Ok(Self {
            shape,
            rows,
            batch: dims.get(1).copied().unwrap_or(Dim::UNIT),
            n,
            k,
            storage: [of_a, of_b],
            outer: dims.into_iter().skip(2).collect(),
            starts: [Some(&a), Some(&b), residual]
                .map(|layout| layout.map_or(0, Layout::start_offset)),
        })
    }

    /// Where each launch's operands start, in the order of the result.
    pub fn launches(&self) -> impl ExactSizeIterator<Item = [usize; 3]> {
        let count = self.outer.iter().map(|dim| dim.size).product();
        (0..count).map(|mut index: usize| {
            let mut starts = self.starts;
            for dim in &self.outer {
                for (start, stride) in starts.iter_mut().zip(dim.strides) {
                    *start += index % dim.size * stride;
                }
                index /= dim.size;
            }
            starts
        })
    }
}

/// The order and leading dimension of `rows`×`k`. A dimension of one can have any stride, and the
/// kernels are fastest along K.
fn storage(rows: usize, k: usize, across: usize, along: usize) -> Option<(Order, usize)> {
    if along == 1 || k <= 1 {
        Some((Order::RowMajor, if rows > 1 { across } else { k }))
    } else {
        (across == 1 || rows <= 1).then_some((Order::ColMajor, along))
    }
}

#[cfg(test)]
mod tests {
    use Order::{ColMajor, RowMajor};

    use super::*;

    fn weight() -> Layout {
        Layout::contiguous((32, 64)).transpose(0, 1).unwrap()
    }

    #[test]
    fn a_linear_layers_leading_dimensions_become_rows() -> Result<()> {
        let walk = Walk::new(&Layout::contiguous((2, 3, 5, 64)), &weight(), None, Some(16))?;
        assert_eq!((walk.rows.size, walk.batch.size, walk.launches().len()), (30, 1, 1));
        assert_eq!(walk.storage, [(RowMajor, 64), (ColMajor, 64)]);
        assert_eq!(walk.shape.dims(), [2, 3, 5, 16]);
        Ok(())
    }

    #[test]
    fn the_last_token_of_each_sequence_is_one_matrix() -> Result<()> {
        let last = Layout::contiguous((4, 10, 64)).narrow(1, 9, 1)?;
        let walk = Walk::new(&last, &weight(), None, None)?;
        assert_eq!((walk.rows.size, walk.storage[A]), (4, (RowMajor, 640)));
        assert_eq!(Vec::from_iter(walk.launches()), [[576, 0, 0]]);
        Ok(())
    }

    #[test]
    fn transposed_heads_take_a_launch_for_each_sequence() -> Result<()> {
        let heads = Layout::contiguous((2, 7, 3, 16)).transpose(1, 2)?;
        let walk = Walk::new(&heads, &heads.transpose(2, 3)?, None, None)?;
        assert_eq!(walk.batch, Dim { size: 3, strides: [16, 16, 0] });
        assert_eq!(walk.storage, [(RowMajor, 48), (ColMajor, 48)]);
        assert_eq!(Vec::from_iter(walk.launches()), [[0, 0, 0], [336, 336, 0]]);
        Ok(())
    }

    #[test]
    fn a_batch_of_weights_is_not_taken_for_rows() -> Result<()> {
        let walk =
            Walk::new(&Layout::contiguous((4, 1, 8)), &Layout::contiguous((4, 8, 5)), None, None)?;
        assert_eq!((walk.rows.size, walk.batch), (1, Dim { size: 4, strides: [8, 40, 0] }));
        assert_eq!(walk.storage[B], (RowMajor, 5));
        Ok(())
    }

    #[test]
    fn refusals_name_their_cause() {
        let refusal =
            |a: Layout, residual| Walk::new(&a, &weight(), residual, None).unwrap_err().to_string();
        assert!(refusal(Layout::contiguous((2, 63)), None).contains("[2, 63], rhs: [64, 32]"));
        assert!(refusal(Layout::contiguous(64), None).contains("shape mismatch in matmul"));
        let residual = Layout::contiguous((2, 33));
        assert!(refusal(Layout::contiguous((2, 64)), Some(&residual)).contains("mismatch in add"));
        let scattered = Layout::new((2, 64).into(), vec![128, 2], 0);
        assert!(refusal(scattered, None).contains("must be contiguous"));
    }
}
