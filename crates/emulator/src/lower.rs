//! Rewrites one kernel's PTX so that it uses only what Hopper has.

use std::sync::LazyLock;

use anyhow::{Context, Result, bail};
use regex::Regex;

/// Splits an instruction into its indentation and guard, its opcode and its operands.
static STATEMENT: LazyLock<Regex> = LazyLock::new(|| {
    let opcodes = r"tcgen05\.|clusterlaunchcontrol\.|setmaxnreg\.|tensormap\.replace\.tile\.global_dim|(?:ld|st)\.global\.(?:v8|v4\.\w64)|cp\.async\.bulk\.tensor\S*shared::(?:cluster|cta)\.global|mma\.sync\.aligned\.kind|ldmatrix\.sync\.aligned\.m8n16|mbarrier\.(?:try|test)_wait|ld\.global\.acquire";
    Regex::new(&format!(r"(@!?%?\w+\s+)?\b((?:{opcodes})[\w.:]*)([^;]*);"))
        .expect("a valid pattern")
});

/// The kinds of `tcgen05.mma` in the order of `instructions.cu`, with how many elements share a scale.
const KINDS: [(&str, u32, u32); 11] = [
    ("kind::f16", 0, 0),
    ("kind::tf32", 1, 0),
    ("kind::f8f6f4", 2, 0),
    ("kind::i8", 3, 0),
    ("kind::mxf8f6f4.block_scale", 4, 32),
    ("kind::mxf4.block_scale.block32", 5, 32),
    ("kind::mxf4.block_scale.scale_vec::2X", 5, 32),
    ("kind::mxf4nvf4.block_scale.block32", 6, 32),
    ("kind::mxf4nvf4.block_scale.scale_vec::2X", 6, 32),
    ("kind::mxf4nvf4.block_scale.block16", 6, 16),
    ("kind::mxf4nvf4.block_scale.scale_vec::4X", 6, 16),
];

/// The formats of `mma.sync`'s narrow operands, by their numbers in `operands.cuh`.
const WARP_FORMATS: [(&str, &str); 3] = [("e4m3", "3"), ("e5m2", "4"), ("e2m1", "6")];

/// What a kernel does anywhere, which bears on how single instructions are replaced.
#[derive(Clone, Copy)]
struct Traits {
    /// Only a kernel that asks for more tiles can do the work of cancelled clusters.
    cancels: bool,
    has_tensor_memory: bool,
    has_fp4: bool,
    may_pad_fp4: bool,
}

impl Traits {
    fn of(body: &str) -> Self {
        Self {
            cancels: body.contains("try_cancel"),
            has_tensor_memory: body.contains("tcgen05.alloc"),
            has_fp4: body.contains("kind::mxf4"),
            may_pad_fp4: body.contains("kind::mxf8f6f4"),
        }
    }

    /// Runs first in every thread. A spin's deadline counts from `%started`.
    fn enter(self) -> String {
        format!(
            "\n.reg .b32 %cancelled; .reg .pred %leave; .reg .b64 %started;
            call (%cancelled), emulate_enter, ({}, {});
            setp.ne.b32 %leave, %cancelled, 0;
            @%leave exit;
            mov.u64 %started, %globaltimer;\n",
            flag(self.cancels),
            flag(self.has_tensor_memory),
        )
    }

    /// Sets the register `column` to a coordinate or an extent along a line, in a map's own elements.
    fn column(self, map: &str, x: &str) -> String {
        format!(
            ".reg .b32 column; call (column), emulate_column, ({map}, {x}, {}); ",
            flag(self.has_fp4)
        )
    }
}

fn flag(is_set: bool) -> &'static str {
    if is_set { "1" } else { "0" }
}

/// What comes before an `.aligned` instruction. `site` tells it from the kernel's others.
fn converge(site: usize) -> String {
    format!(".reg .b32 active; activemask.b32 active; call emulate_converge, (active, {site}); ")
}

/// The module's header and globals, with the one entry point called `kernel`.
///
/// # Errors
/// If the module has no such kernel.
pub fn isolate(module: &str, kernel: &str) -> Result<String> {
    let mut parts = module.split(".visible .entry ");
    let header = parts.next().unwrap_or_default();
    let entry = parts.find(|entry| entry.starts_with(&format!("{kernel}(")));
    Ok(format!("{header}.visible .entry {}", entry.with_context(|| format!("no kernel {kernel}"))?))
}

