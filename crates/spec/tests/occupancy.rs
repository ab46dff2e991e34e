//! That plans leave few SMs idle and estimates grow with the work, on the cards that can be planned for.

use cutlass_rs_spec::packing::Packing;
use cutlass_rs_spec::select::{self, Alignment, Candidate, Hardware, Plan, Problem, Shape};
use cutlass_rs_spec::{DataType, Gpu, Scaling, Signature, catalogue};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

const BF16: Signature = Signature::new(DataType::Bf16, DataType::Bf16);
/// With less of A and B for each SM, a product ends before a split of K could pay for itself.
const LEAST_BYTES: usize = 256 << 10;

/// Those of the benchmark's random set.
fn random_shape(random: &mut SmallRng) -> Shape {
    let mut between = |least: f64, most: f64| random.random_range(least.ln()..most.ln()).exp();
    loop {
        let [n, k] = [(); 2].map(|()| between(4.0, 256.0).round() as usize * 128);
        if n * k <= 1 << 28 {
            return Shape::new(between(1.0, 8192.0) as usize, n, k);
        }
    }
}

fn random_shapes() -> impl Iterator<Item = Shape> {
    let mut random = SmallRng::seed_from_u64(1);
    (0..1000).map(move |_| random_shape(&mut random))
}

/// A product of one signature on one GPU.
struct Planner(Vec<Candidate>, Hardware);

impl Planner {
    fn new(gpu: Gpu, signature: Signature) -> Self {
        let kernels = catalogue::automatic(gpu.target(), signature).unwrap();
        Self(kernels.into_iter().map(|spec| Candidate::on(spec, gpu)).collect(), gpu.hardware())
    }

    fn choose(&self, shape: Shape) -> Plan {
        select::choose(&self.0, &Problem::new(shape, Alignment::FULL), &self.1).unwrap().1
    }

    /// The least estimate of a plan that has blocks for this percentage of the SMs.
    fn fastest(&self, shape: Shape, percent: usize) -> f32 {
        let plans = select::plans(&self.0, &Problem::new(shape, Alignment::FULL), &self.1);
        let busy = plans.filter(|(_, plan)| self.percent_busy(plan, shape) >= percent);
        busy.map(|(_, plan)| plan.estimate.total).fold(f32::INFINITY, f32::min)
    }

    fn percent_busy(&self, plan: &Plan, Shape { m, n, .. }: Shape) -> usize {
        let (rows, columns) = if plan.kernel.config().swapped { (n, m) } else { (m, n) };
        let tiles = rows.div_ceil(plan.partition.rows as usize)
            * columns.div_ceil(plan.partition.columns as usize);
        100 * tiles * plan.splits as usize / self.1.sm_count as usize
    }

    /// The random shapes that have enough work for every SM, if inputs have this many bits.
    fn large_shapes(&self, bits: u32) -> Vec<Shape> {
        let least = self.1.sm_count as usize * LEAST_BYTES;
        let has_work = |&Shape { m, n, k, .. }: &_| (m + n) * k * bits as usize / 8 >= least;
        let shapes = Vec::from_iter(random_shapes().filter(has_work));
        assert!(shapes.len() > 150, "there are only {} such shapes", shapes.len());
        shapes
    }
}

/// One for each way in which Blackwell loads its inputs.
fn blackwell_signatures() -> [Signature; 7] {
    let [fp8, fp4] = [DataType::E4m3, DataType::E2m1].map(|a| Signature::new(a, DataType::Bf16));
    [
        BF16,
        BF16.with_packing(Packing::INT4),
        fp8.with_scaling(Scaling::Rows),
        fp8.with_scaling(Scaling::Blockwise),
        fp8.with_scaling(Scaling::Mx),
        fp8.with_scaling(Scaling::Mx).with_b(DataType::E2m1),
        fp4.with_scaling(Scaling::Nvfp4),
    ]
}

#[test]
fn streaming_plans_have_a_block_for_85_percent_of_the_sms_where_the_work_allows() {
    let portable = Gpu::ALL.iter().filter(|gpu| gpu.target().arch().has_only_mma_sync());
    let nvfp4 = Signature::new(DataType::E2m1, DataType::Bf16).with_scaling(Scaling::Nvfp4);
    for (gpu, signature) in portable.map(|&gpu| (gpu, BF16)).chain([(Gpu::Rtx5090, nvfp4)]) {
        let planner = Planner::new(gpu, signature);
        for shape in planner.large_shapes(signature.a.bits()) {
            let plan = planner.choose(shape);
            assert!(planner.percent_busy(&plan, shape) >= 85, "{gpu:?}, {shape}: {plan}");
        }
    }
}

/// Its tiles are at least 64 rows high, or 128 with scales, and a split must fit in one wave. So some
/// layers can fill the SMs only by starting a second wave.
#[test]
fn b200_plans_have_a_block_for_85_percent_of_the_sms_unless_that_is_much_slower() {
    for signature in blackwell_signatures() {
        let planner = Planner::new(Gpu::B200, signature);
        for shape in planner.large_shapes(signature.b.bits()) {
            let plan = planner.choose(shape);
            let is_allowed = planner.fastest(shape, 85) < 1.1 * planner.fastest(shape, 0);
            // Narrow weights' clustered kernels keep the plans that were timed on Hopper.
            let least = if is_allowed && !plan.kernel.config().clustered_splits { 85 } else { 50 };
            assert!(planner.percent_busy(&plan, shape) >= least, "{shape}: {plan}");
        }
    }
}

#[test]
fn a_deep_layer_fills_a_b200_at_every_m_and_takes_longer_as_m_grows() {
    for signature in blackwell_signatures() {
        let (planner, mut previous) = (Planner::new(Gpu::B200, signature), 0.0);
        for shape in (0..14).map(|power| Shape::new(1 << power, 4096, 14336)) {
            let plan = planner.choose(shape);
            assert!(planner.percent_busy(&plan, shape) >= 85, "{shape}: {plan}");
            assert!(plan.estimate.total >= previous, "{shape}, after {previous}: {plan}");
            previous = plan.estimate.total;
        }
    }
}

/// The model's launch hides better behind a longer product, which is worth up to this.
const HIDDEN_MICROSECONDS: f32 = 0.15;

#[test]
fn the_best_estimate_on_a_b200_does_not_fall_when_an_extent_doubles() {
    for signature in blackwell_signatures() {
        let planner = Planner::new(Gpu::B200, signature);
        for shape @ Shape { m, n, k, .. } in random_shapes() {
            let before = planner.fastest(shape, 0);
            for [m, n, k] in [[2 * m, n, k], [m, 2 * n, k], [m, n, 2 * k]] {
                let after = planner.fastest(Shape::new(m, n, k), 0);
                assert!(
                    after > before - HIDDEN_MICROSECONDS,
                    "{signature:?}, {shape} to {m}x{n}x{k}"
                );
            }
        }
    }
}

/// The streaming kernel is for what they cannot take.
#[test]
fn hoppers_own_kernels_take_the_random_set() {
    let fp8 = Signature::new(DataType::E4m3, DataType::Bf16);
    for signature in [BF16, fp8.with_scaling(Scaling::Rows), fp8.with_scaling(Scaling::Blockwise)] {
        let planner = Planner::new(Gpu::H200, signature);
        for shape in random_shapes() {
            let plan = planner.choose(shape);
            assert!(plan.kernel.features().uses_tma, "{shape}: {plan}");
        }
    }
}
