import psutil
import pytest

from diagnose.memory.device.choice import choose_target, presets
from diagnose.memory.device.limits import HIGH, LOW, invalid_watermark, limits_of
from diagnose.memory.device.trace import Setting, Trace
from diagnose.records.errors import UsageError
from diagnose.records.sizes import GIB, MIB, format_size, parse_size


@pytest.mark.parametrize("text", ["24GiB", "24GB", "24 gib", " 24G ", "24576MiB", "24.0GB"])
def test_sizes_are_read_as_people_write_them(text):
    assert parse_size(text) == 24 * GIB


@pytest.mark.parametrize("text", ["24", "", "-3GB", "lots", "2,5GB"])
def test_what_is_no_size_is_refused_with_an_example(text):
    with pytest.raises(UsageError, match="such as 24GiB"):
        parse_size(text)


def test_sizes_are_written_with_a_fitting_unit():
    assert list(map(format_size, (12, 300 * MIB, 1.5 * GIB, 140 * GIB))) == [
        "12 bytes",
        "300 MiB",
        "1.5 GiB",
        "140 GiB",
    ]


@pytest.mark.parametrize(
    ("typed", "preset"), [("T4", "t4"), ("A100-80GB", "a100-80"), ("4090", "rtx4090"), ("mac24", "mac-24")]
)
def test_a_preset_is_found_in_any_spelling(typed, preset):
    assert choose_target(typed, None, None).name == presets()[preset].name


def test_a_misspelt_preset_gets_a_suggestion():
    with pytest.raises(UsageError, match="Did you mean a10g"):
        choose_target("a10", None, None)


def test_memory_and_version_override_a_preset_and_leave_its_kernels():
    target = choose_target("t4", "8GiB", "2.6.0+cu124")

    assert (target.memory, target.torch_version, target.capability) == (8 * GIB, (2, 6), (7, 5))


@pytest.mark.parametrize(("visible", "found"), [("1", True), ("", False), ("-1", False)])
def test_this_machines_gpu_is_the_default(visible, found, tmp_path, monkeypatch):
    tool = tmp_path / "nvidia-smi"
    tool.write_text('#!/bin/sh\n[ "$1" = --id=1 ] && echo "Tesla T4, 15360, 447, 7.5"\n')
    tool.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    monkeypatch.setattr("sys.platform", "linux")

    target = choose_target(None, None, None)

    assert (target and (target.name, target.memory, target.capability)) == (
        ("Tesla T4", 14913 * MIB, (7, 5)) if found else None
    )


def test_this_mac_is_the_default(monkeypatch):
    monkeypatch.setattr("sys.platform", "darwin")
    monkeypatch.setattr("platform.machine", lambda: "arm64")

    target = choose_target(None, None, None)

    assert (target.kind, target.memory) == ("mps", psutil.virtual_memory().total)


def on_a_mac(**ratios):
    names = {"high": HIGH, "low": LOW}
    return Trace(presets()["mac-24"], settings=[Setting(names[key], value, None) for key, value in ratios.items()])


@pytest.mark.parametrize(("ratios", "cap"), [({}, 30.19), ({"high": "1.4"}, 24.86), ({"high": "0.0"}, float("inf"))])
def test_the_cap_of_a_24_gb_mac_is_the_one_in_its_error_messages(ratios, cap):
    assert limits_of(on_a_mac(**ratios)).capacity / GIB == pytest.approx(cap, abs=0.01)


@pytest.mark.parametrize(
    ("ratios", "invalid"),
    [
        ({"high": "0.7"}, LOW),
        ({"high": "0.7", "low": "0.6"}, None),
        ({"high": "0"}, None),
        ({"high": "0", "low": "2.1"}, LOW),
        ({"high": "2.5"}, HIGH),
        ({"low": "1.8"}, LOW),
    ],
)
def test_watermarks_are_valid_as_torch_has_them(ratios, invalid):
    assert invalid_watermark(on_a_mac(**ratios)) == invalid
