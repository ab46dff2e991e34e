# /// script
# dependencies = [
#     "autoawq==0.2.9", "compressed-tensors==0.18.0", "gguf==0.19.0", "gptqmodel==7.7.0",
#     "nvidia-modelopt==0.49.0", "torch==2.14.1", "transformers==5.27.1",
# ]
# ///
"""Writes SmolLM2-135M-Instruct in each format, as its own library does, for `llama check`.

Weights are rounded to the nearest, with no calibration. Each format gets a folder, and in it
`dequantized`: the library's own expansion of those weights, as a dense f32 checkpoint.
The GGUF formats need llama.cpp's `llama-quantize` (release b9222) on the PATH.
"""

import argparse
import json
import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import compressed_tensors.quantization as ct
import modelopt.torch.quantization as mtq
import torch
from awq.models._config import AwqConfig
from awq.modules.linear.gemm import WQLinear_GEMM
from awq.quantize.quantizer import AwqQuantizer
from awq.utils.packing_utils import dequantize_gemm
from compressed_tensors.compressors import BaseCompressor, ModelCompressor
from compressed_tensors.compressors.nvfp4.helpers import unpack_fp4_from_uint8
from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam
from gptqmodel.nn_modules.qlinear.torch import TorchLinear
from gptqmodel.quantization.config import GPTQConfig
from gptqmodel.quantization.quantizer import Quantizer
from gptqmodel.utils import model as gptq_model
from huggingface_hub import snapshot_download
from modelopt.torch.export import export_hf_checkpoint
from modelopt.torch.quantization.qtensor import NVFP4QTensor
from quantize_gguf import write_gguf
from safetensors.torch import load_file, save_file
from torch import Tensor
from transformers import AutoModelForCausalLM

State = dict[str, Tensor]
# SmolLM2's hidden size, 576, is no multiple of the usual 128.
GROUP = 64


def projections(model: Any) -> list[tuple[str, Any]]:
    return [(name, layer) for name, layer in model.named_modules() if name.endswith("_proj")]


def compressed_tensors(preset: str, model: Any, folder: Path) -> State:
    scheme = ct.preset_name_to_scheme(preset, ["Linear"])
    args = scheme.weights
    if preset == "W4A16":
        args.group_size = GROUP
    config = ct.QuantizationConfig(config_groups={"group_0": scheme}, ignore=["lm_head"])
    ct.apply_quantization_config(model, config)
    for _, layer in projections(model):
        block = args.block_structure or (1, args.group_size or layer.in_features)
        highest = partial(torch.nn.functional.max_pool2d, kernel_size=block, ceil_mode=True)
        low, high, divisor = -highest(-layer.weight[None])[0], highest(layer.weight[None])[0], None
        if hasattr(layer, "weight_global_scale"):
            divisor = layer.weight_global_scale.copy_(generate_gparam(low.min(), high.max()))
        layer.weight_scale.copy_(calculate_qparams(low, high, args, divisor)[0])
    compressor = ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    model.save_pretrained(folder)
    compressor.update_config(folder)

    def expand(layer: Any) -> Any:
        # With f32 scales the library's arithmetic is exact, where it would round to bf16.
        state = {**layer.state_dict(), "weight_scale": layer.weight_scale.float()}
        if "weight" in state:
            return ct.dequantize(state["weight"], state["weight_scale"], args=args)
        if (divisor := state.get("weight_global_scale")) is not None:
            shape = layer.out_features, layer.in_features
            codes = unpack_fp4_from_uint8(state["weight_packed"], *shape, torch.float32)
            return ct.dequantize(codes, state["weight_scale"], args=args, global_scale=divisor)
        packer = BaseCompressor.get_value_from_registry(compressor.quantization_config.format)
        return packer.decompress(state, scheme)["weight"]

    return {f"{name}.weight": expand(layer) for name, layer in projections(model)}


def awq(model: Any, folder: Path) -> State:
    options, expanded = SimpleNamespace(group_size=GROUP, zero_point=True, w_bit=4), {}
    for name, layer in projections(model.half()):
        layer.weight.data, scales, zeros = AwqQuantizer.pseudo_quantize_tensor(
            options, layer.weight
        )
        packed = WQLinear_GEMM.from_linear(layer, 4, GROUP, scales=scales.T, zeros=zeros.T)
        model.set_submodule(name, packed)
        parts = packed.qweight, packed.qzeros, packed.scales.float()
        expanded[f"{name}.weight"] = dequantize_gemm(*parts, 4, GROUP).T
    model.config.quantization_config = AwqConfig(q_group_size=GROUP).to_transformers_dict()
    model.save_pretrained(folder)
    return expanded


