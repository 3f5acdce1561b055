"""What a trace sees of a job: the target's kernels and packages, its batches, and every phase."""

import pytest

from diagnose.memory.device.choice import choose_target
from diagnose.memory.device.forecast import Forecast
from diagnose.records.sizes import MIB
from diagnose.rehearsal.modes import ModeName
from diagnose.runner.client import Rehearser
from support.device_jobs import GPU, LONG_ROW, OWN_LOOP, TRAINER
from support.jobs import changed

PARAMETERS = 2 * 32000 * 384 + 5 * (4 * 384 * 384 + 3 * 384 * 3072 + 2 * 384) + 384
LOADING = 'CausalLM.from_pretrained("wordy"'
UNTRUNCATED = changed(LONG_ROW, ", truncation=True, max_length=128", "")


@pytest.fixture
def trace(rehearser, make_job):
    def run(script, device="a100"):
        target = choose_target(device, None, None)
        reply = rehearser.rehearse_together(make_job(script), [ModeName.TRACE], target=target)[0]
        assert reply.evidence.finished and not reply.evidence.gaps, reply.evidence
        return Forecast(reply.trace)

    return run


def with_arguments(script, arguments):
    return changed(script, '"out",', f'"out", {arguments},')


@pytest.mark.parametrize(
    ("arguments", "bytes_each"),
    [("optim='adamw_torch_fused'", 8), ("optim='adamw_torch'", 12), ("optim='sgd'", 0), ("optim='adamw_8bit'", 3.7)],
)
def test_an_optimizer_has_its_state_and_temporaries(arguments, bytes_each, trace):
    peak = trace(with_arguments(changed(TRAINER, "size=4", "size=1", "length=128", "length=8"), arguments)).highest

    assert peak.categories["weights"] == pytest.approx(4 * PARAMETERS, rel=0.01)
    assert peak.categories["optimizer"] == pytest.approx(bytes_each * PARAMETERS, rel=0.03)


def test_attention_keeps_its_scores_on_mps_and_for_bfloat16_on_a_t4(trace):
    script = with_arguments(changed(TRAINER, "128", "1024"), "bf16=True")
    attention = {
        device: trace(script, device).highest.modules["model.layers.*.self_attn"] for device in ("a100", "t4", "mac-64")
    }

    scores = 5 * 4 * 3 * 1024 * 1024 * 4
    assert attention["a100"] < scores < min(attention["t4"], attention["mac-64"]) - attention["a100"]


def test_qlora_runs_without_its_packages_and_packs_the_weights(trace, check, make_job):
    script = changed(
        TRAINER,
        "import os",
        "import bitsandbytes as bnb\nimport peft\nfrom transformers import BitsAndBytesConfig",
        LOADING,
        LOADING + ', dtype="bfloat16", device_map="auto", attn_implementation="flash_attention_2",\n'
        '    quantization_config=BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_compute_dtype="bfloat16")',
        "texts = ",
        "names = {name.split('.')[-1] for name, each in model.named_modules() if isinstance(each, bnb.nn.Linear4bit)}\n"
        "model = peft.get_peft_model(model, peft.LoraConfig(target_modules=list(names)))\ntexts = ",
        "collator, data)",
        "collator, data, optimizers=(bnb.optim.AdamW8bit(model.parameters()), None))",
    )
    tables = 2 * 32000 * 384

    loaded = trace(script).peaks[0].categories["weights"]

    assert loaded == pytest.approx(2 * tables + (0.5 + 4 / 64) * (PARAMETERS - tables), rel=0.03)
    assert check(make_job(script), GPU).exit_code == 0


def test_the_worst_batch_is_the_one_that_the_real_loader_yields_at_the_named_step(check, make_job, rehearser):
    watched = changed(
        UNTRUNCATED,
        "trainer.train()",
        "print('batch', 1 + [b['input_ids'].shape[1] for b in trainer.get_train_dataloader()].index(1000), '.')",
    )

    result = check(make_job(UNTRUNCATED), GPU)

    figures, batches = result.findings[0].evidence, result.memory.device.phases[-1].batches
    assert f"batch {figures['fails_at_step']} ." in rehearser.rehearse(make_job(watched), ModeName.FULL_LENGTH).output
    assert (figures["longest_row"], batches.worst_shape, batches.lengths.longest) == (150, [4, 1000], 1000)


def test_truncation_is_the_fix_once_nothing_safe_fits_and_says_what_it_cuts(check, make_job):
    script = changed(UNTRUNCATED, "1000", "3000", "size=4", "size=1")
    whole_logits = "use_liger_kernel=True, liger_kernel_config={'fused_linear_cross_entropy': False}"

    fix = check(make_job(with_arguments(script, whole_logits)), GPU).findings[0].fix

    assert (fix.status, fix.safe) == ("verified", False)
    assert "cuts 0.50% of the rows" in fix.summary


