"""The checkpoint probe beyond each rule's first example: other faults of each kind, and healthy jobs like them."""

import pytest

from diagnose.engine.check import Checker, Options
from diagnose.engine.selection import Selection
from diagnose.records.errors import ExitCode
from diagnose.records.sizes import GIB, MIB
from support.checkpoint_jobs import ADAPTED, GENERATOR, LOOP, RESUMING, SAVE, TRAINER
from support.files import snapshot
from support.jobs import changed

ONLY = {"selection": Selection(["checkpoint", "crash"]), "ram": 64 * GIB}
FIXING = ONLY | {"fix": True, "unsafe_fixes": True}
CHECKPOINTING = changed(TRAINER, 'num_train_epochs=1, save_strategy="no"', "max_steps=1000, save_steps=10")
ACCELERATED = changed(
    LOOP,
    "start = 0\n",
    """from accelerate import Accelerator
accelerator = Accelerator()
net, optimizer, loader, scheduler = accelerator.prepare(net, optimizer, loader, scheduler)
start = 0
if os.path.isdir("state"):
    accelerator.load_state("state")
""",
    *(SAVE, '    accelerator.save_state("state")\n'),
)
_SCHEDULER_LOAD = '    scheduler.load_state_dict(state["scheduler"])\n'
_TIED = (
    "self.head = nn.Linear(8, 3)\n        self.again = nn.Linear(8, 3)\n        self.again.weight = self.head.weight"
)

# The code, the job, and whether it has a fix.
FAULTY = {
    "a head that is not saved": ("weights-left-out", changed(LOOP, "net.state_dict", "net.body.state_dict"), True),
    "parameters without statistics": (
        "weights-left-out",
        changed(LOOP, "net.state_dict()", "dict(net.named_parameters())"),
        False,
    ),
    "new rows beside an adapter": (
        "weights-left-out",
        changed(
            GENERATOR,
            *("rows = [", "import peft\nmodel = peft.get_peft_model(model, peft.LoraConfig())\nrows = ["),
            *("epochs=1", 'epochs=1, save_strategy="no"'),
            *('trainer.save_model("tuned")', 'model.save_pretrained("tuned", save_embedding_layers=False)'),
        ),
        True,
    ),
    "a folder that nothing made": ("save-crashes", changed(LOOP, "net.pt", "runs/net.pt"), True),
    "tied tensors in safetensors": (
        "save-crashes",
        changed(
            LOOP,
            "self.head = nn.Linear(8, 3)",
            _TIED,
            "torch.save",
            "from safetensors.torch import save_file\nsave_file",
        ),
        True,
    ),
    "a compiled model in a Trainer": (
        "names-mismatch",
        changed(
            TRAINER,
            *("rows = [", "model = torch.compile(model)\nrows = [", "model.save_pretrained", "trainer.save_model"),
            *("epochs=1", "epochs=1, remove_unused_columns=False"),
        ),
        True,
    ),
    "a fresh model that is saved": (
        "saved-too-early",
        changed(TRAINER, "model.save_", 'fresh = type(model).from_pretrained("encoder", num_labels=3)\nfresh.save_'),
        True,
    ),
    "a long run that saves nothing": (
        "never-saved",
        changed(TRAINER, "num_train_epochs=1", "max_steps=9000", 'model.save_pretrained("tuned")\n', ""),
        True,
    ),
    "an object that torch.load refuses": (
        "load-crashes",
        changed(RESUMING, "**states", '"path": range(3), **states'),
        True,
    ),
    "a scheduler that is not even saved": (
        "resume-incomplete",
        changed(RESUMING, _SCHEDULER_LOAD, "", ', "scheduler": scheduler.state_dict()', ""),
        True,
    ),
    "an epoch that is not restored": (
        "resume-incomplete",
        changed(RESUMING, '    start = state["epoch"] + 1\n', ""),
        False,
    ),
    "resuming behind an option": (
        "resume-incomplete",
        changed(RESUMING, _SCHEDULER_LOAD, "", 'os.path.exists("last.pt")', '"RESUME_FROM" in os.environ'),
        False,
    ),
    "a scheduler that accelerate lacks": (
        "resume-incomplete",
        changed(ACCELERATED, "loader, scheduler = ", "loader = ", "loader, scheduler)", "loader)"),
        False,
    ),
}
HEALTHY = {
    "accelerate's state": ACCELERATED,
    "body and head in two files": changed(
        LOOP, SAVE, 'torch.save(net.body.state_dict(), "body.pt")\ntorch.save(net.head.state_dict(), "head.pt")\n'
    ),
    "copies in half precision": changed(LOOP, "net.state_dict()", "{k: v.half() for k, v in net.state_dict().items()}"),
    "only the head, on a frozen body": changed(
        LOOP,
        "net = Net()",
        "net = Net()\nnet.body.requires_grad_(False).eval()",
        "net.state_dict",
        "net.head.state_dict",
    ),
    "initial weights, and a best that is never reached": changed(
        LOOP,
        SAVE,
        f"    if epoch > 3:\n        {SAVE}",
        "start = 0\n",
        'start = 0\ntorch.save(net.state_dict(), "first.pt")\n',
    ),
    "a merged copy of an adapted model": changed(
        ADAPTED, "model.save_", "import copy\ncopy.deepcopy(model).merge_and_unload().save_"
    ),
    "a scheduler that is made at its position": changed(
        RESUMING, _SCHEDULER_LOAD, '    scheduler.last_epoch = state["scheduler"]["last_epoch"]\n'
    ),
}


