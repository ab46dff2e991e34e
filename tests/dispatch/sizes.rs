//! Gated widths that end within a run, and experts that end within a block of scales. The kernels are
//! format 1's, so nothing is compiled, and a call that passes every other check is refused for that.

use std::fmt::Debug;
use std::sync::Arc;

use cudarc::driver::CudaContext;
use cutlass_rs::config::Target;
use cutlass_rs::float8::F8E4M3;
use cutlass_rs::half::{bf16, f16};
use cutlass_rs::quant::{Blockwise, Quantized, Quantizer};
use cutlass_rs::{Error, Gemm, GroupedGemm, MatMut, MatRef, Result};
use cutlass_rs_spec::SetupSpec;

use crate::format1::{calls, folder};
use crate::recorder::{assert_refused, buffer, context, journal, vector};

const INPUTS: u64 = 1 << 50;
const D: u64 = 2 << 50;
const WORKSPACE: u64 = 3 << 50;

#[track_caller]
fn assert_too_old(outcome: Result<impl Debug>, cause: &str) {
    assert!(
        matches!(outcome, Err(Error::KernelTooOld { feature, .. }) if feature == cause),
        "{outcome:?}"
    );
    assert_eq!(calls(), [""; 0]);
}

#[test]
fn a_gated_layer_of_any_width_selects_kernels_that_can_store_it() -> Result<()> {
    let builder = Gemm::builder::<bf16>().gated();
    let stores = |n| -> Result<Vec<bool>> {
        let kernels = builder.clone().layers([(n, 4096)]).kernels(Target::Sm90a)?;
        Ok(kernels.iter().map(|spec| spec.config().direct_store).collect())
    };
    assert!(stores(2 * 1376)?.contains(&false));
    assert!(!stores(2 * 1370)?.contains(&false));
    Ok(())
}

#[test]
fn an_old_kernel_is_not_given_a_width_that_it_would_overrun() -> Result<()> {
    let config = "sm80_multistage_64x64x32".parse().unwrap();
    let (builder, gpu) = (Gemm::builder::<f16>().gated().runtime_config(config), context(110));
    let folder = folder(Target::Sm110, &builder.kernels(Target::Sm110)?);
    let gemm = builder.precompiled(folder.path()).forbid_compiling().build(&gpu)?;
    let (inputs, mut d) = (buffer(&gpu, INPUTS), buffer(&gpu, D));
    let (x, w) = (MatRef::row_major(&inputs, 4, 64)?, MatRef::row_major(&inputs, 2752, 64)?);
    let mut launch = |width| {
        gemm.matmul(x, w.t(), MatMut::row_major(&mut d, 4, width)?).launch(&gpu.default_stream())
    };
    journal();
    assert_too_old(launch(1370), "a gated width that is not a multiple of 8");
    launch(1376)?;
    assert_eq!(calls().len(), 1);
    Ok(())
}

/// Blockwise experts of 256 elements a row.
struct Experts {
    gpu: Arc<CudaContext>,
    gemm: GroupedGemm<Blockwise>,
}

impl Experts {
    fn new() -> Result<Self> {
        let (builder, gpu) = (Gemm::builder::<Blockwise>().grouped(), context(103));
        let specs = builder.kernels(Target::Sm103a)?.into_iter();
        let names = specs.flat_map(|spec| [spec.to_string(), SetupSpec::of(&spec).to_string()]);
        let folder = folder(Target::Sm103a, &Vec::from_iter(names));
        let gemm = builder.precompiled(folder.path()).forbid_compiling().build(&gpu)?;
        Ok(Self { gpu, gemm })
    }

    fn launch(&self, weights: MatRef<'_, Blockwise>, experts: usize, n: usize) -> Result<()> {
        let (gpu, stream) = (&self.gpu, self.gpu.default_stream());
        let (tokens, mut d) = (Quantized::zeros(&stream, 8, 256)?, buffer(gpu, D));
        let (y, offsets) = (MatMut::row_major(&mut d, 8, n)?, vector(gpu, INPUTS, experts + 1));
        journal();
        let call = self.gemm.experts(tokens.view(), weights.t(), y, &offsets);
        call.launch(&mut buffer(gpu, WORKSPACE), &stream)
    }
}

