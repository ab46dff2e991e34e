"""Holds the attention results that the GPU tests saved to PyTorch's.

Masks, groups of heads, the scale and the log-sum-exp are compared with PyTorch's FlashAttention.
That has no cap, sinks or negative scale, so those are compared with eager attention.
"""

import argparse
import json
import math
import sys
from pathlib import Path
from typing import Any

import torch

# A wrong convention is off by far more. The tests themselves hold the rounding.
TOLERANCE = 0.03

Case = dict[str, Any]
Result = tuple[torch.Tensor, torch.Tensor]


def window_size(case: Case) -> tuple[int | None, int | None]:
    """As FlashAttention takes it. vLLM turns a model's window into it in this way."""
    mask = case["mask"]
    if "sliding_window" in mask:
        return mask["sliding_window"] - 1, 0
    left, right = mask.get("window_size", (None, 0 if mask else None))
    return left, right


def flash(case: Case, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> Result:
    left, right = window_size(case)
    output, lse, *_ = torch.ops.aten._flash_attention_forward(
        *(q.half(), k.half(), v.half(), None, None, q.size(1), k.size(1)),
        dropout_p=0.0,
        is_causal="is_causal" in case["mask"],
        return_debug_mask=False,
        scale=case["scale"],
        window_size_left=left,
        window_size_right=None if left is None else right,
    )
    # It gives +inf for a row with no key.
    return output, lse.masked_fill(lse == math.inf, -math.inf)


def eager(case: Case, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> Result:
    left, right = window_size(case)
    k, v = (tensor.repeat_interleave(q.size(2) // k.size(2), dim=2) for tensor in (k, v))
    scale = q.size(3) ** -0.5 if case["scale"] is None else case["scale"]
    scores = scale * torch.einsum("bqhd,bkhd->bhqk", q, k)
    if cap := case["soft_cap"]:
        scores = cap * torch.tanh(scores / cap)
    seen, diagonal = torch.ones_like(scores, dtype=torch.bool), k.size(1) - q.size(1)
    seen = seen if right is None else seen.tril(diagonal + right)
    seen = seen if left is None else seen.triu(diagonal - left)
    sinks = torch.tensor(case["sinks"] or [-math.inf], device="cuda")[:, None, None]
    scores = torch.cat([scores.where(seen, -math.inf), sinks.expand_as(scores[..., :1])], dim=-1)
    weights = scores.softmax(dim=-1)[..., :-1].nan_to_num()
    return torch.einsum("bhqk,bkhd->bqhd", weights, v), scores.logsumexp(dim=-1)


def agrees(case: Case) -> bool:
    heads, key_heads, size = case["shape"]

    def tensor(numbers: list[float | None], *shape: int) -> torch.Tensor:
        # JSON has null for an infinity.
        plain = [-math.inf if number is None else number for number in numbers]
        return torch.tensor(plain, device="cuda", dtype=torch.float32).view(1, -1, *shape)

    q = tensor(case["inputs"]["queries"], heads, size)
    k, v = (
        scale * tensor(case["inputs"][name], key_heads, size)
        for name, scale in zip(("keys", "values"), case["cache_scales"], strict=True)
    )
    is_plain = not case["soft_cap"] and not case["sinks"] and (case["scale"] is None or case["scale"] > 0)
    output, lse = (flash if is_plain else eager)(case, q, k, v)
    ours = (
        tensor(case["answer"]["output"], heads, size),
        tensor(case["answer"]["log_sum_exp"], heads),
    )
    theirs = (output.float(), lse.transpose(1, 2))
    return all(torch.allclose(a, b, rtol=0, atol=TOLERANCE) for a, b in zip(ours, theirs))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="what CUTLASS_RS_TEST_SAVED_ATTENTION named")
    files = sorted(parser.parse_args().folder.glob("*.json"))
    wrong = [file.name for file in files if not agrees(json.loads(file.read_bytes()))]
    print(f"{len(files) - len(wrong)} of {len(files)} cases agree with PyTorch.", *wrong, sep="\n")
    sys.exit(bool(wrong) or not files)


if __name__ == "__main__":
    main()
