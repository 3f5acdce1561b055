"""What differs on transformers 4 and datasets 3: `tox -e transformers4`."""

import pytest

from diagnose.engine.selection import Selection
from diagnose.jobs.libraries import installed
from diagnose.records.errors import ExitCode
from support.jobs import CLASSIFIER, changed

pytestmark = pytest.mark.skipif(not installed("transformers").startswith("transformers 4."), reason="needs version 4")

NO_RAM = Selection(ignore=["host_memory"])
LINE_BY_LINE = """\
from transformers import AutoModelForCausalLM, AutoTokenizer, LineByLineTextDataset, Trainer, TrainingArguments
from transformers import DataCollatorForLanguageModeling

tokenizer = AutoTokenizer.from_pretrained("decoder")
lines = LineByLineTextDataset(tokenizer=tokenizer, file_path="corpus.txt", block_size=16)
collator = DataCollatorForLanguageModeling(tokenizer, mlm=False)
Trainer(AutoModelForCausalLM.from_pretrained("decoder"), TrainingArguments("out", max_steps=3), collator, lines).train()
"""
ALL_AT_ONCE = changed(
    LINE_BY_LINE,
    " LineByLineTextDataset,",
    "",
    'lines = LineByLineTextDataset(tokenizer=tokenizer, file_path="corpus.txt", block_size=16)\n',
    """\
class Lines:
    def __init__(self, texts):
        self.encoded = tokenizer.batch_encode_plus(texts, truncation=True, max_length=16)

    def __len__(self):
        return len(self.encoded["input_ids"])

    def __getitem__(self, index):
        return {"input_ids": self.encoded["input_ids"][index]}


lines = Lines(open("corpus.txt").read().splitlines())
""",
)


def test_what_version_5_dropped_is_not_flagged(check, make_job):
    dropped = 'warmup_ratio=0.1, overwrite_output_dir=True, logging_dir="logs", no_cuda=True, group_by_length=True,'
    script = changed(CLASSIFIER, '"out",', f'"out", {dropped}', "processing_class=", "tokenizer=")

    result = check(make_job(script + 'tokenizer.encode_plus("w1")'), selection=NO_RAM)

    assert (result.findings, result.exit_code) == ([], ExitCode.CLEAN)


def test_what_version_4_had_dropped_already_is_fixed(check, make_job):
    result = check(make_job(changed(CLASSIFIER, "eval_strategy", "evaluation_strategy")), fix=True, selection=NO_RAM)

    assert [(each.code, each.fix.applied) for each in result.findings] == [("setup-unknown-argument", True)]
    assert result.findings[0].evidence["installed"].startswith("transformers 4.")


@pytest.mark.parametrize("script", [LINE_BY_LINE, ALL_AT_ONCE], ids=["LineByLineTextDataset", "batch_encode_plus"])
def test_the_librarys_own_eager_code_is_measured_and_made_lazy(script, corpus, check, make_job, tight_ram):
    result = check(make_job(script), ram=tight_ram, fix=True)

    faults = [each for each in result.findings if each.severity != "note"]
    assert [(each.code, each.fix.applied) for each in faults] == [("host-data-in-memory", True)]
    assert result.exit_code is ExitCode.CLEAN


def test_accumulated_batches_still_reach_the_optimizer(check, make_job):
    script = changed(CLASSIFIER, "eval_steps=4,", "eval_steps=2, gradient_accumulation_steps=4,")

    result = check(make_job(script), ("t4", None), selection=NO_RAM)

    breakdown = result.memory.device.breakdown
    assert breakdown["optimizer"] == pytest.approx(2 * breakdown["weights"], rel=0.05)
    assert [probe.status for probe in result.probes if probe.name in ("labels", "eval")] == ["passed", "passed"]