fn misplaced(has: usize, needs: usize) -> String {
    format!(
        "B's blockwise scales start afresh every {has} columns, and this call needs that every {needs}. \
         Each expert needs blocks of its own, as from Checkpoint::stack or a batch, and such weights \
         suit only those experts"
    )
}

const RAGGED: &str = "experts with scales along K whose N is not a multiple of 128";

#[test]
fn a_batch_of_experts_has_block_scales_for_each() -> Result<()> {
    let experts = Experts::new()?;
    let values = buffer::<F8E4M3>(&experts.gpu, INPUTS);
    let batch = |n| MatRef::row_major(&values, n, 256)?.batched(4, n * 256);
    let [each, shared, wrong] = [24, 6, 20].map(|len| vector(&experts.gpu, INPUTS, len));
    assert_too_old(experts.launch(batch(320)?.with_block_scales(&each)?, 4, 320), RAGGED);
    experts.launch(batch(384)?.with_block_scales(&each)?, 4, 384)?;
    assert_eq!(calls().len(), 2);
    assert_refused(
        experts.launch(batch(320)?.with_block_scales(&shared)?, 4, 320),
        "B has 4 matrices, and needs 1",
    );
    assert_refused(
        batch(320)?.with_block_scales(&wrong),
        "a 320x256 matrix of this format needs 24 scales, and has 20",
    );
    Ok(())
}

#[test]
fn experts_must_start_where_their_blocks_do() -> Result<()> {
    let experts = Experts::new()?;
    let (gpu, stream) = (&experts.gpu, experts.gpu.default_stream());
    let folder = folder(Target::Sm103a, &["quantize_blocks_bf16_e4m3"]);
    let builder = Quantizer::builder::<bf16, Blockwise>().precompiled(folder.path());
    let (quantizer, input) = (builder.forbid_compiling().build(gpu)?, buffer(gpu, INPUTS));
    let batch = |count| MatRef::row_major(&input, 320, 256)?.batched(count, 1 << 20);
    let mut weights = Quantized::zeros(&stream, 2 * 384, 256)?;
    assert_refused(experts.launch(weights.view(), 4, 192), &misplaced(768, 192));
    assert_refused(
        quantizer.quantize(batch(3)?, &mut weights).launch(&stream),
        "the input has 1152 rows in whole blocks, and this kernel takes at most 768",
    );

    quantizer.quantize(batch(2)?, &mut weights).launch(&stream)?;
    let (second, heap) = (&calls()[1], 1 << 20);
    for address in [
        format!(" a.address={} ", INPUTS + (2 << 20)),
        format!(" d.address={} ", heap + 320 * 256),
        format!(" token_blocks.address={} ", heap + 768 * 256 + 384 / 8 * 4),
    ] {
        assert!(second.contains(&address), "{second} lacks{address}");
    }
    assert_too_old(experts.launch(weights.view(), 2, 320), RAGGED);
    for (count, n) in [(1, 640), (5, 128)] {
        assert_refused(experts.launch(weights.view(), count, n), &misplaced(320, n));
    }
    Ok(())
}

/// Some kernels read one gate's scale and one up's for a whole tile of 128 columns.
#[test]
fn gated_experts_cannot_share_a_block_either() -> Result<()> {
    let config = "sm80_streaming_32x16x256".parse().unwrap();
    let (builder, gpu) = (Gemm::builder::<Blockwise>().gated().runtime_config(config), context(89));
    let (gemm, stream) = (builder.grouped().build(&gpu)?, gpu.default_stream());
    let (tokens, offsets) = (Quantized::zeros(&stream, 4, 256)?, vector(&gpu, INPUTS, 3));
    let (weights, mut d) = (Quantized::zeros(&stream, 640, 256)?, buffer(&gpu, D));
    let d = MatMut::row_major(&mut d, 4, 160)?;
    journal();
    let call = gemm.experts(tokens.view(), weights.view().t(), d, &offsets);
    assert_refused(call.launch(&mut buffer(&gpu, WORKSPACE), &stream), &misplaced(640, 320));
    Ok(())
}
