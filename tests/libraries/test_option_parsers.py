"""With Hydra, click and tyro, a finding points at the place that set the value, and its fix goes there."""

import pytest

from diagnose.engine.session import Choices, Plan, Session

BODY = """\
    model = AutoModelForCausalLM.from_pretrained("decoder")
    rows = [{{"input_ids": [3 + n, 4, 5, 1], "labels": [3 + n, 4, 5, 1]}} for n in range(48)]
    Trainer(model, {arguments}, train_dataset=rows, eval_dataset=rows).train()
"""
IMPORTS = """\
import click, dataclasses, hydra, tyro
from transformers import AutoModelForCausalLM, Trainer, TrainingArguments
"""
HYDRA = '@hydra.main(config_path="conf", config_name="main", version_base=None)\ndef main(config):\n'
WRITTEN = 'TrainingArguments("out", eval_strategy="steps", eval_steps={})'
GROUP = "_target_: transformers.TrainingArguments\noutput_dir: out\neval_strategy: steps\neval_steps: 900  # rarely\n"
JOBS = {
    "hydra": (HYDRA, "hydra.utils.instantiate(config.training)", "main()", ("pkg/conf/training/rare.yaml", 4)),
    "click": (
        '@click.command()\n@click.option("--every", default=900)\ndef main(every):\n',
        WRITTEN.format("every"),
        "main()",
        ("pkg/train.py", 4),
    ),
    "tyro": (
        "@dataclasses.dataclass\nclass Options:\n    every: int = 900\ndef main(options):\n",
        WRITTEN.format("options.every"),
        "main(tyro.cli(Options))",
        ("pkg/train.py", 5),
    ),
}


@pytest.fixture
def check_module(rehearser, tmp_path):
    def check(script):
        (tmp_path / "pkg/conf/training").mkdir(parents=True)
        (tmp_path / "pkg/conf/main.yaml").write_text("defaults:\n  - training: rare\n")
        (tmp_path / "pkg/conf/training/rare.yaml").write_text(GROUP)
        (tmp_path / "pkg/train.py").write_text(IMPORTS + script)
        plan = Plan(Choices(select=["eval", "crash"], fix=True), tmp_path)
        return Session(rehearser=rehearser).check(plan, None, ["python", "-m", "pkg.train"])

    return check


@pytest.mark.parametrize(("head", "arguments", "call", "place"), JOBS.values(), ids=JOBS)
def test_the_finding_and_its_fix_go_to_the_value(head, arguments, call, place, check_module, tmp_path):
    result = check_module(head + BODY.format(arguments=arguments) + call)

    assert [((each.file, each.line), each.fix.status, each.fix.applied) for each in result.findings] == [
        (place, "verified", True)
    ]
    assert "900" not in (tmp_path / place[0]).read_text()
    assert not (tmp_path / "outputs").exists()


def test_hydra_does_not_hide_the_jobs_exception(check_module):
    result = check_module(f"{HYDRA}    print(undefined)\nmain()")

    assert [(each.code, each.line) for each in result.findings] == [("crash", 5)]
