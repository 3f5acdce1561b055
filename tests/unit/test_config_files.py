import codecs
import json
from pathlib import Path

import pytest
import tomlkit
import yaml
from hypothesis import given
from hypothesis import strategies as st

from diagnose.inputs.configs import load_input
from diagnose.jobs.command import CommandLine
from diagnose.jobs.config_file import REMOVED, ConfigFile, read_config, with_value
from diagnose.jobs.toml_file import TomlFile
from diagnose.jobs.yaml_file import YamlFile
from diagnose.records.errors import UsageError

KEYS = st.sampled_from(["a", "b", "é", "on"])
TEXTS = st.sampled_from(['"}, ', "no", "5e-4", "a: #b", "two\nlines", "steps"])
VALUES = st.booleans() | st.integers(0, 99) | st.lists(st.integers(0, 9), max_size=3) | TEXTS | st.just(1e-5)
MAPPINGS = st.dictionaries(KEYS, VALUES, min_size=1)
WRITERS = {
    "JSON": (ConfigFile, lambda values: json.dumps(values, ensure_ascii=False)),
    "indented JSON": (ConfigFile, lambda values: json.dumps(values, indent="\t", ensure_ascii=False)),
    "YAML": (YamlFile, lambda values: "# mine\n" + yaml.safe_dump(values, allow_unicode=True, sort_keys=False)),
    "flow YAML": (YamlFile, lambda values: yaml.safe_dump(values, default_flow_style=True, width=30)),
    "TOML": (TomlFile, lambda values: "# mine\n" + tomlkit.dumps(values)),
}
ENCODINGS = [
    (b"", "utf-8"),
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
]


@pytest.mark.parametrize(("kind", "write"), WRITERS.values(), ids=WRITERS)
@given(
    top=MAPPINGS,
    inner=MAPPINGS,
    path=st.sampled_from([("a",), ("new",), ("inner", "b"), ("inner", "new"), ("absent", "new")]),
    value=VALUES | st.just(REMOVED),
    encoding=st.sampled_from(ENCODINGS),
    newline=st.sampled_from(["\n", "\r\n"]),
)
def test_an_edit_changes_one_value_and_keeps_the_files_form(kind, write, top, inner, path, value, encoding, newline):
    old = {"first": 1, **top, "inner": {**inner, "last": 2}}
    text = write(old).replace("\n", newline)
    file = kind(Path("file"), encoding[0] + text.encode(encoding[1]))

    edits = file.change({path: value})
    edited = file.edited(edits)

    assert file.values == old
    assert edited.values == (old if value is REMOVED and path[0] == "absent" else with_value(old, path, value))
    assert edited.raw == encoding[0] + edited.text.encode(encoding[1])
    assert edited.text.count("\n") == edited.text.count(newline)
    assert len(edits) <= 1 and ("# mine" in edited.text) == ("# mine" in text)
    assert "last" in edited.lines[edited.site("inner", "last").line - 1]


@pytest.mark.parametrize("kind", [ConfigFile, YamlFile, TomlFile])
@given(st.lists(st.sampled_from([*'{}[]:,="#&*!|>?-\n\t \0', "a", "1", "<<", "!!int ", "a: ", '"a"']), max_size=14))
def test_any_text_is_read_or_refused(kind, pieces):
    try:
        file = kind(Path("file"), "".join(pieces).encode())
    except UsageError as error:
        assert str(error).startswith("file ")
    else:
        assert all(file.site(key).line >= 1 for key in file.values)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("# mine\ninner:\n  stage: 2  # why\nlast: 1\n", "# mine\ninner:\n  stage: 3  # why\n  device: cpu\nlast: 1\n"),
        ("inner: {stage: '2'}", "inner: {stage: 3, device: cpu}"),
        ("inner:\n  stage:\n    2\n  device:\n", "inner:\n  stage:\n    3\n  device: cpu\n"),
        ("n: &n 2\ninner:\n  stage: *n\n  device:\n  - a", "n: &n 2\ninner:\n  stage: 3\n  device: cpu"),
        ("inner:\n  stage: &n 2\nother: *n\n", "inner:\n  stage: &n 3\n  device: cpu\nother: *n\n"),
        ("b: &b {stage: 2}\ninner:\n  <<: *b\n", "b: &b {stage: 2}\ninner:\n  <<: *b\n  stage: 3\n  device: cpu\n"),
        ("inner:\n  a: |\n    text\n\nb: 1", "inner:\n  a: |\n    text\n  stage: 3\n  device: cpu\n\nb: 1"),
    ],
)
def test_a_yaml_edit_keeps_every_other_byte(before, after):
    file = YamlFile(Path("a.yaml"), before.encode())

    assert file.edited(file.set({"stage": 3, "device": "cpu"}, ["inner"])).text == after


LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(30))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.yaml", LAUGHS, "over 20,000 values"),
        ("a.json", json.dumps({"a": [0] * 20_001}), "over 20,000 values"),
        ("a.yaml", "a: &a [*a]", r"\*a \(line 1\) names no anchor"),
        ("a.yaml", "a: " + "[" * 100_000, "limit is 32 levels"),
        ("a.toml", "a = " + "[" * 40 + "]" * 40, "limit is 32 levels"),
        ("a.yaml", "#" * 2**20 + "\n", "over 1 MiB"),
        ("a.yaml", "a:\n\tb: 1", r"line 2.*Indent with spaces"),
        ("a.yaml", "a: 1\n---\nb: 2", r"another document \(line 2\)"),
        ("a.yaml", "a: !!python/object/apply:print []", r"tag.*line 1"),
        ("a.yaml", "a: 1\nb: caf\xe9", r"not Unicode text \(line 2\)"),
        ("a.toml", "a = 1\nb = c", "not valid TOML.*line 2"),
        ("a.yaml", "# nothing", "no mapping"),
    ],
    ids=lambda value: value[:20],
)
def test_a_broken_or_huge_file_gets_its_line_and_cause(name, content, message, tmp_path):
    (tmp_path / name).write_bytes(content.encode("latin-1"))

    with pytest.raises(UsageError, match=message):
        read_config(tmp_path / name, name)


@given(st.lists(st.sampled_from(["a b", "it's", "$(x)", "", "--flag", "--other=1", "é\n"]), max_size=4), st.booleans())
def test_a_corrected_command_line_keeps_the_other_words(others, joined):
    given = ["--eval-steps=900"] if joined else ["--eval-steps", "900"]
    command = CommandLine.of(Path("."), ["a b.py"], [*others, *given])

    edited = command.edited(command.set({"eval_steps": 5, "name": "x y"}))

    assert edited.arguments == [*others, *(word.replace("900", "5") for word in given), "--name", "x y"]


def test_an_ipu_job_takes_its_own_configs_along_and_no_stand_in(tmp_path):
    for folder in ("own", "given", "stand-in", "unnamed"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "ipu_config.json").write_text('{"layers_per_ipu": [1]}')
    (tmp_path / "data.json").write_text('{"text": []}')
    (tmp_path / "train.py").write_text('import optimum.graphcore\nprint("own", "stand-in", "data.json", "\\0")')

    job = load_input("train.py", ["--ipu_config_name=given"], tmp_path, stand_ins=[str(tmp_path / "stand-in")])

    assert {Path(file).parent.name for file in job.configs} == {"own", "given"}


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.json", " \n", "a.json is empty"),
        ("a.json", '{"a": "x, ]",\n "b": 1,\n}', "Line 2 has a comma before a closing bracket"),
        ("a.json", '{"a": "x, //y",\n "b": 1, // why\n "c": 2}', "Line 2 holds a comment"),
        ("a.json", '{"a": "\xa0",\n\xa0"b": 1}', "Line 2 holds a no-break space"),
        ("a.yaml", "```yaml\na: 1\n```", "Line 1 is a Markdown code fence"),
        ("a.yaml", "# a\xa0remark\na:\xa01\nb: 2", "Line 2 holds a no-break space"),
        ("a.yaml", "lora:\n\xa0\xa0r: 16", "Line 2 holds a no-break space"),
        ("a.yaml", "lora:\n  r:\xa016", "Line 2 holds a no-break space"),
        ("a.toml", "a = 1\n<<<<<<< HEAD\nb = 2", "Line 2 starts a merge conflict"),
        ("a.toml", "a =\xa01", "Line 1 holds a no-break space"),
    ],
)
def test_what_copying_and_merging_leave_behind_is_named(name, content, message, tmp_path):
    (tmp_path / name).write_bytes(content.encode())

    with pytest.raises(UsageError, match=message):
        read_config(tmp_path / name, name)


def test_a_no_break_space_may_stand_in_text():
    text = 'a: "\xa0x"\nb: 10\xa0km  # \xa0\n'

    assert YamlFile(Path("a.yaml"), text.encode()).values == {"a": "\xa0x", "b": "10\xa0km"}
