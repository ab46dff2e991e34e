//! `plan` and `workspace_bytes` against what `launch` does.

use cutlass_rs::config::{Arch, Gpu, Target};
use cutlass_rs::half::{bf16, f16};
use cutlass_rs::{Builder, Error, Gemm, MatMut, MatRef, Result, Shape, Traversal};

use crate::format1::folder;
use crate::recorder::{assert_refused, buffer, context};

/// A kernel that compiles in seconds.
pub fn portable() -> Builder<Gemm<f16>> {
    Gemm::builder::<f16>().runtime_config("sm80_multistage_64x64x32".parse().unwrap())
}

#[test]
fn a_shape_has_a_plan_exactly_if_it_launches() -> Result<()> {
    let gpu = context(80);
    let (gemm, input, mut output) =
        (portable().build(&gpu)?, buffer(&gpu, 1 << 50), buffer(&gpu, 2 << 50));
    // The widest N that the swizzled grid holds.
    let widest = 65535 * 8 * 64;
    let (mut launched, mut refused) = (0, 0);
    for m in [0, 1, 9, 1 << 31] {
        for n in [0, 1, 8, widest, widest + 1] {
            for k in [0, 1, 7, 8, 1 << 31] {
                let (Ok(x), Ok(w), Ok(y)) = (
                    MatRef::row_major(&input, m, k),
                    MatRef::row_major(&input, n, k),
                    MatMut::row_major(&mut output, m, n),
                ) else {
                    continue;
                };
                let shape = Shape::new(m, n, k);
                let launches = gemm.matmul(x, w.t(), y).launch(&gpu.default_stream()).is_ok();
                assert_eq!(gemm.plan(shape).is_ok(), launches, "{shape}");
                assert_eq!(portable().plan(Target::Sm80, shape).is_ok(), launches, "{shape}");
                let bytes = gemm.workspace_bytes(shape, Traversal::AUTO);
                assert_eq!(bytes.is_ok(), launches, "{shape}");
                *(if launches { &mut launched } else { &mut refused }) += 1;
            }
        }
    }
    assert!(launched > 20 && refused > 20, "{launched} and {refused}");
    Ok(())
}

#[test]
fn an_automatic_plan_is_refused_if_no_kernel_takes_the_shape() {
    assert_refused(
        Gemm::builder::<f32>().plan(Target::Sm90a, Shape::new(1, 67_107_848, 1)),
        "D has 131071 blocks along the grid's y, and this kernel takes at most 65535",
    );
}

#[test]
fn an_odd_k_has_a_plan_only_with_no_stride_and_a_workspace_since_it_can_be_padded() -> Result<()> {
    let (builder, gpu) = (
        Gemm::builder::<i8>().runtime_config("sm90_pingpong_128x128x128_direct".parse().unwrap()),
        context(90),
    );
    let folder = folder(Target::Sm90a, &builder.kernels(Target::Sm90a)?);
    let gemm = builder.precompiled(folder.path()).build(&gpu)?;
    let (input, mut output) = (buffer(&gpu, 1 << 50), buffer(&gpu, 2 << 50));
    for (rows, is_aligned) in [(1, true), (2, false)] {
        let mut launches = |ld| {
            let x = MatRef::row_major_strided(&input, rows, 7, ld).unwrap();
            let y = MatMut::row_major(&mut output, rows, rows).unwrap();
            gemm.matmul(x, x.t(), y).launch(&gpu.default_stream()).is_ok()
        };
        let shape = Shape::new(rows, rows, 7);
        assert_eq!([gemm.plan(shape).is_ok(), launches(7)], [is_aligned; 2]);
        assert!(gemm.workspace_bytes(shape, Traversal::AUTO).is_ok() && launches(16));
    }
    Ok(())
}

#[test]
fn a_named_gpu_is_planned_with_its_own_figures() -> Result<()> {
    let waves =
        |gpu| Ok::<_, Error>(portable().plan_on(gpu, Shape::new(64, 58 * 64, 64))?.estimate.waves);
    assert_eq!([waves(Gpu::L4)?, waves(Gpu::L40s)?], [1.0, 58.0 / 142.0]);
    for &gpu in Gpu::ALL {
        let plan = Gemm::builder::<bf16>().plan_on(gpu, Shape::new(512, 4096, 4096))?;
        // sm120's own instructions are only for block scales.
        let own = Some(gpu.target().arch()).filter(|&arch| arch != Arch::Sm120);
        assert_eq!(plan.kernel.arch(), own.unwrap_or(Arch::Sm80), "{gpu:?}");
    }
    for &target in Target::ALL {
        assert!(Gpu::typical(target).target().served_by().any(|code| code == target), "{target}");
    }
    Ok(())
}
