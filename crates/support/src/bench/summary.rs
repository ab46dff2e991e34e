//! Sums up ratios, by range of M.

use std::fmt;
use std::ops::RangeInclusive;

use cutlass_rs::config::Target;
use cutlass_rs::{Plan, Shape};
use serde::Serialize;

type Ranges = [(&'static str, RangeInclusive<usize>); 4];

const RANGES: Ranges = [
    ("All", 0..=usize::MAX),
    ("M up to 64", 0..=64),
    ("M from 65 to 1024", 65..=1024),
    ("Larger M", 1025..=usize::MAX),
];

/// The portable kernels change with M sooner.
const STAND_IN_RANGES: Ranges = [
    ("All", 0..=usize::MAX),
    ("M up to 16", 0..=16),
    ("M from 17 to 64", 17..=64),
    ("Larger M", 65..=usize::MAX),
];

/// The baseline's time over ours, at one shape.
#[derive(Clone, Copy)]
pub struct Score {
    pub shape: Shape,
    pub untuned: f64,
    pub tuned: Option<f64>,
}

/// A line for each range that has any shapes.
#[derive(Serialize)]
pub struct Summary(Vec<Line>);

#[derive(Serialize)]
struct Line {
    range: &'static str,
    shapes: usize,
    untuned: Figures,
    tuned: Option<Figures>,
}

#[derive(Serialize)]
struct Figures {
    geometric_mean: f64,
    worst: f64,
    worst_shape: String,
}

impl Summary {
    pub fn new(scores: impl Iterator<Item = Score> + Clone, stand_in: Option<Target>) -> Self {
        let line = |(range, tokens): (_, RangeInclusive<_>)| {
            let scores = Vec::from_iter(scores.clone().filter(|it| tokens.contains(&it.shape.m)));
            Some(Line {
                range,
                shapes: scores.len(),
                untuned: Figures::new(&scores, |score| Some(score.untuned))?,
                tuned: Figures::new(&scores, |score| score.tuned),
            })
        };
        let ranges = if stand_in.is_some() { STAND_IN_RANGES } else { RANGES };
        Self(ranges.into_iter().filter_map(line).collect())
    }
}

impl Figures {
    fn new(scores: &[Score], ratio: fn(&Score) -> Option<f64>) -> Option<Self> {
        let ratios: Vec<_> = scores.iter().map(ratio).collect::<Option<_>>()?;
        let (score, &worst) = scores.iter().zip(&ratios).min_by(|a, b| a.1.total_cmp(b.1))?;
        let worst_shape = score.shape.to_string();
        Some(Self { geometric_mean: geometric_mean(&ratios), worst, worst_shape })
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        type Side = fn(&Line) -> Option<&Figures>;
        let sides: [(_, Side); 2] =
            [("Untuned", |line| Some(&line.untuned)), ("Tuned", |line| line.tuned.as_ref())];
        for (side, figures) in sides {
            let lines = self.0.iter().filter_map(|line| Some((line, figures(line)?)));
            for (index, (Line { range, shapes, .. }, figures)) in lines.enumerate() {
                if index == 0 {
                    writeln!(f, "\n{side:17} shapes  geometric mean  worst  at")?;
                }
                let Figures { geometric_mean, worst, worst_shape } = figures;
                writeln!(
                    f,
                    "{range:17} {shapes:6} {geometric_mean:15.3} {worst:6.3}  {worst_shape}"
                )?;
            }
        }
        Ok(())
    }
}

pub fn describe(plan: Plan) -> String {
    match (plan.kernel.config(), plan.splits) {
        (config, 1) if plan.follows_traversal() => {
            format!("{config} {:?} swizzle {}", plan.raster, plan.swizzle as u8)
        }
        (config, splits) => format!("{config} split {splits}"),
    }
}

pub fn geometric_mean(values: &[f64]) -> f64 {
    (values.iter().map(|value| value.ln()).sum::<f64>() / values.len() as f64).exp()
}

pub fn worst(values: &[f64]) -> f64 {
    values.iter().copied().fold(f64::INFINITY, f64::min)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn summary(scores: &[(usize, f64, Option<f64>)], stand_in: Option<Target>) -> String {
        let score = |&(m, untuned, tuned)| Score { shape: Shape::new(m, 8, 16), untuned, tuned };
        Summary::new(scores.iter().map(score), stand_in).to_string()
    }

    #[test]
    fn each_range_has_its_mean_and_its_worst_shape() {
        let scores = [(64, 2.0, None), (65, 2.0, None), (1024, 0.5, None), (1025, 8.0, None)];
        let expected = "
Untuned           shapes  geometric mean  worst  at
All                    4           2.000  0.500  1024x8x16
M up to 64             1           2.000  2.000  64x8x16
M from 65 to 1024      2           1.000  0.500  1024x8x16
Larger M               1           8.000  8.000  1025x8x16
";
        assert_eq!(summary(&scores, None), expected);
    }

    #[test]
    fn a_stand_in_has_finer_ranges_at_small_m() {
        let scores = [(16, 2.0, None), (17, 2.0, None), (64, 0.5, None), (65, 8.0, None)];
        let expected = "
Untuned           shapes  geometric mean  worst  at
All                    4           2.000  0.500  64x8x16
M up to 16             1           2.000  2.000  16x8x16
M from 17 to 64        2           1.000  0.500  64x8x16
Larger M               1           8.000  8.000  65x8x16
";
        assert_eq!(summary(&scores, Some(Target::Sm89)), expected);
    }

    #[test]
    fn tuned_figures_follow_and_empty_ranges_are_left_out() {
        let expected = "
Untuned           shapes  geometric mean  worst  at
All                    2           1.000  0.500  1x8x16
M up to 64             2           1.000  0.500  1x8x16

Tuned             shapes  geometric mean  worst  at
All                    2           2.000  1.000  2x8x16
M up to 64             2           2.000  1.000  2x8x16
";
        assert_eq!(summary(&[(1, 0.5, Some(4.0)), (2, 2.0, Some(1.0))], None), expected);
    }
}
