"""The traced memory of DPO, with its reference model, against the real CPU allocator."""

import pytest

from diagnose.memory.device.choice import choose_target

from .measure import measure
from .specs import LORA, llama
from .test_accuracy import errors, forecasts_of

SMALL = llama(256, 4, 4, 2, 768, vocabulary=8000, architectures=["LlamaForCausalLM"])
ON_A_CPU = {"bf16": False, "use_cpu": True}
DPO = {"config": SMALL, "trl": "DPO", "batch": 2, "length": 192, "steps": 2, "arguments": ON_A_CPU}
JOBS = {
    "dpo": DPO,
    "dpo-lora": DPO | LORA,
    "dpo-accumulated": DPO
    | {"arguments": ON_A_CPU | {"gradient_accumulation_steps": 2, "gradient_checkpointing": False}},
}


def test_dpo_against_the_cpu_allocator(rehearser, benchmark):
    if choose_target(None, None, None):
        pytest.skip("the reference jobs would run on this machine's accelerator")
    measured = measure(JOBS)
    assert not {name: each for name, each in measured.items() if "error" in each}
    forecasts = forecasts_of(benchmark, rehearser, JOBS, choose_target("cpu", None, None))
    pairs = {name: (each.highest.allocated, measured[name]["allocated"]) for name, each in forecasts.items()}

    assert errors(benchmark, pairs, "DPO, allocated on the CPU")[1] <= 0.01
