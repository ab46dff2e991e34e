//! A builder's options are honoured, or it says that they are not.

use cutlass_rs::config::Target;
use cutlass_rs::half::{bf16, f16};
use cutlass_rs::{Gemm, Result, Shape};

use crate::format1::folder;
use crate::log::warnings;
use crate::recorder::context;

#[test]
fn a_batch_invariant_grouped_gemm_has_one_kernel_for_every_shape() -> Result<()> {
    let builder = || Gemm::builder::<bf16>().output::<f16>();
    let products = builder().grouped().kernels(Target::Sm103a)?;
    let setups = products.iter().map(|spec| cutlass_rs_spec::SetupSpec::of(spec).to_string());
    let folder = folder(
        Target::Sm103a,
        &Vec::from_iter(products.iter().map(ToString::to_string).chain(setups)),
    );
    for (builder, is_invariant) in [(builder(), false), (builder().batch_invariant(), true)] {
        let gemm = builder.grouped().precompiled(folder.path()).build(&context(103))?;
        let [few, many] = [8, 1 << 16].map(|m| gemm.plan(Shape::new(m, 4096, 4096).batched(8)));
        assert_eq!(few?.kernel == many?.kernel, is_invariant);
    }
    Ok(())
}

#[test]
fn gating_and_a_source_warn_that_they_exclude_each_other() {
    let builder = Gemm::builder::<bf16>;
    let (_, logged) = warnings(|| builder().gated().with_source());
    let ending = "is not gated; see gated_with_source()";
    assert!(matches!(&logged[..], [line] if line.ends_with(ending)), "{logged:?}");
    let (_, logged) = warnings(|| builder().with_source().gated());
    let ending = "adds no C; see gated_with_source()";
    assert!(matches!(&logged[..], [line] if line.ends_with(ending)), "{logged:?}");
    assert_eq!(warnings(|| (builder().gated().gated(), builder().with_source())).1, [""; 0]);
}
