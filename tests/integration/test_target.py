"""A stand-in swallows none of the target's refusals, and what it lacks is never the job's fault."""

import json
from dataclasses import replace

import pytest

from diagnose.engine.check import Checker, Options
from diagnose.engine.selection import Selection
from diagnose.inputs.configs import load_input
from diagnose.jobs.overrides import Overrides
from diagnose.memory.device.choice import choose_target
from diagnose.records.errors import ExitCode
from diagnose.rehearsal.modes import ModeName
from diagnose.runner.client import Rehearser
from support.configs import write_data
from support.files import model_files, write_safetensors_header
from support.hub import COMMIT, MockHub
from support.jobs import CLASSIFIER, changed
from support.target_jobs import AMPERE, OWN_HEAD, QUANTIZED, SCALED, T4

NO_RAM = Selection(ignore=["host_memory"])
IMPORTS = """\
import torch; from transformers import AutoConfig, AutoModel, AutoModelForSequenceClassification
from transformers import BitsAndBytesConfig, Trainer, TrainingArguments
"""
PACKED = "AutoModel.from_pretrained('decoder', quantization_config=BitsAndBytesConfig(load_in_{}bit=True))"
ZERO = {"zero_optimization": {"stage": 2}, "gradient_accumulation_steps": 4, "train_batch_size": 256}


@pytest.fixture
def rehearse(rehearser, make_job):
    def run(code, device=None, count=None):
        target = choose_target(device, None, None, count) if device else None
        return rehearser.rehearse_together(make_job(IMPORTS + code), [ModeName.TWIN], target=target)[0].evidence

    return run


def codes(result):
    return [(each.code, each.fix and each.fix.status) for each in result.findings]


# One rehearsal judges all the lines for a device. Each is (code, what is refused, or None).
SETTINGS = {
    None: [
        ("TrainingArguments(tf32=True, bf16=True, optim='adamw_torch_xla')", None),
        ("TrainingArguments(optim='paged_adamw_8bits')", "optim"),
        ("TrainingArguments(optim='adamw')", "optim"),
        ("TrainingArguments(fp16=True, bf16=True)", "fp16"),
        ("TrainingArguments(fp16_full_eval=True, bf16_full_eval=True)", "bf16_full_eval"),
        ("TrainingArguments(torch_compile_mode='fastest')", "torch_compile_mode"),
        ("TrainingArguments(torch_compile_backend='triton')", "torch_compile_backend"),
        ("TrainingArguments(fsdp='full_shards')", "fsdp"),
        (f"TrainingArguments(deepspeed={ZERO})", "deepspeed"),
        (f"TrainingArguments(deepspeed={ZERO}, gradient_accumulation_steps=4)", None),
        ("Trainer(torch.nn.Linear(1, 1), TrainingArguments(report_to='wand'))", "report_to"),
        ("AutoModel.from_pretrained('encoder', attn_implementation='spda')", "spda"),
        ("AutoModel.from_pretrained('decoder', attn_implementation='flash_attention_2').to('mps').cuda()", None),
        (
            "AutoModel.from_config(AutoConfig.for_model('convnext'), attn_implementation='flex_attention')",
            "flex_attention",
        ),
        (
            "AutoModel.from_config(AutoConfig.for_model('mpnet'), attn_implementation='flash_attention_2')",
            "flash_attention_2",
        ),
        ("AutoModel.from_pretrained('encoder', device_map='automatic')", "device_map"),
        ("AutoModel.from_pretrained('encoder', max_position_embeddings=1024)", "embeddings.position_embeddings.weight"),
        ("AutoModel.from_pretrained('encoder', vocab_size=70, ignore_mismatched_sizes=True)", None),
        ("AutoModel.from_pretrained('encoder', num_hidden_layers=3, hidden_dropout_prob=0.3)", None),
        ("config = AutoConfig.from_pretrained('encoder')", None),
        ("[AutoModel.from_pretrained('encoder', config=config) for fold in range(2)]", None),
        (f"{PACKED.format(4)}.half()", "half"),
        (f"{PACKED.format(4)}.to(torch.bfloat16)", "to"),
        (f"assert {PACKED.format(4)}.to('cuda').is_loaded_in_4bit", None),
        ("torch.compile(torch.nn.Linear(1, 1), mode='fast')", "torch.compile"),
    ],
    "t4": [
        ("TrainingArguments(bf16=True, tf32=False, optim='paged_adamw_8bit', torch_compile=True)", None),
        ("TrainingArguments(optim='adamw_torch_xla')", "optim"),
        (
            "AutoModel.from_pretrained('decoder', attn_implementation='kernels-community/flash-attn2')",
            "kernels-community/flash-attn2",
        ),
        ("torch.ones(1, device='mps')", "mps"),
        ("torch.ones(1).to('cuda:1')", None),
    ],
    "a100": [
        ("TrainingArguments(tf32=True)", None),
        ("AutoModel.from_pretrained('decoder', attn_implementation='flash_attention_2')", None),
        ("AutoModel.from_pretrained('decoder', attn_implementation='flash_attention_4')", "flash_attention_4"),
    ],
    "p100": [("TrainingArguments(torch_compile=True)", "torch_compile"), ("torch.compile(len, backend='eager')", None)],
    "cpu": [("TrainingArguments(bf16=True)", "bf16"), ("TrainingArguments(bf16=True, use_cpu=True)", None)],
    "mac-24": [
        ("TrainingArguments(bf16=True, optim='adafactor')", None),
        ("TrainingArguments(optim='adamw_8bit')", "optim"),
        ("AutoModel.from_pretrained('decoder', attn_implementation='flash_attention_2')", "flash_attention_2"),
        ("AutoModel.from_pretrained('decoder', device_map={'': 'cuda:0'})", "cuda"),
        ("torch.ones(1, dtype=torch.float64).to('mps')", "float64"),
        ("torch.ones(1, dtype=torch.float64).to('mps', torch.float32)", None),
    ],
}


