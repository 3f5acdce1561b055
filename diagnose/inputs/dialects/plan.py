"""What a config asks for, in the libraries' own terms."""

from dataclasses import dataclass, field
from typing import Any

from diagnose.memory.device.hardware import Hardware
from diagnose.records.data_sources import DataSource, Excess, Method

TRAINED_TASKS = ("causal-lm", "masked-lm", "seq2seq-lm", "sequence-classification")


@dataclass
class Plan:
    model: str
    arguments: dict[str, Any]
    task: str | None = None  # None leaves it to the model's config.
    method: Method | None = None  # With None, transformers' own Trainer runs.
    evaluates_after: bool = False
    hardware: Hardware = field(default_factory=Hardware)
    # The model
    revision: str | None = None
    tokenizer: str | None = None
    chat_template: str | None = None
    dtype: str | None = None
    old_model_arguments: dict[str, Any] = field(default_factory=dict)  # For TRL's ModelConfig to accept or reject.
    attention: str | None = None
    quantization: dict[str, Any] | None = None
    lora: dict[str, Any] | None = None
    keeps_float32_ends: bool = False  # Embeddings, norms and the output layer.
    trains_in_float32: bool = False  # Whatever the type of the frozen weights.
    reference: str | None = None  # The second model of DPO and KTO, where that is loaded.
    reference_dtype: str | None = None  # Where it differs from `dtype`.
    reward_model: str | None = None
    has_whole_logits: bool = False  # TRL's own trainers compute them in parts.
    # The data
    converts_rows: bool = False  # They are in another tool's forms, and not in TRL's.
    train: list[DataSource] = field(default_factory=list)
    held_out: list[DataSource] = field(default_factory=list)
    held_out_size: float | None = None  # Split off the training rows: their number, or below 1 their share.
    max_length: int | None = None
    max_target_length: int | None = None
    excess: Excess = "truncate"
    packs: bool = False
    packs_held_out: bool = False
    learns_prompts: bool = False
    pad_multiple: int | None = None
    assumptions: list[str] = field(default_factory=list)
    savings: list[str] = field(default_factory=list)  # Keys whose value saves memory in a way that is not modelled.

    def train_with(self, method: Method, **arguments: Any) -> None:
        """For a tool whose trainer builds on one of TRL's, without its defaults or its forms of data."""
        self.method, self.converts_rows = method, True
        self.task = "sequence-classification" if method == "Reward" else "causal-lm"
        self.arguments = {"bf16": False, **self.arguments, **arguments}
        if method in ("DPO", "KTO", "Reward"):
            self.arguments["max_length"] = self.max_length
        if method in ("DPO", "KTO") and not self.lora:  # Otherwise the adapters are switched off for that.
            self.reference = self.model


def four_bits(dtype: str | None, kind: str = "nf4", nested: bool = False) -> dict[str, Any]:
    return {
        "load_in_4bit": True,
        "bnb_4bit_compute_dtype": dtype,
        "bnb_4bit_quant_type": kind,
        "bnb_4bit_use_double_quant": nested,
    }


def eight_bits() -> dict[str, Any]:
    return {"load_in_8bit": True}
