"""Each rank's traced peak against real runs of two processes on the CPU, which talk through gloo on loopback."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from diagnose.memory.device.choice import choose_target

from ..devices.measure import write_job
from ..devices.predict import predict
from ..devices.specs import LORA, llama

LLAMA = {"config": llama(512, 6, 8, 4, 1408, vocabulary=8000), "batch": 2, "length": 128}
TIED = LLAMA | {"config": {"model_type": "gpt2", "n_layer": 4, "n_embd": 512, "n_head": 8, "vocab_size": 8000}}
HALF = {"config": llama(256, 4, 4, 2, 704, vocabulary=4000), "batch": 2, "length": 64, "dtype": "bfloat16"}
FSDP1 = {"version": 1, "sync_module_states": False, "backward_prefetch": "BACKWARD_PRE"}


def spec(base, fsdp=None, **arguments):
    sharding = {} if fsdp is None else {"fsdp": True, "fsdp_config": fsdp}
    return base | {"steps": 6, "arguments": {"use_cpu": True, "ddp_backend": "gloo", **sharding, **arguments}}


SPECS = {
    "ddp": spec(LLAMA),
    "ddp-accumulating": spec(TIED, gradient_accumulation_steps=2),
    "ddp-lora": spec(LLAMA | LORA),
    "fsdp2": spec(LLAMA, {}),
    "fsdp2-tied": spec(TIED, {}),
    "fsdp2-no-reshard": spec(LLAMA, {"reshard_after_forward": False}),
    "fsdp2-accumulating": spec(LLAMA, {}, gradient_accumulation_steps=3),
    "fsdp2-bf16-checkpointing": spec(HALF, {"activation_checkpointing": True}, bf16=True),
    "fsdp2-bf16-accumulating": spec(HALF, {}, bf16=True, gradient_accumulation_steps=3),
    "fsdp2-lora": spec(LLAMA | LORA, {}),
    "fsdp1": spec(LLAMA, FSDP1),
    "fsdp1-bf16-accumulating": spec(HALF, FSDP1, bf16=True, gradient_accumulation_steps=3),
}


@pytest.fixture(scope="module")
def measured(tmp_path_factory):
    """The higher of the two ranks' peaks."""
    folder = tmp_path_factory.mktemp("ranks")
    paths = {name: write_job(each, folder) for name, each in SPECS.items()}
    command = [sys.executable, Path(__file__).with_name("two_ranks.py"), *paths.values()]
    subprocess.run(
        command, cwd=folder, env=os.environ | {"USE_HUB_KERNELS": "0", "CUDA_VISIBLE_DEVICES": ""}, check=True
    )

    def peak(name):
        return max(int(Path(f"{paths[name]}.{rank}").read_text()) for rank in "01")

    return peak


@pytest.mark.parametrize("name", SPECS)
def test_a_rank_is_predicted_within_five_percent(name, measured, rehearser):
    traced = predict(rehearser, SPECS[name], choose_target("cpu", None, None, 2)).highest.allocated
    real = measured(name)

    print(f"\n{name}: measured {real / 2**20:.1f} MiB, traced {traced / 2**20:.1f} MiB, {traced / real - 1:+.1%}")
    assert traced == pytest.approx(real, rel=0.05)
