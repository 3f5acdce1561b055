"""Config files as jobs, end to end."""

import json
import shlex

import pytest

from diagnose.engine.selection import Selection
from diagnose.inputs.configs import load_input
from diagnose.inputs.preparation import Preparation
from diagnose.jobs.overrides import Overrides
from diagnose.records.errors import ExitCode
from support.configs import GPU, PLANTED, write_data, write_slim
from support.files import snapshot
from support.jobs import CLASSIFIER

NO_RAM = Selection(ignore=["host_memory"])


@pytest.fixture
def config(tmp_path):
    write_data(tmp_path)
    write_slim(tmp_path)

    def load(text, name="job.yaml", arguments=(), **overrides):
        if text is not None:
            (tmp_path / name).write_text(text)
        return load_input(name, arguments, tmp_path, Overrides(**overrides))

    return load


def statuses(result):
    return {probe.name: probe.status for probe in result.probes}


@pytest.mark.parametrize("planted", PLANTED.values(), ids=PLANTED)
def test_a_skipped_evaluation_and_a_large_batch_are_fixed_in_the_dialects_keys(planted, config, check, tmp_path):
    result = check(config(planted.text, planted.file), GPU, fix=True, selection=NO_RAM)

    lines = planted.text.splitlines()
    expected = {"device-batch-too-large": planted.batch_key, "eval-never-runs": planted.evaluation_key}
    assert {finding.code for finding in result.findings} == {code for code in expected if expected[code]}, result.probes
    for finding in result.findings:
        assert (finding.file, finding.fix.status, finding.fix.applied) == (planted.file, "verified", True)
        assert expected[finding.code] in lines[finding.line - 1]
    gone = set(lines) - set((tmp_path / planted.file).read_text().splitlines())
    changeable = (planted.batch_key, "gradient_accumulation_steps", "evals_per_epoch", "output_dir")
    assert all(any(key in line for key in changeable) for line in gone)
    again = check(config(None, planted.file), GPU, selection=NO_RAM)
    assert (again.findings, again.exit_code) == ([], ExitCode.CLEAN), again.probes


SAME_AS_SCRIPT = """\
from datasets import load_dataset
from transformers import AutoModelForCausalLM, AutoTokenizer, DataCollatorForLanguageModeling
from transformers import Trainer, TrainingArguments

tokenizer = AutoTokenizer.from_pretrained("slim")
model = AutoModelForCausalLM.from_pretrained("slim")
data = load_dataset("rows").map(lambda row: tokenizer(row["text"] + " [EOS]", truncation=True, max_length=32))
args = TrainingArguments("out", per_device_train_batch_size=256, per_device_eval_batch_size=2, eval_steps=4)
Trainer(model, args, DataCollatorForLanguageModeling(tokenizer, mlm=False), data["train"], data["test"]).train()
"""


def test_the_same_job_as_a_script_and_as_a_config_gives_the_same_answer(config, check, make_job):
    jobs = make_job(SAME_AS_SCRIPT), config(PLANTED["diagnose"].text, "job.toml")

    script, own = (check(job, GPU, selection=NO_RAM) for job in jobs)

    assert len(own.findings) == 2
    assert {(f.code, f.message, f.fix.summary) for f in script.findings} == {
        (f.code, f.message, f.fix.summary) for f in own.findings
    }
    for name in ("peak_allocated_bytes", "peak_reserved_bytes"):
        assert getattr(own.memory.device, name) == pytest.approx(getattr(script.memory.device, name), rel=0.01)


def test_a_model_alone_gets_a_corrected_command_line_that_passes(check, tmp_path):
    write_slim(tmp_path)
    (tmp_path / "slim/tokenizer.json").unlink()
    before = snapshot(tmp_path)

    result = check(load_input(None, (), tmp_path, Overrides("slim", batch_size=256, seq_len=32)), GPU, fix=True)

    (finding,) = result.findings
    assert (finding.fix.status, finding.fix.applied, snapshot(tmp_path)) == ("verified", False, before)
    _, _, _, _, _, rows, _, _, _, option, steps = shlex.split(finding.fix.command)
    assert (option, int(rows) * int(steps)) == ("--gradient_accumulation_steps", 256)
    fixed = load_input(None, [option, steps], tmp_path, Overrides("slim", batch_size=int(rows), seq_len=32))
    assert check(fixed, GPU).exit_code is ExitCode.CLEAN


def test_without_its_data_a_job_is_sized_from_its_declared_length_and_is_no_pass(config, check):
    job = config("model: seq2seq\ndata: {train: acme/absent, max_length: 300, max_target_length: 40}")

    result = check(job, ("t4", None))

    assert result.memory.device.phases[-1].batches.worst_shape == [8, 300, 40]
    assert any("declared 300 tokens" in each for each in result.memory.device.assumptions)
    assert (statuses(result)["device_memory"], result.exit_code) == ("passed", ExitCode.INCONCLUSIVE)
    assert "--substitute acme/absent=PATH" in next(probe.reason for probe in result.probes if probe.name == "labels")


def test_with_neither_data_nor_a_length_the_check_says_what_it_lacks(config, check):
    result = check(config("model: slim"), GPU)

    assert "--seq-len" in next(probe.reason for probe in result.probes if probe.name == "device_memory")
    assert (result.memory.device, result.exit_code) == (None, ExitCode.INCONCLUSIVE)


