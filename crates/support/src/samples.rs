//! Kernels that lie just inside the rules' limits, and between them use every feature.
//! The compiler is compared with the rules on them, and the GPU tests run them.

use cutlass_rs::config::{Config, DataType, KernelSpec, Order, Scaling, Signature};
use cutlass_rs::weights::WeightFormat;

/// Each line is a configuration, the input and output types, the orders of A, B and D, and the
/// words that end the kernel's name. Two input types are joined by `*`.
const ACCEPTED: &str = "
    sm90_pingpong_128x128x64_c2x1                    bf16 bf16 rcr source
    sm90_cooperative_128x128x64_c1x1_streamk         bf16 bf16 rcr source
    sm90_cooperative_256x64x64_c2x2_s2_streamk       f16  f32  crc
    sm90_warpspecialized_64x64x64_c1x1               f16  f16  rrr source
    sm90_warpspecialized_128x128x32_c2x2_s3          bf16 f32  ccc source
    sm90_pingpong_64x8x256_c1x1_swapped              bf16 bf16 rcr
    sm90_pingpong_64x32x128_c1x2_swapped             f16  f32  rcr source
    sm90_pingpong_128x192x64_c2x1                    bf16 f16  ccr
    sm90_pingpong_192x128x16_c1x4_s2                 f16  bf16 rrc
    sm90_pingpong_64x8x64_c8x1                       f16  f16  rcr
    sm90_cooperative_128x256x64_c4x4                 bf16 bf16 crr source
    sm90_cooperative_128x96x48_c1x8                  f16  f16  rcc source
    sm90_cooperative_256x208x64_c1x2                 bf16 bf16 rcr
    sm90_warpspecialized_128x216x64_c1x1             bf16 bf16 rrr
    sm90_pingpong_64x24x256_c1x1                     f16  f16  crr source
    sm90_pingpong_64x16x512_c1x1                     bf16 f32  rcr
    sm90_cooperative_128x128x32_c2x1                 tf32 f32  rcr source
    sm90_pingpong_64x64x8_c1x1                       tf32 bf16 rcc
    sm90_cooperative_128x128x32_c1x2                 tf32 f32  rrr source
    sm90_pingpong_128x160x32_c2x1                    tf32 f32  ccr
    sm90_cooperative_128x64x32_c2x1_streamk          tf32 f32  crc source
    sm90_pingpong_64x96x32_c1x1_s2                   tf32 f16  crr
    sm90_warpspecialized_64x64x64_c1x1_s2            tf32 f32  rrc
    sm90_warpspecialized_64x32x32_c1x1               tf32 f32  crr
    sm90_cooperative_128x64x64_c1x2_direct           f16  f32  crc source
    sm90_warpspecialized_64x64x64_c1x1_direct        bf16 bf16 rcr
    sm90_decode_64x8x64_c1x1_s2                      bf16 bf16 rcr source
    sm90_decode_192x32x128_c4x1                      f16  f32  rcr source
    sm90_decode_256x128x32_c2x1_s2                   tf32 f16  rcr

    sm90_elastic_256x160x64_c1x1                     bf16 bf16 rcr source gated
    sm90_streaming_128x64x128_c1x1                   bf16 bf16 rcr w_int4_g128_f16_zeros source gated
    sm90_decode_64x16x256_c1x1                       bf16 bf16 rcr source gated
    sm90_pingpong_64x128x64_c2x1                     bf16 bf16 rcr source gated
    sm90_pingpong_64x16x256_c1x1_swapped             bf16 bf16 rcr source gated grouped
    sm80_streaming_64x32x128_c1x1                    bf16 bf16 rcr source gated
    sm100_1sm_64x48x64_c1x1                          bf16 bf16 rcr source gated
    sm100_1sm_128x64x128_c1x1_swapped                e4m3*e2m1 bf16 rcr mx source gated grouped

    sm80_multistage_128x128x32_c1x1                  bf16 bf16 rcr source
    sm80_multistage_64x64x32_c1x1_s3_align8          f16  f32  crc source
    sm80_multistage_64x64x32_c1x1_align2             f16  bf16 rrr source
    sm80_multistage_128x128x32_c1x1_s6_align4        bf16 f32  ccr
    sm80_multistage_128x256x32_c1x1                  bf16 bf16 rcr gated
    sm80_multistage_256x128x32_c1x1                  f16  f32  crc source
    sm80_multistage_128x128x64_c1x1                  bf16 bf16 rrr
    sm80_multistage_128x64x64_c1x1_s3                bf16 bf16 rcr source
    sm80_multistage_64x128x64_c1x1                   bf16 f16  crr
    sm80_multistage_64x64x64_c1x1                    f16  f16  rcr
    sm80_multistage_128x128x16_c1x1                  tf32 f32  crr source
    sm80_multistage_64x64x16_c1x1_align4             tf32 f16  rcc
    sm80_multistage_128x128x8_c1x1                   f32  f32  rcr source
    sm80_multistage_64x64x8_c1x1                     f32  bf16 crc
    sm80_multistage_64x64x16_c1x1                    f64  f64  rcr source
    sm80_multistage_64x64x16_c1x1_s3                 f64  f64  crc
    sm80_multistage_128x128x128_c1x1                 i4   i32  rcr
    sm80_multistage_64x64x128_c1x1_align1            i4   i32  rcc
    sm80_multistage_64x64x512_c1x1_s3_align4         b1and i32 rcr
    sm80_multistage_128x128x512_c1x1                 b1xor i32 rcr

    sm80_streaming_16x16x256_c1x1_s2                 f16  f32  crc source
    sm80_streaming_32x16x256_c1x1_s3_align2          bf16 bf16 rrr source
    sm80_streaming_32x16x128_c1x1_align2             f16  f16  ccr source
    sm80_streaming_64x32x128_c1x1                    bf16 e4m3 rcr gated
    sm80_streaming_64x64x128_c1x1                    f16  f32  rrr gated
    sm80_streaming_128x128x32_c1x1_s2                bf16 bf16 crr source
    sm80_streaming_128x128x64_c1x1_align2            f16  f16  rcc source
    sm80_streaming_32x16x512_c1x1_align1             e4m3 bf16 rcr blockwise gated
    sm80_streaming_32x64x256_c1x1                    e5m2 f32  rcr blockwise source
    sm80_streaming_128x128x128_c1x1                  e4m3*e5m2 e4m3 rcr scaled
    sm80_streaming_64x64x128_c1x1                    e5m2 f16  rcc scaled source
    sm80_streaming_128x64x128_c1x1                   e5m2*e4m3 f32 rcr scaled fast source
    sm80_streaming_64x32x256_c1x1_align1             i8   i32  rcr
    sm90_streaming_128x256x64_c1x1_align2            bf16 bf16 crr source
    sm90_streaming_64x64x64_c1x1_s3_align2           f16  f32  crc source
    sm90_streaming_128x128x128_c1x1_align1           e4m3 e4m3 rcr blockwise gated
    sm90_streaming_128x64x128_c1x1_align1            i8   f16  rcr scaled source
    sm90_elastic_256x192x64_c1x1                     bf16 bf16 rrr source
    sm100_elastic_256x256x64_c1x1                    bf16 bf16 rrr source

    sm100_2sm_256x128x64_c2x1                        bf16 bf16 rcr source
    sm100_1sm_128x64x64_c1x1_streamk                 bf16 bf16 rcr source
    sm100_2sm_128x64x64_c2x2_s2_streamk              f16  f16  crc
    sm100_1sm_64x64x64_c4x1_s4_streamk               f16  f16  rcr
    sm100_1sm_128x128x64_c2x2                        bf16 bf16 rcr
    sm100_2sm_256x128x64_c2x2                        bf16 bf16 rcr
    sm100_2sm_256x128x64_c2x1                        bf16 bf16 rcr
    sm100_1sm_64x128x64_c1x4                         f16  f32  rrr source
    sm100_1sm_128x256x64_c1x1_s2                     f16  bf16 ccc source
    sm100_1sm_64x256x32_c2x1                         bf16 f16  crr
    sm100_1sm_64x8x64_c2x2                           f16  f32  rcr
    sm100_1sm_128x8x64_c2x2                          f16  f16  rcc
    sm100_1sm_128x24x16_c1x1                         bf16 bf16 crr source
    sm100_1sm_128x128x64_c2x8                        f16  f32  rcr
    sm100_2sm_128x128x64_c16x1                       f16  f32  rcr
    sm100_2sm_128x16x64_c2x2                         f16  f32  rcr
    sm100_2sm_128x32x128_c4x1_swapped                bf16 bf16 rcr source
    sm100_2sm_256x160x64_c2x1                        bf16 bf16 rrr
    sm100_2sm_128x224x64_c2x1                        f16  f16  ccr source
    sm100_2sm_256x256x64_c4x2                        bf16 f32  crr source
    sm100_1sm_64x64x64_c1x1_direct                   f16  f32  rcc source
    sm100_2sm_128x48x64_c2x1_direct                  bf16 bf16 rrr source
    sm100_1sm_128x128x32_c1x2                        tf32 f32  rcr source
    sm100_2sm_128x128x32_c2x1                        tf32 bf16 rcc
    sm100_1sm_64x32x8_c1x1                           tf32 f16  rcr
    sm100_1sm_128x32x32_c1x1                         tf32 f32  rrr
    sm100_2sm_256x64x32_c2x1                         tf32 f32  crc

    sm90_pingpong_128x128x128_c2x1                   e4m3 bf16 rcr scaled fast
    sm90_pingpong_64x24x64_c1x1_swapped              e5m2*e4m3 f32 rcr scaled fast source
    sm90_cooperative_256x128x128_c1x2                e4m3 bf16 rcr scaled
    sm90_cooperative_128x64x256_c1x1_streamk         e5m2 f16  rcc scaled source
    sm90_warpspecialized_64x64x128_c1x1              e4m3*e5m2 e4m3 rcr scaled
    sm90_cooperative_128x192x128_c1x2                e4m3 bf16 rcr blockwise
    sm90_pingpong_64x32x256_c1x1_swapped             e5m2 f32  rcr blockwise source
    sm90_cooperative_256x96x128_c2x1                 e4m3 e4m3 rcr blockwise gated
    sm90_pingpong_128x128x128_c2x1                   i8   i32  rcr
    sm90_cooperative_128x48x128_c1x1_direct          i8   f16  rcr scaled source
    sm90_pingpong_128x128x64_c2x1                    bf16 bf16 rcr gated
    sm90_cooperative_128x48x64_c1x2_direct           f16  e5m2 rrr gated
    sm90_decode_64x16x512_c1x1                       e4m3 bf16 rcr blockwise
    sm90_decode_128x32x128_c2x1                      e4m3 e4m3 rcr blockwise gated
    sm90_decode_256x32x256_c1x1                      e5m2*e4m3 f16 rcr scaled source
    sm90_decode_64x16x256_c1x1                       bf16 bf16 rcr gated
    sm90_decode_192x24x128_c1x1                      i8   i32  rcr
    sm90_elastic_256x192x64_c1x1                     bf16 e4m3 rcr gated
    sm90_elastic_256x128x128_c1x1                    e4m3*e5m2 e4m3 rcr scaled
    sm90_elastic_256x96x128_c1x1                     e4m3 bf16 rcr blockwise gated
    sm90_elastic_256x192x64_c1x1                     bf16 f32  rcr gated
    sm90_pingpong_128x128x64_c1x1                    bf16 f32  rcr gated
    sm90_elastic_256x96x128_c1x1                     e5m2 f32  rcr blockwise source
    sm90_elastic_256x192x128_c1x1                    i8   i32  rcr
    sm90_elastic_256x192x128_c1x1                    i8   f16  rcr scaled source
    sm80_multistage_64x64x32_c1x1_align4             bf16 e4m3 rcr gated
    sm80_multistage_64x64x16_c1x1                    f64  f64  rcr gated

    sm100_2sm_256x128x128_c2x1                       e4m3 bf16 rcr scaled source
    sm100_1sm_64x32x64_c1x2                          e4m3*e5m2 e4m3 rcr scaled
    sm100_1sm_128x64x128_c1x1_streamk                i8   i32  rcr
    sm100_2sm_128x64x128_c2x1_swapped                i8   f16  rcr scaled
    sm100_1sm_64x128x128_c1x1                        e4m3 f16  rcr blockwise source
    sm100_2sm_256x128x128_c2x1                       e5m2 bf16 rcr blockwise gated
    sm100_1sm_128x16x128_c1x1_swapped                e4m3 bf16 rcr blockwise gated
    sm100_1sm_128x192x256_c2x2                       e2m1 bf16 rcr nvfp4 source
    sm100_2sm_256x256x256_c2x1                       e2m1 e4m3 rcr nvfp4 gated
    sm100_1sm_128x64x128_c1x1_swapped                e5m2 f16  rcr mx
    sm100_2sm_256x128x128_c2x1_direct                e4m3 bf16 rcr mx
    sm100_1sm_128x128x256_c1x1                       e2m1 bf16 rcr mx
    sm100_2sm_256x128x256_c2x2                       e2m1 f32  rcr mx
    sm100_2sm_256x128x128_c2x1                       e4m3*e2m1 bf16 rcr mx
    sm100_1sm_128x64x128_c1x1_swapped                e5m2*e2m1 f16 rcc mx source
    sm100_2sm_256x256x256_c2x1                       e2m1 e2m1 rcr nvfp4 gated
    sm100_1sm_128x192x128_c1x1                       e4m3 e2m1 rcr mx
    sm100_elastic_256x128x256_c1x1                   e2m1 bf16 rcr nvfp4 source
    sm100_elastic_256x128x128_c1x1                   e4m3*e2m1 bf16 rcr mx
    sm100_1sm_64x48x64_c1x1                          bf16 bf16 rcr gated
    sm100_2sm_128x96x64_c2x1                         f16  f32  rrr gated
    sm100_2sm_128x32x64_c2x1_swapped                 bf16 bf16 rcr gated

    sm90_pingpong_128x128x64_c1x2                    bf16 bf16 rcr grouped
    sm90_pingpong_64x16x256_c1x1_swapped             bf16 bf16 rcr gated grouped
    sm90_cooperative_128x256x64_c2x1                 f16  f32  rrr source grouped
    sm90_cooperative_256x32x64_c1x1_swapped          f16  f16  crc source grouped
    sm90_pingpong_64x32x256_c1x1_swapped             e4m3 bf16 rcr scaled grouped
    sm90_pingpong_128x128x128_c2x1                   e4m3 bf16 rcr scaled fast grouped
    sm90_cooperative_128x128x128_c1x2                e4m3 e4m3 rcr blockwise gated grouped
    sm90_pingpong_64x16x512_c1x1_swapped             e4m3 bf16 rcr blockwise grouped

    sm80_streaming_32x16x256_c1x1_align2             bf16 bf16 rcr gated grouped
    sm80_streaming_64x64x64_c1x1                     f16  f32  rrr source grouped
    sm80_streaming_64x32x128_c1x1_align2             f16  f16  crc source grouped
    sm80_streaming_32x16x256_c1x1                    e4m3 bf16 rcr blockwise grouped
    sm80_streaming_128x64x128_c1x1_align1            e4m3 e4m3 rcr blockwise gated grouped
    sm80_streaming_64x32x256_c1x1                    e4m3 bf16 rcr scaled grouped
    sm90_streaming_128x64x128_c1x1                   i8   bf16 rcr scaled grouped

    sm100_1sm_128x16x64_c1x1_swapped                 bf16 bf16 rcr gated grouped
    sm100_2sm_256x128x64_c2x2                        f16  f32  rrr source grouped
    sm100_1sm_64x64x64_c2x1                          f16  f16  crc source grouped
    sm100_2sm_128x64x128_c2x1                        e4m3 bf16 rcr scaled grouped
    sm100_1sm_128x32x128_c1x1_swapped                e4m3 bf16 rcr blockwise grouped
    sm100_2sm_256x128x128_c2x1                       e4m3 e4m3 rcr blockwise gated grouped
    sm100_1sm_128x64x256_c1x1_swapped                e2m1 bf16 rcr nvfp4 grouped
    sm100_2sm_256x256x256_c2x1                       e2m1 e4m3 rcr nvfp4 gated grouped
    sm100_1sm_128x128x128_c1x1                       e4m3 bf16 rcr mx grouped
    sm100_1sm_128x64x128_c1x1_swapped                e4m3*e2m1 bf16 rcr mx gated grouped
    sm100_1sm_128x128x256_c1x1                       e2m1 e2m1 rcr nvfp4 gated grouped

    sm120_blockscaled_128x128x256_c1x1               e2m1 bf16 rcr nvfp4 source
    sm120_blockscaled_256x128x128_c1x1               e2m1 e2m1 rcr nvfp4 gated
    sm120_blockscaled_128x128x128_c1x1_swapped       e5m2*e2m1 f16 rcc mx source
    sm120_blockscaled_128x128x128_c1x1               e4m3*e2m1 bf16 rcr mx gated grouped
    sm120_blockscaled_128x128x128_c1x1               e2m1 e2m1 rcr nvfp4 gated grouped
    sm120_streaming_32x16x1024_c1x1                  e2m1 e4m3 rcr nvfp4 gated
    sm120_streaming_64x32x512_c1x1                   e2m1 f32  rcr mx
    sm120_streaming_64x64x128_c1x1                   e5m2 f16  rcr mx
    sm120_streaming_128x64x256_c1x1                  e2m1 bf16 rcr mx grouped
    sm120_streaming_32x16x256_c1x1                   e4m3 bf16 rcr mx grouped

    sm80_streaming_32x8x1024_c1x1_clustered          f16  f32  rcr w_int4_g32_f16_zeros source
    sm80_streaming_64x16x512_c1x1_clustered          bf16 bf16 rcr w_q4_k gated
    sm80_streaming_32x16x512_c1x1_clustered          bf16 bf16 rcr w_q6_k source
    sm80_streaming_64x8x256_c1x1                     f16  f16  rcr w_nvfp4 gated
    sm80_streaming_64x32x256_c1x1                    bf16 e4m3 rcr w_int8_g64_bf16 gated
    sm80_streaming_64x16x256_c1x1_align2             f16  f16  rcr w_e4m3_g128_f32
    sm80_streaming_256x64x128_c1x1                   bf16 bf16 rcr w_mxfp4 source
    sm80_streaming_128x64x128_c1x1_align2            f16  f16  rcr w_q5_k gated
    sm80_streaming_32x16x256_c1x1_clustered          bf16 bf16 rcr source
    sm90_streaming_128x128x128_c1x1                  f16  f32  rcr w_e5m2_row source
    sm90_streaming_128x64x128_c1x1_align2            bf16 bf16 rcr w_int4_g128_f16_zeros gated
    sm90_elastic_256x128x128_c1x1                    bf16 bf16 rcr w_int4_g128_f16_zeros gated
    sm90_elastic_128x160x128_c1x1                    bf16 bf16 rcr w_q4_k source
    sm90_elastic_256x128x128_c1x1                    f16  f16  rcr w_mxfp4
    sm100_elastic_256x192x128_c1x1                   bf16 bf16 rcr w_int4_g128_f16_zeros gated
    sm100_elastic_256x192x128_c1x1                   f16  f32  rcr w_q6_k source
    sm90_elastic_128x192x128_c1x1                    f16  f32  rcr w_q6_k source

    sm80_streaming_64x8x256_c1x1                     bf16 bf16 rcr w_mxfp4 gated grouped
    sm80_streaming_32x16x512_c1x1                    f16  f16  rcr w_int4_g64_f16_zeros source grouped
    sm80_streaming_128x64x128_c1x1_align2            bf16 bf16 rcr w_int8_g32_f16 grouped
    sm90_streaming_128x64x128_c1x1                   bf16 bf16 rcr w_mxfp4 gated grouped
    sm90_streaming_128x128x128_c1x1                  bf16 bf16 rcr w_int4_g128_bf16 grouped
