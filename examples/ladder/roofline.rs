//! Where each kernel stands under the card's ceilings, as a CSV file and as a chart.

use std::fmt::Write;
use std::path::Path;

use anyhow::{Context, Result};
use cutlass_rs::Shape;
use cutlass_rs_support::bench::ceilings::{Ceilings, operations};
use plotters::prelude::*;

/// One kernel at one size.
pub struct Point {
    pub kernel: &'static str,
    pub side: usize,
    pub microseconds: f64,
}

impl Point {
    fn shape(&self) -> Shape {
        Shape::new(self.side, self.side, self.side)
    }

    /// Operations for each byte that must pass through memory: every matrix, once.
    fn intensity(&self) -> f64 {
        operations(self.shape()) / (3 * 2 * self.side * self.side) as f64
    }

    pub fn teraflops(&self) -> f64 {
        1e-6 * operations(self.shape()) / self.microseconds
    }

    pub fn share(&self, ceilings: &Ceilings) -> f64 {
        ceilings.floor(self.shape(), 2, 2) / self.microseconds
    }
}

/// Writes the CSV file, and the chart beside it.
pub fn save(points: &[Point], ceilings: &Ceilings, gpu: &str, path: &Path) -> Result<()> {
    let mut csv = "kernel,arithmetic_intensity,tflops,share_of_ceiling,size\n".to_owned();
    for point @ Point { kernel, side, .. } in points {
        let (intensity, teraflops, share) =
            (point.intensity(), point.teraflops(), point.share(ceilings));
        writeln!(csv, "{kernel},{intensity:.1},{teraflops:.2},{share:.4},{side}")?;
    }
    std::fs::write(path, csv).with_context(|| format!("writing {}", path.display()))?;
    let chart = path.with_extension("svg");
    draw(points, ceilings, gpu, &chart).with_context(|| format!("writing {}", chart.display()))
}

fn draw(points: &[Point], ceilings: &Ceilings, gpu: &str, path: &Path) -> Result<()> {
    let Ceilings { terabytes_per_second, teraflops } = *ceilings;
    let ridge = teraflops / terabytes_per_second;
    let intensities = || points.iter().map(Point::intensity);
    let (left, right) =
        (intensities().fold(ridge, f64::min) / 2.0, intensities().fold(ridge, f64::max) * 6.0);
    let low = points.iter().map(Point::teraflops).fold(left * terabytes_per_second, f64::min) / 2.0;

    let canvas = SVGBackend::new(path, (820, 560)).into_drawing_area();
    canvas.fill(&WHITE)?;
    let mut chart = ChartBuilder::on(&canvas)
        .caption(format!("{gpu}, bf16"), ("sans-serif", 20))
        .margin(12)
        .x_label_area_size(44)
        .y_label_area_size(60)
        .build_cartesian_2d(
            (left..right).log_scale().base(2.0),
            (low..1.5 * teraflops).log_scale(),
        )?;
    chart
        .configure_mesh()
        .max_light_lines(0)
        .label_style(("sans-serif", 14))
        .x_label_formatter(&f64::to_string)
        .y_label_formatter(&f64::to_string)
        .x_desc("Operations for each byte of memory traffic")
        .y_desc("TFLOP/s")
        .draw()?;
    let roof = [(left, left * terabytes_per_second), (ridge, teraflops), (right, teraflops)];
    chart.draw_series([PathElement::new(roof, BLACK.stroke_width(2))])?;

    let mut kernels: Vec<_> = Vec::new();
    for point in points {
        if !kernels.contains(&point.kernel) {
            kernels.push(point.kernel);
        }
    }
    for (index, kernel) in kernels.into_iter().enumerate() {
        let colour = Palette99::pick(index + 3).filled();
        let own = points.iter().filter(|point| point.kernel == kernel);
        let line: Vec<_> = own.map(|point| (point.intensity(), point.teraflops())).collect();
        chart.draw_series([PathElement::new(line.clone(), colour)])?;
        chart
            .draw_series(line.into_iter().map(|at| Circle::new(at, 4, colour)))?
            .label(kernel)
            .legend(move |at| Circle::new(at, 4, colour));
    }
    chart
        .configure_series_labels()
        .position(SeriesLabelPosition::MiddleRight)
        .label_font(("sans-serif", 14))
        .draw()?;
    Ok(canvas.present()?)
}
