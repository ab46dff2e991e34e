//! A router's dispatch and combine, against a stable sort on the host.

use anyhow::{Context, Result, ensure};
use cutlass_rs::config::DataType;
use cutlass_rs::half::bf16;
use cutlass_rs::{MatMut, MatRef, Router};

use crate::harness::backend::Backend;
use crate::harness::rig::Rig;
use crate::harness::trial::Trial;
use crate::oracle::number::is_rounding_of;

pub fn trials(backend: Backend) -> Vec<Trial> {
    type Test = fn(&Rig, &Router<bf16>) -> Result<()>;
    let tests: [(&str, Test); 3] = [
        ("routing::tokens_reach_their_experts", tokens_reach_their_experts),
        ("routing::a_nan_logit_spoils_only_its_token", a_nan_logit_spoils_only_its_token),
        ("routing::any_routes_stay_within_the_rows", any_routes_stay_within_the_rows),
    ];
    let builder = Router::builder::<bf16>;
    let trial = |(name, test): (&str, Test)| {
        let run = move || {
            let rig = Rig::new(backend)?;
            test(&rig, &builder().build(&rig.context)?)
        };
        let compile = move || Ok(builder().precompile(backend.target(), tempfile::tempdir()?)?);
        backend.trial(name, None, run).compiling(compile)
    };
    tests.map(trial).into()
}

#[derive(Clone, Copy, Debug)]
struct Layer {
    tokens: usize,
    experts: usize,
    top_k: usize,
    columns: usize,
    renormalizes: bool,
}

struct Outcome {
    offsets: Vec<i32>,
    by_expert: Vec<f32>,
    /// Of rows that each hold [`result`].
    combined: Vec<f32>,
}

fn token(token: usize, column: usize) -> f32 {
    (token >> (8 * (column % 2)) & 255) as f32 * if column.is_multiple_of(3) { -1.0 } else { 1.0 }
}

fn result(row: usize, column: usize) -> f32 {
    ((7 * row + column) % 31) as f32 - 15.0
}

fn run(rig: &Rig, router: &Router<bf16>, layer: Layer, logits: &[f32]) -> Result<Outcome> {
    let Layer { tokens, experts, top_k, columns, renormalizes } = layer;
    let (stream, rows) = (&rig.stream, tokens * top_k);
    let fill = |rows: usize, of: fn(usize, usize) -> f32| {
        rig.upload((rows * columns).max(1), |at| of(at / columns, at % columns))
    };
    let (x, results) = (fill(tokens, token)?, fill(rows, result)?);
    let (mut by_expert, mut y) = (fill(rows, |_, _| f32::NAN)?, fill(tokens, |_, _| f32::NAN)?);
    let logits = rig.upload(logits.len().max(1), |at| logits.get(at).copied().unwrap_or(0.0))?;
    let mut offsets = stream.clone_htod(&vec![-1; experts + 1])?;
    let mut routes = stream.clone_htod(&vec![255; Router::routes_bytes(tokens, top_k).max(1)])?;

    let logits = MatRef::row_major(&logits, tokens, experts)?;
    let to = MatMut::row_major(&mut by_expert, rows, columns)?;
    let dispatch = router.dispatch(logits, top_k, MatRef::row_major(&x, tokens, columns)?, to);
    dispatch.renormalize(renormalizes).launch(&mut offsets, &mut routes, stream)?;
    let results = MatRef::row_major(&results, rows, columns)?;
    router.combine(results, &routes, MatMut::row_major(&mut y, tokens, columns)?, stream)?;
    let offsets = stream.clone_dtoh(&offsets)?;
    Ok(Outcome { offsets, by_expert: rig.download(&by_expert)?, combined: rig.download(&y)? })
}

