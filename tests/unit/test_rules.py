"""Single rules on evidence that is built by hand."""

import pytest

from diagnose.jobs.program import Program
from diagnose.probe import Case
from diagnose.probes.checkpoint import resume_incomplete, save_crashes
from diagnose.probes.checkpoint.summary import describe
from diagnose.probes.evaluation import never_runs
from diagnose.probes.labels import head_frozen, no_gradient, reward_fails
from diagnose.probes.optimization import schedule_length, unsharded
from diagnose.probes.setup import unknown_argument
from diagnose.records.checkpoints import Checkpoints, FailedSave, Restart, Save
from diagnose.records.evidence import Built, Evidence, LightningFit, Model, Run, Site, Stop, TrainerSetup, Weight
from diagnose.records.optimization import Optimization, Optimizer, Rates, Replicas, Scheduler
from diagnose.records.sizes import GIB


def line(job, number):
    return Site(str(job.entry.path), number)


def only_problem(rule, job, evidence, **more):
    (problem,) = rule.check(Case(Program(job), evidence, **more))
    return problem


def fixed_scripts(job, problem):
    scripts = []
    for candidate in (each for each in problem.candidates if each.edits):
        text = job.entry.text
        for edit in sorted(candidate.edits, key=lambda edit: edit.start, reverse=True):
            text = text[: edit.start] + edit.text + text[edit.end :]
        scripts.append(text)
    return scripts


@pytest.mark.parametrize(("free", "verdict"), [(3 * GIB, "which fits"), (GIB, "which does not fit")])
def test_the_summary_says_whether_the_saves_fit_this_disk(make_job, free, verdict):
    job = make_job("torch.save(state, 'last.pt')\n")
    save = Save([line(job, 1)], "last.pt", 1, size=2 * GIB, free=free, parts={"weights": None})

    details = list(describe(Case(Program(job), Evidence(checkpoints=Checkpoints([save])))))

    assert details[0].endswith(verdict)


@pytest.mark.parametrize(("suffix", "is_reported"), [("/out", True), ("-elsewhere/out", False)])
def test_a_missing_folder_is_reported_only_inside_the_jobs_own(make_job, suffix, is_reported):
    job = make_job("torch.save(state, path)\n")
    failure = FailedSave([line(job, 1)], f"RuntimeError: Parent directory {job.cwd}{suffix} does not exist.", 1)
    evidence = Evidence(checkpoints=Checkpoints(failures=[failure]), finished=True)

    assert any(save_crashes.check(Case(Program(job), evidence))) is is_reported


@pytest.mark.parametrize(("start", "fixes"), [("{}", 0), ("{'model': model.state_dict()}", 1)])
def test_a_lost_scheduler_is_reported_however_the_checkpoint_is_filled(make_job, start, fixes):
    job = make_job(
        "model.load_state_dict(loaded['model'])\n"
        f"state = {start}\n"
        "state['optimizer'] = optimizer.state_dict()\n"
        "torch.save(state, 'last.pt')\n"
    )
    save = Save([line(job, 4)], "last.pt", 1, by_job=True, is_read_back=True, parts={"optimizer": "optimizer"})
    variables = {"checkpoint": "loaded", "scheduler": "scheduler"}
    restart = Restart(line(job, 1), line(job, 1), reached_step=True, lost=["scheduler"], variables=variables)
    restarted = Evidence(checkpoints=Checkpoints([save], restart=restart))

    problem = only_problem(resume_incomplete, job, Evidence(checkpoints=Checkpoints([save])), restarted=restarted)

    assert problem.message == "A resumed run starts the schedule anew."
    assert len(fixed_scripts(job, problem)) == fixes


@pytest.mark.parametrize(
    ("parameters", "fixed"), [("completions", ["completions, **_"]), ("", []), ("*rows", []), ("*, completions", [])]
)
def test_a_reward_function_that_refuses_a_keyword_is_reported_whatever_its_parameters(make_job, parameters, fixed):
    script = "def score({}):\n    return [1.0]\n".format
    job = make_job(script(parameters))
    setup = TrainerSetup(Built("GRPOTrainer", None), Built("GRPOConfig", None), rewards=[Built("score", line(job, 1))])
    crash = Stop("exception", "score() got an unexpected keyword argument 'prompts'", "TypeError", phase="reward")

    problem = only_problem(reward_fails, job, Evidence([Run(trainer=setup)], stop=crash))

    assert fixed_scripts(job, problem) == list(map(script, fixed))