def status_of(result):
    return next(each for each in result.probes if each.name == "checkpoint")


def write_checkpoint(folder, *names):
    folder.mkdir(parents=True)
    for name in names or ("model.safetensors", "optimizer.pt", "trainer_state.json"):
        (folder / name).write_text("of the real model")


@pytest.mark.parametrize("name", FAULTY)
def test_another_fault_of_each_kind_is_found(name, check, make_job):
    code, script, is_fixable = FAULTY[name]

    result = check(make_job(script), **FIXING)

    assert [finding.code for finding in result.findings] == [f"checkpoint-{code}"], result.probes
    fix = result.findings[0].fix
    assert (fix and fix.status) == ("verified" if is_fixable else None), fix


@pytest.mark.parametrize("name", HEALTHY)
def test_a_healthy_job_that_looks_suspicious_is_quiet(name, check, make_job):
    result = check(make_job(HEALTHY[name]), **ONLY)

    assert (result.findings, result.exit_code) == ([], ExitCode.CLEAN), result.probes


def test_a_demo_that_saves_nothing_is_not_called_checked(check, make_job):
    result = check(make_job(changed(LOOP, SAVE, "")), **ONLY)

    assert (status_of(result).status, result.exit_code) == ("not_applicable", ExitCode.CLEAN)


def test_a_job_that_restores_every_part_is_rehearsed_once(probes, rehearser, make_job):
    said = []

    result = Checker(probes, rehearser, Options(**ONLY), said.append).check(make_job(RESUMING))

    assert (status_of(result).status, said) == ("passed", ["rehearsing train.py"])


def test_checkpoints_that_fill_the_disk_are_counted_over_the_full_run_and_limited(check, make_job):
    result = check(make_job(CHECKPOINTING), disk=200 * MIB, **FIXING)

    (finding,) = result.findings
    assert (finding.code, finding.evidence["checkpoints"], finding.fix.status) == (
        "checkpoint-disk-full",
        100,
        "verified",
    )
    # The encoder has 1,385,795 parameters in float32, and Adam keeps two numbers for each.
    assert finding.evidence["checkpoint_bytes"] == pytest.approx(12 * 1_385_795, rel=0.02)


def test_the_checkpoints_of_a_loop_are_counted_if_each_has_its_own_name(check, make_job):
    script = changed(LOOP, SAVE, '    torch.save(net.state_dict(), f"{epoch}.pt")\n', "start, 5", "start, 500")

    (finding,) = check(make_job(script), disk=MIB, **ONLY).findings

    assert (finding.code, finding.evidence["checkpoints"]) == ("checkpoint-disk-full", 500)
    assert check(make_job(changed(script, "{epoch}", "last")), disk=MIB, **ONLY).findings == []


def test_an_earlier_runs_checkpoints_are_named_and_left_alone(check, make_job, tmp_path):
    write_checkpoint(tmp_path / "out/checkpoint-20")
    write_checkpoint(tmp_path / "out/checkpoint-25")
    before = snapshot(tmp_path / "out")

    (finding,) = check(
        make_job(changed(CHECKPOINTING, "steps=10)", "steps=10, save_total_limit=1)")), **FIXING
    ).findings

    assert (finding.code, finding.fix.status) == ("checkpoint-overwrites-earlier", "verified")
    assert finding.evidence == {"overwritten": ["checkpoint-20"], "deleted": ["checkpoint-25"]}
    assert snapshot(tmp_path / "out") == before


@pytest.mark.parametrize(
    ("old", "new", "files", "codes"),
    [
        ("train()", "train(resume_from_checkpoint=True)", (), []),
        ("train()", 'train("out")', (), ["checkpoint-resume-missing"]),
        ("steps=10)", 'steps=10, resume_from_checkpoint="out/checkpoint-20")', (), ["checkpoint-resume-missing"]),
        ("train()", "train(True)", ("model.safetensors", "trainer_state.json"), ["checkpoint-resume-incomplete"]),
    ],
    ids=["a rerun", "the folder above", "only in the arguments", "without an optimizer"],
)
def test_a_trainer_resumes_only_from_a_whole_checkpoint_that_it_is_given(
    old, new, files, codes, check, make_job, tmp_path
):
    write_checkpoint(tmp_path / "out/checkpoint-20", *files)

    result = check(make_job(changed(CHECKPOINTING, old, new)), **FIXING)

    assert [finding.code for finding in result.findings] == codes
    assert result.exit_code is (ExitCode.FINDINGS if files else ExitCode.CLEAN), result.findings
