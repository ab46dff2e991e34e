"""Times another library's products on the shapes of a `--mode weights --json FILE` run."""

import argparse
import json
import math
import statistics
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import torch

ROUNDS = 8
# Copies of the weights take turns until they are this many bytes, so that none stays in L2.
ROTATED_BYTES = 150e6
MOST_COPIES = 1024
RANGES = {"M up to 16": (1, 16), "M from 17 to 128": (17, 128), "Larger M": (129, math.inf)}

Shape = tuple[int, int, int]
# It takes the number of its turn.
Call = Callable[[int], None]


@dataclass
class Run:
    """Our microseconds for each shape."""

    times: dict[Shape, float]
    ordinary_kernel: bool


def read(parser: argparse.ArgumentParser, file: Path, weight_format: str) -> Run:
    report = json.loads(file.read_bytes())
    if report.get("format") != 4 or weight_format not in report.get("formats", []):
        parser.error(
            f"{file} is not format 4 of the benchmark's --mode weights, with {weight_format}"
        )
    index = report["formats"].index(weight_format)
    times = {
        (row["m"], row["n"], row["k"]): row["ours"][index]["microseconds"] for row in report["rows"]
    }
    return Run(times, report["ordinary_kernel"])


def replay_microseconds(graph: torch.cuda.CUDAGraph, rounds: int) -> float:
    """The median time of a replay."""
    marks = [torch.cuda.Event(enable_timing=True) for _ in range(rounds + 1)]
    for mark in marks:
        graph.replay()
        mark.record()
    torch.cuda.synchronize()
    times = [float(start.elapsed_time(end)) for start, end in pairwise(marks)]
    return 1e3 * statistics.median(times)


def microseconds(call: Call, calls: int, ordinary_kernel: bool) -> float:
    """The median time of a call, in replays of a CUDA graph."""
    graph = torch.cuda.CUDAGraph()
    graph.capture_begin()
    for turn in range(calls):
        if ordinary_kernel:
            torch.cuda._sleep(0)
        call(turn)
    graph.capture_end()
    return replay_microseconds(graph, ROUNDS) / calls


def compare(name: str, run: Run, products: Callable[[Shape, int], list[Call]]) -> None:
    """`products` gives the peer's ways to run a shape over some copies. The fastest counts."""
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    print(f"{'MxNxK':>20} {name:>8}     ours  ratio")
    ratios = {}
    for shape, ours in run.times.items():
        copies = min(MOST_COPIES, math.ceil(ROTATED_BYTES / (shape[1] * shape[2] / 2)))
        calls = copies * math.ceil(min(MOST_COPIES, 1000 / ours) / copies) if ours < 500 else 2
        with torch.cuda.stream(torch.cuda.Stream()):
            ways = products(shape, copies)
            theirs = min(microseconds(call, calls, run.ordinary_kernel) for call in ways)
        ratios[shape] = theirs / ours
        print(f"{'x'.join(map(str, shape)):>20} {theirs:8.1f} {ours:8.1f} {theirs / ours:6.3f}")
    for label, (least, most) in RANGES.items():
        within = [ratio for shape, ratio in ratios.items() if least <= shape[0] <= most]
        if within:
            mean = statistics.geometric_mean(within)
            print(f"{label:17} geometric mean {mean:.3f}, worst {min(within):.3f}")
