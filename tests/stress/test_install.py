"""The last commit, installed as a user would: in a fresh environment, beside a torch that is already there."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from support.files import write_models
from support.jobs import CLASSIFIER, changed

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("form", ["wheel", "git"])
def test_it_installs_leaves_torch_alone_and_works(form, tmp_path):
    def run(program, *words, status=0):
        done = subprocess.run([tmp_path / "env/bin" / program, *words], cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout

    def installed():
        return {each["name"]: each["version"] for each in json.loads(run("pip", "list", "--format", "json"))}

    subprocess.run([sys.executable, "-m", "venv", tmp_path / "env"], check=True)
    run("pip", "install", "torch==2.13.0")
    before, source = installed(), f"git+{ROOT.as_uri()}"
    if form == "wheel":
        run("pip", "wheel", "--no-deps", source)
        source = next(tmp_path.glob("*.whl"))

    run("pip", "install", source, "transformers", "datasets", "accelerate")

    assert installed()["torch"] == before["torch"]
    assert "9 of 9 examples" in run("diagnose", "reproduce")
    write_models(tmp_path)
    (tmp_path / "train.py").write_text(changed(CLASSIFIER, "eval_steps=4", "eval_steps=400"))
    run("diagnose", "check", "train.py", "--html", "report.html", status=1)
    assert "eval-too-rare" in (tmp_path / "report.html").read_text()
