//! The catalogue, and what the cost model chooses from it.

use std::convert::Infallible;

use cutlass_rs_spec::select::{self, Alignment, Candidate, Hardware, Plan, Problem, Shape};
use cutlass_rs_spec::{Arch, DataType, Order, Schedule, Signature, catalogue};
use proptest::prelude::*;

const H200: Hardware =
    Hardware { sm_count: 132, megahertz: 1980.0, bytes_per_microsecond: 4.8e6, l2_bytes: 5.2e7 };
/// How many clusters of each size an H200 runs at once.
const CLUSTERS: [u32; 8] = [132, 66, 39, 30, 22, 17, 15, 15];
const BF16: Signature = Signature::new(DataType::Bf16, DataType::Bf16);
const ARCHES: [Arch; 3] = [Arch::Sm80, Arch::Sm90, Arch::Sm100];

fn choose(arch: Arch, problem: Problem) -> Option<Plan> {
    let candidate = |spec: cutlass_rs_spec::KernelSpec| {
        let size = |splits| (spec.config().cluster.blocks() * splits) as usize;
        Candidate::new(spec, |splits| Ok::<_, Infallible>(CLUSTERS[size(splits) - 1])).unwrap()
    };
    let candidates: Vec<_> =
        catalogue::automatic(arch, BF16).unwrap().into_iter().map(candidate).collect();
    select::choose(&candidates, &problem, &H200).map(|(_, plan)| plan)
}

fn packed(m: usize, n: usize, k: usize) -> Problem {
    let shape = Shape::new(m, n, k);
    Problem::new(shape, Alignment::packed(BF16, shape))
}

fn hopper(problem: Problem) -> Plan {
    choose(Arch::Sm90, problem).unwrap()
}

#[test]
fn every_signature_has_a_legal_catalogue() {
    use DataType::{Bf16, F16, F32, F64, Tf32};
    let narrow =
        [F16, Bf16, Tf32].into_iter().flat_map(|input| [F16, Bf16, F32].map(|d| (input, d)));
    for (input, output) in narrow.chain([(F32, F32), (F64, F64)]) {
        for choices in 0..16 {
            let order =
                |bit: u32| if choices >> bit & 1 == 0 { Order::RowMajor } else { Order::ColMajor };
            let signature = Signature::new(input, output)
                .with_orders(order(0), order(1), order(2))
                .with_source(choices >= 8);
            for arch in ARCHES {
                if let Err(violation) = catalogue::automatic(arch, signature) {
                    panic!("{arch}, {signature:?}: {violation}");
                }
            }
        }
    }
}

#[test]
fn few_tokens_stream_through_the_decode_kernel() {
    for m in [1, 16, 64] {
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

#[test]
fn one_more_row_does_not_cost_another_wave() {
    let time = |m| hopper(packed(m, 6144, 4096)).estimate.total;
    assert!(time(2049) < 1.1 * time(2048), "{} against {}", time(2049), time(2048));
}

#[test]
fn a_larger_tile_is_not_worth_a_ragged_last_wave() {
    for k in [4096, 14336] {
        let plan = hopper(packed(4096, 4096, k));
        assert!(plan.estimate.waves / plan.estimate.waves.ceil() > 0.95, "{plan}");
    }
}

#[test]
fn loads_are_as_wide_as_the_operands_allow() {
    for (k, bytes) in [(4096, 16), (4098, 4), (4097, 2)] {
        for arch in ARCHES {
            assert_eq!(
                choose(arch, packed(100, 4096, k)).unwrap().kernel.config().load_bytes,
                bytes
            );
        }
    }
}

proptest! {
    #[test]
    fn any_shape_gets_a_kernel_that_suits_it(bits in [0.0..20f64, 0.0..20.0, 0.0..20.0], granule in 0..4usize) {
        let [m, n, k] = bits.map(|bits| (bits.exp2() as usize).next_multiple_of(1 << granule));
        for arch in ARCHES {
            let plan = choose(arch, packed(m, n, k)).unwrap();
            prop_assert!(packed(m, n, k).suits(&plan.kernel) && plan.estimate.total.is_normal(), "{plan}");
        }
    }
}
