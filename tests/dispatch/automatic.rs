//! What a `Gemm` with no configuration launches.

use std::panic::{RefUnwindSafe, UnwindSafe};

use cutlass_rs::config::Arch;
use cutlass_rs::custom::CustomKernel;
use cutlass_rs::half::bf16;
use cutlass_rs::quant::{Nvfp4, Quantizer};
use cutlass_rs::{Gemm, GroupedGemm, MatMut, MatRef, Shape, Split, Traversal};

use crate::recorder::{buffer, context, journal};

/// What the driver is asked for `Y = X·Wᵀ` of each shape.
fn launches(capability: usize, shapes: impl IntoIterator<Item = Shape>) -> Vec<String> {
    let context = context(capability);
    let gemm = Gemm::builder::<bf16>().build(&context).unwrap();
    let (input, mut output) = (buffer(&context, 1 << 50), buffer(&context, 2 << 50));
    journal();
    for Shape { m, n, k, .. } in shapes {
        let [x, w] = [m, n].map(|rows| MatRef::row_major(&input, rows, k).unwrap());
        let y = MatMut::row_major(&mut output, m, n).unwrap();
        gemm.matmul(x, w.t(), y).launch(&context.default_stream()).unwrap();
    }
    journal()
}

#[test]
fn any_shape_is_one_launch_and_asks_the_driver_nothing() {
    let extents = [1, 7, 16, 129, 1000, 4096, 50257];
    let shapes = extents.map(|m| extents.map(|n| extents.map(|k| Shape::new(m, n, k))));
    let shapes = shapes.as_flattened().as_flattened();
    for capability in [80, 90, 100] {
        let mut asked = launches(capability, shapes.iter().copied());
        asked.retain(|line| !line.starts_with("map") && !line.starts_with("cuCtx"));
        assert_eq!(asked.len(), shapes.len());
        assert!(asked.iter().all(|line| line.starts_with("launch")), "{asked:#?}");
    }
}

#[test]
fn blocks_that_wait_for_one_another_are_launched_together() {
    let asked = launches(120, [Shape::new(1, 64, 1 << 17), Shape::new(1, 8192, 4096)]);
    let launched = Vec::from_iter(asked.iter().filter(|line| line.starts_with("launch")));
    assert!(
        launched[0].ends_with("cooperative") && launched[1].ends_with("dependent"),
        "{asked:#?}"
    );
}

#[test]
fn gpus_without_tma_kernels_get_the_sm80_ones() {
    for (capability, is_dependent) in [(80, false), (86, false), (89, false), (120, true)] {
        let gemm = Gemm::builder::<bf16>().build(&context(capability)).unwrap();
        let fits = |spec: cutlass_rs::config::KernelSpec| {
            spec.arch() == Arch::Sm80 && spec.resources().shared_bytes <= 99 * 1024
        };
        assert!(gemm.kernels().all(fits));
        let launch = launches(capability, [Shape::new(64, 64, 64)]).pop().unwrap();
        assert_eq!(launch.contains("dependent"), is_dependent, "{launch}");
    }
}

#[test]
fn a_plan_explains_itself_and_says_what_is_untimed() {
    for (capability, is_untimed) in [(90, false), (100, true)] {
        let gemm = Gemm::builder::<bf16>().build(&context(capability)).unwrap();
        let plan = gemm.plan(Shape::new(16, 4096, 4096)).unwrap();
        let text = plan.to_string();
        assert!(text.starts_with(&format!("{}, chosen by the cost model", plan.kernel)), "{text}");
        assert_eq!(text.contains("untimed"), is_untimed, "{text}");
    }
}

#[test]
fn a_batch_invariant_gemm_splits_k_only_when_a_call_asks() -> cutlass_rs::Result<()> {
    let context = context(90);
    let config = "sm90_decode_64x16x256".parse().unwrap();
    let gemm = Gemm::builder::<bf16>().runtime_config(config).batch_invariant().build(&context)?;
    let (input, mut output) = (buffer(&context, 1 << 50), buffer(&context, 2 << 50));
    let (x, w) = (MatRef::row_major(&input, 16, 4096)?, MatRef::row_major(&input, 512, 4096)?);
    for (traversal, splits) in
        [(Traversal::AUTO, false), (Traversal::AUTO.split(Split::Ways(4)), true)]
    {
        let y = MatMut::row_major(&mut output, 16, 512)?;
        gemm.matmul(x, w.t(), y).traversal(traversal).launch(&context.default_stream())?;
        assert_eq!(journal().iter().any(|line| line.ends_with("cluster 1,4,1")), splits);
    }
    Ok(())
}

/// A server may share these between threads, and call them inside `catch_unwind`.
#[test]
fn what_is_built_keeps_its_auto_traits() {
    fn holds<T: Send + Sync + UnwindSafe + RefUnwindSafe>() {}
    holds::<Gemm<bf16>>();
    holds::<GroupedGemm<bf16>>();
    holds::<Quantizer<bf16, Nvfp4>>();
    holds::<CustomKernel<(i32,)>>();
}
