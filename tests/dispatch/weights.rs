//! Putting narrow weights together, and the calls that take them.

use std::sync::Arc;

use cudarc::driver::CudaContext;
use cutlass_rs::config::{Config, Gpu, KernelSpec, Schedule};
use cutlass_rs::half::bf16;
use cutlass_rs::weights::{Layer, PackedWeight, Packer, Rounding, WeightFormat};
use cutlass_rs::{Error, Gemm, MatMut, MatRef, Result, Shape, Traversal, WeightOnly};
use cutlass_rs_support::checkpoints::{Numbers, RandomCheckpoint};

use crate::recorder::{assert_refused, buffer, context, journal};

const CONFIG: Config = Config::new(Schedule::Streaming, 64, 16, 256);

fn checkpoint(format: &str, shape: [usize; 2], order_seed: u64) -> RandomCheckpoint {
    RandomCheckpoint::new(format.parse().unwrap(), shape, Numbers::Any, [order_seed, 0])
}

fn pack<'a>(gpu: &Arc<CudaContext>, layer: impl Into<Layer<'a>>) -> Result<PackedWeight> {
    let packer = Packer::builder().build(gpu)?;
    journal();
    packer.pack(&gpu.default_stream(), layer)
}

#[test]
fn parts_that_do_not_fit_together_are_refused() -> Result<()> {
    let checkpoints = [
        checkpoint("int4_g32_f16", [16, 64], 0),
        checkpoint("int4_g32_f16", [24, 64], 0),
        checkpoint("int4_g32_f16", [16, 96], 0),
        checkpoint("mxfp4", [16, 64], 0),
    ];
    let [first, taller, wider, other] = checkpoints.each_ref().map(RandomCheckpoint::weights);
    let differs = |what, has, needs| {
        format!("a part's {what} is {has}, and must be {needs} like that of those before it")
    };
    assert_refused(Layer::concatenate([first, other]), &differs("format", "mxfp4", "int4_g32_f16"));
    assert_refused(Layer::concatenate([first, wider]), &differs("number of columns", "96", "64"));
    assert_refused(Layer::interleave(first, taller), &differs("number of rows", "24", "16"));
    assert_refused(Layer::stack([first, taller]), &differs("number of rows", "24", "16"));
    let (experts, gated) = (Layer::stack([first; 2])?, Layer::interleave(first, first)?);
    let partly_gated = Layer::stack([gated.clone(), first.into()]);
    assert_refused(partly_gated, &differs("order of rows", "plain", "interleaved"));
    let mixed = Layer::concatenate([first.into(), experts]);
    assert_refused(mixed, &differs("number of experts", "2", "1"));
    assert_refused(
        Layer::concatenate([gated.clone(), gated]),
        "an interleaved layer can only be stacked; concatenate the gates and the ups first",
    );
    let empty = "a weight needs at least one expert, one row and one column";
    assert_refused(Layer::stack(Vec::<Layer<'_>>::new()), empty);
    assert_refused(pack(&context(80), first.slice_rows(3..3)?), empty);
    assert_refused(Rounding::INT4.in_groups_of(48), "a group has 32, 64 or 128 columns, not 48");
    Ok(())
}

#[test]
fn only_experts_may_differ_in_their_act_order() -> Result<()> {
    let checkpoints = [1, 2].map(|seed| checkpoint("int4_g32_f16_actorder", [16, 64], seed));
    let parts = checkpoints.each_ref().map(RandomCheckpoint::weights);
    assert_eq!(pack(&context(80), Layer::stack(parts)?)?.experts(), 2);
    assert_refused(
        pack(&context(80), Layer::concatenate(parts)?),
        "the parts have different g_idx, so they cannot share a matrix; pack them apart",
    );
    Ok(())
}

#[test]
fn a_product_takes_its_own_format_and_reorders_only_where_it_must() -> Result<()> {
    let (gpu, shape) = (context(80), Shape::new(3, 16, 256));
    let (input, mut output) = (buffer::<bf16>(&gpu, 1 << 50), buffer::<bf16>(&gpu, 2 << 50));
    let mut workspace = buffer::<u8>(&gpu, 3 << 50);
    let mut launches = |built: &str, given: &str| -> Result<usize> {
        let builder = Gemm::builder::<WeightOnly<bf16>>().weight_format(built.parse().unwrap());
        let gemm = builder.runtime_config(CONFIG).build(&gpu)?;
        let reorders = built.ends_with("actorder");
        assert_eq!(gemm.workspace_bytes(shape, Traversal::AUTO)? >= 3 * 256 * 2, reorders);
        let weight = pack(&gpu, checkpoint(given, [16, 256], 1).weights())?;
        journal();
        let (x, y) = (MatRef::row_major(&input, 3, 256)?, MatMut::row_major(&mut output, 3, 16)?);
        let matmul = gemm.matmul(x, weight.view().t(), y).workspace(&mut workspace);
        matmul.launch(&gpu.default_stream())?;
        Ok(journal().iter().filter(|line| line.starts_with("launch")).count())
    };
    let (plain, reordered) = ("int4_g128_bf16", "int4_g128_bf16_actorder");
    assert_eq!(launches(plain, plain)?, 1);
    assert_eq!(launches(reordered, plain)?, 1);
    assert_eq!(launches(reordered, reordered)?, 2);
    for given in [reordered, "q4_k"] {
        assert_refused(
            launches(plain, given),
            &format!(
                "B is {given}, and this product was built for {plain}; see Builder::weight_format"
            ),
        );
    }
    Ok(())
}

#[test]
fn a_gated_product_takes_only_an_interleaved_weight() -> Result<()> {
    let (gpu, checkpoint) = (context(80), checkpoint("int4_g128_bf16", [8, 256], 0));
    let gemm = Gemm::builder::<WeightOnly<bf16>>().gated().runtime_config(CONFIG).build(&gpu)?;
    let (input, mut output) = (buffer::<bf16>(&gpu, 1 << 50), buffer::<bf16>(&gpu, 2 << 50));
    let mut launch = |layer: Layer<'_>| {
        let weight = pack(&gpu, layer)?;
        journal();
        let (x, y) = (MatRef::row_major(&input, 3, 256)?, MatMut::row_major(&mut output, 3, 8)?);
        gemm.matmul(x, weight.view().t(), y).launch(&gpu.default_stream())
    };
    let (half, both) = (checkpoint.weights(), Layer::concatenate([checkpoint.weights(); 2])?);
    assert_refused(
        launch(both.clone()),
        "a gated product needs a weight from Layer::interleave, or Layer::assume_interleaved",
    );
    launch(both.assume_interleaved())?;
    launch(Layer::interleave(half, half)?)
}

#[test]
fn a_clustered_kernel_is_refused_by_a_gpu_that_cannot_hold_it() {
    let config = "sm80_streaming_32x8x1024_s3_clustered".parse().unwrap();
    let builder = Gemm::builder::<WeightOnly<bf16>>().weight_format("q4_k".parse().unwrap());
    let refusal = |gpu| builder.clone().runtime_config(config).build(&context(gpu)).unwrap_err();
    assert!(refusal(89).to_string().contains("it has no clusters"));
    assert!(matches!(refusal(120), Error::SharedMemoryTooLarge { limit: 101_376, .. }));
}

#[test]
fn every_gpu_has_a_plan_for_every_format() -> Result<()> {
    for packing in cutlass_rs_spec::packing::Packing::all() {
        let format = WeightFormat::new(packing, false);
        assert_eq!(format!(" {format} ").to_uppercase().parse(), Ok(format));
        let builder = Gemm::builder::<WeightOnly<bf16>>().weight_format(format);
        for (&gpu, m) in Gpu::ALL.iter().zip([1, 24, 300, 5000].into_iter().cycle()) {
            let kernel = builder.plan_on(gpu, Shape::new(m, 1001, 7392))?.kernel;
            assert_eq!(kernel.signature().packing, Some(packing));
            let fits =
                |spec: &KernelSpec| spec.resources().shared_bytes <= gpu.shared_bytes_per_block();
            assert!(builder.kernels(gpu.target())?.iter().all(fits), "{format} on {gpu:?}");
        }
    }
    assert!("int4_g48_f16".parse::<WeightFormat>().is_err());
    Ok(())
}
