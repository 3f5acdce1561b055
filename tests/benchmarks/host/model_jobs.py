"""Short jobs on a CPU whose RAM is mostly their model's. The models come from the Hub."""

_ROWS = """\
import random

import torch
import transformers as hf

chance = random.Random(0)


def rows(count, shortest, longest, label=None):
    made = [{"input_ids": chance.choices(range(1000, 9000), k=chance.randint(shortest, longest))} for _ in range(count)]
    return [row | {"labels": row["input_ids"] if label is None else chance.randrange(label)} for row in made]


"""

# The share of gaps in the heap was chosen on these.
TUNED_ON = {
    "distilgpt2, all weights": f"""{_ROWS}\
model = hf.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
args = hf.TrainingArguments("out", max_steps=6, per_device_train_batch_size=2)
hf.Trainer(model, args, train_dataset=rows(64, 128, 128)).train()
""",
    "DistilBERT, rows of many lengths": f"""{_ROWS}\
name = "distilbert/distilbert-base-uncased"
model = hf.AutoModelForSequenceClassification.from_pretrained(name, num_labels=3)
args = hf.TrainingArguments("out", num_train_epochs=1, eval_strategy="epoch")
data = {{"train_dataset": rows(80, 10, 160, 3), "eval_dataset": rows(16, 10, 160, 3)}}
hf.Trainer(model, args, processing_class=hf.AutoTokenizer.from_pretrained(name), **data).train()
""",
    "a model and a loop of the user's own": f"""{_ROWS}\
layer = torch.nn.TransformerEncoderLayer(768, 12, 3072, batch_first=True)
layers = torch.nn.Embedding(9000, 768), torch.nn.TransformerEncoder(layer, 6), torch.nn.Linear(768, 2)
model = torch.nn.Sequential(*layers)
optimizer = torch.optim.AdamW(model.parameters())
for batch in torch.utils.data.DataLoader(torch.randint(9000, (24, 128)), batch_size=4):
    model(batch).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
""",
    "GPT-2 with LoRA, on mapped weights": f"""{_ROWS}\
import peft

model = hf.AutoModelForCausalLM.from_pretrained("openai-community/gpt2")
model = peft.get_peft_model(model, peft.LoraConfig(task_type="CAUSAL_LM"))
args = hf.TrainingArguments("out", max_steps=5, per_device_train_batch_size=2)
hf.Trainer(model, args, train_dataset=rows(64, 160, 160)).train()
""",
    "T5, with accumulation": f"""{_ROWS}\
name = "google-t5/t5-small"
model, collator = hf.AutoModelForSeq2SeqLM.from_pretrained(name), hf.AutoTokenizer.from_pretrained(name)
args = hf.Seq2SeqTrainingArguments("out", max_steps=3, per_device_train_batch_size=4, gradient_accumulation_steps=2)
hf.Seq2SeqTrainer(model, args, hf.DataCollatorForSeq2Seq(collator), rows(24, 40, 90)).train()
""",
    "SmolLM2 in float32, with checkpointing": f"""{_ROWS}\
model = hf.AutoModelForCausalLM.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct", dtype=torch.float32)
args = hf.TrainingArguments("out", max_steps=3, per_device_train_batch_size=1, gradient_checkpointing=True)
hf.Trainer(model, args, train_dataset=rows(16, 128, 128)).train()
""",
    "GPT-2 in bfloat16, evaluation alone": f"""{_ROWS}\
model = hf.AutoModelForCausalLM.from_pretrained("openai-community/gpt2", dtype=torch.bfloat16)
with torch.no_grad():
    for batch in torch.utils.data.DataLoader(torch.randint(9000, (16, 256)), batch_size=4):
        print(model(batch, labels=batch).loss.item())
""",
    "BERT from a config, with SGD": f"""{_ROWS}\
model = hf.BertForMaskedLM(hf.BertConfig())
optimizer = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9)
for batch in torch.utils.data.DataLoader(torch.randint(9000, (8, 96)), batch_size=2):
    optimizer.zero_grad()
    model(batch, labels=batch).loss.backward()
    optimizer.step()
""",
    "ResNet-50": f"""{_ROWS}\
model = hf.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
images = [{{"pixel_values": torch.rand(3, 224, 224), "labels": number}} for number in range(24)]
hf.Trainer(model, hf.TrainingArguments("out", num_train_epochs=1), train_dataset=images).train()
""",
    "DistilBERT, with workers for two epochs": f"""{_ROWS}\
model = hf.AutoModelForSequenceClassification.from_pretrained("distilbert/distilbert-base-uncased")
args = hf.TrainingArguments("out", num_train_epochs=2, per_device_train_batch_size=2, dataloader_num_workers=2)
hf.Trainer(model, args, train_dataset=rows(8, 32, 32, 2)).train()
""",
}

# These were first run after that.
HELD_OUT = {
    "RoBERTa for tokens, with frozen embeddings": f"""{_ROWS}\
model = hf.AutoModelForTokenClassification.from_pretrained("FacebookAI/roberta-base", num_labels=5)
model.roberta.embeddings.requires_grad_(False)
data = [row | {{"labels": [each % 5 for each in row["labels"]]}} for row in rows(12, 128, 128)]
hf.Trainer(model, hf.TrainingArguments("out", num_train_epochs=1, per_device_train_batch_size=4), None, data).train()
""",
    "Whisper": f"""{_ROWS}\
model = hf.WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny")
data = [{{"input_features": torch.rand(80, 3000), "labels": row["labels"]}} for row in rows(6, 30, 30)]
hf.Trainer(model, hf.TrainingArguments("out", num_train_epochs=1, per_device_train_batch_size=2), None, data).train()
""",
    "Flan-T5, with Adafactor": f"""{_ROWS}\
model = hf.AutoModelForSeq2SeqLM.from_pretrained("google/flan-t5-small")
args = hf.TrainingArguments("out", max_steps=3, per_device_train_batch_size=4, optim="adafactor")
hf.Trainer(model, args, train_dataset=rows(16, 64, 64)).train()
""",
    "a wide network with a copy for averaging": f"""{_ROWS}\
import copy

model = torch.nn.Sequential(*(torch.nn.Linear(4096, 4096) for _ in range(6)))
average, optimizer = copy.deepcopy(model).requires_grad_(False), torch.optim.Adam(model.parameters())
for batch in torch.rand(4, 16, 4096):
    (model(batch) - average(batch) - 1).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
""",
    "SmolLM2 in float32, generating": f"""{_ROWS}\
model = hf.AutoModelForCausalLM.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct", dtype=torch.float32)
print(model.generate(torch.randint(9000, (4, 200)), max_new_tokens=12, min_new_tokens=12))
""",
}
