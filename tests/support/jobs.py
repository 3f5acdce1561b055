"""Healthy jobs, and for each rule the smallest change that breaks one."""

from dataclasses import dataclass

CLASSIFIER = """\
import torch
from datasets import Dataset
from transformers import AutoModelForSequenceClassification, AutoTokenizer, Trainer, TrainingArguments

tokenizer = AutoTokenizer.from_pretrained("encoder")
model = AutoModelForSequenceClassification.from_pretrained("encoder", num_labels=2)
data = Dataset.from_list([{"text": "w1 " * (1 + n % 5), "grade": n % 2} for n in range(64)])
data = data.map(lambda row: {**tokenizer(row["text"]), "label": row["grade"]}, remove_columns=data.column_names)


def score(p):
    accuracy = float((p.predictions.argmax(-1) == p.label_ids).mean())
    return {"accuracy": accuracy, "mistakes": 1 - accuracy}


args = TrainingArguments(
    "out",
    num_train_epochs=2,
    eval_strategy="steps",
    eval_steps=4,
)
trainer = Trainer(model, args, train_dataset=data, eval_dataset=data, processing_class=tokenizer, compute_metrics=score)
trainer.train()
"""

LANGUAGE_MODEL = """\
from datasets import Dataset
from transformers import AutoModelForCausalLM, AutoTokenizer, DataCollatorForSeq2Seq, Trainer, TrainingArguments

LIMIT = 32
tokenizer = AutoTokenizer.from_pretrained("decoder")
model = AutoModelForCausalLM.from_pretrained("decoder")


def encode(n):
    prompt = tokenizer(" ".join(f"w{k}" for k in range(10)))["input_ids"]
    reply = tokenizer(" ".join(f"w{20 + k}" for k in range(5 + n % 4)))["input_ids"] + [tokenizer.eos_token_id]
    ids = (prompt + reply)[:LIMIT]
    return {"input_ids": ids, "attention_mask": [1] * len(ids), "labels": ([-100] * len(prompt) + reply)[:LIMIT]}


data = Dataset.from_list([encode(n) for n in range(32)])
trainer = Trainer(model, TrainingArguments("out"), DataCollatorForSeq2Seq(tokenizer), data)
trainer.train()
"""

TRANSLATOR = """\
import numpy as np
from datasets import Dataset
from transformers import AutoModelForSeq2SeqLM, DataCollatorForSeq2Seq, PreTrainedTokenizerFast
from transformers import Seq2SeqTrainer, Seq2SeqTrainingArguments

tokenizer = PreTrainedTokenizerFast.from_pretrained("seq2seq")
model = AutoModelForSeq2SeqLM.from_pretrained("seq2seq")


def encode(n):
    target = " ".join(f"w{k}" for k in range(24 + n)) + " [EOS]"
    return {**tokenizer("w1 w2 w3"), "labels": tokenizer(target)["input_ids"]}


def exact(p):
    guesses = tokenizer.batch_decode(np.where(p.predictions < 0, 0, p.predictions), skip_special_tokens=True)
    references = tokenizer.batch_decode(np.where(p.label_ids < 0, 0, p.label_ids), skip_special_tokens=True)
    return {"exact": np.mean([a == b for a, b in zip(guesses, references)])}


data = Dataset.from_list([encode(n) for n in range(16)])
args = Seq2SeqTrainingArguments("out", eval_strategy="epoch", predict_with_generate=True, generation_max_length=64)
Seq2SeqTrainer(model, args, DataCollatorForSeq2Seq(tokenizer), data, data, compute_metrics=exact).train()
"""

OWN_LOOP = """\
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(4, 8), nn.Dropout(0.1))
        self.head = nn.Linear(8, 3)

    def forward(self, x):
        return self.head(self.body(x))


net = Net()
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
loader = DataLoader(TensorDataset(torch.randn(400, 4), torch.arange(400) % 3), batch_size=4)
for step, (x, y) in enumerate(loader, 1):
    loss = F.cross_entropy(net(x), y)
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    if step % 50 == 0:
        net.eval()
        with torch.no_grad():
            print(net(torch.ones(2, 4)))
        net.train()
"""


def changed(script, *pairs):
    for old, new in zip(pairs[::2], pairs[1::2], strict=True):
        assert old in script, old
        script = script.replace(old, new)
    return script


@dataclass(frozen=True)
class Fault:
    code: str
    healthy: str
    change: tuple[str, ...]
    at: str  # Part of the line that the finding names.
    fixable: bool = True
    device: tuple | None = None  # --device, --memory and perhaps --devices.

    @property
    def script(self):
        return changed(self.healthy, *self.change)


