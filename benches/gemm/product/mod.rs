//! One product, `Y = X·Wᵀ`, against cuBLASLt's or stock CUTLASS's.

mod baseline;
pub mod chart;
mod measure;
mod operands;
mod ours;
mod report;
mod scales;
mod stock_tiles;

use anyhow::{Result, ensure};
pub use baseline::Baseline;
use cutlass_rs::config::Config;
use cutlass_rs::{Builder, Shape};
use cutlass_rs_support::bench::harness::{Harness, each_shape};
use cutlass_rs_support::bench::noise::Noise;
use cutlass_rs_support::bench::summary::Summary;
use cutlass_rs_support::cublaslt::ScaleMode;
use measure::Contest;
pub use operands::Operands;
pub use ours::{Dtype, RowMajorB};
pub use report::Report;
use report::Row;
use scales::FP8_DEVIATION;

/// Sums of 4096 products are then about 1, where GELU bends and a bias shows.
const GELU_DEVIATION: f32 = 1.0 / 8.0;

/// What is chosen at run time about a product.
#[derive(Clone, Copy)]
pub struct Recipe {
    /// X's and W's, if they are FP8.
    pub scale_modes: Option<[ScaleMode; 2]>,
    pub bias_gelu: bool,
    pub config: Option<Config>,
    pub tune: bool,
    /// Whether the baseline is the best stock sm80 tile, in place of cuBLASLt.
    pub stock_tiles: bool,
}

impl Recipe {
    /// Refuses a shape for which there would be no baseline.
    fn check(&self, shape: Shape) -> Result<()> {
        let Some(modes) = self.scale_modes else { return Ok(()) };
        ensure!(
            shape.k.is_multiple_of(16),
            "cuBLASLt's FP8 needs K to be a multiple of 16, unlike {shape}"
        );
        ensure!(
            shape.batch == 1 || modes == [ScaleMode::Tensor; 2],
            "{shape} is a batch, which in FP8 needs --dtype fp8-tensor"
        );
        Ok(())
    }

    fn deviation(&self) -> f32 {
        match self {
            Self { scale_modes: Some(_), .. } => FP8_DEVIATION,
            Self { bias_gelu: true, .. } => GELU_DEVIATION,
            _ => 1.0,
        }
    }
}

pub fn run<I: Dtype>(
    harness: &Harness,
    name: String,
    recipe: Recipe,
    shapes: &[Shape],
) -> Result<Report> {
    shapes.iter().try_for_each(|&shape| recipe.check(shape))?;
    let builder = recipe.config.into_iter().fold(I::builder(harness), Builder::runtime_config);
    let untuned = builder.build(harness.context())?;
    let stock_tiles =
        if recipe.stock_tiles { stock_tiles::build::<I>(harness)? } else { Vec::new() };
    let noise = Noise::new(&harness.stream, recipe.deviation())?;
    let contest = Contest::<I> { harness, recipe, untuned, stock_tiles, noise };

    let ceilings = contest.ceilings()?;
    let rows = each_shape(shapes, |shape| contest.row(shape, &ceilings))?;
    let is_blackwell = harness.context().compute_capability()?.0 == 10;
    Ok(Report {
        header: harness.header("gemm", name)?,
        baseline: if recipe.stock_tiles { "stock CUTLASS" } else { "cuBLASLt" },
        ceilings,
        host: contest.host_time()?,
        summary: Summary::new(rows.iter().map(Row::score), harness.method.stand_in),
        rows,
        reference: if is_blackwell { measure::reference(harness)? } else { Vec::new() },
    })
}
