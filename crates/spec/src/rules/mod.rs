//! The rules that several families share. Each may assume that the ones before it hold.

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

pub(crate) mod cluster;
pub(crate) mod options;
pub(crate) mod pipeline;
pub(crate) mod tile;
pub(crate) mod types;

use crate::{KernelSpec, Violation};

pub(crate) type Verdict = Result<(), Violation>;

/// Multiples of this are a tile N that every rule but the budgets allows, so advice uses them.
pub(crate) const fn usual_n_step(spec: &KernelSpec) -> u32 {
    let bytes = spec.signature().b.bytes();
    let step = if bytes == 4 { 32 } else { 16 };
    step * spec.config().schedule.blocks_per_tile()
}

/// The multiple of `step` in `step..=limit` that is nearest to `value`.
pub(crate) const fn nearest_multiple(value: u32, step: u32, limit: u32) -> u32 {
    match value {
        _ if value >= limit => limit,
        _ if value <= step => step,
        _ => (value + step / 2) / step * step,
    }
}

/// Whether `value` is a multiple of `step` in `step..=limit`.
pub(crate) const fn is_multiple_up_to(value: u32, step: u32, limit: u32) -> bool {
    value == nearest_multiple(value, step, limit)
}
