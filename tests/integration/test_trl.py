"""TRL's preference and online trainers, as scripts and as configs."""

import json

import pytest

from diagnose.engine.selection import Selection
from diagnose.inputs.configs import load_input
from diagnose.jobs.overrides import Overrides
from diagnose.memory.device.choice import choose_target
from diagnose.memory.device.forecast import Forecast
from diagnose.records.errors import ExitCode
from diagnose.records.sizes import GIB
from diagnose.rehearsal.modes import ModeName
from support.library_jobs import DPO, GRPO, KTO, REWARD, RLOO, found, passed

NO_RAM = Selection(ignore=["host_memory"])
LABELS = Selection(select=["labels", "crash"])
MEMORY = Selection(select=["device_memory"])
A100 = ("a100", None)
SPREAD = GRPO.replace("steps=4", "steps=1")  # Each group of completions lies on two GPUs.
VLLM = GRPO.replace("beta=0.04,", "use_vllm=True,")


@pytest.fixture
def peaks(rehearser):
    def trace(job):
        (reply,) = rehearser.rehearse_together(job, [ModeName.TRACE], target=choose_target("a100", None, None))
        assert (reply.evidence.stop, reply.evidence.gaps, reply.trace.untraced) == (None, [], [])
        ordered = sorted(Forecast(reply.trace).peaks, key=lambda peak: peak.allocated)
        return {peak.section.kind: peak for peak in ordered}

    return trace


@pytest.mark.parametrize(("script", "device"), [(DPO, A100), (SPREAD, (*A100, 2))], ids=["DPO", "GRPO"])
def test_all_probes_answer_for_a_healthy_job(script, device, check, make_job):
    result = check(make_job(script), device, ram=64 * GIB)

    assert (result.findings, result.exit_code) == ([], ExitCode.CLEAN), result.probes
    assert passed(result) >= {"setup", "labels", "host_memory", "device_memory"}


@pytest.mark.parametrize(
    "script",
    [KTO.replace("bf16=False", "bf16=False, precompute_ref_log_probs=True"), REWARD, RLOO],
    ids=["KTO", "reward", "RLOO"],
)
def test_the_other_trainers_learn(script, check, make_job):
    result = check(make_job(script), selection=LABELS)

    assert (result.findings, passed(result)) == ([], {"labels"}), result.probes


@pytest.mark.parametrize(
    ("old", "new", "severity", "line"),
    [
        ("answer, **_", "answer", "error", "def correct"),
        ("zip(completions, answer)]", "zip(completions, answer)][:1]", "error", "def correct"),
        ("text.strip() == wanted", "text", "warning", "    return [float("),
    ],
    ids=["keywords", "length", "unreadable"],
)
def test_a_reward_function_that_fails_is_named(old, new, severity, line, check, make_job):
    script = GRPO.replace(old, new)

    (finding,) = check(make_job(script), selection=LABELS).findings

    assert (finding.code, finding.severity) == ("labels-reward-fails", severity)
    assert "`correct`" in finding.message
    assert script.splitlines()[finding.line - 1].startswith(line)
    assert (finding.fix and finding.fix.status) == ("verified" if new == "answer" else None)


@pytest.mark.parametrize(("script", "column"), [(DPO, "rejected"), (GRPO, "prompt")], ids=["DPO", "GRPO"])
def test_a_column_of_another_name_is_found(script, column, check, make_job):
    (finding,) = check(make_job(script.replace(f'"{column}"', '"other"')), selection=LABELS).findings

    assert (finding.probe, finding.severity) == ("labels", "error")
    assert column in finding.message


@pytest.mark.parametrize("script", [KTO, REWARD], ids=["KTO", "reward"])
def test_a_limit_that_leaves_no_row_is_raised(script, check, make_job):
    result = check(make_job(script.replace("max_length=64", "max_length=12")), selection=LABELS)

    assert found(result) == [("labels-all-ignored", "verified")]


