//! A tensor as one matrix, for the kernels that read whole rows.

use candle_core::{Layout, Result, Tensor};
use cutlass_rs::MatRef;

use crate::cuda::{InCandle, Scalar};
use crate::memory;

/// Lends `tensor` to `work` with its leading dimensions as rows. It is copied only if no one stride
/// steps through those, or if a row does not start at a multiple of `step` elements.
pub fn with_rows<T: Scalar, R>(
    tensor: &Tensor,
    step: usize,
    work: impl FnOnce(MatRef<'_, T>) -> Result<R>,
) -> Result<R> {
    let Some((&cols, leading)) = tensor.dims().split_last() else {
        candle_core::bail!("a scalar has no rows")
    };
    memory::keep(tensor);
    let is_aligned =
        |ld: &usize| [*ld, tensor.layout().start_offset()].iter().all(|at| at.is_multiple_of(step));
    let (tensor, ld) = match row_stride(tensor.layout()).filter(is_aligned) {
        Some(ld) => (tensor.clone(), ld),
        None => (tensor.force_contiguous()?, cols),
    };
    let input = memory::input(&tensor);
    work(
        MatRef::row_major_strided(&input.view()?, leading.iter().product(), cols, ld)
            .in_candle()?,
    )
}

fn row_stride(layout: &Layout) -> Option<usize> {
    let mut dims = layout.dims().iter().copied().zip(layout.stride().iter().copied()).rev();
    let (cols, _) = dims.next().filter(|&(cols, along)| along == 1 || cols <= 1)?;
    // A dimension of one can have any stride.
    let mut dims = dims.filter(|&(size, _)| size > 1).peekable();
    let ld = dims.peek().map_or(cols, |&(_, stride)| stride);
    let whole = dims.try_fold(ld, |next, (size, stride)| (stride == next).then_some(size * stride));
    whole.map(|_| ld).filter(|&ld| ld >= cols)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn leading_dimensions_merge_only_if_one_stride_steps_through_them() -> Result<()> {
        let whole = Layout::contiguous((3, 5, 64));
        assert_eq!(row_stride(&whole.narrow(2, 8, 32)?), Some(64));
        assert_eq!(row_stride(&whole.narrow(1, 4, 1)?), Some(320));
        assert_eq!(row_stride(&whole.narrow(1, 1, 2)?), None);
        assert_eq!(row_stride(&whole.transpose(1, 2)?), None);
        assert_eq!(row_stride(&Layout::contiguous(64).broadcast_as((2, 64))?), None);
        Ok(())
    }
}
