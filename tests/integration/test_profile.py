"""`diagnose profile` on jobs that really run."""

import json
import os
import signal
import subprocess
import sys
from textwrap import dedent

import pytest

from diagnose.profiling.recording import load_recording
from diagnose.profiling.summary import summarise
from diagnose.records.sizes import MIB
from support.files import notebook
from support.waiting import wait_for

PROFILE = [sys.executable, "-m", "diagnose", "profile"]
TOKEN = "hf_" + "a1" * 16
TRAINING_PHASES = {"setup", "data", "forward", "backward", "optimizer", "evaluation", "saving", "other"}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setenv("COLUMNS", "100")


def write(name, code):
    with open(name, "w") as stream:
        stream.write(dedent(code))


def execute(*words, **options):
    return subprocess.run(words, capture_output=True, text=True, timeout=120, **options)


def profile(code, *options):
    write("job.py", code)
    return execute(*PROFILE, "job.py", *options)


def host(path):
    return summarise(load_recording(path)).series[0]


def has_reached(path, size):
    return any(series.peak_bytes > size for series in summarise(load_recording(path)).series)


@pytest.mark.parametrize("pythonpath", [None, "site"])
def test_the_job_sees_what_it_sees_under_plain_python(pythonpath, tmp_path, monkeypatch):
    os.mkdir("site")
    os.mkdir("code")
    write("site/sitecustomize.py", "import sys; sys.customised = True")
    write("code/struct.py", "OWN = True")
    write(
        "code/job.py",
        """
        import sys
        modules = sorted(sys.modules)
        import json, os, signal, struct
        handlers = [str(signal.getsignal(number)) for number in (signal.SIGINT, signal.SIGTERM)]
        print(json.dumps([
            modules, sys.orig_argv, sys.argv, sys.path, list(globals()), __name__, __file__, os.getcwd(), input(),
            dict(os.environ), struct.OWN, hasattr(sys, "customised"), handlers, sys._getframe().f_back,
        ], sort_keys=True))
        sys.exit(7)
        """,
    )
    monkeypatch.delenv("PYTHONPATH", raising=False)
    if pythonpath:
        monkeypatch.setenv("PYTHONPATH", pythonpath)
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    arguments = ["--token", TOKEN, "--", "two words"]

    plain = execute(sys.executable, "code/job.py", *arguments, input="typed\n")
    profiled = execute(*PROFILE, "code/job.py", "--", *arguments, input="typed\n")

    assert json.loads(profiled.stdout) == json.loads(plain.stdout)
    assert profiled.returncode == plain.returncode == 7
    assert profiled.stderr.startswith("diagnose: really running code/job.py, unguarded")
    assert TOKEN not in (tmp_path / "job.profile").read_text() + profiled.stderr


def test_a_killed_job_leaves_its_peak_and_an_older_recording_alone(tmp_path):
    write("job.profile", "mine")

    done = profile("import os, time; held = b'x' * 300 * 2**20; time.sleep(0.5); os.kill(os.getpid(), 9)")

    assert done.returncode == 137
    assert "killed by SIGKILL in setup" in done.stderr
    assert (tmp_path / "job.profile").read_text() == "mine"
    assert host(tmp_path / "job-2.profile").peak_bytes == pytest.approx(300 * MIB, rel=0.1)


@pytest.mark.parametrize(
    ("send", "number"), [(os.killpg, signal.SIGINT), (os.kill, signal.SIGINT), (os.kill, signal.SIGTERM)]
)
def test_a_signal_reaches_the_job_once_and_the_summary_follows(send, number):
    write(
        "job.py",
        f"""
        import os, signal, time
        caught = []
        signal.signal({number}, lambda *_: caught.append(1))
        print("ready", flush=True)
        while not caught:
            time.sleep(0.01)
        time.sleep(0.6)
        print(len(caught), flush=True)
        signal.signal({number}, signal.SIG_DFL)
        os.kill(os.getpid(), {number})
        """,
    )
    with subprocess.Popen(
        [*PROFILE, "job.py"],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # A shell's background job ignores it.
    ) as command:
        command.stdout.readline()
        send(command.pid, number)
        output, errors = command.communicate(timeout=60)

    assert (output, command.returncode) == ("1\n", 128 + number)
    assert "RAM peaked at" in errors


def test_a_recording_outlives_a_kill_of_the_command_itself(tmp_path):
    write("job.py", "import time; held = b'x' * 200 * 2**20; print(flush=True); time.sleep(60)")
    with subprocess.Popen([*PROFILE, "job.py"], stdout=subprocess.PIPE, start_new_session=True) as command:
        command.stdout.readline()
        wait_for(lambda: has_reached(tmp_path / "job.profile", 200 * MIB))
        os.killpg(command.pid, signal.SIGKILL)

    assert not load_recording(tmp_path / "job.profile").ended
    assert host(tmp_path / "job.profile").peak_bytes > 200 * MIB