_TRAINER = "trainer = Trainer("
_LABEL = '"label": row["grade"]'
_STEPS = "eval_steps=4,"
_WEIGHTED = changed(
    CLASSIFIER,
    *(_LABEL, _LABEL + ', "weight": 0.5', _STEPS, _STEPS + " remove_unused_columns=False,"),
    _TRAINER,
    """class Weighted(Trainer):
    def compute_loss(self, model, inputs, return_outputs=False, **kwargs):
        weight = inputs.pop("weight", torch.ones(1))
        outputs = model(**inputs)
        loss = outputs.loss * weight.mean()
        return (loss, outputs) if return_outputs else loss


trainer = Weighted(""",
)
_LORA = changed(
    CLASSIFIER,
    _TRAINER,
    f"""from peft import LoraConfig, get_peft_model
model = get_peft_model(model, LoraConfig(target_modules=["query"], task_type="SEQ_CLS"))
{_TRAINER}""",
)
_RESUMED = changed(
    LANGUAGE_MODEL,
    _TRAINER,
    f"""from peft import LoraConfig, PeftModel, get_peft_model
get_peft_model(model, LoraConfig(task_type="CAUSAL_LM")).save_pretrained("adapter")
model = PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained("decoder"), "adapter", is_trainable=True)
{_TRAINER}""",
)
_PLAIN_TEXT = changed(
    LANGUAGE_MODEL,
    *(
        ', "labels": ([-100] * len(prompt) + reply)[:LIMIT]',
        "",
        "ForSeq2Seq(tokenizer)",
        "ForSeq2Seq(tokenizer, False)",
    ),
    *("DataCollatorForSeq2Seq", "DataCollatorForLanguageModeling"),
)
_BEST = changed(CLASSIFIER, _STEPS, _STEPS + '\n    metric_for_best_model="accuracy",')
_LOOP_OVER_BATCHES = (
    LANGUAGE_MODEL.partition(_TRAINER)[0]
    + """import torch
optimizer = torch.optim.AdamW(model.parameters())
for batch in torch.utils.data.DataLoader(data, batch_size=4, collate_fn=DataCollatorForSeq2Seq(tokenizer)):
    model(batch["input_ids"], attention_mask=batch["attention_mask"], labels=batch["labels"]).loss.backward()
    optimizer.step()
    optimizer.zero_grad()
"""
)
_LOADS_BEST = changed(CLASSIFIER, _STEPS, _STEPS + "\n    save_steps=4,\n    load_best_model_at_end=True,")
_TOKEN_ACCURACY = changed(
    LANGUAGE_MODEL,
    *("data)\ntrainer.train()", "data, data, compute_metrics=score)\ntrainer.train()\ntrainer.evaluate()"),
    _TRAINER,
    f"""def score(p):
    guesses, labels = p.predictions.argmax(-1)[:, :-1], p.label_ids[:, 1:]
    return {{"accuracy": (guesses == labels)[labels != -100].mean()}}


{_TRAINER}""",
)
_LOADED_ACCURACY = changed(
    _TOKEN_ACCURACY,
    *("def score(p):", 'import evaluate\n\naccuracy = evaluate.load("accuracy")\n\n\ndef score(p):'),
    '{"accuracy": (guesses == labels)[labels != -100].mean()}',
    "accuracy.compute(predictions=guesses[labels != -100], references=labels[labels != -100])",
)
# As in speech: the Trainer gets no tokenizer, targets start with a special token, and the EOS also pads.
_TRANSCRIBER = changed(
    TRANSLATOR,
    *("model = ", "tokenizer.pad_token = tokenizer.eos_token\nmodel = ", 'target = " "', 'target = "[UNK] " + " "'),
    "DataCollatorForSeq2Seq(tokenizer), data, data,",
    "lambda rows: DataCollatorForSeq2Seq(tokenizer)(rows), data, data, processing_class=WhisperFeatureExtractor(),",
    *("import Seq2SeqTrainer,", "import WhisperFeatureExtractor, Seq2SeqTrainer,"),
)
_VALIDATED_LOOP = changed(
    _LOOP_OVER_BATCHES,
    *("optimizer = ", "model.dropout = torch.nn.Dropout().eval()\noptimizer = "),
    *('    model(batch["input_ids"], a', '    model.train()\n    model(batch["input_ids"], a'),
    *(
        "zero_grad()\n",
        'zero_grad()\n    model.eval()\n    with torch.no_grad():\n        model(batch["input_ids"][:1])\n',
    ),
)
_CHECKPOINTED = changed(
    OWN_LOOP, "self.body(x))", "torch.utils.checkpoint.checkpoint(self.body, x, use_reentrant=False))"
)
_REGRESSION = changed(OWN_LOOP, "(8, 3)", "(8, 1)", "cross_entropy(net(x), y)", "mse_loss(net(x)[:, 0], y.float())")
SFT = """\
from datasets import Dataset
from trl import SFTConfig, SFTTrainer

data = Dataset.from_list([{"prompt": "w1 w2 w3 w4 w5 w6 w7 w8 ", "completion": "w9 w10 w11"}] * 16)
SFTTrainer("decoder", SFTConfig("out", max_length=32), train_dataset=data).train()
"""

