//! What the cost model chooses from the catalogue.

mod common;

use cutlass_rs_spec::select::{self, Alignment, Candidate, Hardware, Plan, Problem, Shape};
use cutlass_rs_spec::{Arch, DataType, Schedule, Signature, Target, catalogue};
use proptest::prelude::*;

use common::{ARCHES, every_signature, is_offered};

const H200: Hardware =
    Hardware { sm_count: 132, megahertz: 1980.0, bytes_per_microsecond: 4.8e6, l2_bytes: 5.2e7 };
const BF16: Signature = Signature::new(DataType::Bf16, DataType::Bf16);

fn candidates(arch: Arch, signature: Signature) -> Vec<Candidate> {
    let candidate = |spec| Candidate::typical(spec, Target::Sm90a);
    catalogue::automatic(arch, signature).unwrap().into_iter().map(candidate).collect()
}

fn choose(arch: Arch, signature: Signature, problem: Problem) -> Option<Plan> {
    select::choose(&candidates(arch, signature), &problem, &H200).map(|(_, plan)| plan)
}

fn packed(m: usize, n: usize, k: usize) -> Problem {
    let shape = Shape::new(m, n, k);
    Problem::new(shape, Alignment::packed(BF16, shape))
}

fn hopper(problem: Problem) -> Plan {
    choose(Arch::Sm90, BF16, problem).unwrap()
}

#[test]
fn few_tokens_stream_through_the_decode_kernel() {
    for m in [1, 16] {
        assert_eq!(hopper(packed(m, 4096, 4096)).kernel.config().schedule, Schedule::Decode);
    }
    assert_ne!(hopper(packed(4096, 4096, 4096)).kernel.config().schedule, Schedule::Decode);
}

#[test]
fn a_narrow_layer_is_split_unless_rows_must_keep_their_bits() {
    let router = packed(8, 256, 7168);
    assert!(hopper(router).splits > 1);
    assert_eq!(hopper(router.batch_invariant(BF16)).splits, 1);
}

/// The share of the SMs' time that goes to elements of D. No constant of the model enters it.
fn utilization(plan: Plan, Shape { m, n, .. }: Shape) -> f32 {
    let per_wave =
        (plan.partition.rows * plan.partition.columns * H200.sm_count / plan.splits) as f32;
    (m * n) as f32 / (plan.estimate.waves.ceil() * per_wave)
}

#[test]
fn one_more_row_than_whole_tiles_leaves_the_sms_busy() {
    let mut cliffs = 0;
    for (n, k) in [(6144, 4096), (4096, 4096), (28672, 4096), (4096, 14336)] {
        for m in (512..=4096).step_by(128) {
            let (before, next) = (hopper(packed(m, n, k)), packed(m + 1, n, k));
            let plan = hopper(next);
            assert!(utilization(plan, next.shape) > 0.8, "{}: {plan}", next.shape);

            let kernel = Candidate::typical(before.kernel, Target::Sm90a);
            let unchanged = Plan::with_partition(&kernel, before.partition, next.shape, &H200);
            cliffs += usize::from(utilization(unchanged, next.shape) <= 0.8);
        }
    }
    assert!(cliffs >= 10, "only {cliffs} of the shapes have a cliff to avoid");
}

#[test]
fn tiles_fit_the_tokens_in_steps_of_eight() {
    for m in 100..=1024 {
        let plan = hopper(packed(m, 10240, 8192));
        let tiles = m.div_ceil(plan.partition.columns as usize);
        assert!(tiles * plan.partition.columns as usize - m < 8 * tiles, "{m}: {plan}");
    }
}

#[test]
fn a_narrow_layer_with_a_long_k_is_split_at_any_m() {
    for (m, n, k) in [(256, 256, 65536), (64, 64, 262144), (200, 640, 19072)] {
        assert!(hopper(packed(m, n, k)).splits >= 4, "{}", hopper(packed(m, n, k)));
    }
}

