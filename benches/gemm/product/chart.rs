//! The ratios as a chart.

use std::iter;
use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result};
use cutlass_rs_support::bench::summary::Score;
use plotters::prelude::*;

use super::Report;
use super::report::Row;

const UNTUNED: RGBColor = RGBColor(0x2b, 0x6c, 0xb0);
const TUNED: RGBColor = BLACK;

/// A bar for each shape.
pub fn bars(report: &Report, path: &Path) -> Result<()> {
    let scores = Vec::from_iter(report.rows.iter().map(Row::score));
    let canvas = SVGBackend::new(path, (720, 110 + 18 * scores.len() as u32)).into_drawing_area();
    canvas.fill(&WHITE)?;
    let mut chart = ChartBuilder::on(&canvas)
        .caption(caption(report), ("sans-serif", 18))
        .margin(12)
        .x_label_area_size(44)
        .y_label_area_size(130)
        .build_cartesian_2d(ratio_axis(&scores), scores.len() as f64 - 0.5..-0.5)?;
    let name = |y: &f64| {
        scores.get(*y as usize).filter(|_| y.fract() == 0.0).map(|score| score.shape.to_string())
    };
    chart
        .configure_mesh()
        .disable_y_mesh()
        .max_light_lines(0)
        .y_labels(scores.len() + 1)
        .y_label_formatter(&|y| name(y).unwrap_or_default())
        .label_style(("sans-serif", 14))
        .x_desc(ratio_label(report))
        .draw()?;
    let placed = || (0..).map(f64::from).zip(&scores);
    chart.draw_series(placed().map(|(y, score)| {
        Rectangle::new([(1.0, y - 0.35), (score.untuned, y + 0.35)], UNTUNED.filled())
    }))?;
    chart.draw_series(
        placed().filter_map(|(y, score)| Some(Circle::new((score.tuned?, y), 3, TUNED.filled()))),
    )?;
    Ok(canvas.present()?)
}

/// The ratio against M, for a sweep of one layer.
pub fn curve(report: &Report, path: &Path) -> Result<()> {
    let scores = Vec::from_iter(report.rows.iter().map(Row::score));
    let last = scores.last().context("there is nothing to draw")?.shape;
    let end = last.m as f64;
    let canvas = SVGBackend::new(path, (900, 420)).into_drawing_area();
    canvas.fill(&WHITE)?;
    let mut chart = ChartBuilder::on(&canvas)
        .caption(caption(report), ("sans-serif", 18))
        .margin(12)
        .x_label_area_size(44)
        .y_label_area_size(60)
        .build_cartesian_2d(0.0..end, ratio_axis(&scores))?;
    chart
        .configure_mesh()
        .max_light_lines(0)
        .label_style(("sans-serif", 14))
        .x_label_formatter(&f64::to_string)
        .x_desc(format!("M, with N = {} and K = {}", last.n, last.k))
        .y_desc(ratio_label(report))
        .draw()?;
    let untuned = Vec::from_iter(scores.iter().map(|score| (score.shape.m as f64, score.untuned)));
    chart.draw_series([
        PathElement::new([(0.0, 1.0), (end, 1.0)], BLACK),
        PathElement::new(untuned, UNTUNED.stroke_width(2)),
    ])?;
    let dot =
        |score: &Score| Some(Circle::new((score.shape.m as f64, score.tuned?), 1, TUNED.filled()));
    chart.draw_series(scores.iter().filter_map(dot))?;
    Ok(canvas.present()?)
}

fn caption(Report { header, rows, .. }: &Report) -> String {
    let dots = if rows.iter().any(|row| row.tuned.is_some()) { "; dots are tuned" } else { "" };
    let role = header.method.stand_in.map(|target| format!(" as a stand-in for {target}"));
    format!("{}{}, {}, untuned{dots}", header.gpu, role.unwrap_or_default(), header.dtype)
}

fn ratio_label(report: &Report) -> String {
    format!("{}'s best time over ours", report.baseline)
}

/// Every ratio and 1, with a margin.
fn ratio_axis(scores: &[Score]) -> Range<f64> {
    let ratios = || scores.iter().flat_map(|score| iter::once(score.untuned).chain(score.tuned));
    ratios().fold(0.95, f64::min) - 0.05..ratios().fold(1.05, f64::max) + 0.05
}
