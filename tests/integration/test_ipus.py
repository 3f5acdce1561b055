"""The ways in which people write IPU jobs, and where each one's fix goes."""

import json
from pathlib import Path

import pytest

from diagnose.engine.selection import Selection
from diagnose.inputs.configs import load_input
from diagnose.jobs.overrides import Overrides
from diagnose.records.errors import ExitCode
from support.anatomies import NAIVE
from support.files import notebook, snapshot
from support.jobs import CLASSIFIER, changed
from support.placement_jobs import ACCELERATED, CHIPS, ON_IPUS

IPUS = ("ipu", None)
CALL = "config = IPUConfig(\n    layers_per_ipu=[2, 3],\n)"
OVERFLOWING = '{\r\n\t"layers_per_ipu": [5, 0]\r\n}'
ORIGINAL = Path(__file__).parents[3] / "shared/originals/ipu_mt5.ipynb"
MT5_SMALL = {"model_type": "mt5", "vocab_size": 250112, "num_layers": 8, "tie_word_embeddings": False}


@pytest.fixture
def place(check, tmp_path):
    """Checks a file with the placement probe alone."""

    def run(text, name="train.py", arguments=(), device=CHIPS, overrides=None, select=("placement",), **options):
        (tmp_path / name).write_text(text)
        stand_ins = list(options.get("substitutes", {}).values())
        job = load_input(name, arguments, tmp_path, overrides or Overrides(), stand_ins)
        return check(job, device, selection=Selection(select), **options)

    return run


def placement(result):
    return next(probe for probe in result.probes if probe.name == "placement")


def write(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(text.encode())


@pytest.mark.parametrize(
    ("call", "file", "expected"),
    [
        (
            'config = IPUConfig.from_pretrained("own")',
            "own/ipu_config.json",
            '[5],\r\n\t"optimizer_state_offchip": true\r',
        ),
        ('config = IPUConfig.from_pretrained("acme/ipu")', "train.py", '"acme/ipu", layers_per_ipu=[5], ipus_per_'),
        ('fields = {"layers_per_ipu": [5, 0]}\nconfig = IPUConfig.from_dict(fields)', "train.py", '_ipu": [5]}'),
        (f"{CALL}\nconfig.layers_per_ipu = [5, 0]", "train.py", "layers_per_ipu = [5]\nconfig.ipus_per_replica = 1\n"),
        ("config = IPUConfig()", "train.py", "IPUConfig(optimizer_state_offchip=True)"),
    ],
)
def test_the_fix_goes_where_the_layout_is_written_and_never_into_a_stand_in(call, file, expected, place, tmp_path):
    for folder in ("own", "acme/ipu"):
        (tmp_path / "acme").mkdir(exist_ok=True)
        write(tmp_path / folder / "ipu_config.json", OVERFLOWING)
    stand_in = snapshot(tmp_path / "acme")

    result = place(changed(ON_IPUS, CALL, call), fix=True, substitutes={"acme/ipu": str(tmp_path / "acme/ipu")})

    assert [(each.code, each.file, each.fix.applied) for each in result.findings] == [
        ("placement-ipu-overflow", file, True)
    ]
    assert expected in (tmp_path / file).read_bytes().decode()
    assert snapshot(tmp_path / "acme") == stand_in


def test_mt5_small_keeps_its_untied_head_and_its_config_is_repaired_on_four_ipus(place, tmp_path):
    write(tmp_path / "mt5/config.json", json.dumps(MT5_SMALL))
    overrides = Overrides("mt5", "seq2seq-lm", 1, 128)

    result = place(json.dumps(NAIVE), "ipu_config.json", device=IPUS, overrides=overrides, select=(), fix=True)

    assert (result.memory.ipu.parameters, result.memory.ipu.train.overflowing) == (300_176_768, [0, 3])
    assert result.exit_code is ExitCode.CLEAN
    assert len(json.loads((tmp_path / "ipu_config.json").read_text())["layers_per_ipu"]) == 4


def test_a_script_with_argument_parsing_and_old_imports_gets_advice_for_its_command_line(place):
    script = """\
from optimum.graphcore import IPUConfig, IPUTrainer
from optimum.graphcore import IPUTrainingArguments as TrainingArguments
from optimum.graphcore.utils import check_min_version
from transformers import AutoModelForMaskedLM, AutoTokenizer, HfArgumentParser
from transformers.utils import a_name_that_is_gone

def main():
    (args,) = HfArgumentParser(TrainingArguments).parse_args_into_dataclasses()
    a_name_that_is_gone("run_mlm")
    length, tokenizer = 48, AutoTokenizer.from_pretrained("encoder")
    rows = tokenizer.gone(lambda text: tokenizer(text, padding="max_length", max_length=length))
    model = AutoModelForMaskedLM.from_pretrained("encoder")
    trainer = IPUTrainer(model=model, ipu_config=IPUConfig(ipus_per_replica=2), args=args, train_dataset=rows)
    if args.do_train:
        print(trainer.train().metrics["train_loss"])

if __name__ == "__main__":
    main()
"""
    words = "--output_dir out --do_train --n_ipu 4 --gradient_accumulation_steps 8 --per_device_train_batch_size 2"

    result = place(script, arguments=[*words.split(), "--ipu_config_overrides", "layers_per_ipu=[5 0]"])

    assert (result.memory.ipu.train.shape, result.memory.ipu.train.replicas) == ([2, 48], 2)
    assert [(each.code, each.fix) for each in result.findings] == [("placement-ipu-overflow", None)]
    assert "`layers_per_ipu` to [" in result.findings[0].advice


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        (CALL, 'config = IPUConfig.from_pretrained("acme/absent")', "--substitute acme/absent=PATH"),
        ("rows = [", "model.resize_token_embeddings(undefined)\nrows = [", "NameError"),
        ("rows = [", "rows = undefined or [", "--seq-len"),
        ("trainer.train()", "if undefined:\n    trainer.evaluate()\ntrainer.train()", "NameError"),
    ],
)
def test_what_could_not_be_sized_is_no_pass(old, new, reason, place):
    result = place(changed(ON_IPUS, old, new))

    assert (result.findings, placement(result).status) == ([], "inconclusive")
    assert reason in placement(result).reason