@pytest.mark.skipif(sys.platform != "linux", reason="needs proportional sizes")
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers_count_while_shared_pages_and_mapped_files_do_not(method, tmp_path):
    write(
        "job.py",
        f"""
        import mmap, multiprocessing, time

        def work(seen):
            time.sleep(1)
            own = b"y" * 100 * 2**20
            seen.wait()

        if __name__ == "__main__":
            with open("mapped", "wb+") as stream:
                stream.truncate(200 * 2**20)
                mapped = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)
            mapped[::4096]
            shared = b"x" * 200 * 2**20
            context = multiprocessing.get_context({method!r})
            seen = context.Event()
            workers = [context.Process(target=work, args=[seen]) for _ in range(2)]
            [worker.start() for worker in workers]
            time.sleep(2)
            try:
                input("started\\n")
            finally:
                seen.set()
            [worker.join() for worker in workers]
            print([worker.exitcode for worker in workers])
        """,
    )
    with subprocess.Popen([*PROFILE, "job.py"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as command:
        command.stdout.readline()
        wait_for(lambda: has_reached(tmp_path / "job.profile", 390 * MIB))
        output, _ = command.communicate("\n", timeout=120)

    assert output == "[0, 0]\n"
    assert host(tmp_path / "job.profile").peak_bytes < 480 * MIB


def test_a_job_that_removes_the_recording_still_gets_its_summary():
    done = profile("import os; os.remove('job.profile')")

    assert "job.py: finished" in done.stderr
    assert "removed during the run" in done.stderr


def test_a_notebook_runs_without_its_shell_commands(tmp_path):
    cells = ["md:Title", "!touch made\n%env COLOUR=red", "%%writefile own.py\nX = 1", "import os, own"]
    (tmp_path / "job.ipynb").write_text(notebook(*cells, "print(os.environ['COLOUR'], own.X, __name__)\n1 / 0"))

    done = execute(*PROFILE, "job.ipynb")

    assert (done.stdout, done.returncode) == ("red 1 __main__\n", 1)
    assert "skipped '!touch'" in done.stderr
    assert '"job.ipynb, cell 5", line 2, in <module>\n    1 / 0' in done.stderr
    assert not (tmp_path / "made").exists()


def test_memray_captures_the_line_and_not_the_arguments(tmp_path):
    memray = pytest.importorskip("memray")

    done = profile("import sys\nheld = bytearray(50 * 2**20)\nprint(sys.argv[1])", "--memray", "--", TOKEN)

    assert done.stdout == f"{TOKEN}\n"
    assert "memray flamegraph job.memray" in done.stderr
    with memray.FileReader(tmp_path / "job.memray") as capture:
        largest = max(capture.get_high_watermark_allocation_records(), key=lambda record: record.size)
        assert largest.stack_trace()[0][1:] == (str(tmp_path / "job.py"), 2)
        assert capture.metadata.command_line == "job.py"


def test_a_plain_loop_gets_its_steps_phases_and_leak_and_keeps_its_random_numbers(tmp_path):
    done = profile(
        """
        import random
        random.seed(0)
        python_state = random.getstate()
        import torch
        from torch.utils.data import DataLoader

        model = torch.nn.Linear(4, 1)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        torch.manual_seed(0)
        kept = []
        for batch in DataLoader(torch.ones(120, 4), batch_size=2, generator=torch.Generator()):
            model(batch).sum().backward()
            optimizer.step()
            kept.append(torch.ones(2**20))
        model.eval()
        for batch in DataLoader(torch.ones(4, 4), num_workers=1, generator=torch.Generator()):
            model(batch)
        torch.save(model, "model.pt")
        assert torch.equal(torch.get_rng_state(), torch.Generator().manual_seed(0).get_state())
        assert random.getstate() == python_state
        """
    )

    memory = host(tmp_path / "job.profile")
    assert "finished after 60 steps" in done.stderr
    assert set(memory.by_phase) == TRAINING_PHASES
    assert memory.growth.trend.bytes_per_step == pytest.approx(4 * MIB, rel=0.05)


def test_the_command_and_the_callback_agree_on_a_healthy_trainer(tmp_path):
    done = profile(
        """
        import copy, threading, torch
        from transformers import Trainer, TrainingArguments
        from diagnose.callback import MemoryCallback

        class Model(torch.nn.Linear):
            fails = False

            def forward(self, x, labels):
                if self.fails:
                    raise MemoryError
                return {"loss": (super().forward(x) - labels).square().mean()}

        rows = [{"x": torch.ones(4), "labels": torch.ones(1)}] * 32
        arguments = TrainingArguments(
            "out", max_steps=40, gradient_accumulation_steps=2, eval_strategy="steps", eval_steps=20, save_steps=35,
            disable_tqdm=True,
        )
        callback, backward = MemoryCallback(), torch.autograd.backward
        trainer = Trainer(Model(4, 1), arguments, train_dataset=rows, eval_dataset=rows, callbacks=[callback])
        trainer.train()
        trainer.train(resume_from_checkpoint="out/checkpoint-35")
        assert str(callback.path) == "out/memory-2.profile"
        assert torch.autograd.backward is backward
        assert "diagnose-profile" not in [thread.name for thread in threading.enumerate()]
        trainer.model.fails = True
        try:
            trainer.train()
        except MemoryError:
            copy.deepcopy(callback)
        """
    )

    assert done.returncode == 0, done.stderr
    assert "job.py: finished after 45 steps" in done.stderr
    assert done.stderr.count("Trainer: finished after 40 steps") == 2
    assert "Trainer: stopped in a forward pass, after 0 steps" in done.stderr
    for name in ("job.profile", "out/memory.profile"):
        memory = host(tmp_path / name)
        assert (set(memory.by_phase), memory.judged, memory.growth) == (TRAINING_PHASES, True, None)
