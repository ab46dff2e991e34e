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
mod grouping;
mod multistage;
mod scales;
mod tile;
mod types;

use crate::{Arch, KernelSpec, Order, Schedule, Violation};

pub(crate) use multistage::depth as multistage_depth;

type Verdict = Result<(), Violation>;

pub(crate) const fn check(spec: &KernelSpec) -> Verdict {
    attempt!(types::check(spec));
    attempt!(grouping::check(spec));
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
    attempt!(scales::check(spec));
    attempt!(tile::stored_width(spec));
    attempt!(tile::operand_layout(spec));
    attempt!(tile::swizzle(spec));
    attempt!(cluster::shape(spec));
    attempt!(cluster::multicast(spec));

    attempt!(budget::registers(spec));
    budget::shared_memory(spec)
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
    let signature = spec.signature();
    require!(
        !config.stream_k || !(signature.gated || signature.scaling.group().is_some()),
        StreamK,
        "stream-K is not offered with gating or with scales along K; remove StreamK",
    );
    if signature.gated {
        require!(
            matches!(signature.d_order, Order::RowMajor) && !signature.source,
            Gating,
            "a gated product has a row-major D and no C; use such a D, and add C in the next product",
        );
        require!(
            !config.swapped || signature.grouped || !matches!(spec.arch(), Arch::Sm90)
                || matches!(config.schedule, Schedule::Decode),
            Gating about config.schedule.name(),
            "the @ mainloop gates only along its tile's N; remove Swapped, or use Decode",
        );
    }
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
    let line = signature.a.per_line();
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
    let bytes = spec.signature().b.bytes();
    let step = if bytes == 4 { 32 } else { 16 };
    step * spec.config().schedule.blocks_per_tile()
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
