"""One reference job, as a user would write it. It is both run for real and checked: `python job.py SPEC.json`."""

import json
import random
import sys
from pathlib import Path

import torch
import transformers
from torch.utils.data import DataLoader

DEFAULTS = {
    "task": "CausalLM",
    "dtype": "float32",
    "batch": 4,
    "length": 256,
    "target": 64,
    "steps": 3,
    "lengths": "fixed",  # Or "padded": every other row ends early. Or "varied": log-normal, up to `length`.
    "arguments": {},
    "loading": {},
}
spec = DEFAULTS | json.loads(Path(sys.argv[1]).read_text())
device = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
lengths = random.Random(0)


def draw(longest, number):
    if spec["lengths"] == "varied":
        return max(4, min(longest, int(longest / 6 * lengths.lognormvariate(0, 0.6))))
    return longest * 3 // 4 if spec["lengths"] == "padded" and number % 2 else longest


def make_row(number):
    if spec["task"] == "ImageClassification":
        return {"pixel_values": torch.zeros(3, spec["length"], spec["length"]), "labels": number % 2}
    answer = [7 + place % 50 for place in range(draw(spec["target"], number))]
    if spec["task"] == "SpeechSeq2Seq":
        return {"input_features": torch.zeros(80, 3000), "labels": answer}
    tokens = [5 + (number + place) % 900 for place in range(draw(spec["length"], number))]
    labels = {"SequenceClassification": number % 2, "Seq2SeqLM": answer}.get(spec["task"], tokens)
    return {"input_ids": tokens, "attention_mask": [1] * len(tokens), "labels": labels}


def collate(rows):
    batch = {}
    for name in rows[0]:
        values = [torch.as_tensor(row[name]) for row in rows]
        filler = -100 if name == "labels" else 0
        is_text = values[0].dim() == 1
        batch[name] = torch.nn.utils.rnn.pad_sequence(values, True, filler) if is_text else torch.stack(values)
    return batch


def load_model():
    loading = dict(spec["loading"])
    if "quantization" in spec:
        loading["quantization_config"] = transformers.BitsAndBytesConfig(**spec["quantization"])
    auto = getattr(transformers, f"AutoModelFor{spec['task']}")
    model = auto.from_pretrained(spec["folder"], torch_dtype=getattr(torch, spec["dtype"]), **loading)
    if "lora" in spec:
        import peft

        if spec.get("prepare_for_kbit"):
            model = peft.prepare_model_for_kbit_training(model)
        model = peft.get_peft_model(model, peft.LoraConfig(**spec["lora"]))
    return model


def own_loop(model):
    model.to(device).train()
    optimizer = getattr(torch.optim, spec["loop"])(model.parameters(), lr=1e-5)
    kept = []
    for batch in DataLoader(rows, spec["batch"], collate_fn=collate):
        if spec.get("clears_gradients_first"):
            optimizer.zero_grad()
        with torch.autocast(device, torch.bfloat16, enabled=spec.get("autocast", False)):
            outputs = model(**{name: value.to(device) for name, value in batch.items()})
        optimizer.zero_grad()
        outputs.loss.backward()
        optimizer.step()
        if spec.get("keeps_logits"):
            kept.append(outputs.logits.detach())


def with_trainer(model):
    settings = {"per_device_train_batch_size": spec["batch"], "num_train_epochs": 1, "save_strategy": "no"}
    args = transformers.Seq2SeqTrainingArguments("out", disable_tqdm=True, **settings | spec["arguments"])
    scored = {"compute_metrics": lambda _: {"score": 1.0}} if "evaluate" in spec else {}
    if spec.get("reduces_logits"):
        scored["preprocess_logits_for_metrics"] = lambda logits, _: logits.argmax(-1)
    kind = transformers.Seq2SeqTrainer if args.predict_with_generate else transformers.Trainer
    trainer = kind(model, args, collate, rows, **scored)
    trainer.train()
    if "evaluate" in spec:
        trainer.evaluate([make_row(number) for number in range(spec["evaluate"])])


def with_trl(model):
    import datasets
    import tokenizers
    import trl

    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({str(n): n for n in range(1000)}, "2"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="0", eos_token="1")
    texts = ["".join(f" {token}" for token in row["input_ids"]) + " " for row in rows]
    pairs = [{"prompt": "5 6 7", "chosen": text, "rejected": text[: len(text) // 2] + " "} for text in texts]
    data = datasets.Dataset.from_list(pairs if spec["trl"] == "DPO" else [{"text": text} for text in texts])
    settings = {"per_device_train_batch_size": spec["batch"], "num_train_epochs": 1, "save_strategy": "no"}
    args = getattr(trl, f"{spec['trl']}Config")("out", max_length=spec["length"], **settings | spec["arguments"])
    getattr(trl, f"{spec['trl']}Trainer")(model, args=args, train_dataset=data, processing_class=tokenizer).train()


def generate(model):
    batch = collate(rows[: spec["batch"]])
    prompt = {name: batch[name].to(device) for name in ("input_ids", "attention_mask")}
    tokens = spec["generate"].pop("tokens")
    model.to(device).generate(**prompt, max_new_tokens=tokens, min_new_tokens=tokens, **spec["generate"])


transformers.set_seed(0)
accumulation = spec["arguments"].get("gradient_accumulation_steps", 1)
rows = [make_row(number) for number in range(spec["batch"] * accumulation * spec["steps"])]
ways = {"generate": generate, "loop": own_loop, "trl": with_trl}
next((way for name, way in ways.items() if name in spec), with_trainer)(load_model())
