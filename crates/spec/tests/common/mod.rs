//! Which products each architecture is meant to have, stated apart from the rules.

use cutlass_rs_spec::DataType::{
    B1And, B1Xor, Bf16, E2m1, E4m3, E5m2, F16, F32, F64, I4, I8, I32, Tf32,
};
use cutlass_rs_spec::Order::{ColMajor, RowMajor};
use cutlass_rs_spec::{Arch, DataType, Scaling, Signature};

pub const ARCHES: [Arch; 4] = [Arch::Sm80, Arch::Sm90, Arch::Sm100, Arch::Sm120];

/// Most are nonsense.
pub fn every_signature() -> impl Iterator<Item = Signature> {
    let types = || DataType::ALL.iter().copied();
    let typed = types().flat_map(move |a| {
        types().flat_map(move |b| types().map(move |d| Signature::new(a, d).with_b(b)))
    });
    let scaled = typed.flat_map(|signature| {
        Scaling::ALL.iter().map(move |&scaling| signature.with_scaling(scaling))
    });
    scaled.flat_map(|signature| {
        (0..128).map(move |choices| {
            let has = |bit: u32| choices >> bit & 1 == 1;
            let order = |bit| if has(bit) { ColMajor } else { RowMajor };
            signature
                .with_orders(order(0), order(1), order(2))
                .with_source(has(3))
                .with_gating(has(4))
                .with_fast_accumulation(has(5))
                .with_grouping(has(6))
        })
    })
}

pub fn is_offered(arch: Arch, signature: Signature) -> bool {
    let Signature { a, b, d, scaling, source, gated, fast_accumulation, .. } = signature;
    let is_fp8 = |data_type| matches!(data_type, E4m3 | E5m2);
    let is_blackwell = matches!(arch, Arch::Sm100 | Arch::Sm120);
    let has_inputs = match (a, scaling) {
        (F16 | Bf16 | Tf32 | F32 | F64, Scaling::Unscaled) => true,
        (I8, Scaling::Unscaled | Scaling::Rows)
        | (E4m3 | E5m2, Scaling::Rows | Scaling::Blockwise) => true,
        (E4m3 | E5m2 | E2m1, Scaling::Mx) | (E2m1, Scaling::Nvfp4) => is_blackwell,
        (I4 | B1And | B1Xor, Scaling::Unscaled) => arch != Arch::Sm100,
        _ => false,
    };
    let has_output = match (a, scaling) {
        (F64, _) => d == F64,
        (I8 | I4 | B1And | B1Xor, Scaling::Unscaled) => d == I32 && !source && !gated,
        (_, Scaling::Nvfp4 | Scaling::Mx) if d == E2m1 => !source && signature.d_order == RowMajor,
        _ => matches!(d, F16 | Bf16 | F32) || (is_fp8(d) && !source),
    };
    let input_orders = (signature.a_order, signature.b_order);
    // Hopper's kernels multiply these as their transpose, and then cannot gate.
    let must_swap = a == Tf32 && input_orders == (RowMajor, RowMajor);
    let is_portable = matches!(a, F32 | F64 | I4 | B1And | B1Xor)
        || (gated && must_swap)
        || (signature.grouped && a == I8);
    let is_hopper_kernel = arch == Arch::Sm90 && !is_portable;
    let has_grouped = matches!(a, F16 | Bf16 | I8 | E4m3 | E5m2 | E2m1);
    has_inputs
        && (!signature.grouped || has_grouped)
        && has_output
        && (a == b || (is_fp8(a) && (is_fp8(b) || (b, scaling) == (E2m1, Scaling::Mx))))
        && (a.bits() > 8 || input_orders == (RowMajor, ColMajor))
        && (!gated || signature.d_order == RowMajor)
        // Other kernels ignore the request.
        && (!fast_accumulation || !is_hopper_kernel || (is_fp8(a) && scaling == Scaling::Rows))
}
