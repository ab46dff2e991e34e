//! Kernels that lie just outside the rules' limits.

use cutlass_rs::config::{Config, KernelSpec, Signature};
use cutlass_rs_support::samples::parse;

const DO_NOT_COMPILE: &str = "
    sm90_pingpong_96x64x64_c1x1                 bf16 bf16 rcr
    sm100_1sm_256x128x64_c1x1                   bf16 bf16 rcr
    sm100_2sm_64x128x64_c2x1                    bf16 bf16 rcr
    sm90_cooperative_192x64x64_c1x1             bf16 bf16 rcr
    sm90_pingpong_64x20x64_c1x1                 bf16 bf16 rcr
    sm100_2sm_256x24x64_c2x1                    bf16 bf16 rcr
    sm100_1sm_128x264x64_c1x1                   bf16 bf16 rcr
    sm90_pingpong_64x64x8_c1x1                  bf16 bf16 rcr
    sm100_1sm_128x64x24_c1x1                    bf16 bf16 rcr
    sm90_pingpong_64x64x16_c1x1                 tf32 f32  ccr
    sm90_pingpong_64x48x32_c1x1                 tf32 f32  crr
    sm90_pingpong_64x64x64_c1x1                 tf32 f32  crr
    sm100_1sm_128x48x32_c1x1                    tf32 f32  rrr
    sm90_pingpong_64x24x64_c1x1                 bf16 bf16 rcr
    sm100_1sm_64x48x8_c1x1                      tf32 f16  rcr
    sm100_1sm_128x64x24_c1x1                    tf32 f32  crr
    sm90_pingpong_64x8x64_c8x1_s25              f16  f16  rcr
    sm90_pingpong_64x24x64_c1x16                bf16 bf16 rrr
    sm100_2sm_256x128x64_c1x1                   bf16 bf16 rcr
    sm90_pingpong_128x128x64_c1x1_streamk       bf16 bf16 rcr
    sm90_cooperative_256x216x64_c1x2            bf16 bf16 rrr
    sm90_pingpong_128x128x64_c2x1_s1            bf16 bf16 rcr
    sm90_pingpong_128x128x64_c2x1_s7            bf16 bf16 rcr source
    sm100_1sm_128x128x64_c2x2_s7                bf16 bf16 rcr
    sm100_2sm_256x128x64_c2x2_s9                bf16 bf16 rcr
    sm90_pingpong_128x192x32_c2x1               tf32 f32  ccr
    sm90_decode_64x16x32_c1x1                   bf16 bf16 rcr
    sm90_decode_128x64x64_c1x1_s10              bf16 bf16 rcr
    sm80_multistage_128x128x32_c1x1_s7          bf16 bf16 rcr
    sm80_multistage_128x256x32_c1x1_s5          bf16 bf16 rcr
    sm80_multistage_64x64x32_c1x1_s3_align2     bf16 bf16 rcr
";

/// Why each of these is refused although nvcc accepts it.
const COMPILE: [(&str, &str); 8] = [
    (
        "a TMA box spans at most 256 elements, which CuTe checks only at run time",
        "sm90_pingpong_320x64x64_c1x1 bf16 bf16 rcr
         sm90_pingpong_64x320x64_c1x1 bf16 bf16 rcr
         sm90_pingpong_64x8x272_c1x1  f16  f16  crr",
    ),
    (
        "CUTLASS would swap the operands back, and not D",
        "sm90_pingpong_64x64x32_c1x1_swapped tf32 f32 ccr",
    ),
    ("TMA would not swizzle what the MMA unswizzles", "sm100_1sm_64x16x8_c1x1 tf32 f16 rcr"),
    (
        "the scheduler divides by the cluster with a shift",
        "sm90_pingpong_192x96x64_c3x1 bf16 bf16 rcr",
    ),
    ("multicast masks have 16 bits", "sm100_1sm_128x128x64_c4x8 bf16 bf16 rcr"),
    ("TMA would fault on its slices' addresses", "sm90_pingpong_64x8x64_c16x1_s4 f16 f16 rcr"),
    (
        "it is at or past the point of spilling",
        "sm90_warpspecialized_128x224x64_c1x1 bf16 bf16 rcr",
    ),
    (
        "only some sm80 tiles are modelled and tested",
        "sm80_multistage_128x64x32_c1x1 bf16 bf16 rcr",
    ),
];

pub struct Refused {
    pub signature: Signature,
    pub config: Config,
    pub reason_despite_compiling: Option<&'static str>,
}

impl Refused {
    pub fn spec(&self) -> KernelSpec {
        KernelSpec::unchecked(self.signature, self.config)
    }
}

pub fn samples() -> Vec<Refused> {
    let tables = COMPILE
        .map(|(reason, table)| (Some(reason), table))
        .into_iter()
        .chain([(None, DO_NOT_COMPILE)]);
    let rows = |(reason_despite_compiling, table)| {
        parse(table).into_iter().map(move |(signature, config)| Refused {
            signature,
            config,
            reason_despite_compiling,
        })
    };
    tables.flat_map(rows).collect()
}