/// Lowers an isolated kernel, and links `library`, the PTX of `instructions.cu`, into it.
pub(crate) fn lower(kernel: &str, library: &str) -> Result<String> {
    const END_OF_HEADER: &str = ".address_size 64";
    let (header, rest) = kernel.split_once(END_OF_HEADER).context("the kernel has no header")?;
    let (_, functions) = library.split_once(END_OF_HEADER).context("the library has no header")?;
    let (declarations, body) = rest.split_once("\n{\n").context("the kernel has no body")?;

    let traits = Traits::of(body);
    let mut lowered = String::new();
    let mut copied = 0;
    for statement in STATEMENT.captures_iter(body) {
        let whole = statement.get(0).context("a match has an extent")?;
        let operands: Vec<_> = statement[3]
            .split(|c: char| "[]{},".contains(c) || c.is_whitespace())
            .filter(|word| !word.is_empty())
            .collect();
        let unguarded = format!("{}{};", &statement[2], &statement[3]);
        let Some(replacement) = replace(&statement[2], &operands, &unguarded, traits) else {
            bail!("the emulation does not implement `{}`", whole.as_str());
        };
        let is_aligned = statement[2].contains(".aligned");
        let before = if is_aligned { converge(whole.start()) } else { String::new() };
        let replacement = before + &replacement;
        lowered += &body[copied..whole.start()];
        lowered += &match statement.get(1) {
            Some(guard) => format!(
                "{{ {} bra TAKEN; bra SKIPPED; TAKEN: {{ {replacement} }} SKIPPED: }}",
                guard.as_str()
            ),
            None => format!("{{ {replacement} }}"),
        };
        copied = whole.end();
    }
    let header = header.replace("sm_100a", "sm_90a").replace("sm_120a", "sm_90a");
    let enter = traits.enter();
    Ok(format!(
        "{header}{END_OF_HEADER}{functions}{declarations}\n{{{enter}{lowered}{}",
        &body[copied..]
    ))
}