#[test]
fn the_grid_of_a_portable_kernel_is_that_of_its_swizzle() {
    let (widest, f32) =
        (128 * 8 * select::MAX_GRID_YZ as usize, Signature::new(DataType::F32, DataType::F32));
    let aligned = |n| Problem::new(Shape::new(1, n, 1), Alignment::FULL);
    let plan = choose(Arch::Sm90, f32, aligned(widest)).unwrap();
    assert_eq!(plan.grid_y, u64::from(select::MAX_GRID_YZ));
    assert_eq!(choose(Arch::Sm90, f32, aligned(widest + 1)), None);
}

#[test]
fn loads_are_as_wide_as_the_operands_allow() {
    for (k, bytes) in [(4096, 16), (4098, 2), (4097, 2)] {
        for arch in ARCHES {
            assert_eq!(
                choose(arch, BF16, packed(100, 4096, k)).unwrap().kernel.config().load_bytes,
                bytes
            );
        }
    }
}

fn tokens_in_a_tile(arch: Arch, shape: Shape) -> Option<u32> {
    let (_, plan) =
        select::choose_grouped(&candidates(arch, BF16.with_grouping(true)), shape, &H200)?;
    assert!(plan.estimate.total.is_normal(), "{plan}");
    let config = plan.kernel.config();
    Some(if config.swapped { config.tile.n } else { config.tile.m })
}

#[test]
fn a_grouped_tile_grows_with_the_tokens_that_an_expert_gets() {
    for arch in [Arch::Sm90, Arch::Sm100] {
        let tile =
            |each: usize| tokens_in_a_tile(arch, Shape::new(each * 64, 2048, 2048).batched(64));
        assert_eq!([tile(0), tile(1), tile(4)], [Some(16); 3]);
        assert!(tile(1000) >= Some(128));
    }
}

#[test]
fn a_grouped_choice_survives_the_extremes() {
    for (extent, problems) in [(0, 0), (1, 1), (1, 1 << 16), (1 << 30, 1), (1 << 30, 1 << 16)] {
        assert!(
            tokens_in_a_tile(Arch::Sm90, Shape::new(extent, extent, extent).batched(problems))
                .is_some()
        );
    }
}

fn offered_signatures() -> impl Strategy<Value = Signature> {
    let is_anywhere = |&signature: &Signature| {
        !signature.grouped && ARCHES.iter().any(|&arch| is_offered(arch, signature))
    };
    prop::sample::select(Vec::from_iter(every_signature().filter(is_anywhere)))
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(5_000))]

    #[test]
    fn any_shape_gets_a_kernel_that_suits_it(
        signature in offered_signatures(),
        bits in [0.0..20f64, 0.0..20.0, 0.0..20.0],
        granule in 0..4usize,
    ) {
        let [m, n, k] = bits.map(|bits| (bits.exp2() as usize).next_multiple_of(1 << granule));
        let n = n.next_multiple_of(if signature.gated { 16 } else { 1 });
        let n = n.next_multiple_of(if signature.d.bits() == 4 { 32 } else { 1 });
        let k = k.next_multiple_of(8u32.div_ceil(signature.b.bits()) as usize);
        let shape = Shape::new(m, n, k);
        let problem = Problem::new(shape, Alignment::packed(signature, shape));
        for arch in ARCHES.into_iter().filter(|&arch| is_offered(arch, signature)) {
            for problem in [problem, problem.batch_invariant(signature)] {
                let plan = choose(arch, signature, problem);
                let suits = |plan: Plan| {
                    let alone = [Candidate::typical(plan.kernel, Target::Sm90a)];
                    select::admits(&alone, &problem, 0, plan.partition) && plan.stages >= 2 && plan.estimate.total.is_normal()
                };
                prop_assert!(plan.is_some_and(suits), "{arch}, {problem:?}: {plan:?}");
            }
        }
    }
}
