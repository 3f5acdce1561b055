"""Eager, offset-indexed, memory-mapped and streaming loading of one corpus, for docs/loading.md."""

import json
import os
import random
import shutil
import statistics
import string
import subprocess
import sys
from pathlib import Path

import pytest

from diagnose.records.sizes import MIB

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="empties the page cache through Linux's calls")

CORPUS_BYTES = 1024 * MIB
ROUNDS = 3
READERS = ["eager", "offset-indexed", "memory-mapped", "streaming"]


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    draw = random.Random(0)
    words = ["".join(draw.choices(string.ascii_lowercase, k=draw.randint(2, 9))) for _ in range(5000)]
    lines = [" ".join(draw.choices(words, k=draw.randint(10, 140))) + "\n" for _ in range(20_000)]
    path, rows = tmp_path_factory.mktemp("corpus") / "corpus.txt", 0
    with open(path, "w") as stream:
        while stream.tell() < CORPUS_BYTES:
            stream.writelines(draw.choices(lines, k=1000))
            rows += 1000
    print(f"\n{rows:,} lines in {path.stat().st_size / MIB:.0f} MiB")
    yield path
    shutil.rmtree(path.parent)


def read(reader, corpus, cache, order):
    done = subprocess.run(
        [sys.executable, Path(__file__).with_name("corpus_readers.py"), reader, corpus, cache, order],
        env={**os.environ, "HF_HUB_OFFLINE": "1", "HF_HOME": str(corpus.parent / "home")},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize("reader", READERS)
def test_only_eager_loading_holds_the_corpus(benchmark, reader, corpus):
    first_use = read(reader, corpus, "warm", "in-order")  # It builds the index or the Arrow file.
    runs = {"warm": [], "cold": []}

    def one_round():
        for cache, results in runs.items():
            results.append(read(reader, corpus, cache, "shuffled"))

    benchmark.pedantic(one_round, rounds=ROUNDS)

    figures = {"first use, in order": first_use}
    for cache, results in runs.items():
        figures[cache] = {name: statistics.median(each[name] for each in results) for name in first_use}
    benchmark.extra_info.update(figures)
    for name, each in figures.items():
        print(
            f"\n{reader}, {name}: {each['anonymous_bytes'] / MIB:.0f} MiB, first batch in "
            f"{each['first_batch_seconds']:.2f} s, {each['rows_per_second']:,.0f} rows/s, "
            f"{each['disk_bytes_per_row']:,.0f} bytes from disk a row",
            end="",
        )
    share = figures["warm"]["anonymous_bytes"] / CORPUS_BYTES
    assert share > 1 if reader == "eager" else share < 0.25
    if reader != "eager" and not figures["cold"]["disk_bytes_per_row"]:
        pytest.skip("the temporary folder is in RAM, so nothing was cold")


def test_the_trainer_asks_for_rows_in_a_new_random_order_each_epoch(tmp_path):
    import torch
    from transformers import Trainer, TrainingArguments

    asked = []

    class Rows(torch.utils.data.Dataset):
        def __len__(self):
            return 64

        def __getitem__(self, row):
            asked.append(row)
            return {"x": torch.ones(1)}

    class Model(torch.nn.Linear):
        def forward(self, x):
            return {"loss": super().forward(x).sum()}

    arguments = TrainingArguments(tmp_path, num_train_epochs=2, use_cpu=True, save_strategy="no", disable_tqdm=True)
    trainer = Trainer(Model(1, 1), arguments, train_dataset=Rows(), eval_dataset=Rows())
    trainer.train()
    trainer.evaluate()

    first, second, evaluation = asked[:64], asked[64:128], asked[128:]
    assert sorted(first) == sorted(second) == evaluation == list(range(64))
    assert evaluation != first != second != evaluation
