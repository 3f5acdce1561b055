"""The sampled rehearsal on real files: what is cut, what grows, and what only seems to."""

import csv
import gzip
import importlib.util
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from diagnose.engine.selection import Selection
from diagnose.memory.host.record import Sampling
from diagnose.records.errors import ExitCode
from diagnose.records.sizes import GIB, MIB
from support.files import snapshot
from support.host_jobs import CORPUS_BYTES, EAGER, LAZY, ROOM, VALIDATION, sentences
from support.hub import DATASET_ROWS
from support.jobs import changed

pytestmark = pytest.mark.usefixtures("corpus")

HOST_ONLY = Selection(select=["host_memory"])


@pytest.fixture
def check_ram(check, make_job, tight_ram):
    return lambda script, *arguments, **options: check(
        make_job(script, *arguments), **{"ram": tight_ram, "selection": HOST_ONLY} | options
    )


def codes(result):
    return [finding.code for finding in result.findings]


READERS = """\
import csv, glob, gzip, json, os, pathlib
import pandas, pyarrow.csv
from datasets import load_dataset

here = {here!r}
counts = {{
    "relative": len(open("rows.txt").readlines()),
    "pathlib": len(pathlib.Path(here, "rows.txt").read_text().splitlines()),
    "csv": len(list(csv.DictReader(open(here + "/rows.csv", newline="")))),
    "arrow": len(pyarrow.csv.read_csv("rows.csv")),
    "lines": len([json.loads(line) for line in open("rows.jsonl")]),
    "array": len(json.load(open("rows.json"))),
    "gzip": len([json.loads(line) for line in gzip.open("rows.jsonl.gz", "rt")]),
    "parquet": len(pandas.read_parquet(here + "/rows.parquet")),
    "glob": sum(len(open(name).readlines()) for name in glob.glob("shards/*.txt")),
    "folder": len(load_dataset("text", data_dir=here + "/shards", split="train")),
    "datasets": len(load_dataset("parquet", data_files="rows.parquet", split="train")),
}}
assert os.path.getsize("rows.txt") == len(open("rows.txt", "rb").read())
print(json.dumps(counts))
"""


def test_every_kind_of_file_is_cut_to_the_share_whatever_reads_it(rehearser, make_job, tmp_path):
    texts = sentences(20_000)
    rows = [{"text": text, "label": number % 2} for number, text in enumerate(texts)]
    lines = "".join(json.dumps(row) + "\n" for row in rows)
    (tmp_path / "rows.txt").write_text("\n".join(texts) + "\n")
    (tmp_path / "rows.jsonl").write_text(lines)
    (tmp_path / "rows.jsonl.gz").write_bytes(gzip.compress(lines.encode(), 1))
    (tmp_path / "rows.json").write_text(json.dumps(rows, indent=2))
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "rows.parquet")
    with open(tmp_path / "rows.csv", "w", newline="") as stream:
        csv.writer(stream).writerows([("text", "label"), *(row.values() for row in rows)])
    (tmp_path / "shards").mkdir()
    for number in range(200):
        (tmp_path / f"shards/{number}.txt").write_text("\n".join(texts[number::200]) + "\n")
    job = make_job(READERS.format(here=str(tmp_path)))
    before = snapshot(tmp_path)

    run = rehearser.rehearse_together(job, [Sampling(8 * GIB, share=0.2)])[0].sampled

    assert run.evidence.finished, run.evidence.stop
    counts = json.loads(run.evidence.output.splitlines()[-1])
    assert counts == dict.fromkeys(counts, pytest.approx(4000, rel=0.15))
    assert [source.share for source in run.sources] == [pytest.approx(0.2, rel=0.15)] * 7
    assert snapshot(tmp_path) == before


def test_arrays_are_cut_alike_unless_the_job_looks_their_rows_up(check_ram, tmp_path):
    np.save(tmp_path / "x.npy", np.zeros((5000, 2048), np.int16))
    np.save(tmp_path / "y.npy", np.zeros(5000))
    script = 'import numpy as np\nx, y = np.load("x.npy").astype(float), np.load("y.npy")\nassert len(x) == len(y)\n'

    cut, whole = check_ram(script), check_ram(script + "print(x[4999])")

    assert (cut.exit_code, cut.memory.host.sources) == (ExitCode.CLEAN, ["x.npy", "y.npy"])
    assert (whole.exit_code, whole.memory.host.basis) == (ExitCode.CLEAN, "measured")
    assert cut.memory.host.peak_bytes == pytest.approx(whole.memory.host.peak_bytes, abs=15 * MIB)


