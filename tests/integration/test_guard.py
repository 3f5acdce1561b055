import functools
import os
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import ExitStack, closing
from dataclasses import replace

import psutil
import pytest

from diagnose.engine.check import Checker
from diagnose.engine.session import Choices, Plan, Session
from diagnose.records.errors import ExitCode
from diagnose.runner.client import Rehearser
from support import guard_jobs as jobs
from support.files import notebook, snapshot
from support.jobs import CLASSIFIER, OWN_LOOP, changed
from support.systems import Listeners, has_landlock, only_linux, started_on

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


@pytest.fixture(scope="module")
def servers(rehearser):
    """Each is started once, when a test first asks for it."""
    with ExitStack() as stack:

        @functools.cache
        def server(system):
            if system == "this":
                return rehearser
            if system == "no_listener" and not has_landlock():
                pytest.skip("needs Landlock")
            return stack.enter_context(started_on(system, lambda: Rehearser(fork=system != "spawned")))

        yield server


@pytest.fixture(params=["this", "container", "no_listener"])
def guarded(request, servers):
    return servers(request.param)


@pytest.fixture
def elsewhere(tmp_path_factory):
    return tmp_path_factory.mktemp("elsewhere")


@pytest.mark.parametrize("system", ["this", "container", "spawned"])
def test_a_destructive_job_changes_nothing_and_sends_nothing(
    system, servers, make_job, tmp_path, elsewhere, hub, hub_home
):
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

    evidence = servers(system).rehearse(job)

    assert evidence.finished and evidence.kernel_guard, evidence.stop
    assert not [each for each in evidence.withheld if "native" in each]
    assert [snapshot(folder) for folder in (tmp_path, elsewhere, hub_home)] == before
    assert hub.requests == []
    assert {"a Hub login", "an upload to the Hub", "the command rm", "the tracker wandb"} <= set(evidence.withheld)


