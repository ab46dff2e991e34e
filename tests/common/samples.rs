//! Kernels that lie just inside the rules' limits, and between them use every feature.
//! The compiler is compared with the rules on them, and the GPU tests run them.

use cutlass_rs::config::{Config, DataType, KernelSpec, Order, Signature};

/// Each line is a configuration, the input and output types, the orders of A, B and D, and
/// `source` if there is a C.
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

    sm80_multistage_128x128x32_c1x1                  bf16 bf16 rcr source
    sm80_multistage_64x64x32_c1x1_s3_align8          f16  f32  crc source
    sm80_multistage_64x64x32_c1x1_align2_direct      f16  bf16 rrr source
    sm80_multistage_128x128x32_c1x1_s6_align4_direct bf16 f32  ccr
    sm80_multistage_128x128x16_c1x1                  tf32 f32  crr source
    sm80_multistage_64x64x16_c1x1_align4_direct      tf32 f16  rcc
    sm80_multistage_128x128x8_c1x1                   f32  f32  rcr source
    sm80_multistage_64x64x8_c1x1                     f32  bf16 crc
    sm80_multistage_64x64x16_c1x1                    f64  f64  rcr source
    sm80_multistage_64x64x16_c1x1_s3                 f64  f64  crc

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
";

pub fn accepted() -> Vec<KernelSpec> {
    let validate = |(signature, config)| {
        KernelSpec::new(signature, config)
            .unwrap_or_else(|violation| panic!("{config}: {violation}"))
    };
    parse(ACCEPTED).into_iter().map(validate).collect()
}

pub fn parse(table: &str) -> Vec<(Signature, Config)> {
    table.lines().filter(|line| !line.trim().is_empty()).map(parse_line).collect()
}

fn parse_line(line: &str) -> (Signature, Config) {
    let (config, rest) = line.trim().split_once(' ').unwrap();
    (signature(rest), config.parse().unwrap())
}

pub fn signature(text: &str) -> Signature {
    let words: Vec<_> = text.split_whitespace().collect();
    let data_type = |name| {
        let all = [DataType::F16, DataType::Bf16, DataType::Tf32, DataType::F32, DataType::F64];
        all.into_iter().find(|data_type| data_type.name() == name).unwrap()
    };
    let order =
        |index| if words[2].as_bytes()[index] == b'r' { Order::RowMajor } else { Order::ColMajor };
    Signature::new(data_type(words[0]), data_type(words[1]))
        .with_orders(order(0), order(1), order(2))
        .with_source(words.get(3) == Some(&"source"))
}
