"""Configs are read with their tools' defaults, and fixes are spelt in their keys. Nothing is rehearsed."""

import ast
import json
from dataclasses import replace
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from diagnose.cli.app import run
from diagnose.fixes.editor import Editor
from diagnose.inputs.configs import load_input
from diagnose.inputs.dialects.own import FORMAT
from diagnose.inputs.preparation import Preparation, split_inputs
from diagnose.jobs.overrides import Overrides
from diagnose.jobs.program import Program
from diagnose.memory.device.choice import choose_target
from diagnose.memory.device.hardware import Hardware
from diagnose.memory.device.own_cards import read_cards
from diagnose.probe import Candidate, Problem
from diagnose.records.errors import UsageError
from diagnose.records.sizes import GIB
from support.configs import PLANTED

PUBLIC = Path(__file__).parents[3] / "shared/data/configs"
AXOLOTL = "base_model: m\ndatasets: [{path: d}]\n"
FACTORY = "model_name_or_path: m\nstage: sft\ndo_train: true\ntemplate: t\n"


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def load(text, name="job.yaml", arguments=(), **overrides):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_input(name, arguments, tmp_path, Overrides(**overrides))

    return load


def plan_on(job, device):
    return job.recipe.job(job, choose_target(device, None, None)).recipe


@pytest.mark.parametrize(
    "line",
    [
        "xformers_attention: true",
        "attn_implementation: xformers",
        "gradient_checkpointing: offload",
        "gradient_checkpointing: true\nactivation_offloading: legacy",
    ],
)
def test_axolotls_own_savings_never_bring_an_overflow(line, read):
    recipe = plan_on(read(AXOLOTL + line), "t4")

    assert recipe.plan.attention is None
    assert f"savings=['{line.splitlines()[-1].partition(':')[0]}']" in recipe.entry.text


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("attn_implementation: flash", "must be one of"),
        ("attn_implementation: sdpa\nflash_attention: true", "and not both"),
        ("sage_attention: true", "T4 cannot run the attention `sage`"),
        ("activation_offloading: true", "only with `gradient_checkpointing`"),
    ],
)
def test_what_axolotl_rejects_is_named(lines, message, read):
    with pytest.raises(UsageError, match=message):
        plan_on(read(AXOLOTL + lines), "t4")


@pytest.mark.parametrize(
    ("value", "device", "passed"), [("true", "t4", True), ("auto", "t4", None), ("true", "mac-24", None)]
)
def test_axolotl_passes_tf32_on_where_it_is_forced(value, device, passed, read):
    assert plan_on(read(f"{AXOLOTL}tf32: {value}"), device).plan.arguments.get("tf32") is passed


def test_axolotls_name_for_fsdp_offload_is_translated(read):
    arguments = read(AXOLOTL + "fsdp_config: {fsdp_offload_params: true}").recipe.plan.arguments

    assert arguments["fsdp_config"] == {"version": 1, "cpu_offload": True}


@pytest.mark.parametrize(("device", "attention"), [("a100", "flash_attention_2"), ("t4", None), ("mac-24", None)])
def test_llama_factory_does_without_flash_attention_where_it_is_missing(device, attention, read):
    assert plan_on(read(FACTORY + "flash_attn: fa2"), device).plan.attention == attention


def fixed(job, callee="TrainingArguments", **keywords):
    """The job after a fix that sets these keywords in its generated script, or None if the dialect cannot."""
    program = Program(job)
    call = program.calls(callee)[0]
    edits = [edit for each in keywords.items() for edit in Editor(program).set_keyword(call, *each)]
    (candidate,) = job.recipe.translated(Problem("", None, "", candidates=[Candidate("", edits)])).candidates
    return job.edited(candidate.edits) if candidate.edits else None


def text_of(job):
    return job.configs[job.recipe.file].text


@pytest.mark.parametrize(("name", "planted"), PLANTED.items(), ids=PLANTED)
def test_each_dialect_is_recognised(name, planted, read):
    recipe = read(planted.text, planted.file).recipe

    assert name.removesuffix(" SFT").removesuffix(" DPO") in recipe.dialect.NAME
    assert (recipe.plan.method == "DPO", recipe.unmodelled) == (name == "TRL DPO", [])


