//! The Levenberg–Marquardt method, with derivatives by finite differences.

const ITERATIONS: usize = 25;
/// Well above the rounding of the model's `f32`s.
const DIFFERENCE: f64 = 1e-3;

/// The `count` parameters, starting from zeros, at which the sum of the squared `residuals` is least.
pub fn minimize(count: usize, residuals: impl Fn(&[f64]) -> Vec<f64>) -> Vec<f64> {
    let (mut parameters, mut damping) = (vec![0.0; count], 1e-2);
    let mut current = residuals(&parameters);
    for _ in 0..ITERATIONS {
        let derivative = |index: usize| {
            let mut moved = parameters.clone();
            moved[index] += DIFFERENCE;
            Vec::from_iter(
                residuals(&moved).iter().zip(&current).map(|(new, old)| (new - old) / DIFFERENCE),
            )
        };
        let jacobian = Vec::from_iter((0..count).map(derivative));
        let equation = |(index, column): (usize, &Vec<f64>)| {
            let mut row = Vec::from_iter(jacobian.iter().map(|other| dot(column, other)));
            row[index] += damping;
            row.push(-dot(column, &current));
            row
        };
        let step = solve(jacobian.iter().enumerate().map(equation).collect());
        let tried =
            Vec::from_iter(parameters.iter().zip(step).map(|(parameter, step)| parameter + step));
        let outcome = residuals(&tried);
        if dot(&outcome, &outcome) < dot(&current, &current) {
            (parameters, current, damping) = (tried, outcome, damping / 3.0);
        } else {
            damping *= 5.0;
        }
    }
    parameters
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

/// Each row ends with its right-hand side. The matrix is positive definite, so it needs no pivoting.
fn solve(mut rows: Vec<Vec<f64>>) -> Vec<f64> {
    for index in 0..rows.len() {
        let pivot = rows[index].clone();
        for (_, row) in rows.iter_mut().enumerate().filter(|&(other, _)| other != index) {
            let factor = row[index] / pivot[index];
            row.iter_mut().zip(&pivot).for_each(|(entry, above)| *entry -= factor * above);
        }
    }
    rows.iter().enumerate().map(|(index, row)| row[row.len() - 1] / row[index]).collect()
}