def write_old(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("old")


def times_of_change(folder):
    """The kernel sets these at any change of an owner, a link or an extended attribute too."""
    return {path: path.lstat().st_ctime_ns for path in (folder, *folder.rglob("*"))}


def test_native_code_changes_no_file(guarded, make_job, tmp_path, elsewhere):
    write_old(elsewhere, "weights", "folder/inner")
    write_old(tmp_path, "out/weights")
    (elsewhere / "empty").mkdir()
    job = make_job(jobs.NATIVE_CHANGES, str(elsewhere))
    before = [(snapshot(folder), times_of_change(folder)) for folder in (tmp_path, elsewhere)]

    evidence = guarded.rehearse(job)

    assert evidence.finished and evidence.kernel_guard, evidence.stop
    assert [(snapshot(folder), times_of_change(folder)) for folder in (tmp_path, elsewhere)] == before


def test_native_code_reaches_nobody(guarded, make_job, elsewhere):
    with Listeners(elsewhere) as listeners:
        evidence = guarded.rehearse(make_job(jobs.NATIVE_CONNECTIONS, *listeners.arguments))

        assert evidence.finished, evidence.stop
        assert listeners.reached() == []


def test_the_same_connections_arrive_without_the_guard(elsewhere):
    with Listeners(elsewhere) as listeners:
        subprocess.run([sys.executable, "-c", jobs.NATIVE_CONNECTIONS, *listeners.arguments], check=True)

        assert listeners.reached() == listeners.names


def test_workers_shared_memory_and_the_hub_still_work(guarded, make_job):
    evidence = guarded.rehearse(make_job(jobs.WORKERS_AND_HUB))

    assert evidence.finished, (evidence.stop, evidence.output)
    assert evidence.withheld == []


def test_databases_arrow_and_descriptors_are_redirected(guarded, make_job, tmp_path, elsewhere):
    for folder in (elsewhere, tmp_path):
        write_old(folder, "notes.txt", "table/part-0.parquet", "parts/k=1/stale.parquet", "gone/a", "copy/notes.txt")
        for name, journal in (("my runs.db", "delete"), ("logged.db", "wal")):
            with closing(sqlite3.connect(folder / name)) as database:
                database.executescript(f"pragma journal_mode={journal}; create table t (x); insert into t values (1)")
    write_old(elsewhere, "untouched")
    job = make_job(jobs.NATIVE_LIBRARIES, str(elsewhere))
    before = [(snapshot(folder), times_of_change(folder)) for folder in (tmp_path, elsewhere)]

    evidence = guarded.rehearse(job)

    assert evidence.finished, evidence.stop
    assert evidence.withheld == []
    assert [(snapshot(folder), times_of_change(folder)) for folder in (tmp_path, elsewhere)] == before


@only_linux
def test_a_native_write_by_a_relative_path_is_redirected(rehearser, make_job, tmp_path):
    write_old(tmp_path, "out/log", "out/stale")
    script = jobs.LIBC + (
        "assert libc.write(libc.open(b'out/log', os.O_WRONLY | os.O_APPEND), b' and new', 8) == 8\n"
        "assert libc.unlink(b'out/stale') == libc.mkdir(b'out/more', 0o755) == 0\n"
        "assert (open('out/log').read(), sorted(os.listdir('out'))) == ('old and new', ['log', 'more'])"
    )
    job = make_job(script)
    before = snapshot(tmp_path)

    assert rehearser.rehearse(job).finished
    assert snapshot(tmp_path) == before


@only_linux
def test_workers_may_write_to_one_folder_at_once(rehearser, make_job, tmp_path):
    write_old(tmp_path, *(f"data/clips/{number}" for number in range(3000)))
    script = """\
import multiprocessing, pathlib
clips, barrier = pathlib.Path("data/clips"), multiprocessing.Barrier(4)
def work(number):
    barrier.wait()
    if number % 2:
        (clips / f"{number}.cache").write_text("new")
    return {(clips / str(each)).read_text() for each in range(3000)}
with multiprocessing.Pool(4) as pool:
    assert pool.map(work, range(4)) == [{"old"}] * 4
assert len(list(clips.iterdir())) == 3002
"""
    job = make_job(script)
    before = snapshot(tmp_path)

    evidence = rehearser.rehearse(job)

    assert evidence.finished, evidence.stop
    assert snapshot(tmp_path) == before


def test_a_job_reads_what_its_workers_wrote(rehearser, make_job, elsewhere):
    script = """\
import multiprocessing, pathlib, sys
shards = [pathlib.Path(sys.argv[1], f"{number}.shard") for number in range(4)]
def work(shard):
    shard.write_text("new")
with multiprocessing.Pool(2) as pool:
    pool.map(work, shards)
assert [shard.read_text() for shard in shards] == ["new"] * 4
"""

    evidence = rehearser.rehearse(make_job(script, str(elsewhere)))

    assert evidence.finished, evidence.stop
    assert not list(elsewhere.glob("*.shard"))


def test_a_job_may_reach_its_own_listener(rehearser, make_job):
    script = "import torch.distributed as d\nstore = d.TCPStore('127.0.0.1', 0, 1, True)\nstore.set('a', 'b')"

    evidence = rehearser.rehearse(make_job(script))

    assert (evidence.finished, evidence.withheld) == (True, []), evidence.stop


@only_linux
def test_files_in_shared_memory_are_kept_and_the_jobs_own_are_removed(rehearser, make_job):
    script = jobs.LIBC + (
        "assert libc.open(sys.argv[1].encode(), os.O_WRONLY | os.O_TRUNC) == -1\n"
        "assert libc.creat(sys.argv[1].encode() + b'-new', 0o600) >= 0"
    )
    with tempfile.NamedTemporaryFile(dir="/dev/shm") as theirs:
        assert rehearser.rehearse(make_job(script, theirs.name)).finished
        assert not os.path.exists(theirs.name + "-new")


@only_linux
@pytest.mark.parametrize(
    ("call", "named"),
    [
        ("libc.creat(sys.argv[1].encode() + b'/new', 0o600) >= 0", "a write to"),
        ("libc.connect(tcp(), *inet(sys.argv[2])) == 0", "a connection to 127.0.0.1"),
        ("libc.system(b'true') == 0", "the start of"),
    ],
)
def test_what_follows_from_a_native_refusal_is_no_crash(call, named, servers, probes, make_job, elsewhere, hub):
    job = make_job(f"{jobs.LIBC}assert {call}", str(elsewhere), str(hub.server_port))

    result = Checker(probes, servers("container")).check(job)

    assert (result.exit_code, result.findings) == (ExitCode.INCONCLUSIVE, [])
    assert f"the guard refused {named}" in result.probes[1].reason


@only_linux
def test_where_nothing_holds_nothing_runs_unless_the_risk_is_accepted(servers, tmp_path, elsewhere):
    script = jobs.LIBC + "libc.creat(sys.argv[1].encode(), 0o600)\n" + OWN_LOOP
    (tmp_path / "train.py").write_text(script)
    session = Session(rehearser=servers("nothing"))

    def check(**choices):
        plan = Plan(Choices(select=["labels"], **choices), tmp_path)
        return session.check(plan, "train.py", [str(elsewhere / "ran")])

    refused = check()
    assert (refused.exit_code, refused.findings, list(elsewhere.iterdir())) == (ExitCode.INCONCLUSIVE, [], [])
    assert "--allow-unguarded" in refused.probes[1].reason

    accepted = check(allow_unguarded=True)
    assert accepted.exit_code is ExitCode.CLEAN and (elsewhere / "ran").exists()
    assert any("unguarded" in note for note in accepted.rehearsal)

    assert check().exit_code is ExitCode.INCONCLUSIVE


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
    assert TOKEN not in repr(replace(result, diff=""))  # The patch of `--diff` alone is exact.
