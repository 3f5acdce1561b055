"""The predicted size of a checkpoint, from a twin, against that of a real run's."""

import shutil
import subprocess
import sys

import pytest

from diagnose.jobs.job import load_job
from diagnose.jobs.program import Program
from diagnose.probe import Case
from diagnose.probes.checkpoint.footprint import footprint, peak

DECODER = "vocab_size=8000, hidden_size=384, intermediate_size=1024, num_hidden_layers=6, num_attention_heads=6"
MODELS = {
    "llama": ("CausalLM", f"LlamaConfig({DECODER}, num_key_value_heads=2)"),
    "gpt2": ("CausalLM", "GPT2Config(vocab_size=8000, n_embd=384, n_layer=6, n_head=6)"),
    "experts": ("CausalLM", f"MixtralConfig({DECODER}, num_key_value_heads=2, num_local_experts=4)"),
    "bert": ("SequenceClassification", f"BertConfig({DECODER})"),
    "t5": ("Seq2SeqLM", "T5Config(vocab_size=8000, d_model=256, num_layers=5, decoder_start_token_id=0)"),
}
MAKING = "import transformers as hf\nhf.AutoModelFor{0}.from_config(hf.{1}).save_pretrained('base')\n"
LOADING = """\
import peft, torch, transformers as hf

model = hf.AutoModelFor{head}.from_pretrained("base", dtype=torch.{dtype})
{adapting}
rows = [{{"input_ids": [4, 5, 6 + n], "labels": {labels}}} for n in range(4)]
"""
TRAINER = """\
args = hf.TrainingArguments("out", max_steps=2, per_device_train_batch_size=2, use_cpu=True, {})
hf.Trainer(model, args, train_dataset=rows).train()
"""
LOOP = """\
import accelerate, os
accelerator = accelerate.Accelerator(cpu=True)
model, optimizer = accelerator.prepare(model, torch.optim.AdamW(model.parameters()))
model(**hf.default_data_collator(rows)).loss.backward()
optimizer.step()
os.mkdir("out")
{}
"""
WITH_OPTIMIZER, ALONE = TRAINER.format(""), TRAINER.format("save_only_model=True")
LORA = "model = peft.get_peft_model(model, peft.LoraConfig({}))"
EVERY_LAYER = LORA.format("r=16, target_modules='all-linear'")
# The model, its type, what is done to it, and how it is trained and saved.
JOBS = {
    "full": ("llama", "float32", "", ALONE),
    "full, with optimizer": ("llama", "float32", "", WITH_OPTIMIZER),
    "full, with optimizer, bfloat16": ("llama", "bfloat16", "", WITH_OPTIMIZER),
    "full, with Adafactor": ("llama", "float32", "", TRAINER.format("optim='adafactor'")),
    "tied, with optimizer": ("t5", "float32", "", WITH_OPTIMIZER),
    "experts, with optimizer": ("experts", "float32", "", WITH_OPTIMIZER),
    "frozen body, with optimizer": ("bert", "float32", "model.bert.requires_grad_(False)", WITH_OPTIMIZER),
    "LoRA": ("llama", "bfloat16", EVERY_LAYER, ALONE),
    "LoRA, with optimizer": ("llama", "bfloat16", EVERY_LAYER, WITH_OPTIMIZER),
    "DoRA on Conv1D, with optimizer": ("gpt2", "float32", LORA.format("r=32, use_dora=True"), WITH_OPTIMIZER),
    "LoRA and a head, with optimizer": ("bert", "float32", LORA.format("task_type='SEQ_CLS'"), WITH_OPTIMIZER),
    "save_state": ("gpt2", "float32", "", LOOP.format("accelerator.save_state('out')")),
    "torch.save, with optimizer": (
        *("bert", "float32", ""),
        LOOP.format("torch.save({'model': model.state_dict(), 'optimizer': optimizer.state_dict()}, 'out/last.pt')"),
    ),
}


@pytest.mark.parametrize("name", JOBS)
def test_the_predicted_size_against_a_real_save(name, rehearser, tmp_path):
    kind, dtype, adapting, training = JOBS[name]
    head, config = MODELS[kind]
    labels = "n % 2" if kind == "bert" else "[4, 5, 6 + n]"
    script = LOADING.format(head=head, dtype=dtype, adapting=adapting, labels=labels) + training
    (tmp_path / "train.py").write_text(script)
    subprocess.run([sys.executable, "-c", MAKING.format(head, config) + script], cwd=tmp_path, check=True)
    measured = sum(each.stat().st_size for each in (tmp_path / "out").rglob("*") if each.is_file())
    shutil.rmtree(tmp_path / "out")

    job = load_job("train.py", cwd=tmp_path)
    evidence = rehearser.rehearse(job)
    predicted = peak(footprint(Case(Program(job), evidence)))

    print(f"\n{name}: {predicted:,} bytes against {measured:,}, {predicted / measured - 1:+.2%}", end="")
    assert (evidence.model_shape, evidence.stop, evidence.gaps) == ("twin", None, [])
    assert predicted == pytest.approx(measured, rel=0.02)
