"""Many model families at their default size, each with a row of the data that it takes."""

_TOKENS = "[10 + n for n in range(47 - 8 * (row % 2))] + [2]"
_TEXT = f"'input_ids': {_TOKENS}, 'attention_mask': [1] * len({_TOKENS})"
_ROWS = {
    "CausalLM": f"{_TEXT}, 'labels': {_TOKENS}",
    "SequenceClassification": f"{_TEXT}, 'labels': row % 2",
    "Seq2SeqLM": f"{_TEXT}, 'labels': [7] * 12",
    "ImageClassification": "'pixel_values': torch.zeros(3, 224, 224), 'labels': row % 2",
    "SpeechSeq2Seq": "'input_features': torch.zeros(80, 3000), 'labels': [7] * 12",
    "CTC": "'input_values': torch.zeros(16000), 'labels': [7, 8] * 4",
    "ImageTextToText": "'input_ids': [31999] * 576 + [11] * 8, 'labels': [-100] * 576 + [11] * 8, "
    "'pixel_values': torch.zeros(3, 336, 336)",
}
_FAMILIES = {
    "CausalLM": "llama qwen2 qwen3 mistral gemma2 gemma3_text phi3 gpt2 gpt_neox opt mixtral qwen3_moe gpt_oss mamba "
    "falcon bloom",
    "SequenceClassification": "bert roberta deberta-v2 modernbert distilbert",
    "Seq2SeqLM": "t5 mt5 bart switch_transformers t5gemma2",
    "ImageClassification": "vit resnet",
    "SpeechSeq2Seq": "whisper",
    "CTC": "wav2vec2",
    "ImageTextToText": "llava",
}
TASKS = {family: task for task, families in _FAMILIES.items() for family in families.split()}
_OPTIONS = {
    "llava": "image_token_index=31999",
    **dict.fromkeys(("t5", "mt5", "switch_transformers"), "decoder_start_token_id=0"),
}


def training_script(family):
    task = TASKS[family]
    return f"""\
import torch, transformers
from torch.nn.utils.rnn import pad_sequence


def collate(rows):
    columns = {{name: [torch.as_tensor(row[name]) for row in rows] for name in rows[0]}}
    return {{name: pad_sequence(each, True) if each[0].dim() else torch.stack(each) for name, each in columns.items()}}


config = transformers.AutoConfig.for_model({family!r}, {_OPTIONS.get(family, "")})
model = transformers.AutoModelFor{task}.from_config(config, dtype=torch.bfloat16)
rows = [{{{_ROWS[task]}}} for row in range(8)]
args = transformers.TrainingArguments("out", per_device_train_batch_size=2, bf16=True, save_strategy="no")
transformers.Trainer(model, args, collate, rows).train()
print("parameters", sum(each.numel() for each in model.parameters()))
"""
