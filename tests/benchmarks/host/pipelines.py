"""Jobs that differ only in how they load their corpus, each with the file and size that it is measured on."""

import csv
import gzip
import json
from dataclasses import dataclass

from diagnose.records.sizes import MIB
from support.host_jobs import sentences

_JOB = """\
import csv, gzip, json, linecache
import pandas, torch
from datasets import Dataset, load_dataset
from transformers import AutoModelForMaskedLM, AutoTokenizer, BertConfig, DataCollatorForLanguageModeling
from transformers import Trainer, TrainingArguments

tokenizer = AutoTokenizer.from_pretrained("encoder")
tokenizer.mask_token = "w0"


def encode(text):
    return tokenizer(text, truncation=True, max_length=64)


{loading}


class Rows:
    def __len__(self):
        return {length}

    def __getitem__(self, index):
        return {example}


config = BertConfig(vocab_size=64, hidden_size=32, intermediate_size=64, num_hidden_layers=1, num_attention_heads=2)
args = TrainingArguments("out", max_steps=3, per_device_train_batch_size=2, save_strategy="no")
Trainer(AutoModelForMaskedLM.from_config(config), args, DataCollatorForLanguageModeling(tokenizer), Rows()).train()
"""

# Each worker runs the top level again, and gets a pickle of the rows.
_WITH_WORKERS = """\
import torch

stop_words = {{f"word{{number}}" for number in range(500_000)}}

if __name__ == "__main__":
    {loading}
    loader = torch.utils.data.DataLoader(rows, 4096, num_workers=2, collate_fn=len, multiprocessing_context="spawn")
    print(sum(loader))
"""


@dataclass(frozen=True)
class Pipeline:
    file: str
    mebibytes: int
    loading: str
    example: str
    length: str = "len(rows)"
    job: str = _JOB

    @property
    def script(self):
        return self.job.format(loading=self.loading, example=self.example, length=self.length)


PIPELINES = {
    "words in lists": Pipeline(
        "c.txt", 200, 'rows = [line.split() for line in open("c.txt")]', 'encode(" ".join(rows[index]))'
    ),
    "a tensor for each line": Pipeline(
        "c.txt",
        180,
        'rows = [torch.tensor([int(w[1:]) for w in line.split()]) for line in open("c.txt")]',
        '{"input_ids": rows[index]}',
    ),
    "one tokenizer call": Pipeline(
        "c.csv",
        50,
        'rows = encode([row["text"] for row in csv.DictReader(open("c.csv"))])',
        '{"input_ids": rows["input_ids"][index]}',
        'len(rows["input_ids"])',
    ),
    "map in one batch": Pipeline(
        "c.txt",
        50,
        'rows = load_dataset("text", data_files="c.txt", split="train")\n'
        'rows = rows.map(lambda batch: encode(batch["text"]), batched=True, batch_size=None, remove_columns="text")',
        "rows[index]",
    ),
    "json.load": Pipeline("c.json", 700, 'rows = json.load(open("c.json"))', 'encode(rows[index]["text"])'),
    "load_dataset of a JSON array": Pipeline(
        "c.json", 700, 'rows = load_dataset("json", data_files="c.json", split="train")', 'encode(rows[index]["text"])'
    ),
    "pandas": Pipeline("c.csv", 700, 'rows = pandas.read_csv("c.csv")', 'encode(rows["text"].iloc[index])'),
    "gzip": Pipeline(
        "c.jsonl.gz",
        700,
        'rows = [json.loads(line) for line in gzip.open("c.jsonl.gz")]',
        'encode(rows[index]["text"])',
    ),
    "linecache": Pipeline(
        "c.txt", 700, 'count = sum(1 for _ in open("c.txt"))', 'encode(linecache.getline("c.txt", index + 1))', "count"
    ),
    "copies in workers": Pipeline(
        "c.txt",
        200,
        'rows = [line.split() for line in open("c.txt")]\n'
        "count = lambda batch: len(' '.join(word for row in batch for word in row))\n"
        "print(sum(torch.utils.data.DataLoader(rows, 512, shuffle=True, num_workers=2, collate_fn=count)))",
        'encode(" ".join(rows[index]))',
    ),
    "memory-mapped map": Pipeline(
        "c.txt",
        48,
        'rows = load_dataset("text", data_files="c.txt", split="train")\n'
        'rows = rows.map(lambda batch: encode(batch["text"]), batched=True, remove_columns="text")',
        "rows[index]",
    ),
    "spawned workers": Pipeline("c.txt", 700, 'rows = open("c.txt").readlines()', "", job=_WITH_WORKERS),
}


def write_data(path, mebibytes):
    """Of about that size before compression. Every row differs, or pandas would share equal strings."""
    texts, name = sentences(5000), path.name
    rows = ({"text": f"{texts[n % 5000]} w{n}", "label": n % 2} for n in range(mebibytes * MIB // 275))
    with gzip.open(path, "wt", 1) if name.endswith(".gz") else open(path, "w", newline="") as stream:
        if name.endswith(".txt"):
            stream.writelines(row["text"].rpartition(" ")[0] + "\n" for row in rows)
        elif name.endswith(".csv"):
            table = csv.DictWriter(stream, ["text", "label"])
            table.writeheader()
            table.writerows(rows)
        elif name.endswith(".json"):
            stream.writelines(f"{',' if n else '['}\n{json.dumps(row)}" for n, row in enumerate(rows))
            stream.write("\n]\n")
        else:
            stream.writelines(json.dumps(row) + "\n" for row in rows)
