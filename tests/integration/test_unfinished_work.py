"""A probe passes only on work that it saw finish, and names what kept that from happening."""

import textwrap

import pytest

from diagnose.engine.selection import Selection
from diagnose.records.errors import ExitCode
from support.files import notebook
from support.jobs import OWN_LOOP, changed

NO_RAM = Selection(ignore=["host_memory"])
LOOK = "            print(net(torch.ones(2, 4)))\n"
TRAINING = OWN_LOOP.partition("    if step % 50")[0]
VALIDATE = "def validate(model):\n    model.eval()\n    for batch in loader:\n        model(batch['x'])\n"
STEP = TRAINING[TRAINING.index("    loss = ") :]
IN_THE_LOOP = f"""\
    try:
{textwrap.indent(STEP, "    ")}\
        if step % 50 == 0:
            validate(net)
    except TypeError:
        net.train()
"""


def statuses(result):
    return {each.name: each.status for each in result.probes}


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        (
            changed(OWN_LOOP, LOOK, "            try: net(torch.ones(2, 5))\n            except Exception: pass\n"),
            "RuntimeError: mat1",
        ),
        (
            f"{TRAINING}{VALIDATE}try:\n    validate(net)\nexcept Exception:\n    pass\n",
            "train.py:28, the job raised TypeError",
        ),
        (
            f"{TRAINING}{VALIDATE}import contextlib\nwith contextlib.suppress(TypeError):\n    validate()\n",
            "missing 1 required",
        ),
        (
            VALIDATE + changed(TRAINING, STEP, "") + IN_THE_LOOP,
            "the job raised TypeError",
        ),
    ],
    ids=["in the model", "before the model", "suppressed", "in a periodic branch"],
)
def test_an_evaluation_that_is_swallowed_did_not_pass(script, cause, check, make_job):
    result = check(make_job(script), selection=Selection(select=["eval"]))

    assert (result.findings, result.exit_code) == ([], ExitCode.INCONCLUSIVE)
    assert cause in result.probes[2].reason


@pytest.mark.parametrize(
    "script",
    [
        "try:\n    import apex\nexcept ImportError:\n    apex = None\n" + OWN_LOOP,
        changed(
            OWN_LOOP,
            LOOK,
            "            try: net(torch.ones(2, 4), fast=True)\n            except TypeError: net(torch.ones(2, 4))\n",
        ),
        changed(
            OWN_LOOP,
            "    loss = F.cross_entropy(net(x), y)\n",
            "    try:\n        loss = F.cross_entropy(net(x), y[: step + 2])\n"
            "    except ValueError:\n        continue\n",
        ),
    ],
    ids=["an optional import", "a fallback", "a bad batch"],
)
def test_an_exception_that_the_job_gets_over_is_no_cause_for_doubt(script, check, make_job):
    result = check(make_job(script), selection=NO_RAM)

    assert result.exit_code is ExitCode.CLEAN, result.probes


@pytest.mark.parametrize(
    ("start", "cause"),
    [
        ("import sys\nsys.exit(0)\n", "train.py:2, the job exits before it trains"),
        ("import os\nif not os.path.exists('data'):\n    raise SystemExit\n", "train.py:3, the job exits"),
    ],
)
def test_a_job_that_exits_before_it_trains_passes_no_probe(start, cause, check, make_job):
    result = check(make_job(start + OWN_LOOP), ("t4", None))

    assert set(statuses(result).values()) == {"inconclusive", "not_applicable"}
    assert all(cause in each.reason for each in result.probes if each.name != "placement")


def test_nor_does_one_that_returns_early(check, make_job):
    script = "def main(model=None):\n    if model is None:\n        return\n    model.fit()\nmain()\n"

    result = check(make_job(script), selection=Selection(select=["eval", "host_memory"]))

    assert statuses(result)["eval"] == statuses(result)["host_memory"] == "inconclusive"


@pytest.mark.parametrize(
    ("name", "text", "started"),
    [
        ("train.py", "import subprocess, sys\nsubprocess.run([sys.executable, 'src/fit.py', '--fast'])", "fit.py"),
        ("train.py", "import os\nos.system('pip install x && python -m pkg.fit')", "pkg.fit"),
        ("train.ipynb", notebook("!pip install -r setup.py\n!accelerate launch fit.py"), "fit.py"),
        ("train.py", TRAINING + "import os\nos.system('python score.py')", "score.py"),
    ],
    ids=["subprocess", "a module", "a notebook", "after training"],
)
def test_a_skipped_program_is_named(name, text, started, check, make_job):
    result = check(make_job(text, name=name), selection=Selection(select=["eval"]))

    assert result.exit_code is ExitCode.INCONCLUSIVE
    assert f"the job starts {started}," in result.probes[2].reason


def test_a_library_that_would_move_the_model_leaves_device_memory_open(check, make_job, tmp_path):
    library = tmp_path / "site-packages"
    library.mkdir()
    (library / "sparks.py").write_text(
        "import torch\ndef fit(model):\n    device = 'cuda' if torch.cuda.device_count() else 'cpu'\n"
        "    model.to(device)(torch.ones(4, device=device)).sum().backward()\n"
    )
    script = "import sys, torch\nsys.path.append('site-packages')\nimport sparks\nsparks.fit(torch.nn.Linear(4, 4))\n"
    only_device = Selection(select=["device_memory"])

    moved = check(make_job(script), ("t4", None), selection=only_device).probes[4]
    on_the_cpu = check(make_job(OWN_LOOP), ("t4", None), selection=only_device).probes[4]

    assert (moved.status, on_the_cpu.status) == ("inconclusive", "not_applicable")
    assert "sparks moves to the device" in moved.reason


BY_HAND = """\
import torch
from transformers import AutoModelForCausalLM

model = AutoModelForCausalLM.from_pretrained("decoder")
optimizer = torch.optim.AdamW(model.parameters())
tokens = torch.randint(3, 60, (4, 24))
for step in range(50):
    scores = model(tokens).logits.log_softmax(-1)[:, :-1]
    (-scores.gather(-1, tokens[:, 1:, None]).mean()).backward()
    optimizer.step()
    optimizer.zero_grad()
"""


@pytest.mark.parametrize(("targets", "found"), [("1:", []), (":-1", ["labels-shift"])])
def test_the_targets_of_a_cross_entropy_that_is_written_out_are_checked(targets, found, check, make_job):
    result = check(make_job(changed(BY_HAND, "tokens[:, 1:,", f"tokens[:, {targets},")), selection=NO_RAM)

    assert [each.code for each in result.findings] == found
    assert "rows checked" in result.probes[1].details[0]