def test_a_figure_does_not_depend_on_the_jobs_before_it(rehearser, make_job):
    def run(script):
        run = rehearser.rehearse_together(make_job(script), [Sampling(8 * GIB)])[0].sampled
        return run.stretches[-1].end, run.evidence.output.split()[-1]

    plain = 'import sys\nprint("trl" in sys.modules)'
    before, other, after = run(plain), run(f"import trl\n{plain}"), run(plain)

    assert (before[1], other[1], after[1]) == ("False", "True", "False")
    assert after[0] == pytest.approx(before[0], abs=2 * MIB)


SPAWNING = """\
import torch

if __name__ == "__main__":
    torch.multiprocessing.set_start_method("spawn")
    rows, shared = [str(number) * 200 for number in range(20_000, 40_000)], torch.ones(10_000_000)
    data = [(rows, shared)] * 4
    loader = torch.utils.data.DataLoader(data, num_workers=2, collate_fn=len, multiprocessing_context={})
    print(sum(loader), sum(loader))
"""


@pytest.mark.parametrize(("context", "spawned"), [(None, 2), ("fork", 0)])
def test_spawned_workers_each_get_the_python_objects_and_share_the_tensors(context, spawned, rehearser, make_job):
    run = rehearser.rehearse_together(make_job(SPAWNING.format(repr(context))), [Sampling(8 * GIB)])[0].sampled

    last = run.stretches[-1]
    assert (run.evidence.finished, run.evidence.gaps, last.spawned) == (True, [], spawned)
    assert not spawned or last.workers == pytest.approx(2 * 21 * MIB, rel=0.25)


@pytest.mark.parametrize(("stop", "found"), [("quick", ["error"]), ("number == 20", [])])
def test_a_break_counts_only_if_it_will_be_taken(stop, found, check_ram):
    script = f"""\
import os, torch
model, kept, quick = torch.nn.Linear(4, 250_000), [], False
for number, start in enumerate(range(0, os.path.getsize("corpus.txt"), 20_000)):
    kept.append(model(torch.ones(4)).detach())
    if {stop}:
        break
"""
    result = check_ram(script)

    assert [each.severity for each in result.findings] == found
    assert result.exit_code is (ExitCode.FINDINGS if found else ExitCode.CLEAN)


def test_a_hub_data_set_gives_its_first_rows(rehearser, make_job, hub):
    job = make_job('import datasets\nprint(len(datasets.load_dataset("acme/reviews", split="train")))')

    run = rehearser.rehearse_together(job, [Sampling(8 * GIB, share=0.02)])[0].sampled

    assert int(run.evidence.output.split()[-1]) == DATASET_ROWS * 0.02
    assert [(source.name, source.share) for source in run.sources] == [("acme/reviews", 0.02)]


def test_growth_with_a_hub_data_set_is_extrapolated_to_its_declared_length(check_ram, tight_ram):
    script = """\
import datasets
rows = [row["text"] * 300 for row in datasets.load_dataset("acme/large", split="train")]
"""
    result = check_ram(script)

    assert codes(result) == ["host-data-in-memory"]
    assert result.memory.host.peak_bytes == pytest.approx(10 * DATASET_ROWS * 1800 + tight_ram - ROOM, rel=0.15)


def test_without_memray_the_verdict_stands_and_says_so(check_ram, monkeypatch):
    find_spec = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None if name == "memray" else find_spec(name))

    result = check_ram('import sys\nwords = open("corpus.txt").read().split()\n')

    assert [(each.code, each.line) for each in result.findings] == [("host-data-in-memory", 2)]
    assert "memray is not installed" in result.findings[0].evidence["line_found_by"]
    host = result.memory.host
    assert (host.basis, host.sources) == ("extrapolated", ["corpus.txt"])
    assert host.data_bytes == pytest.approx(CORPUS_BYTES, rel=0.01)
    assert host.peak_range_bytes[0] < host.peak_bytes < host.peak_range_bytes[1]


FIRST_ROWS = """\
import itertools, sys
rows = [line.split() * 4 for line in itertools.islice(open("corpus.txt"), int(sys.argv[1]))]
"""


def test_a_limit_beyond_the_largest_sample_ends_the_growth(check_ram, tight_ram):
    script = changed(FIRST_ROWS, "* 4", "* 12")

    assert check_ram(script, "20000", ram=tight_ram + 150 * MIB).exit_code is ExitCode.CLEAN
    assert "the 90,000 that it is limited to" in check_ram(script, "90000").findings[0].message


