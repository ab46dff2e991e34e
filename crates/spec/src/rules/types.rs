//! The types and the scales against the instructions.

use super::Verdict;
use crate::DataType::{B1And, B1Xor, Bf16, E2m1, E4m3, E5m2, F16, F32, F64, I4, I8, I32, Tf32};
use crate::{KernelSpec, Order, Scaling};

/// All the rules on types, for a mainloop that feeds tensor cores by TMA.
pub(crate) const fn for_tma_mainloop(spec: &KernelSpec) -> Verdict {
    let input = spec.signature().a;
    attempt!(inputs(spec));
    require!(
        !matches!(input, F32 | F64 | I4 | B1And | B1Xor),
        Types about input.name(),
        "this mainloop has no instruction for @; use an Sm80 configuration, or f16, bf16 or tf32",
    );
    output(spec)
}

pub(crate) const fn inputs(spec: &KernelSpec) -> Verdict {
    let signature = spec.signature();
    let (a, b, scaling) = (signature.a, signature.b, signature.scaling);
    require!(
        a as u32 == b as u32 || (a.is_fp8() && (b.is_fp8() || matches!((b, scaling), (E2m1, Scaling::Mx)))),
        Types about a.name(),
        "only FP8 multiplies the other FP8, and MXFP8 multiplies MXFP4; make B @ like A",
    );
    let is_narrow = signature.packing.is_some();
    require!(
        !is_narrow || spec.family().takes_narrow_weights(),
        Types about spec.config().schedule.name(),
        "the @ mainloop cannot expand narrow weights; use no configuration, or a streaming one",
    );
    require!(
        !is_narrow
            || (matches!((a, scaling), (F16 | Bf16, Scaling::Rows)) && signature.is_linear()),
        OperandLayout,
        "narrow weights take f16 or bf16 activations, as a linear layer lays them out; use a \
         row-major A and D, and a column-major B",
    );
    require!(
        is_narrow || matches!(
            (a, scaling),
            (F16 | Bf16 | Tf32 | F32 | F64 | I8 | I4 | B1And | B1Xor, Scaling::Unscaled)
                | (E4m3 | E5m2 | I8, Scaling::Rows)
                | (E4m3 | E5m2, Scaling::Blockwise | Scaling::Mx)
                | (E2m1, Scaling::Nvfp4 | Scaling::Mx)
        ),
        Types about a.name(),
        "@ inputs do not come with this scaling; use a type that implements Inputs",
    );
    require!(
        !signature.fast_accumulation || (a.is_fp8() && matches!(scaling, Scaling::Rows)),
        Types,
        "only FP8 with row scales has a fast accumulation; remove it",
    );
    require!(
        a.bits() > 8 || signature.is_k_major(),
        OperandLayout about a.name(),
        "@ operands are read only along K; use a row-major A and a column-major B",
    );
    require!(
        !scaling.is_micro() || spec.arch().abilities().has_block_scaled_mma,
        Types about scaling.name(),
        "only Blackwell's tensor cores apply @ scales; use Sm100 or Sm120, or FP8 with blockwise scales",
    );
    Ok(())
}

pub(crate) const fn output(spec: &KernelSpec) -> Verdict {
    let signature = spec.signature();
    let d = signature.d;
    require!(
        match (signature.a, signature.scaling) {
            (F64, _) => matches!(d, F64),
            (I8 | I4 | B1And | B1Xor, Scaling::Unscaled) => matches!(d, I32),
            (_, Scaling::Nvfp4 | Scaling::Mx) => matches!(d, F16 | Bf16 | F32 | E4m3 | E5m2 | E2m1),
            _ => matches!(d, F16 | Bf16 | F32 | E4m3 | E5m2),
        },
        Types about d.name(),
        "these inputs cannot be stored as @; use f64 for f64, i32 for unscaled integers, and otherwise \
         f16, bf16, f32 or FP8, or NVFP4 if the inputs are NVFP4 or MX",
    );
    require!(
        !signature.stores_nvfp4() || matches!(signature.d_order, Order::RowMajor),
        OperandLayout,
        "NVFP4's scales lie along its rows; use a row-major D",
    );
    require!(
        !signature.source || !(d.is_fp8() || matches!(d, I32 | E2m1)),
        Types about d.name(),
        "a C of @ is not offered; use an output of f16, bf16 or f32",
    );
    require!(
        !signature.gated || !matches!(d, I32),
        Types,
        "integer sums have no activation to gate with; use scaled i8",
    );
    Ok(())
}
