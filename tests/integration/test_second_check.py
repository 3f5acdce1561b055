"""What one check fetched serves the next, through the guard."""

import gzip
import io
import os

import pyarrow.json
import pyarrow.parquet

from diagnose.runner.client import Rehearser
from support.files import snapshot
from support.hub import DATASET_ROWS, REPOSITORIES, MockHub

READS = """\
import datasets, transformers
datasets.config.USE_PARQUET_EXPORT = False  # That is another host, which the mock does not play.
print(transformers.AutoConfig.from_pretrained("acme/encoder").hidden_size, end=" ")
print(transformers.AutoTokenizer.from_pretrained("acme/encoder")("w1").input_ids, end=" ")
for name in ("reviews", "packed", "columns"):
    rows = datasets.load_dataset(f"acme/{name}", split="train")
    print(len(rows), rows[0]["text"], end=" ")
"""
# What a server holds goes, as it does between two checks. A second server would cost the imports again.
FORGETS = """\
import os, pathlib, shutil
for folder in pathlib.Path(os.environ["HF_HUB_CACHE"]).parent.glob("hub*"):
    shutil.rmtree(folder)
"""
SPOILS = """\
import os, pathlib, shutil, huggingface_hub
pathlib.Path(huggingface_hub.hf_hub_download("acme/encoder", "config.json")).write_text("spoilt")
for file in pathlib.Path(os.environ["DIAGNOSE_CACHE"]).glob("*/*"):
    file.write_text("spoilt")
shutil.rmtree(os.environ["DIAGNOSE_CACHE"])
"""


def test_a_second_check_needs_no_network_whatever_the_first_job_did(make_job, monkeypatch, tmp_path_factory, hub_home):
    reviews, table = REPOSITORIES["datasets/acme/reviews"], io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.json.read_json(io.BytesIO(reviews["train.jsonl"])), table)
    for name, file, content in (
        ("packed", "train.jsonl.gz", gzip.compress(reviews["train.jsonl"])),
        ("columns", "train.parquet", table.getvalue()),
    ):
        monkeypatch.setitem(REPOSITORIES, f"datasets/acme/{name}", {"README.md": reviews["README.md"], file: content})
    cache, before = tmp_path_factory.mktemp("cache"), snapshot(hub_home)
    monkeypatch.setenv("DIAGNOSE_CACHE", str(cache))
    wanted = "192 [4] " + f"{DATASET_ROWS} w0 w1 " * 3

    with MockHub() as hub:
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        with Rehearser() as rehearser:
            evidence = rehearser.rehearse(make_job(READS + SPOILS + FORGETS))
            assert evidence.finished and evidence.output.endswith(wanted), evidence.stop
            hub.requests.clear()
            assert rehearser.rehearse(make_job(READS + FORGETS)).output.endswith(wanted)
            assert hub.requests == []

            for file in cache.glob("*/*"):
                os.utime(file, (0, 0))
            hub.hangs_up = True
            evidence = rehearser.rehearse(make_job(READS))
        hub.shutdown()

    assert evidence.output.endswith(wanted) and "earlier check" in evidence.withheld[0]
    assert snapshot(hub_home) == before