def test_a_damaged_cell_is_named_and_the_rest_is_sized(place):
    cells = ON_IPUS.split("config = ")
    text = notebook(cells[0], "md: raw\tcontrol", "def show():\nprint(1)", "show()", f"config = {cells[1]}")

    result = place(text.replace("\\t", "\t"), "train.ipynb", select=())

    assert [(each.code, each.cell, each.line) for each in result.findings] == [("setup-damaged-cell", 3, 2)]
    assert (placement(result).status, result.memory.ipu.train.shape) == ("passed", [1, 32])


@pytest.mark.parametrize(
    "use",
    [
        'pipeline("summarization", model="seq2seq", ipu_config=config, max_input_length=24)("w1", max_length=8)',
        'model = to_pipelined(AutoModelForSeq2SeqLM.from_pretrained("seq2seq"), config).parallelize().half()\n'
        "print(model.generate(torch.ones(1, 24, dtype=torch.long), max_length=8)[0])",
    ],
)
def test_generation_without_a_trainer_is_sized_and_gets_its_second_ipu(use, place):
    script = f"""\
import torch
from optimum.graphcore import IPUConfig, pipeline
from optimum.graphcore.modeling_utils import to_pipelined
from transformers import AutoModelForSeq2SeqLM
config = IPUConfig()
{use}
"""
    result = place(script, device=IPUS, select=(), fix=True)

    assert [each.evidence["broken_rule"] for each in result.findings] == ["one-program"]
    assert result.findings[0].fix.after["inference_MiB_per_IPU"] == [203, 205]
    assert result.exit_code is ExitCode.CLEAN


def test_the_other_probes_watch_an_ipu_trainer_and_spell_its_arguments(place, tmp_path):
    script = changed(ON_IPUS, "steps=4)", "steps=4, eval_steps=2)", "=rows)", "=rows, eval_dataset=rows)")

    result = place(script, select=(), fix=True, unsafe_fixes=True)

    assert [(each.code, each.fix.applied) for each in result.findings] == [("eval-never-runs", True)]
    assert 'evaluation_strategy="steps"' in (tmp_path / "train.py").read_text()


def test_a_job_without_a_config_gets_a_new_one(place):
    result = place(changed(CLASSIFIER, '"encoder"', '"decoder"'))

    memory = result.memory.ipu
    assert (result.exit_code, memory.placement) == (ExitCode.CLEAN, "generic")
    assert sum(memory.proposed_config["layers_per_ipu"]) == 5
    assert memory.train.overflowing == memory.train.marginal == memory.inference.overflowing == []


def test_a_loop_with_an_optimizer_is_sized_for_training_even_in_evaluation_mode(place):
    assert place(ACCELERATED.replace("wordy", "decoder"), device=IPUS).memory.ipu.train.shape == [2, 8]


def test_a_mode_that_nothing_fits_does_not_keep_the_other_from_its_layout(place, tmp_path):
    write(tmp_path / "mt5/config.json", json.dumps(MT5_SMALL))
    config = json.dumps(NAIVE | {"inference_layers_per_ipu": [0, 16]})
    overrides = Overrides("mt5", "seq2seq-lm", 8, 128)

    result = place(config, "ipu_config.json", device=IPUS, overrides=overrides)

    by_code = {each.code: each for each in result.findings}
    assert by_code["placement-invalid-config"].fix.status == "verified"
    assert "No layout on up to 64" in by_code["placement-ipu-overflow"].advice


@pytest.mark.parametrize(
    ("wrong", "right"),
    [("[2, 2]", "[2, 3]"), ("[2, 3], matmul_proportion=[0.1, 0.2, 0.3]", "[2, 3], matmul_proportion=0.1")],
)
def test_an_invalid_config_keeps_its_ipus_and_is_reported_once(wrong, right, place, tmp_path):
    result = place(changed(ON_IPUS, "[2, 3]", wrong), device=IPUS, fix=True)

    assert [each.fix.applied for each in result.findings] == [True]
    assert f"layers_per_ipu={right}" in (tmp_path / "train.py").read_text()


@pytest.mark.skipif(not ORIGINAL.exists(), reason="the original reports are not beside the checkout")
def test_the_original_notebook_is_sized(place, tmp_path):
    write(tmp_path / "mt5/config.json", json.dumps(MT5_SMALL))
    write(tmp_path / "naive/ipu_config.json", json.dumps(NAIVE))
    stand_ins = {"google/mt5-small": str(tmp_path / "mt5"), "Graphcore/mt5-small-ipu": str(tmp_path / "naive")}

    result = place(ORIGINAL.read_text(), "mt5.ipynb", device=IPUS, select=(), substitutes=stand_ins)

    assert [each.cell for each in result.findings if each.code == "setup-damaged-cell"] == [20, 28, 40]
    assert (result.memory.ipu.train.overflowing, result.memory.ipu.inference.generates) == ([0, 3], True)