@pytest.mark.parametrize("device", SETTINGS, ids=str)
def test_each_setting_is_judged_as_on_its_target(device, rehearse):
    lines = SETTINGS[device]

    evidence = rehearse("\n".join(code for code, _ in lines), device)

    assert (evidence.stop, evidence.unjudged) == (None, [])
    refused = {lines[each.site.line - 3][0]: each.setting for each in evidence.objections}
    assert refused == {code: setting for code, setting in lines if setting}


def test_the_number_of_gpus_counts_once_it_is_given(rehearse):
    code = f"TrainingArguments(deepspeed={ZERO}, gradient_accumulation_steps=4)\ntorch.ones(1).cuda(4)"

    assert rehearse(code, "a100", 8).objections == []
    assert [each.setting for each in rehearse(code, "a100", 4).objections] == ["deepspeed", "cuda:4"]


def test_a_missing_file_of_settings_is_not_taken_for_a_pass(check, make_job):
    result = check(
        make_job(changed(CLASSIFIER, "eval_steps=4,", "eval_steps=4, deepspeed='zero.json',")), selection=NO_RAM
    )

    assert (result.findings, result.probes[0].status) == ([], "inconclusive")
    assert "zero.json is not found" in result.probes[0].reason


def test_the_stand_ins_answer_what_jobs_ask_of_a_gpu(rehearse):
    evidence = rehearse(
        """\
import bitsandbytes as bnb
assert torch.cuda.get_device_properties(0).multi_processor_count > 0
assert torch.cuda.is_bf16_supported() and not torch.cuda.is_bf16_supported(including_emulation=False)
assert int(torch.version.cuda.split(".")[0]) >= 11 and torch.backends.cudnn.version() > 8000
stats = torch.cuda.memory_stats()
assert stats["allocated_bytes.all.peak"] / stats["reserved_bytes.all.peak"] <= 1 and stats["num_ooms"] == 0
assert torch.cuda.memory_allocated() / torch.cuda.memory_reserved() <= 1
start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
start.record(), end.record(), start.elapsed_time(end), end.wait(stream=None)
assert end.query()
layer = bnb.nn.Linear4bit(4, 4, compute_dtype=torch.float16)
assert not isinstance(layer.bias, bnb.nn.Params4bit) and not hasattr(bnb, "functional")
compiled = torch.compile(layer)
assert compiled._orig_mod is layer and compiled(torch.ones(4)).requires_grad
""",
        "t4",
    )

    assert evidence.stop is None


@pytest.mark.parametrize(
    ("code", "kind"),
    [
        ("torch.cuda.get_device_properties(0).pci_bus_id", "unavailable"),
        ("torch.cuda.get_device_properties(0).total_mem", "exception"),
        ("from bitsandbytes.functional import dequantize_4bit", "unavailable"),
        (f"{PACKED.format(8)}.hf_quantizer", "unavailable"),
    ],
)
def test_what_a_stand_in_lacks_is_our_limit_and_a_typo_is_not(code, kind, rehearse):
    assert rehearse(code, "t4").stop.kind == kind