def test_the_reference_and_the_generation_take_device_memory(peaks, make_job):
    beside, alone = (peaks(make_job(GRPO.replace("0.04", beta))) for beta in ("0.04", "0.0"))

    assert beside["training"].categories["weights"] == 2 * alone["training"].categories["weights"]
    assert beside["training"].section.shape == (8, 13 + 24, 0)
    # Keys and values, in 5 layers of width 192, for all 32 completions. The optimizer's state exists by then.
    assert beside["generation"].categories["cache"] == pytest.approx(2 * 5 * 192 * 32 * (13 + 24) * 4, rel=0.15)
    assert beside["generation"].categories["optimizer"]


def test_vllm_takes_its_share_unless_it_is_a_server(peaks, make_job):
    beside = peaks(make_job(VLLM))
    apart = peaks(make_job(VLLM.replace("use_vllm=True", "use_vllm=True, vllm_mode='server'")))

    share = beside["training"].allocated - apart["training"].allocated
    assert share == pytest.approx(0.3 * choose_target("a100", None, None).memory, rel=0.001)


def test_a_smaller_batch_keeps_the_groups_whole(check, make_job):
    script = GRPO.replace("length=24", "length=1000").replace("beta=0.04", "steps_per_generation=2")

    (finding,) = check(make_job(script), ("cuda", "1GiB"), selection=MEMORY).findings

    assert (finding.code, finding.fix.status, finding.fix.safe) == ("device-batch-too-large", "verified", True)
    assert "+    steps_per_generation=" in finding.fix.diff


def test_too_many_completions_at_once_are_generated_in_turns(check, make_job):
    script = GRPO.replace("length=24", "length=1000").replace("steps=4", "steps=128").replace("size=8", "size=1")

    (finding,) = check(make_job(script), ("cuda", "1.5GiB"), selection=MEMORY).findings

    assert (finding.code, finding.fix.status) == ("device-evaluation-batch", "verified")
    assert "1,000 tokens in 128 sequences" in finding.message


def test_a_reference_that_does_not_fit_is_replaced_by_its_scores(check, make_job, tmp_path):
    config = tmp_path / "decoder/config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"intermediate_size": 2**17}))

    (finding,) = check(make_job(DPO.replace("size=8", "size=1")), ("cuda", "8.25GiB"), selection=MEMORY).findings

    assert (finding.code, finding.fix.status, finding.fix.safe) == ("device-model-too-big", "verified", True)
    assert "precompute_ref_log_probs=True" in finding.fix.diff


AXOLOTL = "base_model: decoder\ndatasets: [{path: pairs.jsonl}]\nsequence_len: 64\nmicro_batch_size: 2\n"
FACTORY = "model_name_or_path: decoder\ndo_train: true\ntemplate: t\ndataset: pairs\ndataset_dir: .\n"
CONFIGS = {
    "Axolotl KTO": AXOLOTL + "rl: kto\nadapter: lora\nlora_target_linear: true\n",
    "Axolotl GRPO": AXOLOTL + "rl: grpo\ntrl:\n  num_generations: 2\n  max_completion_length: 8\n",
    "LLaMA-Factory DPO": FACTORY + "stage: dpo\nfinetuning_type: full\npref_beta: 0.1\n",
    "LLaMA-Factory reward": FACTORY + "stage: rm\nfinetuning_type: lora\n",
    "TRL reward, without data": "model_name_or_path: decoder\ncenter_rewards_coefficient: 0.1\nmax_length: 32\n",
}


@pytest.mark.parametrize("text", CONFIGS.values(), ids=CONFIGS)
def test_a_config_for_these_trainers_is_answered(text, check, tmp_path):
    row = {"prompt": "w1 w2", "chosen": "w3 w4", "rejected": "w5", "completion": "w6 w7"}
    (tmp_path / "pairs.jsonl").write_text("".join(json.dumps(row | {"label": n % 2 == 0}) + "\n" for n in range(32)))
    (tmp_path / "dataset_info.json").write_text(json.dumps({"pairs": {"file_name": "pairs.jsonl", "ranking": True}}))
    (tmp_path / "job.yaml").write_text(text)

    result = check(load_input("job.yaml", (), tmp_path, Overrides()), A100, selection=NO_RAM)

    assert (result.findings, result.exit_code) == ([], ExitCode.CLEAN), result.probes
    assert passed(result) >= {"setup", "device_memory", "optimization"}
    assert passed(result) & {"labels", "data"} == ({"labels", "data"} if "pairs" in text else set())