/// Hopper code for one instruction. Every qualifier and operand must be one that is understood.
fn replace(opcode: &str, operands: &[&str], original: &str, traits: Traits) -> Option<String> {
    let has_narrow_maps = traits.has_fp4 || traits.may_pad_fp4;
    let qualifiers: Vec<_> = opcode.split('.').collect();
    Some(match (qualifiers.as_slice(), operands) {
        // Hopper moves at most 128 bits at once.
        (["ld", "global", "v8" | "v4", word], [registers @ .., address]) => {
            halves(registers, address)
                .map(|(half, registers, address)| {
                    format!("ld.global.v{half}.{word} {registers}, {address}; ")
                })
                .collect()
        }
        (["st", "global", "v8" | "v4", word], [address, registers @ ..]) => {
            halves(registers, address)
                .map(|(half, registers, address)| {
                    format!("st.global.v{half}.{word} {address}, {registers}; ")
                })
                .collect()
        }

        (["mbarrier" | "ld", ..], _) => call("spin", &["%started"]) + original,

        (["tcgen05", "alloc", _, "sync", "aligned", "shared::cta", "b32"], [_, _]) => {
            call("alloc", operands)
        }
        (["tcgen05", "dealloc", _, "sync", "aligned", "b32"], [address, columns]) => {
            call("dealloc", &[address, columns, flag(traits.cancels)])
        }
        // It lets another block allocate, and here every block has its own tensor memory.
        (["tcgen05", "relinquish_alloc_permit", _, "sync", "aligned"], []) => String::new(),
        (["tcgen05", "wait::ld", "sync", "aligned"], []) => call("wait", &["0"]),
        (["tcgen05", "wait::st", "sync", "aligned"], []) => call("wait", &["1"]),
        (["tcgen05", "fence::before_thread_sync" | "fence::after_thread_sync"], []) => {
            "fence.acq_rel.gpu;".to_owned()
        }

        (
            ["tcgen05", "ld", "sync", "aligned", "16x32bx2", _, "b32"],
            [registers @ .., address, split],
        ) if *split != "0" => load(registers, address, 32, split),
        (["tcgen05", "ld", "sync", "aligned", shape, _, "b32"], [registers @ .., address]) => {
            load(registers, address, shape_bits(shape)?, "0")
        }
        (["tcgen05", "st", "sync", "aligned", shape, _, "b32"], [address, registers @ ..]) => {
            let bits = shape_bits(shape)?;
            let store = |(index, register)| {
                format!("call emulate_store, ({address}, {bits}, {index}, {register});\n")
            };
            registers.iter().enumerate().map(store).collect()
        }

        (["tcgen05", "mma", group, kind @ ..], _) => {
            mma(group, &kind.join("."), operands, original)?
        }
        (["tcgen05", "cp", group, "32x128b", "warpx4"], [address, descriptor]) => {
            call("copy_scales", &[group.strip_prefix("cta_group::")?, address, descriptor])
        }
        // Functions that are called need registers of their own, so every warp keeps its share.
        (["setmaxnreg", "inc" | "dec", "sync", "aligned", "u32"], [_]) => String::new(),

        (
            ["tcgen05", "commit", group, "mbarrier::arrive::one", "shared::cluster", "b64"],
            [barrier],
        ) => call("commit", &[group.strip_prefix("cta_group::")?, barrier, "0"]),
        (
            [
                "tcgen05",
                "commit",
                group,
                "mbarrier::arrive::one",
                "shared::cluster",
                "multicast::cluster",
                "b64",
            ],
            [barrier, mask],
        ) => widen(mask) + &call("commit", &[group.strip_prefix("cta_group::")?, barrier, "mask"]),

        // A grouped kernel sets the extents of descriptors that it keeps in shared memory.
        (["tensormap", ..], [map, "0", extent]) if has_narrow_maps => format!(
            ".reg .b64 generic; cvta.shared.u64 generic, {map}; {}{opcode} [{map}], 0, column;",
            traits.column("generic", extent)
        ),
        (["tensormap", ..], _) => original.to_owned(),

        (["cp", "async", "bulk", "tensor", rank, options @ ..], [_, map, x, ..]) => {
            let rank = rank.strip_suffix('d')?.parse().ok()?;
            let (mut operands, mut prologue) = (operands.to_vec(), String::new());
            if has_narrow_maps {
                (prologue, operands[2]) = (traits.column(map, x), "column");
            }
            let native = original.replacen(&format!("{{{x}"), &format!("{{{}", operands[2]), 1);
            prologue
                + &match options {
                    ["cta_group::2", options @ ..] => load_by_hand(rank, options, &operands, true)?,
                    _ if traits.may_pad_fp4 => format!(
                        ".reg .b32 pads; .reg .pred by_hand; call (pads), emulate_pads, ({map}); \
                         setp.ne.b32 by_hand, pads, 0; @!by_hand {native} @!by_hand bra LOADED; {} LOADED:",
                        load_by_hand(rank, options, &operands, false)?
                    ),
                    _ => native,
                }
        }

        (["mma", "sync", "aligned", qualifiers @ ..], _) => scaled_warp_mma(qualifiers, operands)?,
        (
            ["ldmatrix", "sync", "aligned", "m8n16", _, "shared", "b8x16", "b4x16_p64"],
            [registers @ .., address],
        ) => {
            let word = |(matrix, register)| {
                format!("call ({register}), emulate_padded_matrix, ({address}, {matrix});\n")
            };
            registers.iter().enumerate().map(word).collect()
        }

        (
            [
                "clusterlaunchcontrol",
                "try_cancel",
                "async",
                "shared::cta",
                "mbarrier::complete_tx::bytes",
                "multicast::cluster::all",
                "b128",
            ],
            [response, barrier],
        ) => call("try_cancel", &[response, barrier, flag(traits.has_tensor_memory)]),
        (
            ["clusterlaunchcontrol", "query_cancel", "is_canceled", "pred", "b128"],
            [cancelled, response],
        ) => {
            unpack(response, ["_", "_"], ["_", "success"])
                + &format!("setp.ne.b32 {cancelled}, success, 0;")
        }
        (
            ["clusterlaunchcontrol", "query_cancel", "get_first_ctaid", "v4", "b32", "b128"],
            [x, y, z, "_", response],
        ) => unpack(response, [x, y], [z, "_"]),
        _ => return None,
    })
}

