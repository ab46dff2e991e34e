//! Kernels that lie just outside the rules' limits.

use cutlass_rs::config::Rule;

pub const TABLE: &str = "
    sm90_pingpong_96x64x64_c1x1                 bf16 bf16 rcr
    sm90_pingpong_320x64x64_c1x1                bf16 bf16 rcr
    sm100_1sm_256x128x64_c1x1                   bf16 bf16 rcr
    sm100_2sm_64x128x64_c2x1                    bf16 bf16 rcr
    sm90_cooperative_192x64x64_c1x1             bf16 bf16 rcr
    sm90_pingpong_64x20x64_c1x1                 bf16 bf16 rcr
    sm90_pingpong_64x320x64_c1x1                bf16 bf16 rcr
    sm100_2sm_256x24x64_c2x1                    bf16 bf16 rcr
    sm100_1sm_128x264x64_c1x1                   bf16 bf16 rcr
    sm90_pingpong_64x64x8_c1x1                  bf16 bf16 rcr
    sm100_1sm_128x64x24_c1x1                    bf16 bf16 rcr
    sm90_pingpong_64x8x272_c1x1                 f16  f16  crr
    sm90_pingpong_64x64x16_c1x1                 tf32 f32  ccr
    sm90_pingpong_64x48x32_c1x1                 tf32 f32  crr
    sm90_pingpong_64x64x64_c1x1                 tf32 f32  crr
    sm90_pingpong_64x64x32_c1x1_swapped         tf32 f32  ccr
    sm100_1sm_128x48x32_c1x1                    tf32 f32  rrr
    sm90_pingpong_64x24x64_c1x1                 bf16 bf16 rcr
    sm100_1sm_64x48x8_c1x1                      tf32 f16  rcr
    sm100_1sm_128x64x24_c1x1                    tf32 f32  crr
    sm90_pingpong_64x8x64_c8x1_s25              f16  f16  rcr
    sm100_1sm_64x16x8_c1x1                      tf32 f16  rcr
    sm90_pingpong_192x96x64_c3x1                bf16 bf16 rcr
    sm100_1sm_128x128x64_c4x8                   bf16 bf16 rcr
    sm90_pingpong_64x24x64_c1x16                bf16 bf16 rrr
    sm100_2sm_256x128x64_c1x1                   bf16 bf16 rcr
    sm90_pingpong_64x8x64_c16x1_s4              f16  f16  rcr
    sm90_pingpong_128x128x64_c1x1_streamk       bf16 bf16 rcr
    sm90_cooperative_256x216x64_c1x2            bf16 bf16 rrr
    sm90_warpspecialized_128x224x64_c1x1        bf16 bf16 rcr
    sm90_pingpong_128x176x32_c2x1               tf32 f32  ccr
    sm90_pingpong_128x128x64_c2x1_s1            bf16 bf16 rcr
    sm90_pingpong_128x128x64_c2x1_s7            bf16 bf16 rcr source
    sm100_1sm_128x128x64_c2x2_s7                bf16 bf16 rcr
    sm100_2sm_256x128x64_c2x2_s9                bf16 bf16 rcr
";

/// Why a rule refuses kernels that nvcc may accept. The other rules must agree with nvcc.
pub fn reason_despite_compiling(rule: Rule) -> Option<&'static str> {
    Some(match rule {
        Rule::TileM | Rule::TileN => {
            "a TMA box spans at most 256 elements, which CuTe checks only at run time"
        }
        Rule::OperandLayout => "its TMA box is too deep, or its mainloop would hang or misplace D",
        Rule::Swizzle => "CuTe lays it out wrongly, or without checking",
        Rule::ClusterSize => "multicast masks have 16 bits, and the scheduler divides by shifting",
        Rule::Multicast => "its slices would start at addresses that TMA faults on",
        Rule::RegisterFile | Rule::ConsumerRegisters => "it is at or past the point of spilling",
        _ => return None,
    })
}