def test_a_model_that_only_the_configs_own_tool_can_load_is_no_fault(config, check):
    result = check(config("base_model: seq2seq\nsequence_len: 16"), GPU)

    assert (result.findings, result.exit_code) == ([], ExitCode.INCONCLUSIVE)
    assert "no causal-lm model of the type t5" in result.probes[4].reason


def test_a_healthy_classifier_with_named_classes_passes_every_probe(config, check, tmp_path):
    rows = "".join(f"w{n % 50} w1,{'abc'[n % 3]}\n" for n in range(90))
    (tmp_path / "é rows.csv").write_text("body,mood\n" + rows)
    data = "{train: é rows.csv, text_column: body, target_column: mood, eval_size: 0.2}"
    job = config(f"model: encoder\ntask: text-classification\ndata: {data}\ntraining: {{eval_strategy: epoch}}")

    result = check(job, GPU)

    assert result.findings == []
    assert set(statuses(result).values()) == {"passed", "not_applicable"}
    assert [name for name, status in statuses(result).items() if status != "passed"] == ["placement"]


def test_a_model_that_is_too_big_gets_adapters_in_the_dialects_keys(config, check, tmp_path):
    write_slim(tmp_path, intermediate_size=65536)
    text = "base_model: slim\nsequence_len: 16\nmicro_batch_size: 1\nflash_attention: true\n"

    (finding,) = check(config(text), GPU, fix=True, unsafe_fixes=True).findings

    assert (finding.code, finding.line, finding.fix.applied) == ("device-model-too-big", 1, True)
    assert (tmp_path / "job.yaml").read_text().startswith(text + "adapter: qlora\nlora_r: 16\n")


READS_A_FILE = (
    CLASSIFIER[: CLASSIFIER.index("args = ")]
    + "import sys, transformers\n"
    + "(args,) = transformers.HfArgumentParser(TrainingArguments).parse_yaml_file(sys.argv[1])\n"
    + CLASSIFIER[CLASSIFIER.index("trainer = ") :]
)


def test_a_scripts_argument_file_gets_the_findings_and_the_fixes(config, check, tmp_path):
    (tmp_path / "args.yaml").write_text("output_dir: out\neval_steps: 4\n")

    result = check(config(READS_A_FILE, "train.py", ["args.yaml"]), fix=True, selection=NO_RAM)

    assert [(f.code, f.file, f.line) for f in result.findings] == [("eval-never-runs", "args.yaml", 2)]
    assert (tmp_path / "args.yaml").read_text() == "output_dir: out\neval_steps: 4\neval_strategy: steps\n"
    assert (tmp_path / "train.py").read_text() == READS_A_FILE


def test_a_renamed_key_in_a_scripts_file_is_renamed_there(config, check, tmp_path):
    (tmp_path / "args.yaml").write_text("output_dir: out\nevaluation_strategy: epoch  # mine\n")

    result = check(config(READS_A_FILE, "train.py", ["args.yaml"]), fix=True, selection=NO_RAM)

    assert [(f.code, f.file, f.line) for f in result.findings] == [("setup-unknown-argument", "args.yaml", 2)]
    assert (tmp_path / "args.yaml").read_text() == "output_dir: out\neval_strategy: epoch  # mine\n"


LOADS_AS_TOLD = """\
import json, transformers
settings = json.load(open("args.json"))
transformers.AutoConfig.from_pretrained(settings["model_name_or_path"], trust_remote_code=settings["trust_remote_code"])
"""


@pytest.mark.parametrize(("name", "trusted"), [("args.json", False), ("train.py", False), ("args.json", True)])
def test_only_the_users_own_option_lets_a_models_code_run(name, trusted, rehearser, tmp_path):
    (tmp_path / "custom").mkdir()
    (tmp_path / "custom/config.json").write_text('{"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}')
    (tmp_path / "custom/own.py").write_text("raise SystemExit('the code ran')")
    (tmp_path / "args.json").write_text('{"model_name_or_path": "custom", "trust_remote_code": true, "do_train": true}')
    (tmp_path / "train.py").write_text(LOADS_AS_TOLD)

    stop = rehearser.rehearse(Preparation(tmp_path, trusts_remote_code=trusted).prepare(name).job).stop

    assert ("the code ran" in stop.message, "--trust-remote-code" in stop.message) == (trusted, not trusted)


def test_a_deepspeed_file_that_a_config_names_gets_the_fix(config, check, tmp_path):
    write_slim(tmp_path, intermediate_size=32768)
    (tmp_path / "ds.json").write_text('{"zero_optimization": {"stage": 0, "reduce_bucket_size": 1e6}}')
    training = "{per_device_train_batch_size: 1, deepspeed: ds.json}"
    config(
        f"model: slim\ndata: {{max_length: 32}}\ntraining: {training}\ndevice: {{name: cuda, memory: 720 MB, count: 8}}"
    )
    prepared = Preparation(tmp_path).prepare("job.yaml")

    result = check(prepared.job, (*GPU, prepared.target.count), fix=True)

    finding = next(finding for finding in result.findings if finding.code == "placement-rank-overflow")
    assert (finding.file, finding.fix.applied, result.memory.ranks.devices) == ("ds.json", True, 8)
    assert json.loads((tmp_path / "ds.json").read_text())["zero_optimization"]["stage"] > 0