@pytest.mark.skipif(not PUBLIC.is_dir(), reason="needs ../shared")
def test_each_public_config_is_recognised():
    names = {"hf-args": "HfArgumentParser", "alignment-handbook": "TRL"}
    files = sorted(PUBLIC.glob("*/*"))
    for path in files:
        if path.parent.name in ("accelerate", "deepspeed", "optimum-graphcore"):
            with pytest.raises(UsageError, match="needs a job"):
                load_input(str(path))
        else:
            job = load_input(str(path), overrides=Overrides(model="m"))
            assert names.get(path.parent.name, path.parent.name).lower() in job.recipe.dialect.NAME.lower()
    assert len(files) == 23


CLEAN = "model: m\ntraining:\n  learning_rate: 0.0005\n  max_steps: 1000\n  eval_strategy: 'no'\n  fp16: true\n"


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("0.0005", "5e-4").replace("'no'", "no").replace("1000", "1e3"),
        CLEAN.replace("1000", '"1000"').replace("true", '"True"'),
        "x-base: &base {learning_rate: 0.0005}\n" + CLEAN.replace("learning_rate: 0.0005", "<<: *base"),
    ],
)
def test_a_file_as_people_save_it_gives_the_same_job(saved, read):
    assert read(saved, "é job.yml").entry.text == read(CLEAN).entry.text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("modle: m\ntraining: {}", "job.yaml:1: there is no key `modle`. Did you mean `model`"),
        ("model: m\ntrianing:\n  eval_steps: 1", "job.yaml:2: .*Did you mean `training`"),
        ("model: m\ndata:\n  max_lenght: 1", "job.yaml:3: .*Did you mean `max_length`"),
        ("model: m\ntraining:\n  eval_step: 1", "job.yaml:3: .*Did you mean `eval_steps`"),
        ("model: m\ndevice: t4\neval_steps: 1", "Did you mean `training.eval_steps`"),
        ("model: m\ntask: casual-lm", "job.yaml:2: .*Did you mean `causal-lm`"),
        ("model: m\ntraining:\n  max_steps: many", "job.yaml:3: `training.max_steps` must be a whole number"),
        ("model: m\ntraining:\n  learning_rate: 0,5", "job.yaml:3: .* must be a number, and is '0,5'"),
        ("model: m\ndevice:\n  memory: 24", "job.yaml:3: .*such as 24GiB"),
        ("model: m\nlora.r: 16", "`lora.r` is written as one key. Put `r` inside a `lora` section"),
        (AXOLOTL + "fsdp: [full_shard]\nfsdp_config: a.json", "job.yaml:4: `fsdp_config` must be a mapping"),
        ("model: m\ndata: [a]", "must be a mapping"),
        ("per_device_train_batch_size: 1", "names no model. Give one with --model"),
        ("name: a package", "not a config that diagnose knows"),
        (AXOLOTL + "rl: orpo", "job.yaml:3: `rl: orpo` is not modelled"),
        (FACTORY.replace("sft", "ppo"), "job.yaml:2: `stage: ppo` is not modelled"),
        (FACTORY.replace("true", "false"), "does not train"),
        ("model_name_or_path: m\ncpo_alpha: 1", "checks SFT, DPO, KTO"),
    ],
)
def test_a_bad_config_gets_its_line_and_the_way_out(text, message, read):
    with pytest.raises(UsageError, match=message):
        read(text)


@given(st.sampled_from(list(PLANTED.values())), st.data())
def test_a_value_of_any_kind_is_read_as_data_or_refused(tmp_path_factory, planted, data):
    folder = tmp_path_factory.getbasetemp()
    (folder / planted.file).write_text(planted.text)
    values = load_input(planted.file, cwd=folder).configs[str(folder / planted.file)].values
    odd = st.sampled_from([None, -1, 0, 1e400, True, "", '")\nboom(', [], ["a", 1], [{}], {"a": None}])
    (folder / "odd.yaml").write_text(
        yaml.safe_dump(values | {data.draw(st.sampled_from(sorted(values))): data.draw(odd)})
    )
    try:
        job = load_input("odd.yaml", cwd=folder)
    except UsageError as error:
        assert "odd.yaml" in str(error)
    else:
        assert "boom" not in {node.id for node in ast.walk(job.entry.tree) if isinstance(node, ast.Name)}


