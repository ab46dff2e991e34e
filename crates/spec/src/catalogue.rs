//! The kernels that are built in, and the ones that a `Gemm` with no configuration chooses from.

use crate::Schedule::{self, Cooperative, Decode, Multistage, OneSm, Pingpong, TwoSm};
use crate::rules::multistage_depth;
use crate::typed::{ReferenceOneSm, ReferenceTwoSm, TypedConfig};
use crate::{Arch, Config, DataType, KernelSpec, Scaling, Signature, Violation};

/// The two reference sm100 kernels.
pub const REFERENCE: [KernelSpec; 2] = {
    let signature = Signature::new(DataType::F16, DataType::F16);
    [
        KernelSpec::expect(signature, ReferenceOneSm::CONFIG),
        KernelSpec::expect(signature, ReferenceTwoSm::CONFIG),
    ]
};

/// The kernels that a `Gemm` with no configuration chooses from. Between them they take any alignment
/// of C and D, and unless they are grouped, of inputs that are wider than a byte.
///
/// # Errors
/// If no kernel multiplies these types.
pub fn automatic(arch: Arch, signature: Signature) -> Result<Vec<KernelSpec>, Violation> {
    if signature.grouped {
        let validate = |config| KernelSpec::new(signature, config);
        return grouped(arch, signature).into_iter().map(validate).collect();
    }
    let has_tma_kernels = match (arch, signature.a) {
        (Arch::Sm80, _) | (_, DataType::F32 | DataType::F64) => false,
        // These would have to be swapped, and then could not gate.
        (Arch::Sm90, _) => !(signature.gated && signature.must_swap_for_wgmma()),
        _ => true,
    };
    let mut configs = match arch {
        _ if !has_tma_kernels => [128, 64].map(|side| sm80(signature.a, side)).into(),
        Arch::Sm100 => sm100(signature),
        _ if signature.a.is_fp8() && !signature.fast_accumulation => sm90_promoting(signature),
        _ => sm90(signature),
    };
    if signature.a.bits() > 8 {
        // `cp.async` down to 4 bytes, and plain loads below that.
        let widths = [4, signature.a.bytes()];
        configs.extend(widths.map(|bytes| sm80(signature.a, 128).with_load_bytes(bytes)));
    }
    let mut kernels = Vec::new();
    for config in configs {
        let spec = KernelSpec::new(signature, config)?;
        if !kernels.contains(&spec) {
            kernels.push(spec);
        }
    }
    Ok(kernels)
}

/// The kernels that are built in for `X·Wᵀ` with this input and output type.
pub fn built_in(arch: Arch, element: DataType) -> Vec<KernelSpec> {
    let signature = Signature::new(element, element);
    let mut kernels = automatic(arch, signature).unwrap_or_default();
    kernels.extend(
        REFERENCE.iter().filter(|spec| (spec.arch(), spec.signature()) == (arch, signature)),
    );
    kernels
}

/// Makes a configuration whose tile K is a number of 128-byte lines.
fn tiles(signature: Signature) -> impl Fn(Schedule, u32, u32, u32) -> Config {
    move |schedule, m, n, lines| Config::new(schedule, m, n, lines * signature.a.per_line())
}

fn sm90(signature: Signature) -> Vec<Config> {
    let tile = tiles(signature);
    let mut configs = vec![
        tile(Pingpong, 128, 128, 1).with_cluster(2, 1),
        tile(Cooperative, 128, 64, 1),
        tile(Pingpong, 128, 128, 1).with_cluster(2, 1).with_direct_store(),
    ];
    if signature.is_linear() {
        configs.extend([
            tile(Decode, 64, 16, 4),
            tile(Decode, 64, 64, 2),
            // Small enough that two blocks share an SM.
            tile(Decode, 64, 64, 1).with_stages(7),
            tile(Decode, 64, 192, 1),
            tile(Decode, 128, 96, 1),
            tile(Decode, 128, 128, 1),
            // The next size up whose tokens fill whole periods of the swizzle.
            tile(Decode, 128, 128 + 8 * signature.a.bytes().max(2), 1),
            tile(Pingpong, 64, 64, 2).with_cluster(2, 1),
            tile(Pingpong, 128, 128, 1).with_cluster(1, 2),
            tile(Pingpong, 64, 224, 1).with_cluster(2, 1),
            tile(Cooperative, 128, 224, 1).with_cluster(2, 1),
            tile(Pingpong, 128, 192, 1).with_cluster(1, 2),
            tile(Cooperative, 128, 96, 1).with_cluster(2, 1),
            tile(Pingpong, 64, 96, 2).with_cluster(2, 1),
        ]);
        let tall = tile(Pingpong, 128, 192, 1).with_cluster(2, 1);
        // Swapped, a thread would hold a scale for each of 48 tokens, and spill.
        let swaps = !signature.gated && signature.scaling == Scaling::Unscaled;
        configs.push(if swaps { tall.with_swap() } else { tall });
    }
    configs
}

