"""The GGUF formats of quantize.py. The gguf package writes f32, and llama.cpp quantizes that."""

import json
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import gguf
import torch
from torch import Tensor


def rows_of(name: str, weight: Tensor, head_size: int) -> Tensor:
    """The order of a tensor's rows in the file, where rotary pairs are neighbours."""
    rows = torch.arange(len(weight))
    if name.endswith(("q_proj.weight", "k_proj.weight")):
        return rows.reshape(-1, 2, head_size // 2).transpose(1, 2).flatten()
    return rows


def describe(writer: Any, config: Any, folder: Path) -> None:
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    writer.add_rope_dimension_count(config.head_dim)

    tokenizer = json.loads((folder / "tokenizer.json").read_text(encoding="utf-8"))
    tokens = sorted(tokenizer["model"]["vocab"], key=tokenizer["model"]["vocab"].get)
    special, kinds = {token["content"] for token in tokenizer["added_tokens"]}, gguf.TokenType
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([kinds.CONTROL if text in special else kinds.NORMAL for text in tokens])
    writer.add_token_merges([" ".join(merge) for merge in tokenizer["model"]["merges"]])
    writer.add_bos_token_id(config.bos_token_id)
    writer.add_eos_token_id(config.eos_token_id)
    writer.add_add_bos_token(False)


def write_gguf(kind: str, model: Any, folder: Path) -> dict[str, Tensor]:
    """Writes `model.gguf`, and returns the gguf package's expansion of it."""
    config, path = model.config, folder / "model.gguf"
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    tensors = [
        (name, names.get_name(name, [".weight"]), weight, rows_of(name, weight, config.head_dim))
        for name, weight in model.named_parameters()
    ]
    with TemporaryDirectory() as scratch:
        wide = Path(scratch) / "f32.gguf"
        writer = gguf.GGUFWriter(wide, "llama")
        describe(writer, config, folder)
        for _, key, weight, rows in tensors:
            writer.add_tensor(key, weight[rows].float().numpy())
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        subprocess.run(["llama-quantize", wide, path, kind, "1"], check=True)

    stored = {tensor.name: tensor for tensor in gguf.GGUFReader(path).tensors}
    return {
        name: torch.tensor(gguf.dequantize(stored[key].data, stored[key].tensor_type))[
            rows.argsort()
        ]
        for name, key, _, rows in tensors
    }
