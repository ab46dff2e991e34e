//! Legal kernels, drawn from a wide space.

use std::iter::repeat_with;

use cutlass_rs::config::{Config, DataType, KernelSpec, Order, Scaling, Schedule, Signature};
use rand::RngExt;
use rand::rngs::SmallRng;

/// The types of A and B, and their scales.
type Inputs = (DataType, DataType, Scaling);

const INPUTS: &[Inputs] = {
    use DataType::{Bf16, E2m1, E4m3, E5m2, F16, I8, Tf32};
    &[
        (F16, F16, Scaling::Unscaled),
        (Bf16, Bf16, Scaling::Unscaled),
        (Tf32, Tf32, Scaling::Unscaled),
        (I8, I8, Scaling::Unscaled),
        (I8, I8, Scaling::Rows),
        (E4m3, E4m3, Scaling::Rows),
        (E5m2, E4m3, Scaling::Rows),
        (E4m3, E4m3, Scaling::Blockwise),
        (E5m2, E5m2, Scaling::Blockwise),
        (E4m3, E4m3, Scaling::Mx),
        (E4m3, E2m1, Scaling::Mx),
        (E2m1, E2m1, Scaling::Mx),
        (E2m1, E2m1, Scaling::Nvfp4),
    ]
};

/// The inputs are drawn first, or those with the strictest rules would hardly ever come up.
pub fn random_kernel(random: &mut SmallRng) -> KernelSpec {
    let inputs = pick(random, INPUTS);
    let mut attempts =
        repeat_with(|| KernelSpec::new(signature(random, inputs), config(random, inputs.0)));
    attempts.find_map(Result::ok).expect("the attempts do not end")
}

fn signature(random: &mut SmallRng, (a, b, scaling): Inputs) -> Signature {
    let [a_order, b_order, d_order] =
        std::array::from_fn(|_| pick(random, &[Order::RowMajor, Order::ColMajor]));
    Signature::new(a, pick(random, DataType::ALL))
        .with_b(b)
        .with_scaling(scaling)
        .with_orders(a_order, b_order, d_order)
        .with_source(random.random())
        .with_gating(random.random())
        .with_fast_accumulation(random.random_bool(0.25))
}

fn config(random: &mut SmallRng, input: DataType) -> Config {
    use Schedule::{Cooperative, Decode, OneSm, Pingpong, TwoSm, WarpSpecialized};

    let schedule = pick(random, &[WarpSpecialized, Pingpong, Cooperative, Decode, OneSm, TwoSm]);
    // An instruction takes 32 bytes along K.
    let [m, n, k] = [(64, 4), (8, 32), (256 / input.bits(), 16)]
        .map(|(step, most)| step * random.random_range(1..=most));
    let [cluster_m, cluster_n] = std::array::from_fn(|_| pick(random, &[1, 1, 2, 2, 4, 8]));
    let mut config = Config::new(schedule, m, n, k).with_cluster(cluster_m, cluster_n);
    (config.stream_k, config.swapped) = (random.random_bool(0.25), random.random_bool(0.25));
    config.direct_store = random.random_bool(0.2);
    config
}

fn pick<T: Copy>(random: &mut SmallRng, choices: &[T]) -> T {
    choices[random.random_range(0..choices.len())]
}
