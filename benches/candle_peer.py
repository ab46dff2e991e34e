"""Times candle's Q4_K products on the shapes of a `--mode weights --format q4_k --json FILE` run.

It compiles candle's own kernels, and launches them as `QMatMul` does. candle is spared its
allocations, and the two casts that it makes for more than 8 tokens of bf16.
"""

import argparse
import ctypes
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import peer
import torch

SOURCES = ["mmvq_gguf.cu", "mmq_gguf/mmq_quantize.cu", "mmq_gguf/mmq_instance_q4_k.cu"]
BLOCK_COLUMNS, BLOCK_BYTES = 256, 144
MOST_VECTOR_TOKENS = 8
ROW_PADDING = 512
FIXUP_BYTES = 16 << 20


def compile_kernels(sources: Path) -> ctypes.CDLL:
    flags = ["-std=c++17", "-O3", "--expt-relaxed-constexpr", "-arch=native", "-Xcompiler=-fPIC"]
    with tempfile.NamedTemporaryFile(suffix=".so") as library:
        files = [str(sources.resolve() / source) for source in SOURCES]
        subprocess.run(["nvcc", "--shared", *flags, *files, "-o", library.name], check=True)
        return ctypes.CDLL(library.name)


def launch(kernels: ctypes.CDLL, name: str, *arguments: torch.Tensor | int) -> None:
    """Every argument fits a 64-bit register. The stream comes last."""
    words = [value if isinstance(value, int) else value.data_ptr() for value in arguments]
    kernels[f"launch_{name}"](
        *map(ctypes.c_int64, [*words, torch.cuda.current_stream().cuda_stream])
    )


def products(kernels: ctypes.CDLL, shape: peer.Shape, copies: int) -> list[peer.Call]:
    m, n, k = shape
    run, gpu = partial(launch, kernels), torch.cuda.get_device_properties(0)
    padded, blocks = -(-k // ROW_PADDING) * ROW_PADDING, k // BLOCK_COLUMNS
    # Bytes below 64 make finite scales.
    size = (copies, (n * blocks + 2) * BLOCK_BYTES)
    weights = torch.randint(64, size, dtype=torch.uint8, device="cuda")
    dtype = torch.bfloat16 if m <= MOST_VECTOR_TOKENS else torch.float32
    x, y = (torch.randn(m, width, dtype=dtype, device="cuda") for width in (k, n))
    codes, fixup = (
        torch.empty(count, dtype=torch.uint8, device="cuda")
        for count in (2 * (m + 128) * padded, FIXUP_BYTES)
    )
    limits = (100 * gpu.major + 10 * gpu.minor, gpu.multi_processor_count)
    limits_and_warp = (*limits, gpu.shared_memory_per_block_optin, 32)

    def call(turn: int) -> None:
        w = weights[turn % copies]
        if m <= MOST_VECTOR_TOKENS:
            run("mmvq_gguf_quantize_q8_1_bf16", x, codes, k, padded, m)
            run("mmvq_gguf_q4_k_bf16_plain", w, codes, y, k, n, padded // 32, n, m)
        else:
            run("mmq_quantize_q8_1_DS4", x, 0, codes, 0, k, k, 0, 0, padded, m, 1, 1)
            run("mmq_gguf_q4_k", fixup, w, codes, y, k, n, m, blocks, n, *limits_and_warp)

    call(0)
    return [call]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, help="what the benchmark wrote, on this card")
    parser.add_argument("sources", type=Path, help="the src folder of candle-kernels 0.11")
    options = parser.parse_args()
    run = peer.read(parser, options.file, "q4_k")
    peer.compare("candle", run, partial(products, compile_kernels(options.sources)))


if __name__ == "__main__":
    main()