";

pub fn accepted() -> Vec<KernelSpec> {
    kernels(ACCEPTED)
}

/// The kernels of a table, which must be legal.
pub fn kernels(table: &str) -> Vec<KernelSpec> {
    lines(table).map(kernel).collect()
}

/// The kernel of one line, which must be legal.
pub fn kernel(line: &str) -> KernelSpec {
    let (signature, config) = parse_line(line);
    KernelSpec::new(signature, config).unwrap_or_else(|violation| panic!("{config}: {violation}"))
}

/// The lines of a table, legal or not.
pub fn parse(table: &str) -> Vec<(Signature, Config)> {
    lines(table).map(parse_line).collect()
}

fn lines(table: &str) -> impl Iterator<Item = &str> {
    table.lines().filter(|line| !line.trim().is_empty())
}

fn parse_line(line: &str) -> (Signature, Config) {
    let (config, rest) = line.trim().split_once(' ').unwrap();
    (signature(rest), config.parse().unwrap())
}

pub fn signature(text: &str) -> Signature {
    let words: Vec<_> = text.split_whitespace().collect();
    let data_type = |name| *DataType::ALL.iter().find(|known| known.name() == name).unwrap();
    let order =
        |index| if words[2].as_bytes()[index] == b'r' { Order::RowMajor } else { Order::ColMajor };
    let has = |word| words.contains(&word);
    let (a, b) = words[0].split_once('*').unwrap_or((words[0], words[0]));
    let scaling = Scaling::ALL.iter().copied().find(|scaling| has(scaling.name()));
    let format = words
        .iter()
        .find_map(|word| word.strip_prefix("w_"))
        .map(|name| name.parse::<WeightFormat>().unwrap());
    let signature = Signature::new(data_type(a), data_type(words[1]))
        .with_b(data_type(b))
        .with_orders(order(0), order(1), order(2))
        .with_scaling(scaling.unwrap_or(Scaling::Unscaled))
        .with_fast_accumulation(has("fast"))
        .with_source(has("source"))
        .with_gating(has("gated"))
        .with_grouping(has("grouped"));
    format.map_or(signature, |format| signature.with_packing(format.packing()))
}
