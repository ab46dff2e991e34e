//! That plans leave few SMs idle, on the cards that can be planned for.

use cutlass_rs_spec::select::{self, Alignment, Candidate, Plan, Problem, Shape};
use cutlass_rs_spec::{Arch, DataType, Gpu, Scaling, Signature, catalogue};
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

fn blocks(plan: &Plan, Shape { m, n, .. }: Shape) -> usize {
    let (rows, columns) = if plan.kernel.config().swapped { (n, m) } else { (m, n) };
    rows.div_ceil(plan.partition.rows as usize)
        * columns.div_ceil(plan.partition.columns as usize)
        * plan.splits as usize
}

fn plans(gpu: Gpu, signature: Signature) -> impl Iterator<Item = (Shape, Plan)> {
    let (hardware, mut random) = (gpu.hardware(), SmallRng::seed_from_u64(1));
    let kernels = catalogue::automatic(gpu.target(), signature).unwrap();
    let candidates = Vec::from_iter(kernels.into_iter().map(|spec| Candidate::on(spec, gpu)));
    (0..1000).map(move |_| {
        let problem = Problem::new(random_shape(&mut random), Alignment::FULL);
        (problem.shape, select::choose(&candidates, &problem, &hardware).unwrap().1)
    })
}

#[test]
fn portable_plans_have_a_block_for_85_percent_of_the_sms_where_the_work_allows() {
    for &gpu in Gpu::ALL.iter().filter(|gpu| gpu.target().arch() == Arch::Sm80) {
        let sms = gpu.hardware().sm_count as usize;
        let has_work = |&(Shape { m, n, k, .. }, _): &_| 2 * (m + n) * k >= sms * LEAST_BYTES;
        let plans = Vec::from_iter(plans(gpu, BF16).filter(has_work));
        assert!(plans.len() > 300, "{gpu:?} has only {} such shapes", plans.len());
        for (shape, plan) in plans {
            assert!(100 * blocks(&plan, shape) >= 85 * sms, "{gpu:?}, {shape}: {plan}");
        }
    }
}

/// The streaming kernel is for what they cannot take.
#[test]
fn hoppers_own_kernels_take_the_random_set() {
    let fp8 = Signature::new(DataType::E4m3, DataType::Bf16);
    for signature in [BF16, fp8.with_scaling(Scaling::Rows), fp8.with_scaling(Scaling::Blockwise)] {
        for (shape, plan) in plans(Gpu::H200, signature) {
            assert!(plan.kernel.features().uses_tma, "{shape}: {plan}");
        }
    }
}
