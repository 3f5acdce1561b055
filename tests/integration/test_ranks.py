"""Jobs on several GPUs: where their sharding comes from, and where its fix goes."""

import json

import pytest

from diagnose.engine.selection import Selection
from diagnose.inputs.preparation import spread_over_gpus
from diagnose.records.errors import ExitCode
from support.device_jobs import OWN_LOOP
from support.jobs import changed
from support.placement_jobs import ACCELERATED, GPUS, UNDER_DDP, UNDER_ZERO

WEIGHTS = 4 * 45_224_064  # Of the model in float32.
UNWRAPPED = "distributed_type: FSDP  # mine\nnum_processes: 4\nfsdp_config:\n  fsdp_sharding_strategy: NO_SHARD\n"


@pytest.fixture
def spread(check, make_job, tmp_path):
    def run(script, launcher=None, devices=GPUS[2], select=("placement", "device_memory"), **options):
        if launcher:
            (tmp_path / "launch.yaml").write_text(launcher)
        job, count = spread_over_gpus(make_job(script), ["launch.yaml"] * bool(launcher), devices, [])
        return check(job, (*GPUS[:2], count), selection=Selection(select), **options)

    return run


def placement(result):
    return next(probe for probe in result.probes if probe.name == "placement")


def test_ddp_holds_a_second_copy_of_the_gradients_and_fsdp_is_the_fix(spread, tmp_path):
    result = spread(UNDER_DDP, fix=True)

    assert result.memory.device.breakdown["gradients"] == pytest.approx(2 * WEIGHTS, rel=0.01)
    assert {each.code: each.fix.applied for each in result.findings} == {
        "placement-rank-overflow": True,
        "device-model-too-big": True,
    }
    assert "fsdp=True" in (tmp_path / "train.py").read_text()


def test_an_accelerate_config_shards_a_loop_of_the_jobs_own_and_gets_the_fix(spread, tmp_path):
    result = spread(ACCELERATED, UNWRAPPED, devices=None, select=("placement",), fix=True)

    assert [(each.file, each.line, each.fix.applied) for each in result.findings] == [("launch.yaml", 1, True)]
    fixed = (tmp_path / "launch.yaml").read_text()
    assert "# mine" in fixed and "NO_SHARD" not in fixed
    assert result.exit_code is ExitCode.CLEAN


def test_a_deepspeed_file_gets_the_lightest_stage_that_fits(spread, tmp_path):
    (tmp_path / "ds.json").write_text('{"zero_optimization": {"stage": 0, "reduce_bucket_size": 1e6}}')

    result = spread(changed(UNDER_DDP, '"no",', '"no", deepspeed="ds.json", bf16=True,'), fix=True)

    assert result.memory.device.breakdown["optimizer"] == pytest.approx(4 * WEIGHTS, rel=0.01)
    assert json.loads((tmp_path / "ds.json").read_text())["zero_optimization"]["stage"] == 1


def test_fsdps_offload_moves_the_state_to_ram(spread):
    result = spread(changed(UNDER_DDP, '"no",', '"no", fsdp="full_shard offload",'))

    assert result.memory.ranks.offloaded_bytes == pytest.approx(4 * WEIGHTS, rel=0.01)
    assert "optimizer" not in result.memory.device.breakdown


@pytest.mark.parametrize("version", [1, 2])
def test_fsdp_shards_in_mixed_precision_and_keeps_whole_gradients_while_it_accumulates(version, spread):
    settings = f'fsdp=True, fsdp_config={{"version": {version}}}, bf16=True, gradient_accumulation_steps=3,'

    result = spread(changed(UNDER_DDP, '"no",', f'"no", per_device_train_batch_size=2, {settings}'), devices=8)

    breakdown = result.memory.device.breakdown
    assert breakdown["optimizer"] == pytest.approx(2 * WEIGHTS / 8, rel=0.01)
    assert breakdown["gradients"] >= WEIGHTS / 2
    assert placement(result).status == "passed"


def test_a_job_that_outgrows_one_gpu_is_told_how_many_it_needs(spread):
    result = spread(UNDER_DDP, devices=None, select=("placement", "device-batch-too-large"))

    suggestion = result.memory.ranks.suggestion
    assert (placement(result).status, suggestion.sharding[:5]) == ("not_applicable", "FSDP2")
    assert spread(changed(UNDER_DDP, '"no",', '"no", fsdp=True,'), devices=suggestion.devices).findings == []


@pytest.mark.parametrize(
    ("script", "devices", "status", "reason"),
    [
        (UNDER_ZERO, None, "skipped", "--devices"),
        (OWN_LOOP.replace("400", "8"), 2, "inconclusive", "DistributedDataParallel, accelerate or a trainer"),
    ],
    ids=["no count", "no accelerate"],
)
def test_what_was_not_followed_to_several_devices_is_no_pass(script, devices, status, reason, spread):
    probe = placement(spread(script, devices=devices, select=("placement", "device-long-rows")))

    assert probe.status == status
    assert reason in probe.reason


OWN_FSDP = """\
import torch
from torch.distributed import fsdp
from transformers import AutoConfig, AutoModelForCausalLM

torch.distributed.init_process_group("nccl")
{}
optimizer = torch.optim.AdamW(model.parameters(), fused=True)
for tokens in torch.randint(3, 60, (9, 2, 8)).cuda():
    model(tokens, labels=tokens).loss.backward()
    optimizer.step()
    optimizer.zero_grad()
"""
BY_CLASS = """\
model = AutoModelForCausalLM.from_pretrained("wordy")
blocks = fsdp.wrap.ModuleWrapPolicy([type(model.model.layers[0])])
model = fsdp.FullyShardedDataParallel(model, auto_wrap_policy=blocks, device_id=0, sync_module_states=True)"""
FROM_META = """\
with torch.device("meta"):
    model = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained("wordy"))
for part in (*model.model.layers, model):
    fsdp.fully_shard(part, mp_policy=fsdp.MixedPrecisionPolicy(torch.bfloat16))
model.to_empty(device="cuda")"""


@pytest.mark.parametrize(("wrapping", "name"), [(BY_CLASS, "FSDP1"), (FROM_META, "FSDP2")], ids=["FSDP1", "FSDP2"])
def test_a_job_that_applies_fsdp_by_itself_is_traced_as_one_rank(wrapping, name, spread):
    result = spread(OWN_FSDP.format(wrapping))

    assert (placement(result).status, result.findings) == ("passed", []), placement(result).reason
    assert result.memory.ranks.sharding == name
    assert result.memory.device.breakdown["optimizer"] == pytest.approx(2 * WEIGHTS / 4, rel=0.05)
