//! Which kernels can exist. Each rule may assume that the ones before it hold.

/// Returns a [`Violation`] unless the condition holds.
macro_rules! require {
    ($holds:expr, $rule:ident $(about $subject:expr)?, $template:expr $(, $number:expr)* $(,)?) => {
        if !$holds {
            let violation =
                $crate::Violation::new($crate::Rule::$rule, $template, &[$($number as u64),*]);
            return Err(violation$(.about($subject))?);
        }
    };
}

/// `?`, which a `const fn` cannot use.
macro_rules! attempt {
    ($verdict:expr) => {
        if let Err(violation) = $verdict {
            return Err(violation);
        }
    };
}

mod budget;
mod cluster;
mod multistage;
mod tile;

use crate::{Arch, DataType, KernelSpec, Schedule, Violation};

pub(crate) use multistage::depth as multistage_depth;

type Verdict = Result<(), Violation>;

pub(crate) const fn check(spec: &KernelSpec) -> Verdict {
    attempt!(types(spec));
    attempt!(options(spec));
    if matches!(spec.arch(), Arch::Sm80) {
        attempt!(multistage::check(spec));
        return budget::shared_memory(spec);
    }
    attempt!(tile::rows(spec));
    attempt!(budget::tensor_memory(spec));
    attempt!(tile::columns(spec));
    attempt!(tile::depth(spec));
    attempt!(decode(spec));
    attempt!(tile::operand_layout(spec));
    attempt!(tile::swizzle(spec));
    attempt!(cluster::shape(spec));
    attempt!(cluster::multicast(spec));

    attempt!(budget::registers(spec));
    budget::shared_memory(spec)
}

const fn types(spec: &KernelSpec) -> Verdict {
    use DataType::{Bf16, F16, F32, F64, Tf32};
    let signature = spec.signature();
    require!(
        signature.a as u32 == signature.b as u32,
        Types about signature.a.name(),
        "no instruction multiplies two types; make B @ like A",
    );
    require!(
        matches!(spec.arch(), Arch::Sm80) || matches!(signature.a, F16 | Bf16 | Tf32),
        Types about signature.a.name(),
        "this mainloop has no instruction for @; use an Sm80 configuration, or f16, bf16 or tf32",
    );
    require!(
        matches!((signature.a, signature.d), (F64, F64) | (F16 | Bf16 | Tf32 | F32, F16 | Bf16 | F32)),
        Types about signature.d.name(),
        "these inputs cannot be stored as @; use f64 for f64 inputs, and otherwise f16, bf16 or f32",
    );
    Ok(())
}

const fn options(spec: &KernelSpec) -> Verdict {
    let config = spec.config();
    require!(
        !config.stream_k || matches!(config.schedule, Schedule::Cooperative | Schedule::OneSm | Schedule::TwoSm),
        StreamK about config.schedule.name(),
        "the @ mainloop has no stream-K scheduler; use Cooperative",
    );
    require!(
        config.load_bytes == 16 || matches!(spec.arch(), Arch::Sm80),
        Alignment,
        "TMA loads 16 aligned bytes at a time, not #; use 16, or an Sm80 configuration",
        config.load_bytes,
    );
    require!(
        !(config.stream_k && config.direct_store),
        StreamK,
        "a direct store is not offered with stream-K; remove one of them",
    );
    Ok(())
}

const fn decode(spec: &KernelSpec) -> Verdict {
    let (config, signature) = (spec.config(), spec.signature());
    if !matches!(config.schedule, Schedule::Decode) {
        return Ok(());
    }
    require!(
        signature.is_linear(),
        OperandLayout,
        "the decode kernel takes a row-major A and D and a column-major B; use Pingpong",
    );
    let line = 128 / signature.a.bytes();
    require!(
        config.tile.k.is_multiple_of(line),
        TileK,
        "the decode kernel stages lines of # elements, which do not make #; use #",
        line,
        config.tile.k,
        config.tile.k.next_multiple_of(line),
    );
    require!(
        config.cluster.m <= 4 && config.cluster.n == 1,
        ClusterSize,
        "at most 4 decode blocks share their tokens, and the other side is for splitting K, so \
         #x# is no cluster; use 2x1",
        config.cluster.m,
        config.cluster.n,
    );
    Ok(())
}

/// Multiples of this are a tile N that every rule but the budgets allows, so advice uses them.
const fn usual_n_step(spec: &KernelSpec) -> u32 {
    8 * spec.signature().b.bytes() * spec.config().schedule.blocks_per_tile()
}

/// The multiple of `step` in `step..=limit` that is nearest to `value`.
const fn nearest_multiple(value: u32, step: u32, limit: u32) -> u32 {
    match value {
        _ if value >= limit => limit,
        _ if value <= step => step,
        _ => (value + step / 2) / step * step,
    }
}

/// Whether `value` is a multiple of `step` in `step..=limit`.
const fn is_multiple_up_to(value: u32, step: u32, limit: u32) -> bool {
    value == nearest_multiple(value, step, limit)
}
