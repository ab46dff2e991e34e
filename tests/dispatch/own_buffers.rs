//! Quantized matrices in the caller's memory. The kernels are format 1's, which say what they were given.

use std::sync::Arc;

use cudarc::driver::{CudaContext, DevicePtr};
use cutlass_rs::config::Target;
use cutlass_rs::float8::F8E4M3;
use cutlass_rs::half::bf16;
use cutlass_rs::quant::{
    Blockwise, Checkpoint, Format, Groupwise, Mxfp4, Nvfp4, Quantized, Quantizer, Scaled,
    scale_count,
};
use cutlass_rs::{Gemm, Inputs, MatMut, MatRef, Result, as_i32};
use cutlass_rs_spec::SetupSpec;

use crate::format1::{calls, folder};
use crate::recorder::{assert_refused, buffer, context, journal, vector};

pub const VALUES: u64 = 1 << 50;
pub const SCALES: u64 = 2 << 50;
pub const ARENA: u64 = 3 << 50;
const D: u64 = 4 << 50;

/// Returns what the kernel was given.
pub fn multiply<I: Inputs>(
    gpu: &Arc<CudaContext>,
    x: MatRef<'_, I::A>,
    w: MatRef<'_, I::B>,
) -> Result<String> {
    let builder = Gemm::builder::<I>();
    let folder = folder(Target::Sm103a, &builder.kernels(Target::Sm103a)?);
    let gemm = builder.precompiled(folder.path()).forbid_compiling().build(gpu)?;
    let mut d = buffer(gpu, D);
    journal();
    gemm.matmul(x, w.t(), MatMut::row_major(&mut d, x.rows(), w.rows())?)
        .launch(&gpu.default_stream())?;
    Ok(calls().concat())
}

#[track_caller]
pub fn assert_given<const N: usize>(call: &str, fields: [(&str, u64); N]) {
    for field in fields.map(|(name, value)| format!(" {name}={value} ")) {
        assert!(call.contains(&field), "{call} lacks{field}");
    }
}

/// Quantizes 8 rows from `VALUES` into the bytes at `address`, and returns all that is enqueued.
fn quantize<F: Format>(kernels: &[&str], cols: usize, address: u64) -> Result<Vec<String>> {
    let (folder, gpu) = (folder(Target::Sm103a, kernels), context(103));
    let builder = Quantizer::builder::<bf16, F>().precompiled(folder.path());
    let (quantizer, input) = (builder.forbid_compiling().build(&gpu)?, buffer(&gpu, VALUES));
    let mut output = Quantized::new_in(buffer(&gpu, address), 10, cols)?;
    journal();
    let x = MatRef::row_major(&input, 8, cols)?;
    quantizer.quantize(x, &mut output).launch(&gpu.default_stream())?;
    assert_eq!(output.rows(), 8);
    Ok(Vec::from_iter(journal().into_iter().filter(|line| !line.starts_with("cu"))))
}

const GROUPS: &[&str] = &["quantize_groups_bf16_e4m3"];

#[test]
fn fp8_in_an_arena_takes_one_launch() -> Result<()> {
    let enqueued = quantize::<Groupwise>(GROUPS, 330, ARENA)?;
    assert_eq!(enqueued.len(), 2, "{enqueued:?}");
    // Ten rows of 352 bytes, rounded up to 256.
    assert_given(&enqueued[0], [("d.address", ARENA), ("token_blocks.address", ARENA + 3584)]);
    Ok(())
}

#[test]
fn padding_that_tensor_cores_read_is_cleared() -> Result<()> {
    let first =
        |cols| Ok::<_, cutlass_rs::Error>(quantize::<Mxfp4>(MX, cols, ARENA)?.swap_remove(0));
    const MX: &[&str] = &["quantize_mx_bf16_e2m1"];
    // The values, two tiles of scales and the tensor's scale.
    assert_eq!(first(192)?, format!("clear {ARENA} {}", 1280 + 1024 + 256));
    assert!(first(256)?.starts_with("format1"));
    Ok(())
}

#[test]
fn an_arena_is_long_enough_aligned_and_apart_from_the_input() -> Result<()> {
    let (gpu, bytes) = (context(103), Quantized::<Groupwise>::bytes(10, 330)?);
    Quantized::<Groupwise>::new_in(&mut vector(&gpu, ARENA, bytes), 10, 330)?;
    assert_refused(
        Quantized::<Groupwise>::new_in(vector(&gpu, ARENA, bytes - 1), 10, 330),
        "a quantized 10x330 matrix needs a buffer of 8192 elements, and this one has 8191",
    );
    assert_refused(
        quantize::<Groupwise>(GROUPS, 330, ARENA + 8),
        "the quantized matrix's offset from an aligned address is 8 bytes, and this kernel needs a \
         multiple of 16 bytes",
    );
    assert_refused(
        quantize::<Groupwise>(GROUPS, 330, VALUES - 4096),
        "the quantized matrix overlaps the input in memory",
    );
    assert_refused(
        Quantized::<Nvfp4>::new_in(buffer(&gpu, ARENA), 8, 48)?.as_output(8, 1.0),
        "the quantized matrix has 48 columns in lent memory, and needs a multiple of 64",
    );
    Ok(())
}

