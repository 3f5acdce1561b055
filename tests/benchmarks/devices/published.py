"""Turns the published GPU measurements beside the checkout into jobs."""

import json
from pathlib import Path

MEASUREMENTS = Path(__file__).parents[4] / "shared/data/gpu_measurements.json"
OPERATOR = Path(__file__).with_name("operator_job.py")

_TASKS = {"causal_lm": "CausalLM", "seq2seq_lm": "Seq2SeqLM", "sequence_classification": "SequenceClassification"}
_OPTIMIZERS = {"adamw_hf": "adamw_torch_fused", "adam_bnb_8bit": "adamw_bnb_8bit"}  # Neither makes temporaries.


def rows(prefix):
    return {row["name"]: row for row in json.loads(MEASUREMENTS.read_text()) if row["name"].startswith(prefix)}


def spec_of(row):
    spec = {"config": row["model_config"] or {}, "batch": row["batch"], "length": row["seq_len"]}
    if row["task"] == "operator":
        return spec | {name: row.get(name) for name in ("hidden", "vocab", "dtype")}
    spec |= {"task": _TASKS[row["task"]], "loading": {"attn_implementation": row["attention"]}}
    if row["name"].startswith("xmem"):  # A plain loop of four steps, on padded lines.
        if row["model_config"]["model_type"] == "t5":  # In the days of torch 2.6, T5 had no other attention.
            spec["loading"] = {"attn_implementation": "eager"}
        return spec | {"loop": row["optimizer"].rpartition(".")[2], "steps": 4, "lengths": "padded", "target": 128}
    arguments = {
        "optim": _OPTIMIZERS.get(row["optimizer"], row["optimizer"]),
        "fp16": row["autocast"] == "float16",
        "gradient_checkpointing": row["gradient_checkpointing"],
        "gradient_accumulation_steps": row["gradient_accumulation"],
    }
    return spec | {"arguments": arguments}
