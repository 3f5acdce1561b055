"""Jobs that read `corpus.txt`, and for each host rule the smallest change that runs one out of RAM."""

import random

from diagnose.records.sizes import MIB
from support.jobs import Fault, changed

CORPUS_BYTES = 96 * MIB
ROOM = 300 * MIB  # Beyond the imports.

_MODEL = """\
import torch
from datasets import load_dataset
from transformers import AutoModelForCausalLM, Trainer, TrainingArguments

model = AutoModelForCausalLM.from_pretrained("decoder")


def encode(words):
    ids = torch.tensor([int(word[1:]) for word in words[:16]])
    return {"input_ids": ids, "labels": ids}


"""

LAZY = f"""{_MODEL}\
class Sentences:
    def __init__(self, path):
        self.rows = load_dataset("text", data_files=path, split="train")["text"]

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        return encode(self.rows[index].split())


Trainer(model, TrainingArguments("out", max_steps=3), train_dataset=Sentences("corpus.txt")).train()
"""
EAGER = changed(
    LAZY,
    *('load_dataset("text", data_files=path, split="train")["text"]', "[line.split() for line in open(path)]"),
    *("self.rows[index].split()", "self.rows[index]"),
)

WITHOUT_WORKERS = """\
from torch.utils.data import DataLoader

lines = open("corpus.txt").readlines()
loader = DataLoader(lines, batch_size=512, shuffle=True, num_workers=0, collate_fn=len)
print(sum(loader))
"""

_WIDE_MODEL = changed(_MODEL, '"decoder"', '"decoder", vocab_size=20_000, ignore_mismatched_sizes=True')
_ROWS = "rows = [encode(['w3'] * 16)] * 2000\n"

SCORED = f"""{_WIDE_MODEL}\
def score(result):
    guesses = result.predictions
    return {{"accuracy": float((guesses[:, :-1] == result.label_ids[:, 1:]).mean())}}


{_ROWS}\
trainer = Trainer(
    model,
    TrainingArguments("out", max_steps=3),
    train_dataset=rows,
    compute_metrics=score,
    preprocess_logits_for_metrics=lambda logits, _: logits.argmax(-1),
)
trainer.train()
trainer.evaluate(rows)
"""

VALIDATION = f"""{_WIDE_MODEL}\
{_ROWS}\
model.eval()
losses = []
for batch in torch.utils.data.DataLoader(rows, batch_size=4):
    loss = model(**batch).loss
    losses.append(loss.item())
print(len(losses))
"""

# Each line becomes many rows, so that a small corpus has millions.
STREAMED = f"""{_MODEL}\
def words(batch):
    return {{"word": [word for line in batch["text"] for word in line.split()[:30]]}}


def collate(rows):
    return torch.utils.data.default_collate([encode([row["word"]] * 4) for row in rows])


rows = load_dataset("text", data_files="corpus.txt", split="train").map(words, batched=True, remove_columns="text")
args = TrainingArguments("out", max_steps=3, remove_unused_columns=False)
Trainer(model, args, collate, rows.to_iterable_dataset()).train()
"""

_DEEP_MODEL = changed(_MODEL, '"decoder"', '"wordy", num_hidden_layers=20, device_map="cuda"')  # 407 MiB.
ON_A_GPU = f"""{_DEEP_MODEL}{_ROWS}\
Trainer(model, TrainingArguments("out", max_steps=3, save_strategy="no"), train_dataset=rows).train()
model.save_pretrained("trained", max_shard_size="50MB")
"""
ON_THE_CPU = f"""{_WIDE_MODEL}{_ROWS}\
args = TrainingArguments("out", max_steps=3, per_device_train_batch_size=8, gradient_accumulation_steps=2)
Trainer(model, args, train_dataset=rows).train()
"""
# A config that names its dtype tells how the checkpoint is stored.
MAPPED = f"""\
from transformers import AutoConfig

AutoConfig.from_pretrained("wordy", dtype="float32").save_pretrained("stored")
{changed(_MODEL, '"decoder"', '"stored"')}{_ROWS}\
Trainer(model, TrainingArguments("out", per_device_eval_batch_size=2)).evaluate(rows)
"""

HOST_FAULTS = [
    Fault("host-model-too-big", ON_A_GPU, (', device_map="cuda"', ""), at="from_pretrained", device=("t4", None)),
    Fault("host-saving-copy", ON_A_GPU, (', max_shard_size="50MB"', ""), at="save_pretrained", device=("t4", None)),
    Fault("host-batch-too-large", ON_THE_CPU, ("size=8", "size=128"), at="batch_size"),
    Fault("host-weights-reread", MAPPED, ("size=2", "size=44"), at="from_pretrained"),
    Fault("host-data-in-memory", LAZY, (LAZY, EAGER), at="self.rows = ["),
    Fault("host-worker-copies", WITHOUT_WORKERS, ("num_workers=0", "num_workers=4"), at="readlines"),
    Fault("host-shuffle-order", STREAMED, (".to_iterable_dataset()", ""), at=".train()"),
    Fault(
        "host-gathered-predictions",
        SCORED,
        (
            "    preprocess_logits_for_metrics=lambda logits, _: logits.argmax(-1),\n",
            "",
            "predictions",
            "predictions.argmax(-1)",
        ),
        at="compute_metrics",
    ),
    Fault("host-loop-accumulates", VALIDATION, ("loss.item()", "loss"), at="losses.append"),
]


def sentences(count, seed=0):
    chance, words = random.Random(seed), [f"w{number}" for number in range(3, 61)]
    return [" ".join(chance.choices(words, k=chance.randint(20, 120))) for _ in range(count)]


def write_corpus(path, size):
    block = "".join(f"{line}\n" for line in sentences(4000))
    with open(path, "w") as corpus:
        corpus.writelines([block] * round(size / len(block)))