def test_unfreezing_a_head_keeps_the_modules_that_a_variable_names(make_job):
    job = make_job('kept = ["pooler"]\nconfig = LoraConfig(modules_to_save=kept)\n')
    weights = [
        Weight("query.lora_A.weight", "new", trainable=True, used=True, in_optimizer=True, has_gradient=True),
        Weight("classifier.weight", "new", trainable=False, used=True, in_optimizer=False, has_gradient=False),
    ]
    model = Model(Built("BertForSequenceClassification", None), adapter=Built("PeftModel", line(job, 2)))

    (fixed,) = fixed_scripts(job, only_problem(head_frozen, job, Evidence([Run(model=model, weights=weights)])))

    assert '["pooler", "classifier"]' in fixed


def test_no_grad_is_lifted_only_in_the_file_that_cuts_the_gradient(make_job):
    block = "with torch.no_grad():\n    hidden = body(batch)\n"
    job = make_job(f"import scoring\n{block}", scoring=f"import torch\n{block}")
    weight = Weight("body.weight", "scratch", True, True, True, False, cut="no_grad", cut_site=line(job, 3))

    problem = only_problem(no_gradient, job, Evidence([Run(weights=[weight], backward_passes=1)]))

    assert {edit.file for each in problem.candidates for edit in each.edits} == {str(job.entry.path)}


@pytest.mark.parametrize(
    ("option", "sampler"),
    [(", shuffle=True", "data"), (", shuffle=False", "data, shuffle=False"), ("", "data, shuffle=False")],
)
def test_a_distributed_sampler_shuffles_only_if_the_loader_did(make_job, option, sampler):
    job = make_job(f"import os\nloader = DataLoader(data{option})\nfor batch in loader:\n    pass\n")
    optimization = Optimization(replicas=[Replicas(2, finds_unused=False, unsharded_loop=line(job, 3))])

    (fixed,) = fixed_scripts(job, only_problem(unsharded, job, Evidence(optimization=optimization)))

    assert f"DataLoader(data, sampler=DistributedSampler({sampler}))" in fixed


@pytest.mark.parametrize(
    ("made", "built_for", "resized"),
    [
        ("CosineAnnealingLR(optimizer, {})", 400, "steps // 4"),
        ("get_linear_schedule_with_warmup(optimizer, 0, {})", 400, "steps // 4"),
        ("OneCycleLR(optimizer, 0.1, total_steps={})", 250, "100"),
    ],
)
def test_a_schedule_that_counts_batches_is_resized_to_the_steps(make_job, made, built_for, resized):
    job = make_job(made.format("steps"))
    scheduler = Scheduler(Built("", line(job, 1)), calls=100, cadence="step", built_for=built_for, batches=built_for)
    optimizer = Optimizer(Built("AdamW", None), scheduler=scheduler, rates=Rates(100, [0, 99], [0.1, 0.05], 0.1))

    problem = only_problem(schedule_length, job, Evidence(optimization=Optimization([optimizer])))

    assert (problem.severity, fixed_scripts(job, problem)) == ("warning", [made.format(resized)])


def test_the_first_of_several_misnamed_lightning_hooks_is_named(make_job):
    methods = ("training_step", "val_step", "valid_step", "eval_step", "dev_step", "evaluation_step")
    job = make_job("class Module:\n" + "".join(f"    def {name}(self): ...\n" for name in methods))
    run = Run(lightning=LightningFit(Built("Trainer", None), has_validation_data=True), backward_passes=1)

    assert only_problem(never_runs, job, Evidence([run])).site == line(job, 3)


def test_a_rejected_keyword_may_hold_any_character(make_job):
    job = make_job('from transformers import TrainingArguments\nTrainingArguments(**{"lr (peak": 1})\n')
    crash = Stop("exception", "__init__() got an unexpected keyword argument 'lr (peak'", "TypeError")

    assert only_problem(unknown_argument, job, Evidence(stop=crash)).explains_crash