fn call(function: &str, arguments: &[&str]) -> String {
    format!("call emulate_{function}, ({});", arguments.join(", "))
}

fn load(registers: &[&str], address: &str, bits: u32, split: &str) -> String {
    let word = |(index, register)| {
        format!("call ({register}), emulate_load, ({address}, {bits}, {index}, {split});\n")
    };
    let words: String = registers.iter().enumerate().map(word).collect();
    call("delay_load", &[address, &bits.to_string(), split, "%started"]) + &words
}

/// The number of registers and the operands, of each of two accesses of 16 bytes.
fn halves(registers: &[&str], address: &str) -> impl Iterator<Item = (usize, String, String)> {
    let half = move |(half, offset): (&[&str], u32)| {
        (half.len(), format!("{{{}}}", half.join(", ")), format!("[{address}+{offset}]"))
    };
    registers.chunks(registers.len() / 2).zip([0, 16]).map(half)
}

fn mma(group: &str, kind: &str, operands: &[&str], original: &str) -> Option<String> {
    let blocks = group.strip_prefix("cta_group::")?;
    let (_, kind, scale_group) = KINDS.into_iter().find(|(known, ..)| *known == kind)?;
    let [d, a, b, instruction, middle @ .., accumulate] = operands else { return None };
    let is_a_in_tensor_memory = original.split(',').nth(1)?.contains('[');
    let brackets = original.matches('[').count() - usize::from(is_a_in_tensor_memory);
    // Another operand after the predicate would scale D.
    let (masks, scales) = match (scale_group, brackets, middle) {
        (0, 1, masks) if masks.len() == 4 * blocks.parse::<usize>().ok()? => (masks, ["0", "0"]),
        (16 | 32, 3, &[of_a, of_b]) => (&[][..], [of_a, of_b]),
        _ => return None,
    };
    let disabled: String =
        masks.iter().map(|mask| format!("or.b32 disabled, disabled, {mask}; ")).collect();
    let widen_a = if is_a_in_tensor_memory { "cvt.u64.u32" } else { "mov.b64" };
    let [kind, scale_group, place] =
        [kind, scale_group, is_a_in_tensor_memory.into()].map(|number| number.to_string());
    let arguments =
        [blocks, &kind, d, "left", &place, b, instruction, "disabled", "adds", &scale_group];
    Some(
        format!(
            ".reg .b32 disabled, adds; .reg .b64 left; {widen_a} left, {a}; mov.b32 disabled, 0; \
             {disabled}selp.b32 adds, 1, 0, {accumulate}; "
        ) + &call("mma", &[&arguments[..], &scales].concat()),
    )
}

fn scaled_warp_mma(qualifiers: &[&str], operands: &[&str]) -> Option<String> {
    let [kind, "block_scale", count, shape, "row", "col", "f32", a, b, "f32", scale] = qualifiers
    else {
        return None;
    };
    let (depth, group) = match (*kind, *count, *shape, *scale) {
        ("kind::mxf8f6f4", "scale_vec::1X", "m16n8k32", "ue8m0") => ("32", "32"),
        ("kind::mxf4nvf4", "scale_vec::2X", "m16n8k64", "ue8m0") => ("64", "32"),
        ("kind::mxf4nvf4", "scale_vec::4X", "m16n8k64", "ue4m3") => ("64", "16"),
        _ => return None,
    };
    let format = |name: &str| Some(WARP_FORMATS.into_iter().find(|&(known, _)| known == name)?.1);
    let (d, rest) = operands.split_at_checked(4)?;
    let (factors, rest) = rest.split_at_checked(6)?;
    let (c, &[of_a, a_byte, a_thread, of_b, b_byte, b_thread]) = rest.split_at_checked(4)? else {
        return None;
    };
    let arguments = [
        &[format(a)?, format(b)?, depth, group][..],
        factors,
        &[of_a, "a_selector", of_b, "b_selector"],
    ];
    let add = |index: usize| format!("add.f32 {}, {}, sum{index}; ", d[index], c[index]);
    Some(format!(
        ".reg .b32 a_selector, b_selector, sum<4>; .reg .b16 byte, thread; .param .align 16 .b8 sums[16]; \
         mov.b16 byte, {a_byte}; mov.b16 thread, {a_thread}; mov.b32 a_selector, {{byte, thread}}; \
         mov.b16 byte, {b_byte}; mov.b16 thread, {b_thread}; mov.b32 b_selector, {{byte, thread}}; \
         call (sums), emulate_scaled_warp_mma, ({}); \
         ld.param.v4.b32 {{sum0, sum1, sum2, sum3}}, [sums]; {}",
        arguments.concat().join(", "),
        String::from_iter((0..4).map(add)),
    ))
}

