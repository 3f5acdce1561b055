"""Healthy jobs that a twin, a sample or a shortened loop could break, and faults that they could hide."""

import json

import pytest

from diagnose.records.errors import ExitCode
from diagnose.records.sizes import GIB
from diagnose.rehearsal.adapters.datasets.loading import WHOLE_BYTES
from diagnose.rehearsal.modes import ModeName
from support.hub import DATASET_ROWS
from support.jobs import CLASSIFIER, LANGUAGE_MODEL, OWN_LOOP, SFT, TRANSLATOR, changed

TRAINER = "trainer = Trainer("
ROWS = 'Dataset.from_list([{"text": "w1 " * (1 + n % 5), "grade": n % 2} for n in range(64)])'
SORTED = (
    'Dataset.from_dict({"text": [f"w1 {n}" for n in range(60_000)], "grade": [n // 30_000 for n in range(60_000)]})'
)


def before_training(script, lines):
    return changed(script, TRAINER, f"{lines}\n{TRAINER}")


def loaded_from(call):
    return changed(CLASSIFIER, ROWS, call, "import Dataset", "import load_dataset", 'row["grade"]', 'row["label"]')


HEALTHY = {
    "a head of the real width": before_training(CLASSIFIER, "model.classifier = torch.nn.Linear(192, 2)"),
    "only the last layer learns": before_training(
        LANGUAGE_MODEL, "for name, p in model.named_parameters():\n    p.requires_grad = 'layers.4.' in name"
    ),
    "a late layer of a 7B model": before_training(
        changed(LANGUAGE_MODEL, 'LM.from_pretrained("decoder")', 'LM.from_pretrained("giant")'),
        "model.requires_grad_(False)\nmodel.model.layers[31].requires_grad_(True)",
    ),
    "written for a GPU": changed(
        CLASSIFIER,
        *("num_labels=2)", 'num_labels=2, device_map="auto", attn_implementation="flash_attention_2").to("cuda:0")'),
        *("eval_steps=4,", 'eval_steps=4, fp16=True, optim="paged_adamw_8bit", dataloader_num_workers=4, tf32=True,'),
    )
    + 'torch.ones(1, device="cuda").cuda()\nprint(torch.cuda.max_memory_allocated())',
    "late rows of sorted data": before_training(
        changed(CLASSIFIER, ROWS, SORTED),
        "assert len(data) == 60_000 and sum(data['label']) == 30_000\ndata = data.select(range(0, 60_000, 1000))",
    ),
    "predictions for every row": CLASSIFIER + "assert len(trainer.predict(data).predictions) == len(data)",
    "reads its full history": CLASSIFIER + "print({e['step']: e for e in trainer.state.log_history}[12])",
    "reloads what it saved": CLASSIFIER
    + "trainer.save_model('best')\nagain = type(model).from_pretrained('best')\n"
    + "assert torch.equal(again.classifier.weight, model.classifier.weight)",
    "a metric that cannot be loaded": changed(
        CLASSIFIER,
        *("def score(p):", "import evaluate\nf1 = evaluate.load('f1')\ndef score(p):"),
        *('"mistakes": 1 - accuracy', "**f1.compute(predictions=p.predictions.argmax(-1), references=p.label_ids)"),
        *("eval_steps=4,", 'eval_steps=4, metric_for_best_model="f1",'),
    ),
    "a placeholder's result, returned as it is": changed(
        CLASSIFIER, 'return {"accuracy": accuracy, "mistakes": 1 - accuracy}', "return evaluate.load('f1').compute()"
    ).replace("import torch", "import evaluate"),
    "asks torch for the accelerator": OWN_LOOP + "net.to(torch.accelerator.current_accelerator().type)",
    "a tracker beside TRL": "import wandb\nwandb.init()\n" + SFT,
    "evaluation off on purpose": changed(CLASSIFIER, 'eval_strategy="steps"', 'eval_strategy="no"'),
    "endless while loop": changed(
        OWN_LOOP,
        "for step, (x, y) in enumerate(loader, 1):",
        "step = 0\nwhile True:\n    step += 1; x, y = next(iter(loader))",
    ),
    "a result for each of many settings": OWN_LOOP
    + "net.eval()\nscores = {}\nfor n in range(40):\n    scores[f'k{n}'] = net(torch.ones(1, 4))\nprint(scores['k39'])",
    "the model's own output as a training input": changed(
        OWN_LOOP,
        "    loss = F.cross_entropy(net(x), y)",
        "    with torch.no_grad():\n        made = net(torch.randn(4, 4))\n"
        "    loss = F.cross_entropy(net(x + made[:, :1]), y)",
    ),
    "answer positions under dynamic padding": changed(
        CLASSIFIER,
        *(
            "ForSequenceClassification",
            "ForQuestionAnswering",
            "accuracy = float(",
            "accuracy = 1  # ",
            "n % 5",
            "2 + 60 * (n == 9)",
        ),
        *('"label": row["grade"]', '"start_positions": 0, "end_positions": row["text"].count("w1") - 1'),
    ),
    "padding left out by a mask": changed(
        LANGUAGE_MODEL,
        "trainer = Trainer(",
        """import torch
class Own(Trainer):
    def compute_loss(self, model, inputs, **_):
        real = inputs["attention_mask"][:, 1:].bool()
        logits = model(inputs["input_ids"], inputs["attention_mask"]).logits[:, :-1]
        return torch.nn.functional.cross_entropy(logits[real], inputs["labels"][:, 1:][real])
trainer = Own(""",
    ),
    "Monte Carlo dropout": OWN_LOOP + "net.train()\nx = torch.ones(2, 4)\nprint([net(x) for _ in range(5)])",
    "a loss that ignores the pad id": changed(
        TRANSLATOR,
        *("tokenizer(target)", 'tokenizer(target, padding="max_length", max_length=48)', "\nSeq2SeqTrainer(", "\nOwn("),
        "data = Dataset",
        """import torch
class Own(Seq2SeqTrainer):
    def compute_loss(self, model, inputs, return_outputs=False, **_):
        logits = model(**inputs).logits.flatten(0, 1)
        return torch.nn.functional.cross_entropy(logits, inputs["labels"].flatten(), ignore_index=0)
data = Dataset""",
    ),
}

