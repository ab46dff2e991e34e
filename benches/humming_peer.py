"""Times Humming's int4 products on the shapes of a `--mode weights --json FILE` run.

Each is timed with dependent launch and without, and the faster counts.
"""

import argparse
import json
import math
import statistics
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from itertools import pairwise
from multiprocessing import get_context
from pathlib import Path

import torch
from humming.layer import HummingLayer
from humming.tune import get_heuristics_config

FORMAT = "int4_g128_bf16"
ROUNDS = 8
# Copies of the weights take turns until they are this many bytes, so that none stays in L2.
ROTATED_BYTES = 150e6
MOST_COPIES = 1024
RANGES = {"M up to 16": (1, 16), "M from 17 to 128": (17, 128), "Larger M": (129, math.inf)}

Shape = tuple[int, int, int]


def products(shape: Shape, copies: int) -> list[Callable[[int], None]]:
    """A call with dependent launch off, and one with it on. Each takes the number of its turn."""
    m, n, k = shape
    weight_config = {"dtype": "int4", "group_size": 128}
    layer = HummingLayer(
        shape_n=n, shape_k=k, weight_config=weight_config, torch_dtype=torch.bfloat16
    ).cuda()
    layer.load_from_unquantized(torch.randn(n, k, dtype=torch.bfloat16, device="cuda"))
    layer.transform()
    weights = [torch.nn.Parameter(layer.weight.clone(), requires_grad=False) for _ in range(copies)]
    x = torch.randn(m, k, dtype=torch.bfloat16, device="cuda")
    y = torch.empty(m, n, dtype=torch.bfloat16, device="cuda")

    def product(use_pdl: bool) -> Callable[[int], None]:
        config = {**get_heuristics_config(layer.humming_config, m), "use_pdl": use_pdl}

        def call(turn: int) -> None:
            layer.weight = weights[turn % copies]
            layer(x, y, tuning_config=config)

        call(0)
        return call

    return [product(False), product(True)]


def compile_kernels(shape: Shape) -> None:
    """Humming compiles for each layer, into a cache on disk."""
    products(shape, copies=1)
    torch.cuda.empty_cache()


def microseconds(call: Callable[[int], None], calls: int, ordinary_kernel: bool) -> float:
    """The median time of a call, in replays of a CUDA graph."""
    graph = torch.cuda.CUDAGraph()
    graph.capture_begin()
    for turn in range(calls):
        if ordinary_kernel:
            torch.cuda._sleep(0)
        call(turn)
    graph.capture_end()
    marks = [torch.cuda.Event(enable_timing=True) for _ in range(ROUNDS + 1)]
    for mark in marks:
        graph.replay()
        mark.record()
    torch.cuda.synchronize()
    times = [float(start.elapsed_time(end)) for start, end in pairwise(marks)]
    return 1e3 * statistics.median(times) / calls


def compare(rows: list[tuple[Shape, float]], ordinary_kernel: bool) -> None:
    """Each row has our microseconds."""
    print(f"{'MxNxK':>20}  Humming     ours  ratio")
    ratios = {}
    for shape, ours in rows:
        copies = min(MOST_COPIES, math.ceil(ROTATED_BYTES / (shape[1] * shape[2] / 2)))
        calls = copies * math.ceil(min(MOST_COPIES, 1000 / ours) / copies) if ours < 500 else 2
        theirs = min(microseconds(call, calls, ordinary_kernel) for call in products(shape, copies))
        ratios[shape] = theirs / ours
        print(f"{'x'.join(map(str, shape)):>20} {theirs:8.1f} {ours:8.1f} {theirs / ours:6.3f}")
    for name, (least, most) in RANGES.items():
        within = [ratio for shape, ratio in ratios.items() if least <= shape[0] <= most]
        if within:
            mean = statistics.geometric_mean(within)
            print(f"{name:17} geometric mean {mean:.3f}, worst {min(within):.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, help="what the benchmark wrote, on this card")
    report = json.loads(parser.parse_args().file.read_bytes())
    if report.get("format") != 4 or FORMAT not in report.get("formats", []):
        parser.error(f"the file is not format 4 of the benchmark's --mode weights, with {FORMAT}")
    index = report["formats"].index(FORMAT)
    rows = [
        ((row["m"], row["n"], row["k"]), row["ours"][index]["microseconds"])
        for row in report["rows"]
    ]

    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        list(pool.map(compile_kernels, [shape for shape, _ in rows]))
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    with torch.cuda.stream(torch.cuda.Stream()):
        compare(rows, report["ordinary_kernel"])


if __name__ == "__main__":
    main()
