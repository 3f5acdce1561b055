"""Jobs that fit a small device, and for each memory rule the smallest change after which one does not."""

from support.jobs import Fault, changed

GPU, MAC = ("cuda", "2GiB"), ("mps", "3GiB")

TRAINER = """\
import os

from datasets import Dataset
from transformers import AutoModelForCausalLM, AutoTokenizer, DataCollatorForLanguageModeling
from transformers import Trainer, TrainingArguments

tokenizer = AutoTokenizer.from_pretrained("wordy")
model = AutoModelForCausalLM.from_pretrained("wordy")
texts = [" ".join(f"w{k % 60}" for k in range(128)) for n in range(200)]
data = Dataset.from_dict({"text": texts})
data = data.map(lambda batch: tokenizer(batch["text"], truncation=True, max_length=128), batched=True)
collator = DataCollatorForLanguageModeling(tokenizer, mlm=False)
args = TrainingArguments(
    "out",
    per_device_train_batch_size=4,
)
trainer = Trainer(model, args, collator, data)
trainer.train()
"""

OWN_LOOP = """\
import torch
from torch.utils.data import DataLoader
from transformers import AutoModelForCausalLM

assert torch.cuda.is_available()
model = AutoModelForCausalLM.from_pretrained("wordy").to("cuda")
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
loader = DataLoader(torch.randint(3, 60, (400, 64)), batch_size=4)
seen = []
for tokens in loader:
    outputs = model(tokens.cuda(), labels=tokens.cuda())
    outputs.loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    seen.append(outputs.logits.detach().cpu())
model.eval()
total = 0
for tokens in loader:
    with torch.no_grad():
        total += model(tokens.cuda(), labels=tokens.cuda()).loss
"""

LONG_ROW = changed(TRAINER, "range(128)", "range(1000 if n == 150 else 20 + n % 30)")
VARIED = changed(TRAINER, "range(128)", "range(20 + n)", ", truncation=True, max_length=128", "", "size=4", "size=1")
EVALUATED = changed(
    TRAINER,
    "args = ",
    "def score(p):\n    guesses = p.predictions.argmax(-1)[:, :-1]\n"
    '    return {"accuracy": (guesses == p.label_ids[:, 1:]).mean()}\n\n\nargs = ',
    "size=4,",
    "size=4,\n    per_device_eval_batch_size=2,",
    "collator, data)",
    "collator, data, data.select(range(8)), compute_metrics=score)",
    "trainer.train()",
    "trainer.train()\ntrainer.evaluate()",
)
_LOSS_ONLY = changed(
    TRAINER, "size=4,", "size=4,\n    per_device_eval_batch_size=2,", "trainer.train()", "trainer.evaluate(data)"
)
_STREAMED = changed(
    TRAINER,
    "range(128)",
    "range(20 + n % 100)",
    "range(200)",
    "range(2400)",
    '{"text": texts})',
    '{"text": texts}).to_iterable_dataset()',
    "size=4,",
    "size=4,\n    max_steps=600,",
)
_PADDED = changed(VARIED, "mlm=False", "mlm=False, pad_to_multiple_of=32")
_MARKS = 'os.environ["PYTORCH_MPS_HIGH_WATERMARK_RATIO"] = "1.8"\n'
_MARKED = changed(TRAINER, "tokenizer = Auto", _MARKS + "tokenizer = Auto")
_EXPANDABLE = 'os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:True"\n'
# The weights pin a large segment, beside which a still larger tensor finds no room.
_PINNED = changed(
    OWN_LOOP,
    "import torch\n",
    "import os\nimport torch\n",
    "assert torch.cuda.is_available()\n",
    _EXPANDABLE + 'torch.empty(800, 2**18, device="cuda")\n',
    "    optimizer.step()\n",
    '    optimizer.step()\n    torch.empty(900, 2**18, device="cuda")\n',
)

DEVICE_FAULTS = [
    Fault(
        "device-model-too-big",
        TRAINER,
        ('CausalLM.from_pretrained("wordy"', 'CausalLM.from_pretrained("wordy", num_hidden_layers=24'),
        "num_hidden_layers",
        device=GPU,
    ),
    Fault("device-batch-too-large", TRAINER, ("size=4", "size=32"), "size=32", device=GPU),
    Fault("device-long-rows", LONG_ROW, (", truncation=True, max_length=128", ""), "tokenizer(batch", device=GPU),
    Fault(
        "device-unbounded-length", _STREAMED, (", truncation=True, max_length=128", ""), "tokenizer(batch", device=GPU
    ),
    Fault("device-evaluation-batch", _LOSS_ONLY, ("eval_batch_size=2", "eval_batch_size=64"), "size=64", device=GPU),
    Fault("device-gathered-predictions", EVALUATED, (".select(range(8))", ""), "compute_metrics=", device=GPU),
    Fault("device-evaluation-keeps-graph", OWN_LOOP, ("    with torch.no_grad():\n    ", ""), "total +=", device=GPU),
    Fault("device-kept-tensors", OWN_LOOP, (".detach().cpu()", ".detach()"), "seen.append", device=GPU),
    Fault("device-fragmentation", _PINNED, (_EXPANDABLE, ""), "batch_size=4", device=GPU),
    Fault("device-shape-churn", _PADDED, (", pad_to_multiple_of=32", ""), "collator =", device=("mps", "2GiB")),
    Fault("device-watermark-invalid", _MARKED, ('"1.8"', '"2.5"'), "WATERMARK", device=MAC),
    Fault(
        "device-lowered-cap",
        TRAINER,
        ("tokenizer = Auto", "import torch\ntorch.cuda.set_per_process_memory_fraction(0.3)\ntokenizer = Auto"),
        "fraction",
        device=GPU,
    ),
    Fault(
        "device-setting-too-late",
        _MARKED,
        (_MARKS, "", "trainer.train()", _MARKS + "trainer.train()"),
        "WATERMARK",
        device=MAC,
    ),
]
