//! Prints all that this crate decides: each catalogue's kernels with their C++, the verdicts on seeded
//! configurations, and the plans for seeded problems. `scripts/compare-behaviour` compares two commits
//! by it, so it uses only what the first release has.

use std::collections::BTreeSet;
use std::io::{self, BufWriter, Write};

use cutlass_rs_spec::Schedule::*;
use cutlass_rs_spec::select::{self, Alignment, Candidate, Hardware, Problem, Shape};
use cutlass_rs_spec::{
    Config, DataType, Instantiation, KernelSpec, Order, Scaling, SetupSpec, Signature, Target,
    catalogue,
};

const CONFIGURATIONS: usize = 300_000;
const PROBLEMS: usize = 100_000;
const TARGETS: [Target; 4] = [Target::Sm80, Target::Sm90a, Target::Sm100a, Target::Sm120];

fn main() -> io::Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    let mut catalogues = Vec::new();
    for signature in signatures() {
        for target in TARGETS {
            match catalogue::automatic(target.arch(), signature) {
                Ok(kernels) => {
                    for kernel in BTreeSet::from_iter(kernels.iter().map(describe)) {
                        writeln!(out, "kernel {target} {kernel}")?;
                    }
                    catalogues.push((target, signature, kernels));
                }
                Err(violation) => writeln!(out, "refusal {target} {violation}")?,
            }
        }
    }

    let mut random = Random(1);
    for _ in 0..CONFIGURATIONS {
        let (signature, config) = (random.pick(&catalogues).1, random.config());
        let verdict = KernelSpec::new(signature, config).map(|spec| describe(&spec));
        writeln!(out, "verdict {config} {}", verdict.unwrap_or_else(|why| why.to_string()))?;
    }

    let linear = |signature: Signature| {
        signature == signature.with_orders(Order::RowMajor, Order::ColMajor, Order::RowMajor)
    };
    let layers = Vec::from_iter(catalogues.iter().filter(|entry| linear(entry.1)).cloned());
    for index in 0..PROBLEMS {
        let (target, signature, kernels) =
            random.pick(if index % 2 == 0 { &layers } else { &catalogues });
        let candidates =
            Vec::from_iter(kernels.iter().map(|&spec| Candidate::typical(spec, *target)));
        let (shape, hardware) = (random.shape(), Hardware::typical(*target));
        let mut problem = Problem::new(shape, Alignment::packed(*signature, shape));
        if index % 5 == 0 {
            problem = problem.batch_invariant(*signature);
        }
        let choice = match signature.grouped {
            true => select::choose_grouped(&candidates, shape, &hardware),
            false => select::choose(&candidates, &problem, &hardware),
        };
        let plan = choice.map(|(_, plan)| {
            let launch = (plan.splits, plan.raster, plan.swizzle, plan.prefetch_steps);
            format!("{} {launch:?} {:?}", plan.kernel, plan.estimate)
        });
        writeln!(out, "plan {target} {shape} {plan:?}")?;
    }
    out.flush()
}

/// On one line. It leaves out the header's path, which only says where the class is.
fn describe(spec: &KernelSpec) -> String {
    let prelude = spec.cpp_prelude();
    let macros: String = prelude.lines().filter(|line| !line.starts_with("#include")).collect();
    let setup = spec.signature().grouped.then(|| SetupSpec::of(spec).cpp_definition());
    let (definition, resources) = (spec.cpp_definition(), spec.resources());
    format!("{spec} {resources:?} {macros} {definition:?} {setup:?}")
}

fn signatures() -> Vec<Signature> {
    let mut all = Vec::new();
    for (&a, &b) in pairs(DataType::ALL, DataType::ALL) {
        // Few pairs of different types are legal, and those are FP8's.
        if a == b || (a.bits(), b.bits()) == (8, 8) {
            for (&d, &scaling) in pairs(DataType::ALL, Scaling::ALL) {
                all.extend((0..128).map(|choices| {
                    let has = |bit: u32| choices >> bit & 1 == 1;
                    let order = |bit| if has(bit) { Order::ColMajor } else { Order::RowMajor };
                    (Signature::new(a, d).with_b(b).with_scaling(scaling))
                        .with_orders(order(0), order(1), order(2))
                        .with_source(has(3))
                        .with_gating(has(4))
                        .with_fast_accumulation(has(5))
                        .with_grouping(has(6))
                }));
            }
        }
    }
    all
}

fn pairs<'a, A, B>(a: &'a [A], b: &'a [B]) -> impl Iterator<Item = (&'a A, &'a B)> {
    a.iter().flat_map(move |a| b.iter().map(move |b| (a, b)))
}

/// A generator of its own, so that both commits draw the same numbers.
struct Random(u64);

impl Random {
    fn below(&mut self, limit: usize) -> usize {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (self.0 >> 33) as usize % limit
    }

    fn pick<'a, T>(&mut self, items: &'a [T]) -> &'a T {
        &items[self.below(items.len())]
    }

    fn config(&mut self) -> Config {
        let schedules = [Multistage, WarpSpecialized, Pingpong, Cooperative, Decode, OneSm, TwoSm];
        let schedule = *self.pick(&schedules);
        let m = *self.pick(&[64, 64, 128, 128, 128, 192, 256, 256, 100]);
        let any_n = 8 * self.below(35) as u32;
        let n = *self.pick(&[16, 64, 128, 128, 256, any_n, any_n]);
        let k = *self.pick(&[8, 16, 32, 32, 48, 64, 64, 128, 128, 128, 256, 512]);
        let [cluster_m, cluster_n] = [(); 2].map(|()| *self.pick(&[1, 1, 1, 1, 2, 2, 2, 4, 3, 16]));
        let mut config = Config::new(schedule, m, n, k).with_cluster(cluster_m, cluster_n);
        config.stages = (self.below(4) == 0).then(|| self.below(9) as u32);
        config.stream_k = self.below(8) == 0;
        config.swapped |= self.below(3) == 0;
        config.direct_store |= self.below(4) == 0;
        config.load_bytes = *self.pick(&[16, 16, 16, 16, 16, 16, 16, 16, 4, 2]);
        config
    }

    fn shape(&mut self) -> Shape {
        let step = *self.pick(&[1, 16, 128, 128]);
        let [m, n, k] = [(); 3].map(|()| (self.below(1700) as f64 / 100.0).exp2() as usize);
        let batch = *self.pick(&[1, 1, 1, 1, 3, 128]);
        Shape::new(m, n.next_multiple_of(step), k.next_multiple_of(step)).batched(batch)
    }
}
