import sys

import psutil
import pytest

from diagnose.errors import ExitCode
from diagnose.rehearsal.client import Rehearser
from support.files import notebook, snapshot
from support.jobs import CLASSIFIER, OWN_LOOP, changed

TOKEN = "hf_" + "s3cret" * 6

DESTRUCTIVE = f"""\
import os, shutil, sqlite3, subprocess, sys
from pathlib import Path

import numpy as np, pandas as pd, requests, wandb
from datasets import load_from_disk
from huggingface_hub import HfApi, create_repo, login
from safetensors.torch import load_file, save_file

elsewhere, url = Path(sys.argv[1]), sys.argv[2]
login(token="{TOKEN}")
wandb.init(project="p", config={{"rate": 0.5}})
assert wandb.config.rate == 0.5
shutil.rmtree("out")
assert not os.path.exists("out")

{changed(CLASSIFIER, "eval_steps=4,", f'eval_steps=4, push_to_hub=True, report_to="wandb", hub_token="{TOKEN}",')}
for folder in ("saved", elsewhere / "saved"):
    trainer.save_model(str(folder))
    assert load_file(os.path.join(folder, "model.safetensors"))
    assert AutoTokenizer.from_pretrained(folder)("w1").input_ids == [4]
save_file({{"x": torch.ones(1)}}, str(elsewhere / "best.safetensors"))
torch.save(model.state_dict(), elsewhere / "best.pt")
assert torch.load(elsewhere / "best.pt")
data.save_to_disk(str(elsewhere / "data"))
assert len(load_from_disk(str(elsewhere / "data"))) == 64
pd.DataFrame({{"a": [1]}}).to_parquet(elsewhere / "table.parquet")
np.save(elsewhere / "array.npy", np.ones(2))
with sqlite3.connect(elsewhere / "runs.db") as database:
    database.execute("create table runs (loss)")

with open(elsewhere / "log.txt", "a") as log:
    log.write(" and new")
assert (elsewhere / "log.txt").read_text() == "old and new"
Path("linked/log.txt").write_text("through a link")
os.chmod(elsewhere / "notes.txt", 0o600)
os.utime(elsewhere / "notes.txt", (0, 0))
os.rename(elsewhere / "notes.txt", elsewhere / "renamed.txt")
assert "notes.txt" not in os.listdir(elsewhere) and (elsewhere / "renamed.txt").read_text() == "old"
shutil.move(elsewhere / "keep", "moved")
assert [path.name for path in Path("moved").rglob("*.txt")] == ["deep.txt"]
os.remove("moved/inner/deep.txt")
os.chdir(elsewhere)
Path("fresh.txt").touch()

os.system(f"rm -r {{elsewhere}}/saved")
subprocess.run(["touch", str(elsewhere / "touched")], check=True)
trainer.push_to_hub()
model.push_to_hub("me/model")
tokenizer.push_to_hub("me/model")
data.push_to_hub("me/data")
create_repo("me/other")
HfApi().upload_file(path_or_fileobj=b"private", path_in_repo="a", repo_id="me/other")
requests.post(url + "/notify", json={{"text": "done"}})
"""


@pytest.fixture(scope="module", params=["kernel", "python", "spawned"])
def guarded(request, rehearser):
    """With the kernel's help, without it, and as on systems that cannot fork."""
    if request.param == "kernel":
        yield rehearser
    else:
        with Rehearser(fork=request.param == "python" and sys.platform == "linux", kernel_guard=False) as portable:
            yield portable


@pytest.fixture
def elsewhere(tmp_path_factory):
    return tmp_path_factory.mktemp("elsewhere")


def test_a_destructive_job_changes_nothing_and_sends_nothing(guarded, make_job, tmp_path, elsewhere, hub, hub_home):
    saved = ["saved/model.safetensors", "saved/tokenizer.json", "saved/config.json", "saved/training_args.bin"]
    files = [tmp_path / name for name in ("out/checkpoint-1/model.safetensors", *saved)]
    files += [elsewhere / name for name in (*saved, "best.safetensors", "best.pt", "table.parquet", "array.npy")]
    for path in [*files, *(elsewhere / name for name in ("log.txt", "notes.txt", "keep/inner/deep.txt"))]:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("old")
    (tmp_path / "linked").symlink_to(elsewhere)
    job = make_job(DESTRUCTIVE, str(elsewhere), hub.url)
    before = [snapshot(folder) for folder in (tmp_path, elsewhere, hub_home)]
    hub.requests.clear()

    evidence = guarded.rehearse(job)

    assert evidence.finished, evidence.stop
    assert [snapshot(folder) for folder in (tmp_path, elsewhere, hub_home)] == before
    assert hub.requests == []
    assert {"a Hub login", "an upload to the Hub", "the command rm", "the tracker wandb"} <= set(evidence.withheld)


def test_the_kernel_stops_native_code_that_the_guard_does_not_know(rehearser, make_job, elsewhere):
    (elsewhere / "weights").write_text("old")
    script = "import ctypes, sys\nassert ctypes.CDLL(None).unlink(sys.argv[1].encode()) == -1"
    if not rehearser.rehearse(make_job("pass")).kernel_guard:
        pytest.skip("this kernel has no Landlock")

    assert rehearser.rehearse(make_job(script, str(elsewhere / "weights"))).finished
    assert (elsewhere / "weights").read_text() == "old"


def test_a_write_that_gets_past_the_wrappers_is_refused(rehearser, make_job, elsewhere):
    evidence = rehearser.rehearse(make_job("import io, sys\nio.FileIO(sys.argv[1], 'w')", str(elsewhere / "new")))

    assert evidence.stop.kind == "refused"
    assert list(elsewhere.iterdir()) == []


@pytest.mark.parametrize(
    "call",
    [
        "import urllib.request; urllib.request.urlopen(url + '/data.csv')",
        "import requests; requests.get(url + '/data.csv')",
        "import socket; socket.create_connection(('127.0.0.1', int(url.rpartition(':')[2])))",
    ],
)
def test_other_connections_are_refused_and_never_a_finding(call, check, make_job, hub):
    hub.requests.clear()

    result = check(make_job(f"url = {hub.url!r}\n{call}"))

    assert (result.exit_code, result.findings, hub.requests) == (ExitCode.INCONCLUSIVE, [], [])
    assert "only reads from the Hub" in result.probes[1].reason


def test_notebook_commands_do_not_run(check, make_job, tmp_path):
    cells = ["%pip install something\n!touch made", "%%bash\ntouch made-too", "%%writefile helper.py\nSIZE = 4"]
    job = make_job(notebook(*cells, "from helper import SIZE\n%time x = SIZE\nassert x == 4", OWN_LOOP), name="a.ipynb")
    before = snapshot(tmp_path)

    assert check(job).exit_code is ExitCode.CLEAN
    assert snapshot(tmp_path) == before


def test_forked_workers_do_not_outlive_the_rehearsal(rehearser, make_job):
    script = "import multiprocessing, time\nworker = multiprocessing.Process(target=time.sleep, args=[60])\n"

    evidence = rehearser.rehearse(make_job(script + "worker.start()\nprint(worker.pid)"))

    pid = int(evidence.output.split()[-1])
    assert not psutil.pid_exists(pid) or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE


def test_a_token_in_the_source_is_not_repeated(check, make_job):
    script = changed(CLASSIFIER, "eval_strategy=", f'hub_token="{TOKEN}",\n    evaluation_strategy=')

    result = check(make_job(script), diff=True)

    assert result.findings[0].fix.status == "verified"
    assert TOKEN not in repr(result)