/// A large tile leaves registers for only one partial sum. Two warpgroups then share it, so that the
/// tensor cores work for one while the other promotes.
fn sm90_promoting(signature: Signature) -> Vec<Config> {
    let tile = tiles(signature);
    let mut configs = vec![
        tile(Cooperative, 256, 128, 1).with_cluster(1, 2),
        tile(Cooperative, 128, 128, 1).with_cluster(2, 1),
        tile(Cooperative, 128, 128, 1).with_cluster(2, 1).with_direct_store(),
    ];
    if signature.is_linear() {
        configs.extend([
            tile(Decode, 64, 16, 4),
            tile(Decode, 64, 64, 2),
            // Small enough that two blocks share an SM.
            tile(Decode, 64, 64, 1).with_stages(6),
            tile(Decode, 128, 96, 1),
            tile(Pingpong, 64, 64, 2).with_cluster(2, 1),
            tile(Pingpong, 64, 96, 2).with_cluster(2, 1),
            tile(Pingpong, 64, 128, 1).with_cluster(2, 1),
            tile(Cooperative, 128, 64, 2),
            tile(Cooperative, 128, 96, 1).with_cluster(2, 1),
            tile(Cooperative, 128, 192, 1).with_cluster(1, 2),
            tile(Cooperative, 256, 96, 1).with_cluster(1, 2),
        ]);
        // Half of this tile's width in FP8 is no whole number of TMA's 16 bytes.
        if !(signature.gated && signature.d.is_fp8()) {
            configs.push(tile(Cooperative, 256, 112, 1).with_cluster(1, 2));
        }
    }
    configs
}

/// The tiles that vLLM and PyTorch use. None has been timed here.
fn sm100(signature: Signature) -> Vec<Config> {
    let tile = tiles(signature);
    let (general, for_linear_layers) = match signature.scaling {
        Scaling::Blockwise => (
            [tile(TwoSm, 256, 128, 1), tile(OneSm, 64, 128, 1)],
            vec![tile(OneSm, 128, 16, 1).with_swap().with_direct_store()],
        ),
        Scaling::Nvfp4 | Scaling::Mx => (
            [tile(TwoSm, 256, 256, 1), tile(OneSm, 128, 128, 1)],
            vec![tile(OneSm, 128, 64, 1).with_swap().with_direct_store()],
        ),
        Scaling::Unscaled | Scaling::Rows => {
            let mut few_tokens = [tile(TwoSm, 128, 32, 1), tile(TwoSm, 128, 64, 2)]
                .map(|config| config.with_cluster(4, 1).with_swap());
            for config in &mut few_tokens {
                // These would be transposed through swizzles that the emulation cannot check.
                config.direct_store = signature.d.is_fp8() || signature.d == DataType::I32;
            }
            let others = [
                tile(TwoSm, 128, 128, 1),
                tile(TwoSm, 256, 128, 1).with_cluster(2, 2),
                tile(OneSm, 128, 256, 1).with_cluster(2, 1),
            ];
            (
                [tile(TwoSm, 256, 256, 1), tile(OneSm, 64, 128, 1)],
                [&few_tokens[..], &others].concat(),
            )
        }
    };
    let mut configs = Vec::from(general);
    configs.push(tile(TwoSm, 256, 128, 1).with_direct_store());
    if signature.is_linear() {
        configs.extend(for_linear_layers);
    }
    configs
}

/// From few tokens an expert to many. Blocks in a cluster share their tokens, since an expert may
/// have only one tile of those.
fn grouped(arch: Arch, signature: Signature) -> Vec<Config> {
    let tile = tiles(signature);
    let swapped = |schedule, m, n, lines| tile(schedule, m, n, lines).with_swap();
    match (arch, signature.scaling) {
        // The rules say why there is none.
        (Arch::Sm80, _) => vec![sm80(signature.a, 128)],
        (Arch::Sm90, _) if signature.a.is_fp8() && !signature.fast_accumulation => vec![
            swapped(Pingpong, 64, 16, 4),
            swapped(Pingpong, 64, 32, 2),
            swapped(Cooperative, 128, 64, 1),
            tile(Cooperative, 128, 128, 1).with_cluster(1, 2),
        ],
        (Arch::Sm90, _) => vec![
            swapped(Pingpong, 64, 16, 4),
            swapped(Pingpong, 64, 32, 4),
            swapped(Pingpong, 128, 64, 1),
            // Experts that expect 128 or 256 tokens get a few more as often as not.
            swapped(Pingpong, 128, 144, 1).with_cluster(2, 1),
            tile(Pingpong, 128, 128, 1).with_cluster(1, 2),
        ],
        (Arch::Sm100, Scaling::Blockwise) => {
            vec![swapped(OneSm, 128, 32, 1), tile(OneSm, 128, 128, 1), tile(TwoSm, 256, 128, 1)]
        }
        (Arch::Sm100, scaling) => vec![
            swapped(OneSm, 128, if scaling.is_micro() { 64 } else { 16 }, 1),
            tile(OneSm, 128, 256, 1),
            tile(TwoSm, 256, 256, 1),
        ],
    }
}

fn sm80(input: DataType, side: u32) -> Config {
    let side = if input == DataType::F64 { 64 } else { side };
    Config::new(Multistage, side, side, multistage_depth(input))
}