fn load_by_hand(
    rank: usize,
    qualifiers: &[&str],
    operands: &[&str],
    is_paired: bool,
) -> Option<String> {
    let ["shared::cluster" | "shared::cta", "global", "mbarrier::complete_tx::bytes", options @ ..] =
        qualifiers
    else {
        return None;
    };
    let ([destination, map, coordinates @ ..], [barrier, optional @ ..]) =
        operands.split_at_checked(2 + rank)?
    else {
        return None;
    };
    // A cache hint changes no result.
    let (multicast, mask) = match (rank, options, optional) {
        (2..=5, ["L2::cache_hint"], [_]) => ("0", ".reg .b32 mask; mov.b32 mask, 0; ".to_owned()),
        (2..=5, ["multicast::cluster", "L2::cache_hint"], [mask, _]) => ("1", widen(mask)),
        _ => return None,
    };
    let dimensions = rank.to_string();
    let arguments = [
        &[*destination, map, &dimensions][..],
        coordinates,
        &["0"; 5][rank..],
        &[barrier, multicast, "mask", flag(is_paired), "%started"],
    ];
    Some(mask + &call("load_by_hand", &arguments.concat()))
}

fn shape_bits(shape: &str) -> Option<u32> {
    match shape {
        "32x32b" => Some(32),
        "16x128b" => Some(128),
        "16x256b" => Some(256),
        _ => None,
    }
}

fn widen(mask: &str) -> String {
    format!(".reg .b32 mask; cvt.u32.u16 mask, {mask}; ")
}

/// Moves the four words of a 128-bit register into these.
fn unpack(source: &str, low: [&str; 2], high: [&str; 2]) -> String {
    let [low, high] = [low, high]
        .map(|pair| pair.map(|word| if word == "_" { "unused" } else { word }).join(", "));
    format!(
        ".reg .b64 low, high; .reg .b32 success, unused; mov.b128 {{low, high}}, {source}; \
         mov.b64 {{{low}}}, low; mov.b64 {{{high}}}, high; "
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lowered(body: &str) -> Result<String> {
        lower(
            &format!(".target sm_100a\n.address_size 64\n.visible .entry k()\n{{\n{body}\n}}"),
            ".address_size 64",
        )
    }

    #[test]
    fn an_unknown_instruction_or_qualifier_is_an_error() {
        for instruction in [
            "tcgen05.cp.cta_group::1.128x256b [%r1], %rd1;",
            "tcgen05.ld.sync.aligned.16x64b.x1.b32 {%r1}, [%r2];",
            "tcgen05.ld.sync.aligned.32x32b.x1.pack::16b.b32 {%r1}, [%r2];",
            "tcgen05.mma.cta_group::1.kind::i4 [%r1], %rd1, %rd2, %r2, {%r3, %r3, %r3, %r3}, p;",
            "tcgen05.mma.cta_group::1.kind::f16 [%r1], %rd1, %rd2, %r2, {%r3, %r3, %r3, %r3}, p, 2;",
        ] {
            let error = lowered(instruction).unwrap_err().to_string();
            assert_eq!(error, format!("the emulation does not implement `{instruction}`"));
        }
    }

    #[test]
    fn every_spin_is_watched() {
        let text = lowered(
            "mbarrier.try_wait.parity.shared::cta.b64 p, [%r1], 0;\nld.global.acquire.gpu.b32 %r1, [%rd1];",
        );
        assert_eq!(text.unwrap().matches("call emulate_spin").count(), 2);
    }
}