fn tokens_reach_their_experts(rig: &Rig, router: &Router<bf16>) -> Result<()> {
    let sizes = [
        [0, 8, 2, 8],
        [1, 128, 8, 2048],
        [3, 1, 1, 8],
        [200, 60, 4, 2880],
        [5, 32, 32, 16],
        [3001, 129, 6, 24],
        [7, 4096, 32, 8],
    ];
    for (index, [tokens, experts, top_k, columns]) in sizes.into_iter().enumerate() {
        let layer = Layer { tokens, experts, top_k, columns, renormalizes: index % 2 == 0 };
        // Quarters have ties, and zeros of both signs.
        let normal = rig.download(&rig.normal((tokens * experts).max(1))?)?;
        let logits = Vec::from_iter(normal.iter().map(|logit| (4.0 * logit).round() / 4.0));
        let outcome = run(rig, router, layer, &logits)?;
        verify(layer, &logits, &outcome).with_context(|| format!("{layer:?}"))?;
    }
    Ok(())
}

fn verify(layer: Layer, logits: &[f32], outcome: &Outcome) -> Result<()> {
    let Layer { tokens, experts, top_k, columns, renormalizes } = layer;
    let mut routes = Vec::new();
    for (token, logits) in logits.chunks(experts).take(tokens).enumerate() {
        let mut ranked = Vec::from_iter(0..experts);
        ranked.sort_by(|&a, &b| logits[b].partial_cmp(&logits[a]).expect("none is NaN"));
        let numerator = |&expert: &usize| f64::from(logits[expert]).exp();
        let counted = if renormalizes { top_k } else { experts };
        let total: f64 = ranked[..counted].iter().map(numerator).sum();
        routes.extend(ranked[..top_k].iter().map(|own| (*own, token, numerator(own) / total)));
    }
    routes.sort_by_key(|&(expert, ..)| expert);
    let offsets = (0..=experts).map(|end| routes.partition_point(|route| route.0 < end) as i32);
    ensure!(offsets.eq(outcome.offsets.iter().copied()), "the offsets are {:?}", outcome.offsets);

    let mut exact = vec![0.0; tokens * columns];
    for (row, &(_, from, weight)) in routes.iter().enumerate() {
        for column in 0..columns {
            let got = outcome.by_expert[row * columns + column];
            ensure!(got == token(from, column), "row {row} is not token {from}");
            exact[from * columns + column] += weight * f64::from(result(row, column));
        }
    }
    for (at, (&exact, &got)) in exact.iter().zip(&outcome.combined).enumerate() {
        // Weights are within a few roundings of an `f32`, and results are at most 15.
        let is_right = is_rounding_of(DataType::Bf16, got.into(), exact, 15.0 * 4e-6);
        ensure!(is_right, "element {at} is {got}, and should be {exact}");
    }
    Ok(())
}

fn a_nan_logit_spoils_only_its_token(rig: &Rig, router: &Router<bf16>) -> Result<()> {
    let layer = Layer { tokens: 3, experts: 4, top_k: 2, columns: 8, renormalizes: true };
    let (nan, least) = (f32::NAN, f32::NEG_INFINITY);
    let logits = [[1.0, 2.0, -nan, 0.0], [least, least, least, 0.0], [nan; 4]];
    let Outcome { offsets, combined, .. } = run(rig, router, layer, logits.as_flattened())?;
    ensure!(offsets == [0, 2, 4, 5, 6], "the offsets are {offsets:?}");
    let spoiled = Vec::from_iter(combined.chunks(8).map(|row| row.iter().any(|y| y.is_nan())));
    ensure!(spoiled == [true, false, true], "the results are {combined:?}");
    Ok(())
}

fn any_routes_stay_within_the_rows(rig: &Rig, router: &Router<bf16>) -> Result<()> {
    let (results, mut y) = (rig.upload(8 * 8, |_| 0.0)?, rig.upload(4 * 8, |_| 1.0)?);
    // Each row is far out of range, and each weight is a number.
    let routes = rig.stream.clone_htod(&vec![0xbf; Router::routes_bytes(4, 2)])?;
    let (results, to) = (MatRef::row_major(&results, 8, 8)?, MatMut::row_major(&mut y, 4, 8)?);
    router.combine(results, &routes, to, &rig.stream)?;
    rig.expect_all(&y, 0.0)
}
