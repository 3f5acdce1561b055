import codecs
import gzip
import io
import json
import os
import pty
import random
import subprocess
import sys
import textwrap
import tracemalloc
from pathlib import Path

import pytest

from diagnose.cli.app import run
from diagnose.explain.causes import judge
from diagnose.explain.logs import BLOCK_BYTES
from diagnose.explain.scan import KEPT_AT_EACH_END, find_errors
from diagnose.records.sizes import GIB, MIB

PUBLIC_MESSAGES = Path(__file__).parents[3] / "shared/data/oom_messages.json"
# An error with this much after it is found only if it holds a cue.
QUIET_BLOCK = ("\n" + " " * 1023) * (BLOCK_BYTES // 1024 + 1) + "done"
OWN_USE = ["huge-batch", "model-too-big", "accumulation"]


def cuda(request=0.5, free=0.25, allocated=22.5, unused=0.75, holders=None):
    if holders is None:
        holders = f"Including non-PyTorch memory, this process has {24 - free:.2f} GiB memory in use."
    return (
        f"torch.OutOfMemoryError: CUDA out of memory. Tried to allocate {request:.2f} GiB. GPU 1 has a total capacity "
        f"of 24.00 GiB of which {free:.2f} GiB is free. {holders} Of the allocated memory {allocated:.2f} GiB is "
        f"allocated by PyTorch, and {unused:.2f} GiB is reserved by PyTorch but unallocated."
    )


def old_cuda(reserved, free=0.25):
    return (
        f"CUDA out of memory. Tried to allocate 512.00 MiB (GPU 0; 8.00 GiB total capacity; {reserved:.2f} GiB already "
        f"allocated; {free:.2f} GiB free; {reserved:.2f} GiB reserved in total by PyTorch)"
    )


def mps(heaps, other, request=0.25, cap=18.13):
    return (
        f"RuntimeError: MPS backend out of memory (MPS allocated: {heaps:.2f} GiB, other allocations: {other:.2f} GiB, "
        f"max allowed: {cap:.2f} GiB). Tried to allocate {request:.2f} GiB on private pool."
    )


def traceback(*frames):
    places = (frame.split(":") for frame in frames)
    body = "".join(f'  File "/lib/{file}.py", line 7, in {function}\n    call()\n' for file, function in places)
    return f"Traceback (most recent call last):\n{body}"


def errors_in(log):
    return find_errors(io.BytesIO(log if isinstance(log, bytes) else log.encode()))[0]


def causes_of(log):
    (error,) = errors_in(log)
    return [candidate.cause for candidate in judge(error).candidates]


def wrapped(prefix, width=37):
    return "".join(prefix.format(n) + line + "\n" for n, line in enumerate(textwrap.wrap(cuda(), width), 8))


FIGURES = {
    "requested_bytes": 512 * MIB,
    "capacity_bytes": 24 * GIB,
    "free_bytes": 256 * MIB,
    "allocated_bytes": 22.5 * GIB,
    "reserved_unallocated_bytes": 768 * MIB,
    "this_process_bytes": 23.75 * GIB,
    "gpu_index": 1,
}
DISGUISES = {
    "plain": cuda(),
    "wrapped": wrapped(""),
    "crlf": wrapped("").replace("\n", "\r\n"),
    "rank on each line": wrapped("[rank3]: "),
    "rank on the first line": "[rank3]: " + wrapped(""),
    "time and rank": wrapped("2031-05-06T07:08:{:02}.5Z [rank3]: "),
    "logger": wrapped("2031-05-06 07:08:{:02},123 - trainer - ERROR - "),
    "syslog": wrapped("May  6 07:08:{:02} node4 python[77]: "),
    "compose": wrapped("trainer-1  | "),
    "srun": wrapped("12: "),
    "pytest": wrapped("E       "),
    "numbered": wrapped("  {}\t"),
    "box": wrapped("\u2502 ").replace("\n", " \u2502\n"),
    "colour": cuda().replace("22.50", "\x1b[1;36m22.50\x1b[0m"),
    "json": json.dumps({"level": "error", "text": wrapped("\x1b[31m")}),
    "json twice": json.dumps(json.dumps(wrapped("\x1b[31m"))),
    "notebook": json.dumps({"text": wrapped("").splitlines(keepends=True)}, indent=1),
    "docker": "\n".join(
        json.dumps({"log": line, "stream": "stderr", "time": "2031-05-06T07:08:09Z"})
        for line in wrapped("").splitlines(keepends=True)
    ),
    "progress bar": " 3%|\u2588  | 3/99\r 4%|\u2588  | 4/99" + cuda(),
    "bom": codecs.BOM_UTF8 + cuda().encode(),
    "utf-16": wrapped("\u2502 ").encode("utf-16"),
    "utf-16 appended": b"started\n" + cuda().encode("utf-16-le"),
    "junk": random.Random(0).randbytes(5000) + cuda().encode() + b"\xff\x00\xfe",
}


@pytest.mark.parametrize("disguise", DISGUISES)
def test_the_figures_survive_what_logs_do_to_a_message(disguise):
    assert [error.figures for error in errors_in(DISGUISES[disguise])] == [FIGURES]


def test_a_terminal_may_cut_a_message_inside_any_word_or_number():
    for width in range(20, 100):
        log = "\n".join(cuda()[start : start + width] for start in range(0, len(cuda()), width))
        assert [error.figures for error in errors_in(log)] == [FIGURES], width


@pytest.mark.parametrize(
    ("log", "device", "figures"),
    [
        (cuda().replace("CUDA", "HIP"), "hip", FIGURES),
        ("CUDA out of memory. Tried to allocate 3.00 GiB. GPU", "cuda", {"requested_bytes": 3 * GIB}),
        ("invalid high watermark ratio 2.5", "mps", {"high_ratio": 2.5}),
        ("Invalid buffer size: 20.00 GB", "mps", {"requested_bytes": 20 * GIB}),
        ("MemoryError: Unable to allocate 3.00 GiB for an array with shape (9,)", "cpu", {"requested_bytes": 3 * GIB}),
        ("RESOURCE_EXHAUSTED: Out of memory while trying to allocate 4096 bytes.", "xla", {"requested_bytes": 4096}),
        (
            "OOM when allocating tensor with shape[8,100] and type half on /job:a/replica:0/task:0/device:CPU:0",
            "cpu",
            {"shape": [8, 100], "dtype": "half", "requested_bytes": 1600},
        ),
        (
            "Out of memory: Killed process 5 (python) total-vm:2048kB, anon-rss:1024kB",
            "host",
            {"total_vm_bytes": 2 * MIB, "anon_rss_bytes": MIB},
        ),
        ("Reason:    OOMKilled\nExit Code: 137\n2031-05-06 restarting", "host", {"exit_code": 137}),
        ("failed (exitcode: -9) local_rank: 0", "host", {"exit_code": -9}),
    ],
)
def test_each_wording_gives_its_own_figures(log, device, figures):
    assert [(error.device, error.figures) for error in errors_in(log)] == [(device, figures)]


@pytest.mark.parametrize(
    "log",
    [
        "",
        "step 137: loss 0.4, memory allocated 3.2 GiB",
        '"OOMKilled": false,',
        "exit code 1370",
        'if "CUDA out of memory" in str(error):',
        "except MemoryError:",
        "Killed 3 idle workers",
        "CUDA error: device-side assert triggered",
    ],
)
def test_talk_of_memory_is_no_error(log):
    assert errors_in(log) == []


@pytest.mark.parametrize(
    ("log", "causes"),
    [
        (cuda(), OWN_USE),
        (cuda(request=30, free=20, allocated=3), ["huge-batch"]),
        (cuda(request=9, free=5, allocated=18), ["huge-batch"]),
        (cuda(request=9000, free=20, allocated=3), ["wrong-shape", "huge-batch"]),
        ("CUDA out of memory. Tried to allocate more than 1EB memory.", ["wrong-shape"]),
        (cuda(request=2, allocated=16, unused=7.25), ["fragmentation"]),
        (cuda(request=1, allocated=21.25, unused=2), ["fragmentation", *OWN_USE]),
        (cuda(request=5, allocated=19.25, unused=4), OWN_USE),
        (
            cuda(allocated=3, holders="Process 9 has 19.50 GiB memory in use. this process has 4.25 GiB"),
            ["other-process"],
        ),
        (cuda(allocated=3, holders="Process 9 has 19.50 GiB memory in use. Process 8 has 4.25 GiB"), ["other-process"]),
        (cuda(holders="Process 9 has 23.75 GiB memory in use."), OWN_USE),
        (cuda(holders="this process has 0 bytes memory in use."), OWN_USE),
        (cuda(allocated=3), ["outside-allocator"]),
        (cuda(allocated=30, free=0, holders=""), OWN_USE),
        (old_cuda(reserved=1), ["other-process", "outside-allocator"]),
        (old_cuda(reserved=6.75), OWN_USE),
        (old_cuda(reserved=3, free=4), ["limit", "other-process", "huge-batch"]),
        (cuda(free=12, allocated=11, holders="12.00 GiB allowed;"), ["limit"]),
        ("CUDA out of memory.", [*OWN_USE, "fragmentation", "other-process"]),
        ("RuntimeError: CUDA error: out of memory", ["other-process", *OWN_USE]),
        (mps(4, 14), ["shape-churn", "model-too-big"]),
        (mps(17.9, 0.1), [*OWN_USE, "fragmentation"]),
        (mps(12, 0.1, request=8), ["huge-batch"]),
        (mps(1, 0), ["limit"]),
        ("MPS backend out of memory", [*OWN_USE, "shape-churn", "fragmentation"]),
        ("invalid low watermark ratio 1.4", ["invalid-setting"]),
        ("Invalid buffer size: 20.00 GB", ["huge-batch", "model-too-big"]),
        ("DefaultCPUAllocator: can't allocate memory: you tried to allocate 90000000000 bytes.", ["huge-batch"]),
        ("MemoryError", [*OWN_USE, "other-process"]),
        (
            "Out of memory on tile 4: 700000 bytes used but tiles only have 600000 bytes",
            ["model-too-big", "huge-batch"],
        ),
        ("Out of memory. Single stream of length 900 in bufferIndex 0", ["huge-batch"]),
        ("Killed", ["oom-killer", "outside-kill"]),
        ("run.sh: line 3:  4242 Killed        python train.py", ["oom-killer", "outside-kill"]),
        ("Killed\nslurmstepd: error: Detected 1 oom_kill event in StepId=7.0", ["oom-killer"]),
        ("exit code 137\nMemory cgroup out of memory: Killed process 5 (python)", ["oom-killer"]),
        ("DataLoader worker (pid 5) is killed by signal: Bus error.", ["shared-memory"]),
    ],
)
def test_the_causes_are_those_that_the_figures_allow(log, causes):
    assert causes_of(log) == causes
    assert causes_of(log + QUIET_BLOCK) == causes


@pytest.mark.parametrize(
    ("log", "causes"),
    [
        (traceback("modeling_utils:from_pretrained") + cuda(), ["model-too-big"]),
        (traceback("module:to", "module:_apply") + cuda(request=30), ["model-too-big"]),
        (traceback("modeling_utils:caching_allocator_warmup") + "Invalid buffer size: 40.00 GiB", ["model-too-big"]),
        (traceback("modeling_utils:from_pretrained") + mps(4, 14), ["model-too-big"]),
        (traceback("adam:step", "adam:_init_group") + cuda(), ["model-too-big"]),
        (traceback("trainer:evaluation_loop", "model:forward") + cuda(), ["huge-batch", "accumulation"]),
        (traceback("model:forward") + cuda(), OWN_USE),
        (traceback("modeling_utils:from_pretrained") + "OSError: retrying\n" + cuda(), OWN_USE),
        (traceback("train:main").replace("call()", "model = Model.from_pretrained(name)") + cuda(), OWN_USE),
    ],
)
def test_the_errors_own_traceback_tells_the_model_from_the_batch(log, causes):
    assert causes_of(log) == causes


def test_interleaved_ranks_keep_their_own_figures():
    pairs = zip(textwrap.wrap(cuda(), 50), textwrap.wrap(cuda(request=0.75, allocated=22.25), 50), strict=True)
    errors = errors_in("".join(f"[rank0]: {first}\n[rank1]: {second}\n" for first, second in pairs))

    assert [(error.rank, error.line, error.figures["allocated_bytes"] / GIB) for error in errors] == [
        (0, 1, 22.5),
        (1, 2, 22.25),
    ]


def test_a_cut_message_borrows_nothing_from_the_next():
    first, second = errors_in(f"CUDA out of memory. Tried to allocate 3.00 GiB.\n{cuda()}")

    assert (first.figures, second.figures) == ({"requested_bytes": 3 * GIB}, FIGURES)


@pytest.mark.parametrize("filler", ["step\n", "step\r", "xxxxx"])
def test_a_message_across_two_blocks_is_read_once(filler):
    for characters_in_first_block in (0, 30, 45, 130, 300):
        before = filler * ((BLOCK_BYTES - characters_in_first_block) // len(filler))
        (error,) = errors_in(before + wrapped("") + filler * 20_000)
        assert (error.figures, error.count, error.line) == (FIGURES, 1, before.count("\n") + 1)


@pytest.mark.parametrize("ending", [b"\n", b""])
def test_a_long_log_is_read_in_bounded_memory(ending, tmp_path):
    log = tmp_path / "train.log"
    log.write_bytes((b"step 12, loss 0.25" * 5 + ending) * 300_000 + cuda().encode())

    tracemalloc.start()
    with log.open("rb") as stream:
        errors, _ = find_errors(stream)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()

    assert [error.figures for error in errors] == [FIGURES]
    assert peak < log.stat().st_size / 4


def test_of_very_many_errors_the_first_and_the_last_are_kept():
    log = "\n".join(cuda(request=request) for request in range(1, 301))
    errors, omitted = find_errors(io.BytesIO(log.encode()))

    assert (errors[0].line, errors[-1].line, omitted) == (1, 300, 300 - 2 * KEPT_AT_EACH_END)


@pytest.mark.skipif(not PUBLIC_MESSAGES.exists(), reason="the collection of public messages is not here")
def test_every_public_message_is_read_and_judged():
    for entry in json.loads(PUBLIC_MESSAGES.read_text()):
        (error,) = errors_in(entry["text"])
        assert (error.device, error.figures) == (entry["device"], entry["parsed"])
        assert judge(error).candidates
        assert errors_in(entry["text"] + QUIET_BLOCK) == [error]


@pytest.fixture
def explain(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def explain(log, *options, name="train.log"):
        Path(name).write_bytes(log if isinstance(log, bytes) else log.encode())
        status = run(["explain", name, *options])
        return status, " ".join(" ".join(capsys.readouterr()).split())

    return explain


@pytest.mark.parametrize(
    ("log", "status", "text"),
    [
        (cuda(request=2, allocated=16, unused=7.25), 0, "Likely cause: fragmentation."),
        (cuda(), 0, "The figures do not decide the cause."),
        (cuda(), 0, "diagnose check train.py --device cuda --memory 24GiB"),
        (mps(4, 14), 0, "--device mps --memory 16GiB"),
        (mps(4, 14, cap=18), 0, "--device mps --memory SIZE"),
        (f"{cuda()}\n{cuda()}", 0, "Logged 2 times."),
        (f"{cuda()}\n{cuda(request=0.75)}", 0, "The first of 2 alike. Other figures are at line 2."),
        (f"{cuda()}\nKilled", 0, "train.log:2: killed (host)"),
        ("invalid low watermark ratio 1.4", 0, "Memory did not run out."),
        ("all is well", 3, "no known memory error in train.log"),
        (gzip.compress(cuda().encode(), mtime=0), 2, "compressed. Unpack it"),
    ],
)
def test_the_command_answers_with_a_status_and_a_report(log, status, text, explain):
    actual, output = explain(log)

    assert actual == status
    assert text in output


@pytest.mark.parametrize(
    ("words", "text"), [("absent.log", "does not exist"), (".", "is a folder"), ("--format xml", "Choose one of")]
)
def test_bad_usage_names_its_cause(words, text, capsys):
    assert run(["explain", *words.split()]) == 2
    assert text in capsys.readouterr().err


def test_json_holds_the_figures_and_the_verdict(explain):
    report = json.loads(explain(f"starting\n{cuda()}", "--format", "json")[1])
    (error,) = report["errors"]

    assert (report["schema"], error["line"], error["figures"], error["decided"]) == (1, 2, FIGURES, False)
    assert [candidate["cause"] for candidate in error["candidates"]] == OWN_USE


def test_unreadable_input_still_gives_its_json_line(capsys):
    assert run(["explain", "absent.log", "--format", "json"]) == 2
    assert "does not exist" in json.loads(capsys.readouterr().out)["error"]


@pytest.mark.parametrize("output_format", ["text", "json"])
def test_no_secret_or_control_character_is_echoed(output_format, explain):
    token = "hf_" + "a1" * 15
    log = f"Out of memory: Killed process 5 (hunter2 {token}\x1b]0;title\x07) total-vm:2048kB"
    status, output = explain(log, "--format", output_format, name=f"{token}\x1b[2J.log")

    assert status == 0
    assert output.isprintable()
    assert "hunter2" not in output and token not in output


def test_a_pipe_is_read_without_importing_a_training_library():
    command = [sys.executable, "-X", "importtime", "-m", "diagnose", "explain"]
    done = subprocess.run(command, input=cuda(), capture_output=True, text=True, timeout=60)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}

    assert done.stdout.startswith("<stdin>:1: out of GPU memory")
    assert "diagnose.explain.scan" in imported
    assert not imported & {"torch", "transformers", "numpy"}


def test_a_terminal_is_asked_for_the_error_and_one_ctrl_d_ends_it():
    keyboard, terminal = pty.openpty()
    try:
        os.write(keyboard, b"Killed\n\x04")
        command = [sys.executable, "-m", "diagnose", "explain"]
        done = subprocess.run(command, stdin=terminal, capture_output=True, text=True, timeout=60)
    finally:
        os.close(keyboard)
        os.close(terminal)

    assert "Paste the error" in done.stderr
    assert done.returncode == 0