def test_axolotls_defaults_apply(read):
    job = read(AXOLOTL + "micro_batch_size: 2\nbatch_size: 8\nval_set_size: 0.1\nevals_per_epoch: 4\nnum_epochs: 2")
    plan, on_a_mac = job.recipe.plan, job.recipe.job(job, choose_target("mac-24", None, None)).recipe.plan

    assert (plan.max_length, plan.excess, plan.pad_multiple, plan.dtype) == (512, "drop", 64, "bfloat16")
    names = ("gradient_accumulation_steps", "per_device_eval_batch_size", "eval_steps", "eval_strategy")
    assert [plan.arguments[name] for name in names] == [4, 2, 0.125, "steps"]
    assert on_a_mac.dtype == "float16"


def test_llama_factorys_defaults_apply(read):
    lora, full = (
        read(FACTORY + more).recipe.plan for more in ("evaluate_during_training: true", "finetuning_type: full")
    )

    assert (lora.lora, lora.dtype, lora.max_length) == ({"r": 8, "target_modules": "all-linear"}, "auto", 2048)
    assert lora.arguments["gradient_checkpointing"] and "evaluate_during_training" not in lora.arguments
    assert (full.lora, full.dtype) == (None, "float32")


@pytest.mark.parametrize(
    ("text", "keywords", "after"),
    [
        (AXOLOTL + "evals_per_epoch: 1\n", {"eval_strategy": "epoch"}, AXOLOTL + "eval_strategy: epoch\n"),
        (
            AXOLOTL + "micro_batch_size: 8\nbatch_size: 8\n",
            {"per_device_train_batch_size": 2, "gradient_accumulation_steps": 4},
            AXOLOTL + "micro_batch_size: 2\nbatch_size: 8\n",
        ),
        (
            FACTORY + "disable_gradient_checkpointing: yes",
            {"gradient_checkpointing": True},
            FACTORY + "disable_gradient_checkpointing: false",
        ),
        ("model: m\ndata: d\n", {"eval_steps": 5}, "model: m\ndata: d\ntraining: {eval_steps: 5}\n"),
        (AXOLOTL, {"fsdp": True}, None),
    ],
)
def test_a_fix_is_spelt_in_the_dialects_keys_or_dropped(text, keywords, after, read):
    job = fixed(read(text), **keywords)

    assert (job and text_of(job)) == after


def test_a_script_that_is_not_there_gets_no_new_key_of_its_own(read):
    job = read('{"model_name_or_path": "m", "max_seq_length": 512}', "a.json")

    assert fixed(job, "from_pretrained", dtype="bfloat16") is None
    assert text_of(fixed(job, "tokenized", max_length=64)) == '{"model_name_or_path": "m", "max_seq_length": 64}'


def test_a_value_from_the_command_line_is_corrected_there(read):
    job = read(AXOLOTL + "micro_batch_size: 1\n", arguments=["--num-epochs", "2"], batch_size=16)

    after = fixed(job, per_device_train_batch_size=4, gradient_accumulation_steps=4)

    expected = "diagnose check job.yaml --batch-size 4 -- --num-epochs 2 --gradient_accumulation_steps 4\n"
    assert (after.command.text, text_of(after)) == (expected, text_of(job))
    assert after.recipe.plan.arguments["num_train_epochs"] == 2


def test_keys_that_may_matter_are_listed_in_a_note(read, capsys):
    read(AXOLOTL + "wandb_project: p\nneftune: null\nplugins: [liger]\nlisa_n_layers: 2\nhf_token: hf_x\n")

    assert run(["check", "job.yaml", "--static", "--format", "json"]) == 0
    (note,) = json.loads(capsys.readouterr().out)["findings"]
    assert (note["code"], note["line"]) == ("setup-not-modelled", 5)
    assert note["message"] == "The check does not model `plugins`, `lisa_n_layers`."


