"""Times PyTorch's grouped GEMM on the routings of a `--mode moe --json FILE` run."""

import argparse
import json
import statistics
from pathlib import Path

import peer
import torch

CALLS = 16
ROUNDS = 15
# Two copies of the weights take turns, so that neither stays in L2.
COPIES = 2


def microseconds(offsets: list[int], n: int, k: int) -> float:
    """The median time of a call, in replays of a CUDA graph."""

    def normal(*shape: int) -> torch.Tensor:
        return torch.randn(shape, device="cuda", dtype=torch.bfloat16)

    x = normal(offsets[-1], k)
    weights = [0.02 * normal(len(offsets) - 1, n, k) for _ in range(COPIES)]
    ends = torch.tensor(offsets[1:], device="cuda", dtype=torch.int32)

    def multiply(call: int) -> None:
        torch._grouped_mm(x, weights[call % COPIES].transpose(1, 2), offs=ends)

    multiply(0)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for call in range(CALLS):
            multiply(call)
    return peer.replay_microseconds(graph, ROUNDS) / CALLS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, help="what the benchmark wrote, on this card")
    report = json.loads(parser.parse_args().file.read_bytes())
    if report.get("format") not in (2, 3, 4) or report.get("mode") != "moe":
        parser.error("the file is not format 2, 3 or 4 of the benchmark's --mode moe")

    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    print(f"{'MxNxK':>16} routing  PyTorch     ours  ratio")
    ratios = []
    for row in report["rows"]:
        theirs, ours = microseconds(row["offsets"], row["n"], row["k"]), row["ours"]
        ratios.append(theirs / ours)
        shape = f"{row['tokens']}x{row['n']}x{row['k']}"
        print(f"{shape:>16} {row['routing']:>7} {theirs:8.1f} {ours:8.1f} {ratios[-1]:6.3f}")
    print(f"\nGeometric mean {statistics.geometric_mean(ratios):6.3f}")


if __name__ == "__main__":
    main()
