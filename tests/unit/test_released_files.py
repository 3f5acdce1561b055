"""The files that each release wrote still open whole."""

import json
import shutil
from pathlib import Path

import pytest

from diagnose.cli.app import run
from diagnose.engine.settings import load_settings

RELEASES = sorted((Path(__file__).parents[1] / "support/released").iterdir())


@pytest.fixture(autouse=True, params=RELEASES, ids=lambda folder: folder.name)
def release(request, tmp_path, monkeypatch):
    shutil.copytree(request.param, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


def within(old, new):
    if isinstance(old, dict):
        return all(name in new and within(value, new[name]) for name, value in old.items())
    if isinstance(old, list):
        return len(old) == len(new) and all(map(within, old, new))
    return old == new


def test_a_result_keeps_every_field(capsys):
    assert run(["report", "result.json", "--format", "json", "--include-data"]) == 0

    assert within(json.loads(Path("result.json").read_text()), json.loads(capsys.readouterr().out))


@pytest.mark.parametrize("kind", ["text", "json", "sarif", "junit"])
def test_it_renders_with_its_finding_and_pictures_and_without_its_data(kind, capsys):
    assert " router" in Path("result.json").read_text()

    assert run(["report", "result.json", "--format", kind, "--html", "report.html"]) == 0

    said, page = capsys.readouterr().out, Path("report.html").read_text()
    assert "so training never evaluates" in said and "so training never evaluates" in page
    assert all(f'data-figure="{name}"' in page for name in ("step", "modules", "schedule", "tokens"))
    assert "router" not in said + page


def test_a_recording_gives_its_summary_and_its_timeline(capsys):
    run(["profile", "--show", "train.profile", "--html", "report.html"])

    said = capsys.readouterr().out
    assert "train.py: finished" in said and "RAM peaked at" in said and "damaged" not in said
    assert 'data-figure="timeline"' in Path("report.html").read_text()


def test_a_config_and_the_settings_are_read(capsys):
    assert run(["check", "job.yaml", "--static"]) == 0

    assert json.loads(capsys.readouterr().out)["findings"] == []
    settings = load_settings(Path.cwd())
    assert (settings.device, settings.ram, settings.timeout) == ("t4", "12GiB", 300)