IN_WORKERS = """\
from torch.utils.data import Dataset, IterableDataset, get_worker_info
class Rows(Dataset):
    handle = None
    def __len__(self):
        return 40
    def __getitem__(self, n):
        return self.handle[n] + torch.utils.data.get_worker_info().id, n % 3
class Stream(IterableDataset):
    def __iter__(self):
        return iter(range(get_worker_info().id, 6, get_worker_info().num_workers))
def open_rows(worker):
    assert get_worker_info().dataset.handle is None
    get_worker_info().dataset.handle = torch.randn(40, 4)
assert sorted(DataLoader(Stream(), None, num_workers=2)) == list(range(6)) and get_worker_info() is None
loader = DataLoader(Rows(), 4, num_workers=2, worker_init_fn=open_rows)
next(iter(loader))
"""
FIVE_SETS = """\
def fit(rows):
    x, y = next(iter(DataLoader(TensorDataset(torch.randn(rows, 4), torch.arange(rows) % 3), 4)))
    F.cross_entropy(net(x), y).backward()
fit(10), fit(20), fit(30), fit(40), fit(50)
import itertools, time
time.process_time = itertools.count(step=2).__next__  # A very slow machine.
"""
MOVED_CHECKPOINTS = """\
import os, torch
net = torch.nn.Linear(8000, 8000)
torch.save({"model": net.state_dict()}, "draft")
os.replace("draft", "last.pt")
torch.save({"epoch": 3}, "draft")
os.replace("draft", "progress.pt")
net.load_state_dict(torch.load("last.pt")["model"])
assert torch.load("progress.pt") == {"epoch": 3}
"""
BY_KEYWORD = """\
import peft, torch
torch.set_default_device(device="cuda")
peft.LoraConfig(r=3).save_pretrained("adapter")
assert peft.PeftConfig.from_pretrained(pretrained_model_name_or_path="adapter").r == 3
"""


@pytest.mark.parametrize("name", HEALTHY)
def test_a_healthy_job_passes(name, check, make_job):
    result = check(make_job(HEALTHY[name]), ram=64 * GIB, disk=64 * GIB)  # The 7B model trains on the CPU.

    assert result.findings == []
    assert result.exit_code is ExitCode.CLEAN, result.probes


def test_a_job_that_relies_on_its_workers_is_rehearsed_without_them(rehearser, make_job):
    evidence = rehearser.rehearse(make_job(changed(OWN_LOOP, "for step,", IN_WORKERS + "for step,")))

    assert (evidence.stop, evidence.gaps) == (None, [])
    assert evidence.data.training[0].rows_read == evidence.runs[0].targets.total_rows == 40


def test_a_loop_over_none_is_the_jobs_error(rehearser, make_job):
    stop = rehearser.rehearse(make_job("batches = None\nfor batch in batches:\n    break\n")).stop

    assert (stop.kind, stop.error_type, stop.stack[-1].line) == ("exception", "TypeError", 2)


def test_a_slow_machine_drops_no_training_set_and_one_too_many_is_noted(rehearser, make_job):
    evidence = rehearser.rehearse(make_job(OWN_LOOP.partition("loader = ")[0] + FIVE_SETS))

    assert [(each.rows, each.rows_read > 0) for each in evidence.data.training] == [
        *((rows, True) for rows in (10, 20, 30, 40)),
        (None, False),
    ]


