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
mod tile;

use crate::{DataType, KernelSpec, Schedule, Violation};

type Verdict = Result<(), Violation>;

pub(crate) const fn check(spec: &KernelSpec) -> Verdict {
    attempt!(types(spec));
    attempt!(tile::rows(spec));
    attempt!(budget::tensor_memory(spec));
    attempt!(tile::columns(spec));
    attempt!(tile::depth(spec));
    attempt!(tile::operand_layout(spec));
    attempt!(tile::swizzle(spec));
    attempt!(cluster::shape(spec));
    attempt!(cluster::multicast(spec));
    attempt!(stream_k(spec));
    attempt!(budget::registers(spec));
    budget::shared_memory(spec)
}

const fn types(spec: &KernelSpec) -> Verdict {
    use DataType::{Bf16, F16, F32, Tf32};
    let signature = spec.signature();
    require!(
        matches!((signature.a, signature.b), (F16, F16) | (Bf16, Bf16) | (Tf32, Tf32)),
        Types about signature.a.name(),
        "no tensor-core instruction multiplies @ by this B; make both f16, both bf16 or both tf32",
    );
    require!(
        matches!(signature.d, F16 | Bf16 | F32),
        Types about signature.d.name(),
        "@ is not an output type; use f16, bf16 or f32",
    );
    Ok(())
}

const fn stream_k(spec: &KernelSpec) -> Verdict {
    let config = spec.config();
    require!(
        !config.stream_k || !matches!(config.schedule, Schedule::WarpSpecialized | Schedule::Pingpong),
        StreamK about config.schedule.name(),
        "the @ mainloop cannot share a tile's K range between blocks; use Cooperative",
    );
    Ok(())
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
