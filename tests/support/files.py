"""Tiny tokenizers, model configs and notebooks, written without importing any training library."""

import hashlib
import json
import os

WORDS = ["[PAD]", "[EOS]", "[UNK]", *(f"w{number}" for number in range(61))]
SPECIAL = {"vocab_size": len(WORDS), "pad_token_id": 0, "eos_token_id": 1, "bos_token_id": 1}
WIDE = {"hidden_size": 192, "intermediate_size": 256, "num_hidden_layers": 5, "num_attention_heads": 3}
CONFIGS = {
    "encoder": {"model_type": "bert", "architectures": ["BertForMaskedLM"], **WIDE},
    "decoder": {"model_type": "llama", "architectures": ["LlamaForCausalLM"], **WIDE},
    "seq2seq": {"model_type": "t5", "d_model": 192, "d_ff": 256, "num_layers": 3, "decoder_start_token_id": 0},
    "wordy": {"model_type": "llama", "vocab_size": 32000, **WIDE, "hidden_size": 384, "intermediate_size": 3072},
    "giant": {"model_type": "llama", "hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32},
}


def model_files(kind):
    flags = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False, "special": True}
    tokenizer = {
        "version": "1.0",
        "added_tokens": [{"id": number, "content": word, **flags} for number, word in enumerate(WORDS[:3])],
        "pre_tokenizer": {"type": "WhitespaceSplit"},
        "model": {"type": "WordLevel", "vocab": {w: n for n, w in enumerate(WORDS)}, "unk_token": "[UNK]"},
    }
    settings = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "model_input_names": ["input_ids", "attention_mask"],
        **{f"{name}_token": f"[{name.upper()}]" for name in ("pad", "eos", "unk")},
    }
    files = {"config.json": SPECIAL | CONFIGS[kind], "tokenizer.json": tokenizer, "tokenizer_config.json": settings}
    return {name: json.dumps(content).encode() for name, content in files.items()}


def write_models(folder):
    for kind in CONFIGS:
        (folder / kind).mkdir()
        for name, content in model_files(kind).items():
            (folder / kind / name).write_bytes(content)


def write_safetensors_header(path, shapes):
    header = json.dumps({name: {"dtype": "F32", "shape": shape} for name, shape in shapes.items()}).encode()
    path.write_bytes(len(header).to_bytes(8, "little") + header)


def notebook(*cells, indent=1):
    """A cell that starts with "md:" is Markdown."""
    records = [
        {"cell_type": "markdown" if cell.startswith("md:") else "code", "source": cell.splitlines(keepends=True)}
        for cell in cells
    ]
    return json.dumps({"cells": records, "metadata": {}, "nbformat": 4, "nbformat_minor": 5}, indent=indent)


def snapshot(folder):
    """Every entry under a folder, with its content, permissions and time of change."""
    entries = {}
    for path in sorted(folder.rglob("*")):
        status = path.lstat()
        content = hashlib.sha256(path.read_bytes()).hexdigest() if path.is_file() else None
        entries[os.path.relpath(path, folder)] = (content, status.st_mode, status.st_mtime_ns)
    return entries