def test_a_reader_that_holds_one_chunk_is_quiet(check_ram):
    script = """\
with open("corpus.txt") as corpus:
    while chunk := corpus.read(int("6_000_000")):
        words = chunk.split()
"""
    assert check_ram(script).exit_code is ExitCode.CLEAN


def test_a_cache_that_fills_during_the_epoch_is_found_and_bounded(check_ram):
    cached = """if index not in self.cache:
            self.cache[index] = self.rows[index].split() * 4
        return encode(self.cache[index])"""
    script = changed(
        LAZY, "return encode(self.rows[index].split())", cached, "max_steps=3", "per_device_train_batch_size=64"
    )
    script = changed(script, "self.rows = ", "self.cache = {}\n        self.rows = ")

    (finding,) = check_ram(script).findings

    assert "self.cache[index] =" in script.splitlines()[finding.line - 1]
    assert (finding.fix.status, finding.fix.safe) == ("verified", True)


def test_a_fix_that_changes_the_examples_is_unsafe(check_ram):
    script = changed(
        EAGER,
        *("[line.split() for line", "[tuple(line.split()) for line"),
        # A table gives a tuple back as a list.
        *("encode(self.rows[index])", "encode(self.rows[index][isinstance(self.rows[index], tuple) :])"),
    )

    fix = check_ram(script).findings[0].fix

    assert (fix.status, fix.safe, fix.after["same_examples"]) == ("verified", False, False)


@pytest.mark.parametrize(
    ("kept", "found"),
    [("logits", []), ("logits.cpu()", ["host-loop-accumulates"]), ("logits[:, 0, :8].cpu()", [])],
)
def test_with_a_gpu_only_what_leaves_it_counts(kept, found, check_ram):
    script = changed(
        VALIDATION, "loss = model(**batch).loss", "logits = model(**batch).logits.detach()", "loss.item()", kept
    )
    script = changed(script, "model.eval()", "model.eval().cuda()")

    assert codes(check_ram(script, device=("cuda", "80GiB"))) == found


def test_a_window_of_recent_results_is_no_fault(check_ram):
    script = changed(
        VALIDATION, "losses = []", "from collections import deque\nlosses = deque(maxlen=40)", ".item()", ""
    )

    assert check_ram(script).exit_code is ExitCode.CLEAN


def test_an_eager_class_that_transformers_removed_is_replaced_by_what_fits(check, make_job, tight_ram):
    script = """\
from transformers import AutoModelForCausalLM, AutoTokenizer, LineByLineTextDataset, Trainer, TrainingArguments
from transformers import DataCollatorForLanguageModeling

tokenizer = AutoTokenizer.from_pretrained("decoder")
lines = LineByLineTextDataset(tokenizer=tokenizer, file_path="corpus.txt", block_size=16)
collator = DataCollatorForLanguageModeling(tokenizer, mlm=False)
Trainer(AutoModelForCausalLM.from_pretrained("decoder"), TrainingArguments("out", max_steps=3), collator, lines).train()
"""
    result = check(make_job(script), ram=tight_ram, fix=True)

    assert [(each.code, each.line) for each in result.findings if each.severity != "note"] == [
        ("setup-missing-name", 1)
    ]
    assert result.exit_code is ExitCode.CLEAN


def test_a_schedule_that_only_a_sample_shows_is_not_judged_and_the_report_says_so(check, make_job):
    script = changed(
        EAGER,
        *("max_steps=3", "eval_strategy='steps', eval_steps=50_000"),
        *("train_dataset=", "eval_dataset=[encode(['w3'] * 16)], train_dataset="),
    )

    result = check(make_job(script), selection=Selection(select=["eval"]))

    assert result.findings == []
    assert "a sample's" in next(each for each in result.probes if each.name == "eval").details[-1]


def test_a_file_that_cannot_be_cut_and_does_not_finish_is_no_pass(check_ram, tmp_path):
    (tmp_path / "nested.json").write_text(json.dumps({"data": " ".join(sentences(4000)) * 20}))

    result = check_ram('import json, time\njson.load(open("nested.json"))\ntime.sleep(60)', timeout=2)

    (probe,) = (each for each in result.probes if each.name == "host_memory")
    assert probe.status == "inconclusive"
    assert "No sample can be cut from nested.json" in probe.reason
