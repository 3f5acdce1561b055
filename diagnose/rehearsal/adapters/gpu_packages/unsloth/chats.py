"""Unsloth's helpers for conversations. Of its templates, only the marks around each turn are kept."""

from collections.abc import Mapping
from typing import Any

from diagnose.records.evidence import IGNORE_INDEX
from diagnose.rehearsal.adapters.gpu_packages.parts import Part

# By the start of a template's name: what comes before a role, after it and after the text, and the model's role.
_CHATML = ("<|im_start|>", "\n", "<|im_end|>\n", "assistant")
_MARKS = {
    "llama-3": ("<|start_header_id|>", "<|end_header_id|>\n\n", "<|eot_id|>", "assistant"),
    "llama3": ("<|start_header_id|>", "<|end_header_id|>\n\n", "<|eot_id|>", "assistant"),
    "gemma": ("<start_of_turn>", "\n", "<end_of_turn>\n", "model"),
    "phi-3": ("<|", "|>\n", "<|end|>\n", "assistant"),
    "phi-4": ("<|im_start|>", "<|im_sep|>", "<|im_end|>", "assistant"),
    "chatml": _CHATML,
    "qwen": _CHATML,
}
_ROLES = {"human": "user", "input": "user", "gpt": "assistant", "output": "assistant"}


def get_chat_template(tokenizer: Any, chat_template: Any = "chatml", mapping: Any = None, **_: Any) -> Any:
    if not isinstance(chat_template, str):  # The job's own, with its end token.
        tokenizer.chat_template = chat_template[0]
        return tokenizer
    marks = next((each for name, each in _MARKS.items() if chat_template.startswith(name)), None)
    is_own = tokenizer.chat_template and (marks is None or marks[0] in tokenizer.chat_template)
    if is_own and not mapping:
        return tokenizer
    before, after, end, model = marks or _CHATML
    if end.strip() not in tokenizer.get_vocab():  # Unsloth makes it the end token.
        end = tokenizer.eos_token + "\n"
    names = {"role": "role", "content": "content", "user": "user", "assistant": "assistant"} | dict(mapping or {})
    roles = {names["user"]: "user", names["assistant"]: model}
    role = f"turn[{names['role']!r}]"
    tokenizer.chat_template = (
        f"{{% for turn in messages %}}{{{{ {before!r} + {roles!r}.get({role}, {role}) + {after!r} }}}}"
        f"{{{{ turn[{names['content']!r}] }}}}{{{{ {end!r} }}}}{{% endfor %}}"
        f"{{% if add_generation_prompt %}}{{{{ {before + model + after!r} }}}}{{% endif %}}"
    )
    return tokenizer


def standardize(dataset: Any, *_: Any, **__: Any) -> Any:
    def turn(given: Mapping[str, str]) -> dict[str, str]:
        role = given.get("role") or given["from"]
        return {"role": _ROLES.get(role, role), "content": given.get("content") or given.get("value") or ""}

    if "conversations" not in (dataset.column_names or ()):
        return dataset
    return dataset.map(lambda row: {"conversations": list(map(turn, row["conversations"]))})


def train_on_responses_only(trainer: Any, instruction_part: Any = None, response_part: Any = None, **_: Any) -> Any:
    from transformers import DataCollatorForSeq2Seq

    if instruction_part is None or response_part is None:
        Part("train_on_responses_only(without its two parts)")()
    tokenizer = trainer.processing_class
    # White space at either end may be joined with the text beside it.
    parts = [
        tokenizer(part.strip(), add_special_tokens=False)["input_ids"] for part in (instruction_part, response_part)
    ]

    def mask(row: Mapping[str, Any]) -> dict[str, list[int]]:
        tokens = list(row["input_ids"])
        labels, is_answer = [], False
        for place, token in enumerate(tokens):
            if tokens[place : place + len(parts[0])] == parts[0]:
                is_answer = False
            elif tokens[max(place - len(parts[1]), 0) : place] == parts[1]:
                is_answer = True
            labels.append(token if is_answer else IGNORE_INDEX)
        return {"labels": labels}

    trainer.train_dataset = trainer.train_dataset.map(mask)
    if hasattr(trainer.eval_dataset, "map"):
        trainer.eval_dataset = trainer.eval_dataset.map(mask)
    if not getattr(trainer.args, "packing", False):
        trainer.data_collator = DataCollatorForSeq2Seq(tokenizer)
    return trainer


FUNCTIONS = {
    "get_chat_template": get_chat_template,
    "standardize_sharegpt": standardize,
    "standardize_data_formats": standardize,
    "train_on_responses_only": train_on_responses_only,
}
