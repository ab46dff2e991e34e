"""Times Humming's int4 products on the shapes of a `--mode weights --json FILE` run.

Each is timed with dependent launch and without, and the faster counts.
"""

import argparse
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import peer
import torch
from humming.layer import HummingLayer
from humming.tune import get_heuristics_config


def products(shape: peer.Shape, copies: int) -> list[peer.Call]:
    """A call with dependent launch off, and one with it on."""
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

    def product(use_pdl: bool) -> peer.Call:
        config = {**get_heuristics_config(layer.humming_config, m), "use_pdl": use_pdl}

        def call(turn: int) -> None:
            layer.weight = weights[turn % copies]
            layer(x, y, tuning_config=config)

        call(0)
        return call

    return [product(False), product(True)]


def compile_kernels(shape: peer.Shape) -> None:
    """Humming compiles for each layer, into a cache on disk."""
    products(shape, copies=1)
    torch.cuda.empty_cache()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, help="what the benchmark wrote, on this card")
    run = peer.read(parser, parser.parse_args().file, "int4_g128_bf16")
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        list(pool.map(compile_kernels, run.times))
    peer.compare("Humming", run, products)


if __name__ == "__main__":
    main()
