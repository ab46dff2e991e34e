//! Timing the candidates on the caller's shapes, and keeping the winners.

mod file;
mod follow;
mod search;
pub(crate) mod timing;
mod trial;

pub use file::Tuning;
pub use search::Progress;

use cutlass_rs_spec::select::{Candidate, Hardware};

use crate::{Epilogue, Gemm, Inputs, Layouts, Output, Plan, Result, Shape, Storable};

impl<I: Inputs, D: Output, L: Layouts, E: Epilogue> Gemm<I, D, L, E> {
    /// Times the plausible plans for each shape, and returns the fastest, together with any that this
    /// `Gemm` already has. It allocates its own operands, and wants the GPU to itself for a fraction
    /// of a second a shape.
    ///
    /// # Errors
    /// If a shape is too large for the kernels or for the GPU's memory.
    pub fn tune(&self, shapes: &[Shape], progress: impl FnMut(Progress)) -> Result<Tuning> {
        search::tune(&self.kernels, shapes, progress)
    }

    /// The microseconds of about `count` plausible plans, for fitting the cost model.
    #[doc(hidden)]
    pub fn survey(&self, shape: Shape, count: usize) -> Result<Vec<(Plan, f64)>> {
        search::survey(&self.kernels, shape, count)
    }
}

impl<I: Inputs, D: Storable, L: Layouts, E: Epilogue> Gemm<I, D, L, E> {
    /// A `Gemm` which follows `tuning` for its shapes, in place of any earlier one.
    ///
    /// A tuning from another version may name kernels that this `Gemm` lacks. Those that are built in,
    /// precompiled or cached are loaded, and nothing is compiled. The other plans' shapes go to the
    /// cost model, which is logged, and [`untuned_shapes`](Self::untuned_shapes) lists them.
    ///
    /// # Errors
    /// If the tuning is for another device or another type of `Gemm`, or has a plan that this `Gemm`
    /// cannot follow, as a batch-invariant one cannot follow a split.
    pub fn with_tuning(&self, tuning: &Tuning) -> Result<Self> {
        Ok(Self::new(follow::follow(&self.kernels, tuning)?))
    }

    /// What the cost model knows of the device and of each kernel on it.
    #[doc(hidden)]
    pub fn measured(&self) -> (Hardware, &[Candidate]) {
        (self.kernels.planner.hardware, &self.kernels.planner.candidates)
    }

    /// The shapes of `tuning` that this `Gemm` leaves to the cost model, which are those to tune again.
    pub fn untuned_shapes(&self, tuning: &Tuning) -> impl Iterator<Item = Shape> {
        tuning.shapes().filter(|shape| !self.kernels.planner.tuned.contains_key(shape))
    }
}