@pytest.mark.parametrize(
    ("saved", "refused", "is_judged"),
    [
        ({"quant_method": "bitsandbytes", "_load_in_4bit": True, "load_in_4bit": True}, ["Trainer"], True),
        ({"quant_method": "gptq", "bits": 4}, ["Trainer"], True),
        ({"quant_method": "fp8"}, [], False),
    ],
)
def test_a_checkpoint_that_is_quantized_already_needs_adapters(saved, refused, is_judged, rehearse, tmp_path):
    config = tmp_path / "decoder/config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"quantization_config": saved}))

    evidence = rehearse("""\
from peft import LoraConfig, get_peft_model
Trainer(get_peft_model(AutoModel.from_pretrained("decoder"), LoraConfig()), TrainingArguments()).save_model()
Trainer(AutoModel.from_pretrained("decoder"), TrainingArguments())
""")

    assert evidence.stop is None
    assert [(each.setting, each.site.line) for each in evidence.objections] == [(each, 5) for each in refused]
    assert (not evidence.unjudged) == is_judged


def test_a_job_with_a_fallback_takes_it(check, make_job):
    load = next(line for line in SCALED.splitlines() if "sdpa" in line)
    flash = load.replace("sdpa", "flash_attention_2")

    with_fallback = changed(SCALED, load, f"try:\n    {flash}\nexcept ImportError:\n    {load}")
    without = changed(SCALED, load, f"try:\n    {flash}\nexcept KeyError:\n    {load}")

    assert check(make_job(with_fallback), T4, selection=NO_RAM).exit_code is ExitCode.CLEAN
    assert codes(check(make_job(without), T4, selection=NO_RAM)) == [("setup-refused-attention", "verified")]


OWN_SCALER = changed(
    OWN_HEAD.replace("mps", "cuda"),
    *('"float32"', '"bfloat16"', "for step", 'scaler = torch.amp.GradScaler("cuda")\nfor step'),
    *("    logits = ", '    with torch.autocast("cuda"):\n        logits = '),
    "torch.nn.functional.cross_entropy(logits, labels).backward()\n    optimizer.step()",
    "scaler.scale(torch.nn.functional.cross_entropy(logits, labels)).backward()\n    scaler.step(optimizer)"
    "\n    scaler.update()",
)
_NUMPY = changed(OWN_SCALER, '"cuda")\nfor', '"cuda", enabled=False)\nfor') + "body(tokens)[0].detach().cpu().numpy()\n"
_FLASH = changed(
    QUANTIZED, "quantization_config=BitsAndBytesConfig(load_in_4bit=True)", 'attn_implementation="flash_attention_2"'
)


@pytest.mark.parametrize(
    ("script", "device", "code"),
    [
        (OWN_SCALER, None, "setup-scaled-half-gradients"),
        (
            changed(OWN_SCALER, '"bfloat16").to("cuda")', '"float32").to("cuda").half()'),
            None,
            "setup-scaled-half-gradients",
        ),
        (_NUMPY, None, "setup-mixed-types"),
        (_FLASH, AMPERE, "setup-mixed-types"),
    ],
    ids=["a scaler of its own", "cast after loading", "NumPy", "float32 in flash attention"],
)
def test_real_types_are_judged_with_or_without_a_device(script, device, code, check, make_job):
    result = check(make_job(script), device, selection=Selection(select=["setup"]))

    assert codes(result) == [(code, "verified")], result.probes


def test_a_float32_head_on_half_weights_is_healthy_under_autocast(check, make_job):
    script = changed(OWN_SCALER, 'GradScaler("cuda")', 'GradScaler("cuda", enabled=False)')

    assert check(make_job(script), selection=NO_RAM).exit_code is ExitCode.CLEAN


def test_deepspeed_has_a_scaler_of_its_own(check, make_job):
    script = changed(
        SCALED,
        "num_labels=2",
        "num_labels=2, dtype='float16'",
        "fp16=True,",
        "fp16=True, deepspeed={'fp16': {'enabled': 'auto'}},",
    )

    assert check(make_job(script), T4, selection=Selection(select=["setup"])).exit_code is ExitCode.CLEAN


def test_a_fix_in_float16_keeps_a_trained_head_in_float32(check, make_job, tmp_path):
    script = changed(
        SCALED,
        *('ion.from_pretrained("encoder"', 'ion.from_pretrained("giant", num_hidden_layers=20'),
        "data = Dataset",
        "from peft import LoraConfig, get_peft_model\n"
        "model = get_peft_model(model, LoraConfig(task_type='SEQ_CLS'))\ndata = Dataset",
    )

    result = check(make_job(script), T4, selection=NO_RAM, fix=True, unsafe_fixes=True)

    assert codes(result) == [("device-model-too-big", "verified")]
    assert "trained.data.float()" in (tmp_path / "train.py").read_text()