def test_a_weightless_checkpoint_reads_back_after_it_was_moved(rehearser, make_job):
    evidence = rehearser.rehearse(make_job(MOVED_CHECKPOINTS))

    assert (evidence.stop, evidence.model_shape) == (None, "weightless")


def test_hooks_take_the_keywords_of_their_libraries(rehearser, make_job):
    evidence = rehearser.rehearse(make_job(BY_KEYWORD))

    assert (evidence.stop, evidence.gaps) == (None, [])


def test_removing_an_empty_path_removes_nothing(rehearser, make_job):
    script = "import os, shutil\nshutil.rmtree('', ignore_errors=True)\nassert os.listdir('encoder')\n"

    assert rehearser.rehearse(make_job(script)).stop is None


def test_a_job_that_blocks_imports_is_restarted(rehearser, make_job):
    script = "import sys\nsys.modules['apex'] = sys.modules['trl'] = None\nimport helper\n"

    evidence = rehearser.rehearse(make_job(script, helper="print('started')"), ModeName.RESTARTED)

    assert (evidence.stop, evidence.output.count("started")) == (None, 2)


def test_a_head_of_the_wrong_width_is_confirmed_at_full_shape(check, make_job):
    result = check(make_job(before_training(CLASSIFIER, "model.classifier = torch.nn.Linear(100, 2)")))

    assert [finding.code for finding in result.findings] == ["crash"]
    assert "x192" in result.findings[0].message


def test_a_model_too_big_for_memory_runs_weightless(rehearser, make_job):
    evidence = rehearser.rehearse(make_job(HEALTHY["a late layer of a 7B model"]), ModeName.FULL_SHAPE)

    learning = [weight.name for weight in evidence.runs[0].weights if weight.has_gradient]
    assert (evidence.model_shape, evidence.finished) == ("weightless", True)
    assert len(learning) == 9 and all(".31." in name for name in learning)


def test_an_optimizer_that_holds_only_the_head_is_no_fault_and_is_mentioned(check, make_job):
    result = check(make_job(changed(OWN_LOOP, "net.parameters()", "net.head.parameters()")))

    assert result.findings == []
    assert "2 of those are in no optimizer" in result.probes[1].details[0]


def test_one_bad_label_among_60000_rows_is_found(check, make_job):
    script = changed(CLASSIFIER, ROWS, SORTED, "n // 30_000", "2 if n == 41_237 else n % 2")

    assert [finding.code for finding in check(make_job(script)).findings] == ["labels-out-of-range"]


def test_a_fault_in_a_second_training_is_found(check, make_job):
    script = (
        CLASSIFIER + "Trainer(model, TrainingArguments('b', eval_steps=2), trainer.data_collator, data, data).train()"
    )

    assert [(f.code, f.line) for f in check(make_job(script)).findings] == [("eval-never-runs", script.count("\n") + 1)]


def test_a_big_file_is_sampled_all_through_and_keeps_its_length(rehearser, make_job, tmp_path):
    rows = WHOLE_BYTES // 200
    with open(tmp_path / "big.jsonl", "w") as stream:
        stream.writelines(json.dumps({"text": "w1 " * 70, "label": n * 4 // rows}) + "\n" for n in range(rows))
    script = "import datasets\ndata = datasets.load_dataset('json', data_files='big.jsonl', split='train')\n"

    evidence = rehearser.rehearse(make_job(script + "print(len(data), len(data.unique('label')), len(data.data))"))

    length, classes, stored = map(int, evidence.output.split()[-3:])
    assert (length, classes) == (pytest.approx(rows, rel=0.01), 4)
    assert stored < rows / 10 and evidence.lengths_estimated


def test_a_hub_job_fetches_no_weights_and_leaves_no_cache(check, make_job, hub, hub_home):
    script = changed(loaded_from('load_dataset("acme/reviews", split="train[:50%]")'), '"encoder"', '"acme/encoder"')
    hub.requests.clear()

    result = check(make_job(script))

    assert result.exit_code is ExitCode.CLEAN, result.probes
    assert result.probes[2].details[0].endswith(f"of {DATASET_ROWS // 2 // 8 * 2:,}")
    assert [path for method, path, _ in hub.requests if method == "GET" and path.endswith(".bin")] == []
    assert list(hub_home.iterdir()) == []


def test_substitutes_stand_in_for_a_model_and_a_data_set(check, make_job, tmp_path):
    (tmp_path / "rows.tsv").write_text("text\tlabel\n" + "w1\t0\nw2\t1\n" * 32)
    script = changed(loaded_from('load_dataset("acme/private", "v2", split="train")'), '"encoder"', '"acme/gated"')
    substitutes = {"acme/private": str(tmp_path / "rows.tsv"), "acme/gated": str(tmp_path / "encoder")}

    result = check(make_job(script), substitutes=substitutes)

    assert (result.findings, result.exit_code) == ([], ExitCode.CLEAN)
