//! The ratios as a bar chart.

use std::path::Path;

use anyhow::Result;
use plotters::prelude::*;

use super::Report;

const TUNED: RGBColor = RGBColor(0x2b, 0x6c, 0xb0);

pub fn draw(report: &Report, path: &Path) -> Result<()> {
    let rows = &report.rows;
    let ratios = || rows.iter().flat_map(|row| [row.tuned_ratio(), row.untuned_ratio()]);
    let (low, high) = (ratios().fold(0.95, f64::min) - 0.05, ratios().fold(1.05, f64::max) + 0.05);
    let canvas = SVGBackend::new(path, (720, 110 + 18 * rows.len() as u32)).into_drawing_area();
    canvas.fill(&WHITE)?;
    let mut chart = ChartBuilder::on(&canvas)
        .caption(
            format!("{}, {}: bars are tuned, dots untuned", report.header.gpu, report.header.dtype),
            ("sans-serif", 18),
        )
        .margin(12)
        .x_label_area_size(44)
        .y_label_area_size(130)
        .build_cartesian_2d(low..high, rows.len() as f64 - 0.5..-0.5)?;
    let name = |y: &f64| {
        rows.get(*y as usize).filter(|_| y.fract() == 0.0).map(|row| row.shape().to_string())
    };
    chart
        .configure_mesh()
        .disable_y_mesh()
        .max_light_lines(0)
        .y_labels(rows.len() + 1)
        .y_label_formatter(&|y| name(y).unwrap_or_default())
        .label_style(("sans-serif", 14))
        .x_desc("cuBLASLt's best time over ours")
        .draw()?;
    let placed = || (0..).map(f64::from).zip(rows);
    chart.draw_series(placed().map(|(y, row)| {
        Rectangle::new([(1.0, y - 0.35), (row.tuned_ratio(), y + 0.35)], TUNED.filled())
    }))?;
    chart.draw_series(
        placed().map(|(y, row)| Circle::new((row.untuned_ratio(), y), 3, BLACK.filled())),
    )?;
    Ok(canvas.present()?)
}
