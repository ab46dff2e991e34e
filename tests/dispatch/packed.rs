//! Products of int4 and of bits.

use cutlass_rs::config::Target;
use cutlass_rs::{
    AndCount, Builder, Gemm, I4, Inputs, MatMut, MatRef, Result, Shape, XorCount, precompile,
};

use crate::format1::{calls, folder};
use crate::recorder::{assert_refused, buffer, context};

const INPUT: u64 = 1 << 50;
const OUTPUT: u64 = 2 << 50;

/// Its kernels only report their arguments.
fn on_hopper<I: Inputs>(builder: Builder<Gemm<I>>) -> Result<Gemm<I>> {
    let folder = folder(Target::Sm90a, &builder.kernels(Target::Sm90a)?);
    builder.forbid_compiling().precompiled(folder.path()).build(&context(90))
}

#[test]
fn a_kernel_gets_sizes_in_elements_and_each_part_of_a_long_batch_at_its_byte() -> Result<()> {
    // No other test compiles this one, whose cached copy would win.
    let config = "sm80_multistage_64x64x512_align1".parse().unwrap();
    let (gemm, gpu) = (on_hopper(Gemm::builder::<XorCount>().runtime_config(config))?, context(90));
    let (input, mut output, count) = (buffer(&gpu, INPUT), buffer(&gpu, OUTPUT), 65535 + 2);
    let x = MatRef::row_major(&input, 3, 10)?.submatrix(1..3, 1..4)?.batched(count, 50)?.as_bits();
    let y = MatMut::row_major(&mut output, 2, 2)?.batched(count, 4)?;
    gemm.matmul(x, x.t(), y).launch(&gpu.default_stream())?;
    let part = |batch, first: u64| {
        format!("m=2 n=2 k=24 batch={batch} a.address={} a.ld=80 ", INPUT + 11 + first * 50)
    };
    let calls = calls();
    assert!(calls[0].contains(&part(65535, 0)) && calls[1].contains(&part(2, 65535)), "{calls:#?}");
    Ok(())
}

#[test]
fn rows_of_any_number_of_bytes_get_the_widest_load_that_divides_it() -> Result<()> {
    for target in [Target::Sm80, Target::Sm89, Target::Sm90a] {
        for (bytes, load) in [(48, 16), (24, 4), (6, 1), (1, 1)] {
            let plans = [
                Gemm::builder::<I4>().plan(target, Shape::new(9, 9, 2 * bytes))?,
                Gemm::builder::<AndCount>().plan(target, Shape::new(9, 9, 8 * bytes))?,
            ];
            assert_eq!(plans.map(|plan| plan.kernel.config().load_bytes), [load; 2], "{bytes}");
        }
    }
    Ok(())
}

#[test]
fn k_is_whole_bytes_and_short_enough_that_no_sum_overflows() {
    let int4 = |k| Gemm::builder::<I4>().plan(Target::Sm80, Shape::new(1, 1, k));
    assert!(int4((1 << 25) - 2).is_ok());
    assert_refused(int4(1 << 25), "A has 33554432 columns, and this kernel takes at most 33554431");
    assert_refused(
        Gemm::builder::<XorCount>().plan(Target::Sm80, Shape::new(1, 1, 12)),
        "A has 12 columns, and needs a multiple of 8",
    );
}

#[test]
fn a_fixed_configuration_names_the_operand_that_lacks_its_alignment() -> Result<()> {
    let config = "sm80_multistage_64x64x128".parse().unwrap();
    let (gemm, gpu) = (on_hopper(Gemm::builder::<I4>().runtime_config(config))?, context(90));
    let (input, mut output) = (buffer(&gpu, INPUT), buffer(&gpu, OUTPUT));
    let [x, w] = [16, 24].map(|ld| MatRef::row_major_strided(&input, 2, 16, ld).unwrap().as_i4());
    let y = MatMut::row_major(&mut output, 2, 2)?;
    assert_refused(
        gemm.matmul(x, w.t(), y).launch(&gpu.default_stream()),
        "B's leading dimension is 24 bytes, and this kernel needs a multiple of 16 bytes",
    );
    Ok(())
}

#[test]
fn blackwell_refuses_them_however_their_kernels_are_asked_for() -> Result<()> {
    let refusal = |device, input| {
        format!("{device} cannot run this product: its tensor cores have no {input}")
    };
    let int4 = Gemm::builder::<I4>().forbid_compiling();
    for capability in [100, 103, 110, 120] {
        let gpu = context(capability);
        assert_refused(int4.clone().build(&gpu), &refusal("Recorder", "i4"));
        assert_refused(Gemm::builder::<AndCount>().build(&gpu), &refusal("Recorder", "b1and"));
    }
    let as_ampere = int4.clone().restricted_to(Target::Sm80);
    assert_refused(as_ampere.build(&context(120)), &refusal("Recorder", "i4"));
    let (kernels, folder) = (int4.kernels(Target::Sm80)?, tempfile::tempdir().unwrap());
    assert_refused(precompile(&kernels, Target::Sm120, folder.path()), &refusal("sm_120", "i4"));
    Ok(())
}
