"""Each lazy rewrite, run for real beside its original on a tiny corpus."""

import csv
import io
import json

import datasets
import pytest
from hypothesis import given
from hypothesis import strategies as st

from diagnose.fixes.lazy_code import source_of, with_functions
from diagnose.jobs.program import Program
from diagnose.probes.host_memory.laziness import remedies
from diagnose.records.evidence import Site
from support.host_jobs import sentences

ROWS = [{"text": text, "label": number % 2} for number, text in enumerate(sentences(12))]
HEAD = """\
import csv, functools, json, linecache, pathlib
import pandas as pd
import torch
from datasets import Dataset, load_dataset

def tokenizer(texts, repeat=1, **_):
    return {"input_ids": [[len(word) for word in each.split()] * repeat for each in texts]}

tokenizer.encode = lambda text, **_: [len(word) for word in text.split()]
"""
# Lines that end in `#` are the ones that memray would name.
PIPELINES = {
    "readlines": 'with open("c.txt") as f:\n    rows = f.readlines()  #',
    "split": 'rows = [each.upper() for each in open("c.txt").read().splitlines() if each]  #',
    "pathlib": 'rows = pathlib.Path("c.txt").read_text("utf-8").strip().split("\\n")  #',
    "split later": 'text = open("c.txt").read()  #\nrows = text.splitlines()',
    "json lines": 'rows = [json.loads(line) for line in open("c.jsonl")]  #',
    "sliced": 'data = json.load(open("c.json"))  #\nrows = data[:5]',
    "csv": 'rows = list(csv.DictReader(open("c.csv")))  #',
    "counted": 'rows = [len(open("c.txt").readlines())]  #',
    "two lists": (
        'texts, labels = [], []\nfor row in csv.DictReader(open("c.csv")):\n    texts.append(row["text"])  #\n'
        '    labels.append(int(row["label"]))\nrows = list(zip(texts, labels))'
    ),
    "from_list": 'made = [json.loads(line) for line in open("c.jsonl")]  #\nrows = Dataset.from_list(made)  #',
    "from_dict": 'rows = Dataset.from_dict({"text": open("c.txt").readlines()})  #',
    "from_pandas": 'frame = pd.read_csv("c.csv")  #\nrows = Dataset.from_pandas(frame)  #',
    "iloc": (
        "class Rows:\n    def __init__(self, given):\n        self.table = given\n\n    def get(self, n):\n"
        '        return self.table.iloc[n]["text"], self.table.loc[n, "label"]\n\n'
        'frame = pd.read_csv("c.csv")  #\nrows = [Rows(frame).get(n) for n in range(len(frame))]'
    ),
    "tokenizer": 'texts = ["a bb", "ccc"]\nrows = tokenizer(texts, truncation=True)["input_ids"]  #',
    "tokenizer with options": 'options = {"repeat": 2}\nrows = tokenizer(["a bb", "ccc"], **options)["input_ids"]  #',
    "tokenizer in a map": (
        'data = load_dataset("csv", data_files="c.csv", split="train")\n'
        'rows = data.map(lambda rows: tokenizer(rows["text"]), batched=True, keep_in_memory=True)  #'
    ),
    "one text": 'with open("c.txt") as f:\n    ids = tokenizer.encode(f.read())  #\nrows = [[0] + ids[5:9], len(ids)]',
    "one text, read before": (
        'with open("c.txt") as f:\n    text = f.read()\nrows = torch.tensor(tokenizer.encode(text)).tolist()  #'
    ),
    "one text, used again": 'text = open("c.txt").read()\nids = tokenizer.encode(text)  #\nrows = [ids[-1], len(text)]',
    "one text, joined": 'rows = tokenizer.encode(" ".join(["a bb", "ccc"]))[:]  #',
    "linecache": 'def get(n):\n    return linecache.getline("c.txt", n + 1)  #\n\nrows = [get(3), get(0)]',
    "array": 'rows = load_dataset("json", data_files={"train": "c.json"})["train"]  #',
    "in memory": 'rows = load_dataset("csv", data_files="c.csv", split="train", keep_in_memory=True)  #',
    "column": 'data = load_dataset("csv", data_files="c.csv", split="train")\nrows = data["text"][:]  #',
    "lru_cache": "@functools.lru_cache(maxsize=None)\ndef get(n):\n    return [n]  #\n\nrows = get(1)",
}


@pytest.fixture(autouse=True)
def corpus(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)
    (tmp_path / "c.txt").write_text("".join(row["text"] + "\n" for row in ROWS))
    (tmp_path / "c.jsonl").write_text("".join(json.dumps(row) + "\n" for row in ROWS))
    (tmp_path / "c.json").write_text(json.dumps(ROWS))
    with open(tmp_path / "c.csv", "w", newline="") as stream:
        csv.writer(stream).writerows([ROWS[0], *(row.values() for row in ROWS)])


def patched(job):
    program = Program(job)
    blamed = [number for number, line in enumerate(job.entry.lines, 1) if line.rstrip().endswith("  #")]
    found = remedies(program, [[Site(str(job.entry.path), line)] for line in blamed])
    return job.edited(with_functions(program, [edit for each in found for edit in each.edits])).entry.text


def rows_of(script):
    names = {"__name__": "job"}
    exec(script, names)
    return list(names["rows"])


@pytest.mark.filterwarnings("ignore::ResourceWarning")
@pytest.mark.parametrize("pipeline", PIPELINES.values(), ids=PIPELINES)
def test_the_lazy_pipeline_gives_the_same_rows(pipeline, make_job):
    script = f"{HEAD}{pipeline}\n"

    lazy = patched(make_job(script))

    assert lazy != script
    assert "diagnose" not in lazy
    assert rows_of(lazy) == rows_of(script)


def test_line_ends_are_kept(make_job):
    lazy = patched(make_job(f"{HEAD}{PIPELINES['two lists']}\n".replace("\n", "\r\n")))

    assert "yield" in lazy
    assert "\n" not in lazy.replace("\r\n", "")


def test_a_name_of_the_users_is_not_taken(make_job):
    script = f"{HEAD}on_disk = True\n{PIPELINES['readlines']}\n"

    assert patched(make_job(script)) == script


class Trickle(io.StringIO):
    def read(self, size):
        return super().read(3 if self.tell() else size)


VALUES = st.recursive(
    st.none() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text('a]", \\é'),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text("a{,"), inner, max_size=3),
    max_leaves=6,
)


@given(st.lists(VALUES, max_size=6), st.sampled_from([None, 1]))
def test_a_json_array_is_read_rightly_wherever_its_chunks_end(items, indent):
    names = {}
    exec(source_of("json_items"), names)
    items = ["x" * 4090, *items]

    assert list(names["json_items"](Trickle(json.dumps(items, indent=indent)))) == items


def test_a_json_array_that_is_cut_off_is_an_error():
    names = {}
    exec(source_of("json_items"), names)

    with pytest.raises(ValueError, match="Expecting"):
        list(names["json_items"](io.StringIO('[{"a": 1}, {"a":')))


def test_a_tokenizer_call_for_each_row_is_not_put_into_batches(make_job):
    script = HEAD + 'def encode(text):\n    return tokenizer(text)  #\n\nrows = frame["text"].apply(encode)\n'

    assert patched(make_job(script)) == script
