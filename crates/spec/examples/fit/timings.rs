//! The benchmark's timings of plans.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use cutlass_rs_spec::DataType::{Bf16, E4m3, F16, F32, Tf32};
use cutlass_rs_spec::Order::RowMajor;
use cutlass_rs_spec::packing::Packing;
use cutlass_rs_spec::select::{
    self, Alignment, Candidate, Hardware, Partition, Plan, Problem, Shape,
};
use cutlass_rs_spec::{ClusterShape, KernelSpec, Scaling, Signature, Target, catalogue};

use crate::report::{FORMAT, Report, Row, Timing};

/// The plans that were timed for one shape on one device. There is at least one.
pub struct Contest {
    pub shape: Shape,
    hardware: Hardware,
    entrants: Vec<(Candidate, Partition, f64)>,
}

impl Contest {
    pub fn times(&self) -> impl Iterator<Item = f64> {
        self.entrants.iter().map(|entrant| entrant.2)
    }

    pub fn best(&self) -> f64 {
        self.times().fold(f64::INFINITY, f64::min)
    }

    pub fn describe(&self, index: usize) -> String {
        let (candidate, Partition { rows, columns, cluster, splits, is_pingpong }, time) =
            self.entrants[index];
        let estimate = self.estimates().nth(index).expect("each plan has one");
        let turns = if is_pingpong { " pingpong" } else { "" };
        format!(
            "{time:.1} µs, estimated {estimate:.1}: {rows}x{columns}{turns} in {}x{}, split {splits}, {}",
            cluster.m, cluster.n, candidate.spec
        )
    }

    /// By the constants as they now are.
    pub fn estimates(&self) -> impl Iterator<Item = f64> {
        self.entrants.iter().map(|(candidate, partition, _)| {
            Plan::with_partition(candidate, *partition, self.shape, &self.hardware)
                .estimate
                .total
                .into()
        })
    }
}

pub fn read(path: &Path) -> Result<Vec<Contest>> {
    let report: Report = serde_json::from_slice(&fs::read(path)?)?;
    ensure!(report.format == FORMAT, "it has format {}, and only {FORMAT} is known", report.format);
    let (sm_count, megahertz, bytes_per_microsecond, l2_bytes) = report.hardware;
    let hardware = Hardware { sm_count, megahertz, bytes_per_microsecond, l2_bytes };
    let candidates: Vec<_> = (report.kernels.iter())
        .map(|(name, clusters)| Ok(Candidate { spec: named(name)?, clusters: *clusters }))
        .collect::<Result<_>>()?;
    let contest = |Row { shape: [m, n, k, batch], plans }| {
        let shape = Shape::new(m, n, k).batched(batch);
        let entrant = |Timing {
                           kernel,
                           tile: [rows, columns],
                           cluster: [m, n],
                           splits,
                           pingpong,
                           microseconds,
                       }| {
            let partition = Partition {
                rows,
                columns,
                cluster: ClusterShape { m, n },
                splits,
                is_pingpong: pingpong,
            };
            let candidate = *candidates.get(kernel).context("a plan has no kernel")?;
            let is_allowed =
                select::admits(&[candidate], &Problem::new(shape, Alignment::FULL), 0, partition);
            ensure!(is_allowed, "{} cannot run {shape} with {partition:?}", candidate.spec);
            Ok((candidate, partition, microseconds.into()))
        };
        ensure!(!plans.is_empty(), "{shape} has no plan");
        Ok(Contest {
            shape,
            hardware,
            entrants: plans.into_iter().map(entrant).collect::<Result<_>>()?,
        })
    };
    report.shapes.into_iter().map(contest).collect()
}

/// Among the catalogues of the benchmark's types.
fn named(name: &str) -> Result<KernelSpec> {
    let fp8 = Signature::new(E4m3, Bf16).with_scaling(Scaling::Rows);
    let plain =
        [(Bf16, Bf16), (F16, F16), (Tf32, F32), (F32, F32)].map(|(a, d)| Signature::new(a, d));
    let scaled = [fp8, fp8.with_fast_accumulation(true), fp8.with_scaling(Scaling::Blockwise)];
    let row_major_b = plain.map(|types| types.with_orders(RowMajor, RowMajor, RowMajor));
    let narrow = Packing::all().map(|packing| plain[0].with_packing(packing));
    (plain.into_iter().chain(scaled).chain(row_major_b).chain(narrow))
        .flat_map(|signature| Target::ALL.iter().map(move |&target| (target, signature)))
        .flat_map(|(target, signature)| catalogue::automatic(target, signature).unwrap_or_default())
        .find(|spec| spec.to_string() == name)
        .with_context(|| format!("{name} is in no catalogue"))
}