def test_options_win_over_a_configs_device_and_that_over_the_defaults(read, tmp_path):
    read("model: m\ndevice: {name: cuda, memory: 24 GiB, ram: 16GB}")
    plain = Preparation(tmp_path, defaults=Hardware("t4", "8GB"))

    own, given = plain.prepare("job.yaml"), replace(plain, given=Hardware("mac-32")).prepare("job.yaml")

    assert (own.target.kind, own.target.memory, own.ram) == ("cuda", 24 * GIB, 16 * GIB)
    assert (given.target.kind, given.target.memory) == ("mps", 32 * GIB)


def test_nothing_is_fixed_beside_a_file_that_may_be_a_broken_overlay(tmp_path):
    (tmp_path / "zero.json").write_text('{"zero_optimization": ')
    names = ["train.py", "zero.json"]

    assert split_inputs(names, tmp_path, has_model=False) == (names, {})
    with pytest.raises(UsageError, match=r"zero\.json.*nothing was fixed"):
        split_inputs(names, tmp_path, has_model=False, fixes=True)


def test_overlays_beside_a_job_apply_to_it(read, tmp_path):
    read("model: m\ndata: {max_length: 64}\ntraining: {per_device_train_batch_size: 2}")
    (tmp_path / "launch.yaml").write_text("distributed_type: FSDP\nnum_processes: 4")
    (tmp_path / "ipu.json").write_text('{"layers_per_ipu": [2, 2]}')

    def prepared(*names):
        (name,), overlays = split_inputs(names, tmp_path, has_model=False)
        return Preparation(tmp_path).prepare(name, (), overlays)

    on_gpus, on_ipus = prepared("launch.yaml", "job.yaml"), prepared("job.yaml", "ipu.json")

    assert (on_gpus.target.count, on_gpus.job.launcher) == (4, (str(tmp_path / "launch.yaml"),))
    assert (on_ipus.target.kind, on_ipus.job.overrides) == ("ipu", Overrides("m", batch_size=2, seq_len=64))
    with pytest.raises(UsageError, match="needs a job"):
        prepared("launch.yaml")


@pytest.mark.parametrize("name", ["job.yaml", "job.toml", "job.json"])
def test_init_writes_a_config_that_is_read_and_overwrites_nothing(name, read, tmp_path):
    assert [run(["init", name]), run(["init", name])] == [0, 2]

    plan = load_input(name).recipe.plan
    assert (plan.max_length, plan.arguments["num_train_epochs"], plan.hardware.device) == (512, 3, "t4")
    schema = json.loads((tmp_path / "diagnose.schema.json").read_text())["properties"]
    assert schema["training"]["properties"]["max_steps"] == {"type": ["integer", "null"]}


def test_the_manual_has_every_key_of_the_format():
    manual = (Path(__file__).parents[2] / "docs/configs.md").read_text()

    assert [key for key in FORMAT if f"`{key}`" not in manual] == []


def test_a_key_beside_a_finding_is_not_repeated(read, capsys):
    secret = "0123456789abcdef" * 2
    read(f"{AXOLOTL}lisa_n_layers: 2\nwandb_api_key: {secret}\n")

    run(["check", "job.yaml", "--static"])

    assert "wandb_api_key: ***" in capsys.readouterr().out


def test_a_config_may_name_a_card_of_the_users_own(read, tmp_path):
    read("model: m\ndevice: office")
    cards = read_cards({"office": {"like": "t4", "memory": "20GiB"}}, "pyproject.toml")

    assert Preparation(tmp_path, cards=cards).prepare("job.yaml").target.memory == 20 * GIB
    with pytest.raises(UsageError, match=r"job\.yaml:2: No device is called 'office'"):
        Preparation(tmp_path).prepare("job.yaml")


@pytest.mark.parametrize(("value", "adapts"), [("false", False), ("", False), ("{}", True), ("{r: 4}", True)])
def test_lora_false_trains_the_whole_model(value, adapts, read):
    assert bool(read(f"model: m\nlora: {value}").recipe.plan.lora) is adapts


@pytest.mark.parametrize("key", ["activation_offloading", "process_reward_model", "fsdp"])
def test_a_switch_that_is_false_as_text_is_off(key, read):
    assert read(AXOLOTL, arguments=[f"--{key}", "false"]).entry.text == read(AXOLOTL).entry.text