def gptq(model: Any, folder: Path) -> State:
    config, expanded = GPTQConfig(bits=4, group_size=GROUP, sym=True, desc_act=False), {}
    quantizer = Quantizer(config)
    quantizer.configure(perchannel=True)
    for name, layer in projections(model):
        (n, k), groups = layer.weight.shape, layer.weight.float().reshape(-1, GROUP)
        quantizer.find_params(groups, weight=True)
        layer.weight.data = quantizer.quantize(groups).reshape(n, k)
        packed = TorchLinear(4, GROUP, True, False, in_features=k, out_features=n)
        scales, zeros = quantizer.scale.reshape(n, -1), quantizer.zero.reshape(n, -1)
        packed.pack_original(layer, scales, zeros, torch.arange(k, dtype=torch.int32) // GROUP)
        expanded[f"{name}.weight"] = packed.float().dequantize_weight().T
        gptq_model.convert_gptq_v2_to_v1_format_module(packed.half(), config)
        model.set_submodule(name, packed)
    model.config.quantization_config = config.to_dict()
    model.save_pretrained(folder)
    return expanded


def modelopt(model: Any, folder: Path) -> State:
    export_hf_checkpoint(mtq.quantize(model, mtq.W4A16_NVFP4_CFG), export_dir=folder)
    stored = load_file(folder / "model.safetensors")

    def expand(name: str) -> Any:
        codes, scale, scale_2 = (
            stored[f"{name}.weight{end}"] for end in ("", "_scale", "_scale_2")
        )
        packed = NVFP4QTensor(torch.Size((len(codes), 2 * codes.shape[1])), torch.float32, codes)
        return packed.dequantize(scale=scale, double_scale=scale_2, block_sizes={-1: 16})

    return {f"{name}.weight": expand(name) for name, _ in projections(model)}


FORMATS: dict[str, Callable[[Any, Path], State]] = {
    "fp8": partial(compressed_tensors, "FP8_DYNAMIC"),
    "fp8-block": partial(compressed_tensors, "FP8_BLOCK"),
    "int8": partial(compressed_tensors, "W8A8"),
    "int4": partial(compressed_tensors, "W4A16"),
    "mxfp4": partial(compressed_tensors, "MXFP4A16"),
    "nvfp4": partial(compressed_tensors, "NVFP4A16"),
    "nvfp4-modelopt": modelopt,
    "awq": awq,
    "gptq": gptq,
    "q4_0": partial(write_gguf, "Q4_0"),
    # Only down_proj is wide enough for K-quants. The other layers get Q5_0 and Q8_0.
    "q4_k_m": partial(write_gguf, "Q4_K_M"),
}


def write_dense(source: Path, folder: Path, layers: int | None, vocabulary: int | None) -> None:
    model = AutoModelForCausalLM.from_pretrained(source, dtype=torch.bfloat16)
    model.model.layers = model.model.layers[:layers]
    model.config.num_hidden_layers = len(model.model.layers)
    model.resize_token_embeddings(vocabulary)
    model.save_pretrained(folder)
    tokenizer = json.loads((source / "tokenizer.json").read_text(encoding="utf-8"))
    bpe = tokenizer["model"]
    bpe["vocab"] = {text: i for text, i in bpe["vocab"].items() if i < model.config.vocab_size}
    merges = (merge.split(" ") if isinstance(merge, str) else merge for merge in bpe["merges"])
    bpe["merges"] = [(a, b) for a, b in merges if {a, b, a + b} <= bpe["vocab"].keys()]
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer), encoding="utf-8")


def write_reference(dense: Path, expanded: State, folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    shutil.copy(dense / "config.json", folder)
    state = load_file(dense / "model.safetensors") | expanded
    widened = {name: tensor.float().contiguous() for name, tensor in state.items()}
    save_file(widened, folder / "model.safetensors")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--formats", nargs="+", choices=FORMATS, default=list(FORMATS))
    parser.add_argument("--layers", type=int, help="keeps only the first layers")
    parser.add_argument("--vocabulary", type=int, help="keeps only the first tokens")
    options = parser.parse_args()
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    files = ["*.json", "*.safetensors"]
    source = snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=files)
    dense = options.out / "bf16"
    write_dense(Path(source), dense, options.layers, options.vocabulary)
    for name in options.formats:
        folder = options.out / name
        folder.mkdir(exist_ok=True)
        shutil.copy(dense / "tokenizer.json", folder)
        expanded = FORMATS[name](AutoModelForCausalLM.from_pretrained(dense), folder)
        write_reference(dense, expanded, folder / "dequantized")
        print(f"wrote {folder}", flush=True)


if __name__ == "__main__":
    main()
