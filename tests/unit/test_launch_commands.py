import shlex

import pytest

import diagnose
from diagnose.cli.app import run
from diagnose.inputs.dialects.recipe import recipe_of
from diagnose.inputs.preparation import Preparation
from diagnose.jobs.job import load_job
from diagnose.jobs.launcher import launch_of
from diagnose.records.errors import UsageError

FSDP = "distributed_type: FSDP\nnum_processes: 4\nmixed_precision: fp16\nfsdp_config:\n  fsdp_version: 2\n"


@pytest.fixture
def prepare(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HOME", str(tmp_path / "home"))
    (tmp_path / "pkg").mkdir()
    for name in ("train.py", "pkg/train.py", "pkg/__main__.py"):
        (tmp_path / name).write_text("trainer.train()\n")
    (tmp_path / "fsdp.yaml").write_text(FSDP)
    (tmp_path / "ds.json").write_text('{"zero_optimization": {"stage": 3}}')
    return lambda command: Preparation(tmp_path).prepare(None, shlex.split(command))


@pytest.mark.parametrize(
    ("command", "file", "module", "count"),
    [
        ("python -u -W ignore train.py", "train.py", None, None),
        ("python3.11 -um pkg.train", "pkg/train.py", "pkg.train", None),
        ("python -mpkg", "pkg/__main__.py", "pkg.__main__", None),
        ("./train.py", "train.py", None, None),
        ("torchrun --standalone --nproc_per_node 1 train.py", "train.py", None, None),
        ("torchrun --nnodes=2 --nproc-per-node=4 --rdzv_endpoint h:1 -m pkg.train", "pkg/train.py", "pkg.train", 8),
        ("python -m torch.distributed.run --nproc_per_node 2 train.py", "train.py", None, 2),
        ("CUDA_VISIBLE_DEVICES=1,2,3 torchrun --nproc_per_node gpu train.py", "train.py", None, 3),
        ("env A=1 nohup uv run --frozen accelerate launch --multi_gpu --num_processes 2 train.py", "train.py", None, 2),
        ("uv run train.py", "train.py", None, None),
        ("deepspeed --include localhost:0,1 --module pkg.train", "pkg/train.py", "pkg.train", 2),
        ("srun -N2 --ntasks-per-node 4 -u python train.py", "train.py", None, 8),
        ("srun --gres=gpu:4 deepspeed train.py", "train.py", None, 4),
    ],
)
def test_a_command_gives_its_file_its_arguments_and_its_processes(command, file, module, count, prepare):
    prepared = prepare(f"{command} --rate 3 -m 'a b'")

    assert (prepared.job.name, prepared.job.module) == (file, module)
    assert prepared.job.arguments == ("--rate", "3", "-m", "a b")
    assert (prepared.target and prepared.target.count) == count


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--config_file fsdp.yaml", (4, "FSDP2", "fp16")),
        ("--config_file=fsdp.yaml --num_processes 8 --mixed_precision bf16 --fsdp_version 1", (8, "FSDP1", "bf16")),
        ("--use_deepspeed --zero_stage 1 --num_processes 2", (2, "ZeRO-1", None)),
        ("--use_deepspeed --deepspeed_config_file ds.json --gpu_ids 0,1,2", (3, "ZeRO-3", None)),
        ("--mixed-precision bf16", (1, "DDP", "bf16")),
    ],
)
def test_accelerates_flags_go_over_its_file(flags, expected, prepare):
    prepared = prepare(f"accelerate launch {flags} train.py")

    sharding = launch_of(prepared.job).sharding
    assert (prepared.target.count, str(sharding), sharding.precision) == expected


@pytest.mark.parametrize(("script", "count"), [("import torch.distributed, torch.multiprocessing", 2), ("a = 1", None)])
def test_a_plain_script_uses_its_gpus_only_if_it_spawns(script, count, prepare, tmp_path):
    (tmp_path / "train.py").write_text(script)

    target = prepare("CUDA_VISIBLE_DEVICES=0,1 python train.py").target

    assert (target and target.count) == count


def test_accelerates_default_config_counts_and_is_never_edited(prepare, tmp_path):
    (tmp_path / "home/accelerate").mkdir(parents=True)
    (tmp_path / "home/accelerate/default_config.yaml").write_text(FSDP)

    prepared = prepare("accelerate launch train.py")

    assert (prepared.target.count, prepared.job.configs) == (4, {})


