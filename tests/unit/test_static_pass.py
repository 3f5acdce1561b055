import pytest

from diagnose.engine.check import Checker

HEAD = "import transformers as tr\nfrom transformers import Trainer, TrainingArguments as TA\n"


@pytest.fixture
def found(probes, make_job):
    def run(code, **modules):
        return [
            (each.code, each.line - 2)
            for each in Checker(probes, None).check(make_job(HEAD + code, **modules)).findings
        ]

    return run


@pytest.mark.parametrize(
    ("code", "line"),
    [
        ("TA(evaluation_strategy=undefined)", 1),
        ("tr.Seq2SeqTrainingArguments(\n  learning_rat=1)", 2),
        ("a = {'no_cuda': 1}\nb = {**a}\ndef main():\n  TA(**b)", 1),
        ("o = dict(seed=1)\no.update(no_cuda=1)\nTA(**o)", 2),
        ("o = {'train': {'no_cuda': 1}}\nTA(**o['train'] | {'seed': 1})", 1),
        ("class Mine(Trainer): pass\nMine(tokenizer=t)", 2),
        ("import trl\ntrl.SFTConfig(max_seq_length=1)", 2),
        ("import peft\npeft.LoraConfig(alpha=1)", 2),
    ],
)
def test_an_unknown_argument_is_found_where_it_is_written(code, line, found):
    assert found(code) == [("setup-unknown-argument", line)]


@pytest.mark.parametrize(
    "code",
    [
        "TA(eval_steps=1, predict_with_generate=True)",
        "Trainer(model, learning_rate=1)",
        "import trl\ntrl.SFTTrainer(model, max_seq_length=1)",
    ],
)
def test_an_argument_of_another_class_is_misplaced(code, found):
    assert [name for name, _ in found(code)] == ["setup-misplaced-argument"]


@pytest.mark.parametrize(
    "code",
    [
        "o = {'no_cuda': 1}\no.pop('no_cuda')\nTA(**o)",
        "o = {'no_cuda': 1}\no = {}\nTA(**o)",
        "o = {}\nTA(**o)\no['no_cuda'] = 1",
        "o = {'no_cuda': 1}\ndef main(o):\n  TA(**o)",
        "try:\n  TA(no_cuda=1)\nexcept TypeError:\n  pass",
        "old = tr.__version__ < '5'\nif old:\n  TA(no_cuda=1)",
        "class Mine(Trainer):\n  def __init__(self, **options): pass\nMine(tokenizer=t)",
        "import dataclasses\n@dataclasses.dataclass\nclass Mine(TA):\n  extra: int = 1\nMine(extra=2, seed=1)",
        "from mylib import Trainer\nTrainer(tokenizer=t)",
        "tr.BertConfig(anything=1)",
        "args = TA()\nargs.my_own_note = 1",
        "args = TA()\nargs.evaluation_strategy = 1\nprint(args.evaluation_strategy)",
        "TA(no_cuda=1)  # diagnose: ignore[setup-unknown-argument]",
        "TA(  # diagnose: ignore\n  no_cuda=1)",
    ],
)
def test_healthy_or_silenced_code_is_quiet(code, found):
    assert found(code) == []


def test_a_comment_for_another_rule_silences_nothing(found):
    assert found("TA(no_cuda=1)  # diagnose: ignore[eval-too-rare]") == [("setup-unknown-argument", 1)]


def test_a_dropped_import_is_found(found):
    assert found("from transformers import LineByLineTextDataset") == [("setup-missing-name", 1)]


def test_an_obsolete_attribute_of_parsed_arguments_is_found(found):
    code = "_, args = tr.HfArgumentParser((Mine, TA)).parse_args_into_dataclasses()\nargs.evaluation_strategy = 'epoch'"

    assert found(code) == [("setup-ignored-attribute", 2)]
