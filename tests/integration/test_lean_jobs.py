"""What people switch on to make a job fit, and what CUDA's own kernels allocate."""

import json

import pytest

from diagnose.engine.selection import Selection
from diagnose.memory.device.choice import choose_target
from diagnose.memory.device.forecast import Forecast
from diagnose.rehearsal.modes import ModeName
from diagnose.reports import words
from support.jobs import changed

ROWS, TOKENS, WIDTH, INNER, LAYERS, HEADS, VOCABULARY = 2, 512, 384, 3072, 5, 3, 32000
HIDDEN, LOGITS = (4 * ROWS * TOKENS * size for size in (WIDTH, VOCABULARY))
LINEAR = LAYERS * (4 * WIDTH * WIDTH + 3 * WIDTH * INNER)
TABLES = 2 * VOCABULARY * WIDTH
TRAINER = f"""\
import transformers

model = transformers.AutoModelForCausalLM.from_pretrained("wordy")
rows = [dict.fromkeys(["input_ids", "labels"], [3 + n] * {TOKENS}) for n in range(8)]
args = transformers.TrainingArguments("out", per_device_train_batch_size={ROWS}, optim="sgd", save_strategy="no")
transformers.Trainer(model, args, train_dataset=rows).train()
"""
LOOP = f"""\
import torch
import transformers

model = transformers.AutoModelForCausalLM.from_pretrained("wordy", use_cache=False).cuda().train()
tokens = torch.randint(3, 60, ({ROWS}, {TOKENS})).cuda()
loss = model(tokens, labels=tokens).loss
loss.backward()
"""


@pytest.fixture
def trace(rehearser, make_job):
    def run(script, device="a100", count=None):
        target = choose_target(device, None, None, count)
        reply = rehearser.rehearse_together(make_job(script), [ModeName.TRACE], target=target)[0]
        assert reply.evidence.finished and not reply.evidence.gaps, reply.evidence
        return Forecast(reply.trace)

    return run


def with_arguments(arguments, script=TRAINER):
    return changed(script, '"out",', f'"out", {arguments},')


def loaded_with(options, script=TRAINER):
    return changed(script, '"wordy"', f'"wordy", {options}')


def made(forecast, module):
    """The sizes of all that a module's forward pass allocates."""
    columns = forecast.trace.allocations
    return [size for size, name in zip(columns.size, columns.module, strict=True) if name.endswith(module)]


