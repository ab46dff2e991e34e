"""Times cuDNN and FlashAttention 2 on the batches of a `--mode attention --json FILE` run.

The peers get contiguous keys. In place of a ragged batch they get one of equal lengths with the
same work, which spares them its imbalance. They have no FP8 cache.
"""

import argparse
import json
import math
import statistics
from collections import defaultdict
from pathlib import Path
from typing import Any

import peer
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

PEERS = {"cuDNN": SDPBackend.CUDNN_ATTENTION, "FA2": SDPBackend.FLASH_ATTENTION}


def microseconds(row: dict[str, Any], backend: SDPBackend, ordinary_kernel: bool) -> float:
    batch, size, is_decode = len(row["lengths"]), row["size"], row["is_decode"]
    power = 1 if is_decode else 2
    keys = round(statistics.fmean(length**power for length in row["lengths"]) ** (1 / power))

    def normal(tokens: int, heads: int) -> torch.Tensor:
        shape = (batch, tokens, heads, size)
        return torch.randn(shape, device="cuda", dtype=torch.bfloat16).transpose(1, 2)

    queries = normal(1 if is_decode else keys, row["heads"])
    copies = math.ceil(peer.ROTATED_BYTES / (4 * batch * keys * row["key_heads"] * size))
    caches = [[normal(keys, row["key_heads"]) for _ in "kv"] for _ in range(copies)]

    def call(turn: int) -> None:
        cache = caches[turn % copies]
        scaled_dot_product_attention(queries, *cache, is_causal=not is_decode, enable_gqa=True)

    with sdpa_kernel(backend):
        call(0)
        calls = copies * math.ceil(1000 / row["microseconds"] / copies)
        return peer.microseconds(call, calls, ordinary_kernel)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, help="what the benchmark wrote, on this card")
    parser.add_argument("--peer", choices=PEERS, default="cuDNN")
    options = parser.parse_args()
    report = json.loads(options.file.read_bytes())
    if report.get("format") != 4 or report.get("mode") != "attention":
        parser.error("the file is not format 4 of the benchmark's --mode attention")

    torch.cuda.set_stream(torch.cuda.Stream())
    cudnn = torch.backends.cudnn.version()
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, cuDNN {cudnn}")
    print(f"{'':16} batch   keys  heads {options.peer:>8}     ours  ratio")
    ratios = defaultdict(list)
    for row in (row for row in report["rows"] if not row["is_fp8"]):
        theirs = microseconds(row, PEERS[options.peer], report["ordinary_kernel"])
        ours, batch = row["microseconds"], len(row["lengths"])
        kind = "decode" if row["is_decode"] else f"prefill of {row['size']}"
        ratios[kind].append(theirs / ours)
        shape = f"{batch:5} {sum(row['lengths']) // batch:6} {row['heads']:3}/{row['key_heads']:<2}"
        print(f"{kind:16} {shape} {theirs:8.1f} {ours:8.1f} {theirs / ours:6.3f}", flush=True)
    for kind, within in ratios.items():
        mean = statistics.geometric_mean(within)
        print(f"{kind:16} geometric mean {mean:.3f}, worst {min(within):.3f}")


if __name__ == "__main__":
    main()