def test_a_missing_package_is_a_fault_only_on_the_machine_that_trains(probes, rehearser, make_job, check):
    job, here = make_job(QUANTIZED), replace(choose_target("t4", None, None), is_here=True)
    only_setup = Selection(select=["setup"])

    elsewhere = check(job, T4, selection=only_setup)
    on_it = Checker(probes, rehearser, Options(only_setup, target=here)).check(job)

    assert (elsewhere.findings, elsewhere.probes[0].details) == ([], ["needs bitsandbytes where it trains"])
    assert codes(on_it) == [("setup-missing-package", None)]


def test_a_tracker_that_the_guard_hides_is_not_taken_for_missing(rehearse, tmp_path):
    (tmp_path / "site-packages/mlflow").mkdir(parents=True)
    (tmp_path / "site-packages/mlflow/__init__.py").touch()
    trainer = "Trainer(torch.nn.Linear(1, 1), TrainingArguments(report_to=['mlflow', 'clearml']))"

    evidence = rehearse(f"import sys\nsys.path.append('site-packages')\n{trainer}")

    assert [each.setting for each in evidence.absent_packages] == ["clearml"]


def test_a_configs_refusals_are_fixed_in_its_own_keys(check, tmp_path):
    write_data(tmp_path)
    text = "base_model: decoder\ndatasets: [{path: rows}]\nsequence_len: 64\nflash_attention: true\ntf32: true\n"
    (tmp_path / "job.yaml").write_text(text)

    result = check(load_input("job.yaml", (), tmp_path, Overrides()), T4, fix=True)

    assert [(each.code, each.line) for each in result.findings] == [
        ("setup-refused-attention", 4),
        ("setup-refused-argument", 5),
    ]
    assert (tmp_path / "job.yaml").read_text().splitlines()[3:] == ["tf32: false", "sdp_attention: true"]


def tuned(folder, classes):
    folder.mkdir(parents=True)
    for name, content in model_files("encoder").items():
        (folder / name).write_bytes(content)
    config = json.loads((folder / "config.json").read_text())
    config |= {"architectures": ["BertForSequenceClassification"], "id2label": dict(enumerate("abcdefghi"[:classes]))}
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def write_shards(folder, classes):
    (folder / "model.safetensors.index.json").write_text('{"weight_map": {"classifier.weight": "part.safetensors"}}')
    write_safetensors_header(folder / "part.safetensors", {"classifier.weight": [classes, 192]})


@pytest.mark.parametrize("form", ["config", "bin", "cached shards"])
def test_a_heads_size_is_known_whatever_the_checkpoints_form(form, rehearse, tmp_path):
    """Where there are weights, the config misleads, so that only they can give the answer."""
    name, options = "plain", ""
    if form == "config":
        tuned(tmp_path / name, 9)
    elif form == "bin":
        import torch

        torch.save({"classifier.weight": torch.ones(9, 192)}, tuned(tmp_path / name, 2) / "pytorch_model.bin")
    else:
        name, options = "acme/encoder", ", revision='v1', local_files_only=True, cache_dir='cache'"
        cache = tmp_path / "cache/models--acme--encoder"
        (cache / "refs").mkdir(parents=True)
        for revision, commit, classes in (("main", COMMIT, 2), ("v1", "b" * 40, 9)):
            (cache / "refs" / revision).write_text(commit)
            write_shards(tuned(cache / "snapshots" / commit, 2), classes)

    evidence = rehearse(f"AutoModelForSequenceClassification.from_pretrained({name!r}, num_labels=2{options})")

    assert "the checkpoint has 9 classes and the model 2" in evidence.stop.message


def test_a_hub_that_limits_requests_is_named_and_not_waited_for(make_job, monkeypatch):
    with MockHub() as busy:
        busy.limits_rate = "generation_config.json"
        monkeypatch.setenv("HF_ENDPOINT", busy.url)
        with Rehearser() as own:
            code = "import transformers as t\nt.BertLMHeadModel.from_pretrained('acme/encoder', is_decoder=True)"
            stop = own.rehearse(make_job(code)).stop
        busy.shutdown()

    assert stop.kind == "unavailable"
    assert "429" in stop.message
    assert sum(busy.limits_rate in path for _, path, _ in busy.requests) == 1
