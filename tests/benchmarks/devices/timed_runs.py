"""Traces the published GPU runs that have a step time, and keeps their work on disk, since tracing is the cost."""

import json
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

from diagnose.jobs.job import load_job
from diagnose.memory.device.choice import choose_target
from diagnose.memory.device.trace import Allocations, Trace
from diagnose.records import plain
from diagnose.rehearsal.modes import ModeName

RUNS = Path(__file__).parents[4] / "shared/data/gpu_runs.json"
DEVICES = {"Tesla T4": "t4", "A100 80GB": "a100-80", "RTX 4080 16GB": "rtx4080"}


def timed_rows():
    return [row for row in json.loads(RUNS.read_text())["rows"] if row["step_seconds"] and not row["oom"]]


def _traced(rehearser, row, target):
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / row["name"]).mkdir()
        (folder / row["name"] / "config.json").write_text(json.dumps(row["model_config"]))
        (folder / "job.json").write_text(json.dumps(row))
        shutil.copyfile(RUNS.with_name("gpu_run_job.py"), folder / "job.py")
        job = load_job("job.py", cwd=folder)
        return rehearser.rehearse_together(job, [ModeName.TRACE], timeout=300, target=target)[0].trace


def forced_a_kernel(row):
    """The run forced efficient attention on grouped heads, which the rebuilt job gets only from torch 2.14 on."""
    config = row["model_config"]
    if (row["source"], row["attention"]) != ("fitcheck", "sdpa"):
        return False
    return config["num_key_value_heads"] < config["num_attention_heads"]


def trace_of(rehearser, row, cache, as_run=True):
    """With the attention kernel of the real run, or else with the one that the rebuilt job gets on torch 2.13."""
    version = "2.14" if as_run and forced_a_kernel(row) else "2.13"
    target = choose_target(DEVICES[row["gpu"]], None, version, row["gpus"] if row["gpus"] > 1 else None)
    file = cache / f"{row['name']}-for-{version}.json"
    if not file.exists():
        trace = _traced(rehearser, row, target)
        assert trace.evidence.finished and trace.work.courses, (row["name"], trace.evidence.stop, trace.evidence.gaps)
        file.write_bytes(plain.dumps(replace(trace, allocations=Allocations(), events=[], owners={})))
    return replace(plain.loads(Trace, file.read_bytes()), target=target)
