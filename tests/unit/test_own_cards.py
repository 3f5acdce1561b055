"""The device table, and the cards that users describe."""

import pytest

from diagnose.engine.session import Choices, Plan
from diagnose.engine.settings import load_settings
from diagnose.memory.device.cards import built_in_cards, mac_caps, mac_working_sets
from diagnose.memory.device.choice import choose_target
from diagnose.memory.device.limits import DEFAULT_RATIOS, HIGH
from diagnose.records.errors import UsageError
from diagnose.records.sizes import GIB

WHOLE = 'memory = "20GiB"\ncapability = "8.9"\ntflops = { float32 = 27, bfloat16 = 107 }\nbandwidth = 360'


def described(folder, lines, name="office"):
    (folder / "pyproject.toml").write_text(f"[tool.diagnose.devices.{name}]\n{lines}\n")
    return load_settings(folder).devices


def test_each_card_has_rates_and_says_where_its_facts_are_from():
    for name, card in built_in_cards().items():
        assert card.rates.float32 <= card.rates.tf32 <= card.rates.float16, name
        assert card.sources["memory"] in ("measured", "reported", "nominal") and card.sources["rates"], name


def test_a_macs_working_set_follows_from_its_newest_cap():
    for ram, caps in mac_caps().items():
        assert mac_working_sets()[ram] == pytest.approx(caps[-1] / DEFAULT_RATIOS[HIGH], abs=0.01)


def test_a_described_card_is_the_target_of_a_check(tmp_path):
    described(tmp_path, WHOLE)
    (tmp_path / "train.py").write_text("import torch\n")

    _, options = Plan(Choices(device="Office"), tmp_path).prepare("train.py", [])

    target = options.target
    assert (target.name, target.memory, target.capability) == ("office", 20 * GIB, (8, 9))
    assert (target.rates.bfloat16, target.rates.float16, target.rates.bandwidth) == (107e12, 27e12, 360e9)


def test_a_card_like_a_preset_differs_only_in_what_is_given(tmp_path):
    cards = described(tmp_path, 'like = "A100-80GB"\nlink = 32', "pcie")

    own, preset = (choose_target(name, None, None, cards=cards) for name in ("pcie", "a100-80"))

    assert (own.memory, own.rates.bfloat16) == (preset.memory, preset.rates.bfloat16)
    assert (own.rates.link, own.rates.is_measured, preset.rates.is_measured) == (32e9, False, True)


def test_a_described_card_replaces_the_preset_of_its_name(tmp_path):
    cards = described(tmp_path, 'like = "t4"\nmemory = "12GiB"', "t4")

    assert choose_target("t4", None, None, cards=cards).memory == 12 * GIB


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ('memory = "20GiB"', "lacks `capability`"),
        ('like = "t5"', "like: No GPU is called 't5'"),
        ('like = "t4"\nmemory = 20', "memory: '20' is not a size"),
        ('like = "t4"\nmemory = "1MiB"', "no larger than its `context`"),
        ('like = "t4"\nbandwith = 300', "Did you mean `bandwidth`"),
        ('like = "t4"\nbandwidth = 3e11', "bandwidth: It must be a number of GB/s"),
        ('like = "t4"\nbandwidth = 0', "bandwidth: It must be a number of GB/s"),
        ('like = "t4"\ntflops = { fp16 = 60 }', "The types are: float32"),
        ('like = "t4"\ncapability = "ampere"', 'capability: Write it like "8.9"'),
        ('memory = "20GiB"\ncapability = 8.9\nbandwidth = 300', "needs both `tflops` with float32 and `bandwidth`"),
    ],
)
def test_a_bad_description_names_its_card_and_setting(lines, message, tmp_path):
    with pytest.raises(UsageError, match=rf"\[tool.diagnose.devices.office\] .*{message}"):
        described(tmp_path, lines)


def test_a_kind_of_device_is_no_name_for_a_card(tmp_path):
    with pytest.raises(UsageError, match="needs another name"):
        described(tmp_path, WHOLE, "cuda")


def test_a_number_of_devices_is_sent_to_its_option(tmp_path):
    (tmp_path / "pyproject.toml").write_text("[tool.diagnose]\ndevices = 4\n")

    with pytest.raises(UsageError, match="--devices"):
        load_settings(tmp_path)


@pytest.mark.parametrize(
    ("name", "bandwidth"),
    [("NVIDIA GeForce RTX 4090", 1008e9), ("NVIDIA GeForce RTX 4090 Laptop GPU", None), ("NVIDIA Office", 360e9)],
)
def test_this_machines_gpu_has_rates_only_if_it_is_the_very_card(name, bandwidth, tmp_path, monkeypatch):
    tool = tmp_path / "nvidia-smi"
    tool.write_text(f'#!/bin/sh\necho "{name}, 24564, 400, 8.9"\n')
    tool.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")

    rates = choose_target("cuda", None, None, cards=described(tmp_path, WHOLE)).rates

    assert (rates and rates.bandwidth) == bandwidth