FAULTS = [
    Fault("setup-unknown-argument", CLASSIFIER, ("eval_strategy", "evaluation_strategy"), "evaluation_strategy"),
    Fault("setup-unknown-argument", _WEIGHTED, (", **kwargs", ""), "def compute_loss"),
    Fault(
        "setup-misplaced-argument",
        CLASSIFIER,
        (", compute_metrics=score", "", _STEPS, _STEPS + " compute_metrics=score,"),
        "compute_metrics",
    ),
    Fault(
        "setup-ignored-attribute",
        changed(CLASSIFIER, '    eval_strategy="steps",\n', "", _TRAINER, f'args.eval_strategy = "steps"\n{_TRAINER}'),
        ("args.eval_strategy", "args.evaluation_strategy"),
        "args.evaluation_strategy",
    ),
    Fault("setup-missing-name", CLASSIFIER, ("import AutoModelFor", "import AdamW, AutoModelFor"), "AdamW"),
    Fault("setup-missing-name", CLASSIFIER, ("**tokenizer(", "**tokenizer.encode_plus("), "encode_plus"),
    Fault("labels-missing", CLASSIFIER, (_LABEL, '"sentiment": row["grade"]'), "sentiment"),
    Fault("labels-missing", TRANSLATOR, ('"labels":', '"targets":'), "Dataset.from_list"),
    Fault(
        "labels-padding-supervised",
        _TRANSCRIBER,
        ("tokenizer(target)", 'tokenizer(target, padding="max_length", max_length=48)'),
        "max_length=48",
    ),
    Fault("labels-eos-not-learnt", _TRANSCRIBER, (' + " [EOS]"', ""), '"labels"', fixable=False),
    Fault("labels-missing", _LOOP_OVER_BATCHES, (', labels=batch["labels"]', ""), "model("),
    Fault("labels-column-dropped", _WEIGHTED, (" remove_unused_columns=False,", ""), "inputs.pop"),
    Fault("labels-unusable-values", CLASSIFIER, (_LABEL, '"label": "ab"[row["grade"]]'), "data.map"),
    Fault("labels-unusable-values", CLASSIFIER, ('"grade": n % 2', '"grade": n % 2 if n != 41 else None'), "data.map"),
    Fault("labels-unusable-values", LANGUAGE_MODEL, ("CollatorForSeq2Seq", "CollatorWithPadding"), "Trainer("),
    Fault("labels-wrong-type", CLASSIFIER, ('"grade": n % 2', '"grade": n % 2 * 1.0'), "data.map"),
    Fault("labels-wrong-type", _REGRESSION, ("[:, 0]", ""), "mse_loss"),
    Fault("labels-out-of-range", CLASSIFIER, ('"grade": n % 2', '"grade": 2 if n == 41 else n % 2'), "data.map"),
    Fault("labels-single-output", CLASSIFIER, ("num_labels=2", "num_labels=1"), "num_labels"),
    Fault(
        "labels-head-size",
        changed(CLASSIFIER, '"encoder", num_labels=2', '"tuned", num_labels=9'),
        ("num_labels=9", "num_labels=2"),
        "num_labels",
    ),
    Fault("labels-single-class", CLASSIFIER, ('"grade": n % 2', '"grade": n // 100'), "data.map", fixable=False),
    Fault(
        "labels-shift",
        TRANSLATOR,
        ('["input_ids"]}', '["input_ids"], "decoder_input_ids": tokenizer(target)["input_ids"]}', "24 + n", "24"),
        "decoder_input_ids",
    ),
    Fault(
        "labels-nothing-trains",
        changed(
            _RESUMED,
            'PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained("decoder"), "adapter",',
            'AutoModelForCausalLM.from_pretrained("decoder")\nmodel.load_adapter("adapter",',
        ),
        (", is_trainable=True", ""),
        "load_adapter",
    ),
    Fault(
        "eval-conflicting-settings",
        _LOADS_BEST,
        ('    eval_strategy="steps",\n', ""),
        "load_best_model_at_end",
    ),
    Fault("eval-conflicting-settings", _LOADS_BEST, ("save_steps=4", "save_steps=6"), "save_steps"),
    Fault("eval-conflicting-settings", CLASSIFIER, (" eval_dataset=data,", ""), "Trainer(", fixable=False),
    Fault("labels-loss-on-probabilities", OWN_LOOP, ("net(x), y", "net(x).softmax(-1), y"), "softmax"),
    Fault("labels-all-ignored", LANGUAGE_MODEL, ("LIMIT = 32", "LIMIT = 8"), "LIMIT = 8"),
    Fault("labels-all-ignored", SFT, ("max_length=32", "max_length=6"), "max_length"),
    Fault("labels-shift", LANGUAGE_MODEL, ("([-100] * len(prompt) + reply)[:LIMIT]", "ids[1:] + [-100]"), "ids[1:]"),
    Fault(
        "labels-mask-overwritten",
        changed(LANGUAGE_MODEL, "5 + n % 4", "5"),
        ("ForSeq2Seq(tokenizer)", "ForSeq2Seq(tokenizer, mlm=False)", "ForSeq2Seq", "ForLanguageModeling"),
        "Trainer(",
    ),
    Fault(
        "labels-padding-supervised",
        TRANSLATOR,
        ("tokenizer(target)", 'tokenizer(target, padding="max_length", max_length=48)'),
        "max_length=48",
    ),
    Fault(
        "labels-eos-not-learnt",
        _PLAIN_TEXT,
        ("model = Auto", "tokenizer.pad_token = tokenizer.eos_token\nmodel = Auto"),
        "pad_token",
    ),
    Fault("labels-eos-not-learnt", LANGUAGE_MODEL, (" + [tokenizer.eos_token_id]", ""), '"labels"'),
    Fault("labels-nothing-trains", _RESUMED, (", is_trainable=True", ""), "PeftModel.from_pretrained"),
    Fault("labels-head-frozen", _LORA, (', task_type="SEQ_CLS"', ""), "get_peft_model(model"),
    Fault("labels-no-gradient", _CHECKPOINTED, ("use_reentrant=False", "use_reentrant=True"), "use_reentrant"),
    Fault("labels-no-gradient", OWN_LOOP, ("self.body(x)", "self.body(x).detach()"), "detach"),
    Fault(
        "labels-not-optimized",
        OWN_LOOP,
        ("optimizer.step()\n    optimizer.zero_grad()", "optimizer.zero_grad()\n    optimizer.step()"),
        "backward",
    ),
    Fault("eval-never-runs", CLASSIFIER, ('    eval_strategy="steps",\n', ""), "eval_steps"),
    Fault("eval-never-runs", OWN_LOOP, ("step % 50", "step % 500"), "step % 500", fixable=False),
    Fault("eval-too-rare", CLASSIFIER, (_STEPS, "eval_steps=8, gradient_accumulation_steps=4,"), "eval_steps"),
    Fault("eval-no-loss", CLASSIFIER, (_STEPS, _STEPS + ' label_names=["labels", "extra"],'), "label_names"),
    Fault("eval-metrics-unused", CLASSIFIER, (", compute_metrics=score", ""), "Trainer("),
    Fault("eval-rows-lost", _WEIGHTED, ("(loss, outputs)", "(loss, outputs.logits)"), "outputs.logits"),
    Fault("eval-generation-off", TRANSLATOR, ("predict_with_generate=True, ", ""), "generation_max_length"),
    Fault(
        "eval-decodes-ignore-index",
        TRANSLATOR,
        ("np.where(p.predictions < 0, 0, p.predictions)", "p.predictions"),
        "guesses =",
    ),
    Fault("eval-metrics-crash", CLASSIFIER, ("num_labels=2", "num_labels=2, output_hidden_states=True"), "argmax"),
    Fault("eval-scores-ignored-positions", _TOKEN_ACCURACY, ("[labels != -100]", ""), "def score", fixable=False),
    Fault("eval-scores-ignored-positions", _LOADED_ACCURACY, ("!= -100", "!= -1"), "def score", fixable=False),
    Fault("eval-mode-left-on", _VALIDATED_LOOP, ("    model.train()\n", ""), ".backward()"),
    Fault("eval-generation-too-short", TRANSLATOR, (", generation_max_length=64", ""), "predict_with_generate"),
    Fault("eval-best-metric-missing", _BEST, ('model="accuracy"', 'model="acc"'), "metric_for_best_model"),
    Fault("eval-best-metric-direction", _BEST, ('model="accuracy"', 'model="mistakes"'), "metric_for_best_model"),
    Fault("eval-train-mode", OWN_LOOP, ("        net.eval()\n", "", "        net.train()\n", ""), "print(net"),
    Fault("eval-mode-left-on", OWN_LOOP, ("        net.train()\n", ""), "cross_entropy"),
    Fault("crash", CLASSIFIER, ("trainer.train()", "trainer.train()\n[].push(1)"), "push", fixable=False),
]
