"""From marks and samples to a file, and from a file to its summary."""

import errno
import json
import sys

import pytest

from diagnose.cli.app import run
from diagnose.profiling.marks import Accelerator, Mark, Phase
from diagnose.profiling.recorder import Recorder
from diagnose.profiling.recording import Writer, load_recording
from diagnose.profiling.summary import summarise
from diagnose.profiling.text import as_text
from diagnose.records.sizes import GIB, MIB

SECOND = 10**9
# Never regenerate this: it stands for the files that users hold.
VERSION_1 = """\
{"format":"diagnose-profile","version":1,"job":"train.py","ram_limit_bytes":17179869184,"first_step":0}
{"seconds":1.0,"steps":0,"phase":"setup","peak":{"host":{"setup":1073741824}}}
{"device":"cuda","limit_bytes":8589934592}
{"seconds":2.5,"steps":1,"phase":"other","peak":{"host":{"forward":2147483648},"allocated":{"backward":4294967296}},\
"rest":{"host":2147483648,"allocated":1073741824}}
{"exit_status":0}
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "train.py").write_text("open('ran', 'w')")
    (tmp_path / "old.profile").write_text(VERSION_1)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "job.profile"


@pytest.fixture
def recorder(path):
    return Recorder(Writer(path, "job.py", 16 * GIB), started_ns=0)


def train(recorder, steps, host=lambda step: GIB, device=lambda step: (), spike=lambda step: 0):
    for step in range(1, steps + 1):
        held = host(step)
        recorder.mark(Mark(step * SECOND, step - 1, Phase.FORWARD, Phase.BACKWARD, held + spike(step), *device(step)))
        recorder.mark(Mark(step * SECOND, step, Phase.BACKWARD, Phase.FORWARD, held, *device(step)))


def words(recording, **options):
    return " ".join(as_text(summarise(recording, **options)).split())


def test_a_version_1_file_is_still_read(capsys):
    assert run(["profile", "--show", "old.profile"]) == 3

    text = capsys.readouterr().out
    assert "train.py: finished after 1 step and 2.5 s." in text
    assert "CUDA allocated peaked at 4 GiB, 50% of 8 GiB, in a backward pass." in text
    assert "Growth was not judged" in text


def test_100_000_steps_make_a_small_file_that_keeps_the_true_peak(recorder, path):
    on_gpu = (Accelerator.CUDA, 80 * GIB, *[40 * GIB] * 4)
    train(recorder, 100_000, device=lambda step: on_gpu, spike=lambda step: 12_345 * (step == 77_777))

    host = summarise(recorder.finish(0, 0)).series[0]

    assert (host.peak_bytes, host.peak_phase) == (GIB + 12_345, "forward")
    assert 77_777 * 0.998 < host.peak_after_steps < 77_777
    assert path.stat().st_size < 1.2 * MIB


def test_a_sample_goes_to_the_phase_that_the_next_mark_names(recorder):
    recorder.sample(0, 4 * GIB, workers=0)
    recorder.mark(Mark(1, 0, Phase.SETUP, Phase.OTHER, GIB))
    recorder.sample(2, 2 * GIB, workers=GIB)
    recorder.mark(Mark(3, 0, Phase.FORWARD, Phase.BACKWARD, GIB))

    by_phase = summarise(recorder.finish(4, 1)).series[0].by_phase

    assert by_phase == {"setup": 4 * GIB, "forward": 3 * GIB, "backward": 2 * GIB}


def test_marks_without_a_host_reading_use_the_last_sample(recorder):
    recorder.sample(0, 2 * GIB, workers=GIB)
    train(recorder, 1, host=lambda step: 0)

    assert recorder.finish(0, 0).rows[1].rest == {"host": 3 * GIB}


def test_a_new_peak_is_on_disk_before_the_recorder_can_be_killed(recorder, path):
    train(recorder, 3)
    recorder.sample(3 * SECOND + 1, 15 * GIB, workers=0)
    with open(path, "a") as stream:
        stream.write('{"seconds":3.1,"st')

    text = words(load_recording(path))

    assert "last seen in a forward pass, after 3 steps" in text
    assert "RAM peaked at 15 GiB" in text
    assert "has no end" in text
    assert "damaged" not in text


def test_the_limit_is_met_at_the_peak_of_a_step(recorder, capsys):
    train(recorder, 100, host=lambda step: GIB + 16 * MIB * step, spike=lambda step: 5 * GIB * (step % 30 == 0))
    recording = recorder.finish(0, 0)

    assert "by 16 MiB a step" in words(recording)
    assert "limit of 16 GiB near step 640, 9 minutes later (extrapolated)" in words(recording)
    assert "limit of 32 GiB near step 1,664" in words(recording, ram_limit=32 * GIB)
    assert "has reached the limit of 2 GiB" in words(recording, ram_limit=2 * GIB)
    assert run(["profile", "--show", "job.profile"]) == 1


@pytest.mark.parametrize(
    ("kind", "tensors_grow", "warnings"),
    [
        (Accelerator.CUDA, True, ["CUDA allocated"]),
        (Accelerator.CUDA, False, []),
        (Accelerator.MPS, True, ["MPS allocated"]),
        (Accelerator.MPS, False, ["MPS driver"]),
    ],
)
def test_a_growing_cache_is_a_fault_only_on_a_mac(recorder, kind, tensors_grow, warnings):
    def device(step):
        return kind, 24 * GIB, *[GIB + 32 * MIB * step * tensors_grow, 2 * GIB + 32 * MIB * step] * 2

    train(recorder, 100, device=device)

    assert [part.partition(" grows")[0] for part in words(recorder.finish(0, 0)).split("warning: ")[1:]] == warnings


@pytest.mark.parametrize(
    ("status", "held", "text"),
    [
        (0, 1, "finished after 40 steps"),
        (3, 1, "failed with status 3 in a forward pass"),
        (-2, 1, "interrupted in a forward pass"),
        (-9, 15, "It probably ran out of RAM."),
        (-9, 1, "not seen near the limit"),
        (-77, 1, "killed by signal 77"),
        (None, 1, "stopped in a forward pass"),
    ],
)
def test_the_summary_says_how_the_job_ended(recorder, status, held, text):
    train(recorder, 40, host=lambda step: held * GIB)

    assert text in words(recorder.finish(0, status))
    assert run(["profile", "--show", "job.profile"]) == 0


def test_code_after_the_last_step_of_a_job_that_succeeds_is_no_forward_pass(recorder):
    train(recorder, 2)
    recorder.sample(3 * SECOND, 5 * GIB, workers=0)

    assert "in other code after 2 steps" in words(recorder.finish(0, 0))


@pytest.mark.parametrize(
    "line",
    [
        "\0\0\0",
        "[1]",
        '"peak"',
        '{"peak":{}}',
        '{"seconds":NaN,"steps":1,"phase":"other","peak":{}}',
        '{"seconds":1' + "0" * 400 + ',"steps":1,"phase":"other","peak":{}}',
        '{"seconds":3,"steps":0,"phase":"other","peak":{}}',
        '{"seconds":3,"steps":1,"phase":"other","peak":{"host":{"other":"much"}}}',
        '{"exit_status":"fine"}',
    ],
    ids=lambda line: ascii(line[:40]),
)
def test_a_damaged_line_is_left_out_and_counted(path, line):
    path.write_text(f"{VERSION_1}{line}\n")

    assert "Left out 1 damaged line" in words(load_recording(path))


def test_what_a_later_release_adds_is_passed_over(path, tmp_path):
    path.write_text(VERSION_1.replace('"seconds"', '"watts":9,"seconds"') + '{"note":"new"}\n')

    assert load_recording(path) == load_recording(tmp_path / "old.profile")


def test_a_full_disk_stops_the_recording_and_not_the_job(recorder, monkeypatch, capsys):
    def refuse(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    train(recorder, 3)
    monkeypatch.setattr(Writer, "_append", refuse)
    recorder.sample(9 * SECOND, 2 * GIB, workers=0)

    assert recorder.finish(0, 0).rows[-1].steps == 3
    assert capsys.readouterr().err.count("No space left") == 1


def test_a_name_is_shown_as_text_and_stored_without_its_token(path):
    text = words(Writer(path, f"[red]\x1b[2J hf_{'a' * 30}.py", GIB).close())

    assert text.startswith(r"[red]\x1b[2J ***.py: the recording holds no readings.")
    assert "hf_" not in path.read_text()


@pytest.mark.parametrize(
    ("command", "text"),
    [
        ("", "Give the script or notebook"),
        ("absent.py", "absent.py does not exist"),
        ("old.profile", "diagnose profile --show old.profile"),
        ("train.py -o old.profile", "old.profile already exists. Name another"),
        ("train.py -o absent/new.profile", "cannot be written"),
        ("train.py --memray", "pip install memray"),
        ("train.py --ram 16", "such as 24GiB"),
        ("train.py --ram 0GB", "above 0"),
        ("train.py --show old.profile", "runs nothing"),
        ("--show absent.profile", "cannot be read"),
        ("--show .", "cannot be read"),
        ("--show train.py", "is not a recording"),
        ("--show future.profile", "Upgrade pytest-diagnose"),
    ],
)
def test_bad_input_is_refused_before_anything_runs(command, text, tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "memray", None)
    (tmp_path / "future.profile").write_text(json.dumps({"format": "diagnose-profile", "version": 2}))

    assert run(["profile", *command.split()]) == 2

    assert text in capsys.readouterr().err
    assert sorted(each.name for each in tmp_path.iterdir()) == ["future.profile", "old.profile", "train.py"]
    assert (tmp_path / "old.profile").read_text() == VERSION_1