#[test]
fn group_scales_are_counted_and_aligned() -> Result<()> {
    let gpu = context(103);
    let (values, count) = (buffer::<F8E4M3>(&gpu, VALUES), scale_count::<Groupwise>(5, 384)?);
    let (x, scales) = (MatRef::row_major(&values, 5, 384)?, |at, len| vector(&gpu, at, len));
    let w = Quantized::<Blockwise>::new_in(buffer(&gpu, ARENA), 128, 384)?;
    let launch =
        |at| multiply::<Blockwise>(&gpu, x.with_group_scales(&scales(at, count))?, w.view());
    assert_given(&launch(SCALES)?, [("token_blocks.address", SCALES)]);
    assert_refused(
        launch(SCALES + 4),
        "the buffer of A's scales's offset from an aligned address is 4 bytes, and this kernel needs \
         a multiple of 16 bytes",
    );
    assert_refused(
        x.with_group_scales(&scales(SCALES, 15)),
        "a 5x384 matrix of this format needs 24 scales, and has 15",
    );
    assert_refused(
        x.batched(2, 4096)?.with_group_scales(&scales(SCALES, count)),
        "the quantized matrix has 2 matrices, and needs 1",
    );
    Ok(())
}

#[test]
fn fp4_rows_have_room_for_whole_tiles() -> Result<()> {
    let gpu = context(103);
    let (scales, one) = (vector(&gpu, SCALES, 1024), vector(&gpu, D, 1));
    // Three rows of 96 numbers, which NVFP4 pads to 128.
    let view = |len, ld, tensor_scales| {
        let values = vector::<u8>(&gpu, VALUES, len);
        MatRef::row_major_strided(&values, 3, 48, ld)?.as_nvfp4(&scales, tensor_scales).map(drop)
    };
    view(192, 64, &one)?;
    let unpadded =
        "rows of 96 numbers in this format must be padded with zeros to 128, the last one too";
    assert_refused(view(191, 64, &one), unpadded);
    assert_refused(view(4096, 48, &one), unpadded);
    assert_refused(
        view(192, 64, &vector(&gpu, D, 2)),
        "a 3x96 matrix of this format needs 1 or 3 scales, and has 2",
    );
    Ok(())
}

#[test]
fn borrowed_values_go_to_the_device_from_where_they_lie() -> Result<()> {
    let (gpu, values) = (context(103), vec![0; 3000 * 4096]);
    let whole = Checkpoint::<Scaled<i8>>::borrowed(3000, 4096, &values, vec![1.0])?;
    let mut matrix = Quantized::new_in(buffer(&gpu, ARENA), 2999, 4096)?;
    let copies = || Vec::from_iter(journal().into_iter().filter(|line| line.starts_with("copy")));
    matrix.load(&gpu.default_stream(), &whole.slice(1..3000, 0..4096)?)?;
    let direct = format!("copy {} to {ARENA} from {}", 2999 * 4096, values[4096..].as_ptr().addr());
    assert_eq!(copies().last(), Some(&direct));
    assert_refused(
        matrix.load(&gpu.default_stream(), &whole),
        "the input has 3000 rows, and this kernel takes at most 2999",
    );

    let mut shard = Quantized::new_in(buffer(&gpu, ARENA), 3000, 2048)?;
    shard.load(&gpu.default_stream(), &whole.slice(0..3000, 2048..4096)?)?;
    let staged = copies().split_off(2);
    assert_eq!(staged.len(), 2);
    assert!(staged[1].starts_with(&format!("copy {} to {}", 952 * 2048, ARENA + (4 << 20))));
    Ok(())
}

/// A graph would otherwise keep the addresses of buffers that the load has freed.
#[test]
fn a_load_waits_for_its_copies_whether_or_not_it_pads_rows() -> Result<()> {
    let gpu = context(103);
    for cols in [64, 50] {
        let checkpoint = Checkpoint::<Scaled<i8>>::new(2, cols, vec![0; 2 * cols], vec![1.0])?;
        let mut matrix = Quantized::new_in(buffer(&gpu, ARENA), 2, cols)?;
        journal();
        matrix.load(&gpu.default_stream(), &checkpoint)?;
        let lines = journal();
        let mut after_copies = lines.iter().rev().take_while(|line| !line.starts_with("copy"));
        assert!(after_copies.any(|line| line == "cuStreamSynchronize"), "{cols}: {lines:?}");
    }
    Ok(())
}

#[test]
fn unsigned_offsets_reach_the_kernel() -> Result<()> {
    let (builder, gpu) = (Gemm::builder::<Blockwise>().grouped(), context(103));
    let specs = builder.kernels(Target::Sm103a)?.into_iter();
    let names = specs.flat_map(|spec| [spec.to_string(), SetupSpec::of(&spec).to_string()]);
    let (folder, stream) = (folder(Target::Sm103a, &Vec::from_iter(names)), gpu.default_stream());
    let gemm = builder.precompiled(folder.path()).forbid_compiling().build(&gpu)?;
    let (x, w) = (Quantized::zeros(&stream, 5, 128)?, Quantized::zeros(&stream, 256, 128)?);
    let (offsets, mut d) = (stream.clone_htod(&[9u32, 0, 3, 5])?, buffer(&gpu, D));
    let y = MatMut::row_major(&mut d, 5, 128)?;
    gemm.experts(x.view(), w.view().t(), y, &as_i32(offsets.slice(1..)))
        .launch(&mut buffer(&gpu, ARENA), &stream)?;
    assert_given(
        &calls()[0],
        [("batch", 2), ("groups.offsets", offsets.device_ptr(&stream).0 + 4)],
    );
    Ok(())
}