@pytest.mark.parametrize(
    ("command", "config", "dialect"),
    [
        ("trl sft --config c.yaml --num_processes 2 --learning_rate 0.5", "model_name_or_path: m", "Trl"),
        ("trl sft --model_name_or_path m --learning_rate 0.5 --num_processes=2", "", "Trl"),
        ("axolotl train c.yaml --learning-rate 0.5 --num-processes 2", "base_model: m", "Axolotl"),
        (
            "axolotl train c.yaml --learning-rate 0.5 --launcher torchrun -- --nproc_per_node=2",
            "base_model: m",
            "Axolotl",
        ),
        ("NPROC_PER_NODE=2 llamafactory-cli train c.yaml learning_rate=0.5", "model_name_or_path: m", "LlamaFactory"),
    ],
)
def test_a_tools_command_leads_to_its_dialect(command, config, dialect, prepare, tmp_path):
    (tmp_path / "c.yaml").write_text(f"{config}\ndo_train: true" if "llamafactory" in command else config)

    prepared = prepare(command)

    recipe = recipe_of(prepared.job)
    assert (type(recipe.dialect).__name__, recipe.plan.model, prepared.target.count) == (dialect, "m", 2)
    assert recipe.dialect.keys.peek("learning_rate") == "0.5"


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("make train", "'make' is not a command that diagnose reads"),
        ("python -c pass", "runs no file"),
        ("python", "names no script"),
        ("python gone.py", "gone.py does not exist"),
        ("python -m gone", "module gone was not found"),
        ("python -m pytest", "installed library"),
        ("python -m ..", "was not found"),
        ("torchrun --nproc_per_node many train.py", "must be a number"),
        ("accelerate config", "only `accelerate launch` trains"),
        ("accelerate launch --use_fsdp train.py", "Give --devices"),
        ("accelerate launch --config_file gone.yaml train.py", "gone.yaml does not exist"),
        ("bash -c 'python train.py'", "without the shell"),
    ],
)
def test_a_command_that_cannot_be_read_gets_its_cause(command, message, prepare):
    with pytest.raises(UsageError, match=message):
        prepare(command)


def test_a_corrected_command_keeps_its_launcher(prepare):
    job = prepare("A=1 torchrun --nproc_per_node 2 train.py --steps 9 data.txt").job

    edited = job.edited(job.command.set({"steps": 3}))

    assert edited.command.text == "diagnose check -- A=1 torchrun --nproc_per_node 2 train.py --steps 3 data.txt\n"
    assert edited.arguments == ("--steps", "3", "data.txt")


@pytest.mark.parametrize("line", ["from .data import rows", "from pkg.data import rows"])
def test_a_file_that_imports_from_its_package_is_taken_as_a_module(line, tmp_path):
    (tmp_path / "pkg").mkdir()
    for name, text in {"__init__": "", "data": "rows = []", "train": line}.items():
        (tmp_path / f"pkg/{name}.py").write_text(text)

    job = load_job("pkg/train.py", cwd=tmp_path)

    assert (job.module, set(job.modules)) == ("pkg.train", {"pkg", "pkg.data"})


def test_the_command_line_takes_a_command(prepare, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    assert run(["check", "--static", "--format", "json", "--", "torchrun", "-m", "pkg.train"]) == 0
    assert '"pkg/train.py"' in capsys.readouterr().out


OLD_ARGUMENT = 'from transformers import TrainingArguments\nTrainingArguments("out", evaluation_strategy="no")\n'


def test_the_api_takes_a_command_and_a_shell_script(prepare, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "pkg/train.py").write_text(OLD_ARGUMENT)
    (tmp_path / "run.sh").write_text("cd pkg\npython train.py")

    for job in (["torchrun", "-m", "pkg.train"], "run.sh"):
        assert [(each.file, each.line) for each in diagnose.check(job, static=True).findings] == [("pkg/train.py", 2)]


def test_the_plugin_takes_a_command_and_a_shell_script(pytester):
    pytester.makepyfile(train=OLD_ARGUMENT)
    pytester.makefile(".sh", run="python train.py")
    pytester.makeini("[pytest]\ndiagnose_jobs =\n  run.sh --static\n  --static -- torchrun train.py")

    outcome = pytester.runpytest("-k", "setup")

    outcome.assert_outcomes(failed=2)
    outcome.stdout.fnmatch_lines(["*setup-unknown-argument*train.py:2*"] * 2)