def test_cudas_softmax_converts_float16_itself_and_has_a_temporary_in_its_backward_pass(trace):
    script = 'import torch\nx = torch.empty(1024, 1024, dtype=torch.{}, device="cuda", requires_grad=True)\n'
    script += "x.softmax(-1, dtype=torch.float32).sum().backward()"

    large = {
        dtype: [size // 2**20 for size in trace(script.format(dtype)).trace.allocations.size if size >= 2**20]
        for dtype in ("float16", "bfloat16")
    }

    assert large == {"float16": [2, 4, 2, 4], "bfloat16": [2, 4, 4, 4, 4, 2]}


@pytest.mark.parametrize(
    "script",
    [
        with_arguments("use_liger_kernel=True"),
        changed(LOOP, "model =", "import liger_kernel.transformers as k\nk.apply_liger_kernel_to_llama()\nmodel ="),
    ],
    ids=["an argument", "a patch of the classes"],
)
def test_liger_makes_no_whole_logits_and_keeps_only_the_inputs_of_norms_and_gates(script, trace):
    forecast = trace(script)

    assert forecast.trace.unmodelled == []
    assert max(size for size in made(forecast, "lm_head") if size != 4 * VOCABULARY * WIDTH) <= 2 * HIDDEN
    assert max(made(forecast, "input_layernorm")) == HIDDEN and not made(forecast, "act_fn")
    assert forecast.highest.categories["logits"] < LOGITS / 10


def test_liger_for_a_model_whose_kernels_are_not_followed_says_so(trace):
    script = changed(with_arguments("use_liger_kernel=True"), "rows =", 'model.config.model_type = "llava"\nrows =')

    assert trace(script).trace.unmodelled == ["Liger's kernels for llava models"]


def test_cut_cross_entropy_makes_no_whole_logits(trace):
    loss = "linear_cross_entropy(model.model(tokens)[0], model.lm_head.weight, tokens, shift=1)"
    script = changed(LOOP, "model(tokens, labels=tokens).loss", loss)

    forecast = trace(f"from cut_cross_entropy import linear_cross_entropy\n{script}")

    assert max(forecast.trace.allocations.size) < LOGITS / 2
    assert forecast.highest.section.kind == "training"


def test_compiling_keeps_the_logits_and_their_gradient_but_no_probabilities(trace):
    forecast = trace(with_arguments("torch_compile=True"))

    assert forecast.trace.unmodelled == []
    assert forecast.highest.categories["logits"] == pytest.approx(2 * LOGITS, rel=0.02)


def test_the_hubs_norm_makes_one_tensor(trace):
    forecast = trace(loaded_with("use_kernels=True", LOOP))

    assert made(forecast, "model.norm").count(HIDDEN) == 1 and forecast.trace.unmodelled == []


def test_offload_moves_the_checkpointed_inputs_to_ram(trace):
    forecast = trace(with_arguments("activation_checkpointing=True, activation_checkpointing_kwargs={'offload': True}"))

    assert forecast.trace.offloaded_activations == pytest.approx(LAYERS * HIDDEN, rel=0.01)
    assert forecast.highest.modules["model.layers.*"] < 2 * HIDDEN  # The last block's output.


def test_trls_offload_leaves_the_weights_and_moves_the_activations(trace):
    script = changed(
        TRAINER,
        "import transformers",
        "import datasets, transformers, trl",
        "transformers.TrainingArguments(",
        "trl.SFTConfig(",
        "transformers.Trainer(model, args, train_dataset=rows)",
        "trl.SFTTrainer(model, args, train_dataset=datasets.Dataset.from_list(rows))",
    )

    forecast = trace(with_arguments("activation_offloading=True, activation_checkpointing=False, bf16=False", script))

    gates = LAYERS * 4 * (4 * ROWS * TOKENS * INNER)
    assert gates < forecast.trace.offloaded_activations < 1.5 * gates
    in_blocks = sum(size for module, size in forecast.highest.modules.items() if "layers" in module)
    assert in_blocks < gates / 4 and forecast.trace.unmodelled == []


def test_tensor_parallelism_divides_the_weights_and_gathers_the_logits(trace):
    forecast = trace(loaded_with('tp_plan="auto"'), count=HEADS)

    assert forecast.highest.categories["weights"] == pytest.approx(4 * (LINEAR + TABLES) / HEADS, rel=0.05)
    assert forecast.highest.categories["logits"] >= 3 * LOGITS
    assert (str(forecast.trace.ranks.sharding), forecast.trace.unmodelled) == ("tensor parallelism", [])


def test_a_distributed_config_that_is_not_followed_says_so(trace):
    forecast = trace(loaded_with('distributed_config={"pp_size": 2}', LOOP))

    assert "`pp_size`" in forecast.trace.unmodelled[0]


@pytest.mark.parametrize(("version", "storage", "shares"), [(1, "bfloat16", 4), (2, "bfloat16", 4), (2, "uint8", 1)])
def test_fsdp_shards_packed_weights_that_have_a_floating_type(version, storage, shares, trace):
    packing = f'BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_storage="{storage}")'
    script = loaded_with(f'dtype="bfloat16", quantization_config=transformers.{packing}')
    script = changed(script, "rows =", "import peft\nmodel = peft.get_peft_model(model, peft.LoraConfig(r=1))\nrows =")

    forecast = trace(with_arguments(f'fsdp=True, fsdp_config={{"version": {version}}}', script), count=4)

    packed, scales = LINEAR / 2, LINEAR / 16
    assert forecast.highest.categories["weights"] == pytest.approx(packed / shares + scales + TABLES / 2, rel=0.05)
    assert forecast.trace.unmodelled == []


def test_stacked_experts_stay_whole_in_a_quantized_model(trace, tmp_path):
    sizes = {"hidden_size": 512, "intermediate_size": 1024, "num_hidden_layers": 1, "num_local_experts": 4}
    (tmp_path / "experts").mkdir()
    (tmp_path / "experts/config.json").write_text(json.dumps({"model_type": "mixtral", "vocab_size": 64, **sizes}))
    script = loaded_with("quantization_config=transformers.BitsAndBytesConfig(load_in_4bit=True)")

    model = trace(script.partition("rows =")[0].replace("wordy", "experts")).trace.models[0]

    assert (model.quantized, model.fused_experts) == (True, 4 * 3 * 512 * 1024)


def test_liger_is_no_safe_fix_where_it_is_not_installed(check, make_job, tmp_path):
    config = json.loads((tmp_path / "wordy/config.json").read_text())
    (tmp_path / "wordy/config.json").write_text(json.dumps(config | {"vocab_size": 256_000, "num_hidden_layers": 1}))
    job = make_job(changed(TRAINER, f"batch_size={ROWS}", "batch_size=1"))

    result = check(job, ("cuda", "2700MiB"), fix=True, selection=Selection(("device_memory",)))

    (fix,) = [each.fix for each in result.findings if each.fix]
    assert "use_liger_kernel=True" in fix.diff
    assert (fix.status, fix.applied, words.grade(fix)) == ("verified", False, "needs liger-kernel")