def test_a_long_row_is_found_in_a_file_that_is_only_sampled(trace, tmp_path):
    line = "w1 w2 w3 " * 30 + "\n"
    (tmp_path / "big.txt").write_text(line * 131_313 + "w4 " * 777 + "\n" + line * 130_000)
    script = changed(
        UNTRUNCATED,
        "import Dataset",
        "import load_dataset",
        'Dataset.from_dict({"text": texts})',
        'load_dataset("text", data_files="big.txt", split="train")',
    )

    data = trace(script).highest.section.data

    assert (data.worst.shape.length, data.lengths[777], data.rows_seen) == (777, 1, data.rows)


def test_generation_is_extrapolated_to_the_cache_at_its_limit(trace):
    script = OWN_LOOP.partition("optimizer =")[0]
    script += 'model.generate(torch.ones(2, 24, dtype=torch.long, device="cuda"), max_new_tokens=2000, num_beams=3)'

    peak = trace(script).highest

    whole = 5 * 2 * (2 * 3) * 2024 * 384 * 4
    assert peak.section.kind == "generation"
    assert whole * 0.99 < peak.categories["cache"] < whole * 1.25  # One layer's is there twice while it grows.


def test_accumulation_in_a_plain_loop_is_followed_until_gradients_and_state_meet_the_activations(trace):
    script = changed(
        OWN_LOOP,
        "SGD",
        "AdamW",
        "batch_size=4",
        "batch_size=32",
        "for tokens in loader:\n    outputs",
        "for step, tokens in enumerate(loader, 1):\n    outputs",
        "    optimizer.step()\n    optimizer.zero_grad()",
        "    if step % 8 == 0:\n        optimizer.step()\n        optimizer.zero_grad()",
    )

    peak = trace(script).highest

    assert peak.categories["gradients"] == pytest.approx(4 * PARAMETERS, rel=0.01)
    assert peak.categories["optimizer"] == pytest.approx(8 * PARAMETERS, rel=0.01)
    assert peak.categories["logits"] > 500 * MIB


def test_a_job_that_leaves_its_model_on_the_cpu_is_not_judged(check, make_job):
    script = changed(OWN_LOOP, "assert torch.cuda.is_available()\n", "", '"cuda"', 'torch.device("cpu")', ".cuda()", "")

    probe = check(make_job(script), ("cuda", "600MiB")).probes[4]

    assert (probe.status, probe.reason) == ("not_applicable", "the job runs no model on cuda")


def test_code_that_needs_real_results_after_the_last_model_leaves_the_pass_standing(check, make_job):
    script = OWN_LOOP + "assert total.item() != 1.0  # What a trace answers for any unknown number.\n"

    assert check(make_job(script), GPU).exit_code == 0


def test_a_checkpoint_is_read_back_and_a_kept_copy_of_the_weights_counts(trace):
    saving = 'torch.save(model.state_dict(), "best.pt")\nmodel.load_state_dict(torch.load("best.pt"))\n'
    copying = "import copy\nbest = copy.deepcopy(model.state_dict())\n"

    saved, copied = (
        trace(changed(OWN_LOOP, "model.eval()", step + "model.eval()")).peaks[-1] for step in (saving, copying)
    )

    assert copied.allocated - saved.allocated == pytest.approx(4 * PARAMETERS, rel=0.01)


def test_millions_of_rows_are_still_shuffled(trace):
    script = changed(UNTRUNCATED, "collator = ", "data = data.select([n % 200 for n in range(2_200_000)])\ncollator = ")

    data = trace(script).highest.section.data

    assert [shape.length for shape in data.shapes[:3]] != [23, 27, 31]  # As the rows are stored.
    assert data.worst.shape.length == 1000


@pytest.mark.parametrize(
    ("script", "status"),
    [
        (with_arguments(changed(TRAINER, "size=4", "size=32"), "auto_find_batch_size=True"), "passed"),
        (with_arguments(changed(TRAINER, "size=4", "size=32"), "torch_compile_mode='reduce-overhead'"), "inconclusive"),
        (
            changed(OWN_LOOP.partition("optimizer =")[0], '"wordy").to("cuda")', '"giant", device_map="auto")'),
            "inconclusive",
        ),
    ],
    ids=["auto_find_batch_size", "cuda graphs", "offloaded inference"],
)
def test_a_job_that_may_save_itself_gets_no_error(script, status, check, make_job):
    result = check(make_job(script), GPU)

    assert (result.findings, result.probes[4].status) == ([], status)


def test_a_trace_works_without_fork(make_job):
    with Rehearser(fork=False) as portable:
        reply = portable.rehearse_together(make_job(OWN_LOOP), [ModeName.TRACE], target=choose_target(*GPU, None))[0]

    assert Forecast(reply.trace).highest.categories["weights"] == pytest.approx(4 * PARAMETERS, rel=0.01)


def test_kept_tensors_that_only_break_a_later_phase_are_found(check, make_job):
    script = changed(
        OWN_LOOP,
        "(400, 64)",
        "(100, 64)",
        ".detach().cpu()",
        ".detach()",
        "total = 0",
        "total = 0\nloader = DataLoader(loader.dataset, 48)",
    )

    result = check(make_job(script), GPU)

    assert [(each.code, each.fix.status) for each in result.findings] == [("device-kept-tensors", "verified")]
