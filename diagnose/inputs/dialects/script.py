"""Writes a plan out as a Trainer script, and reads back which settings an edit of that script changes."""

import ast
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any, get_args

from diagnose.inputs.dialects.plan import Plan
from diagnose.jobs.config_file import REMOVED
from diagnose.jobs.program import last_name
from diagnose.records.data_sources import KIT, DataSource, Method

_ARGUMENTS = {None: "TrainingArguments"} | {method: f"{method}Config" for method in get_args(Method)}
_SETTINGS = {
    ("from_pretrained", "attn_implementation"): "attention",
    ("from_pretrained", "dtype"): "dtype",
    ("tokenized", "max_length"): "max_length",
}
_WRAPPERS = ("LoraConfig", "get_peft_model", "BitsAndBytesConfig")


class Code(str):
    """An expression, where any other value is written as a literal."""


def _literal(value: Any) -> str:
    """Whatever a config holds stays data."""
    if isinstance(value, dict):
        return f"{{{', '.join(f'{str(key)!a}: {_literal(each)}' for key, each in value.items())}}}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_literal, value))}]"
    if isinstance(value, Code):
        return value
    is_plain = isinstance(value, int | None) or (isinstance(value, float) and abs(value) < float("inf"))
    return ascii(value if is_plain else str(value))


def _call(name: str, keywords: Mapping[str, Any]) -> Code:
    return Code(f"{name}({', '.join(f'{key}={_literal(value)}' for key, value in keywords.items())})")


class Script:
    def __init__(self, plan: Plan, notes: Mapping[str, Sequence[str]], model_stands_in: bool) -> None:
        self._plan, self._trainer = plan, f"{plan.method or ''}Trainer"
        self._lines: list[str] = []
        self.settings: list[Sequence[str]] = []  # For each line, those that it stands for, the likeliest first.
        self._write_arguments()
        options = {"task": plan.task, "revision": plan.revision, "tokenizer": plan.tokenizer}
        options |= {"chat_template": plan.chat_template}
        self._add_call(f"kit = {KIT}", [plan.model], {**options, "stands_in": model_stands_in, **notes}, "model")
        self._write_data()
        self._write_model()
        self._write_training()
        self.text = "".join(f"{line}\n" for line in self._lines)

    def _add(self, line: str, *settings: str) -> None:
        self._lines.append(line)
        self.settings.append(settings)

    def _add_call(self, head: str, values: Sequence[Any], keywords: Mapping[str, Any], *settings: str) -> None:
        """A line for each keyword, so that a finding's line tells which is meant."""
        self._add(f"{head}(", *settings)
        for value in values:
            self._add(f"    {_literal(value)},", *settings)
        for name, value in keywords.items():
            self._add(f"    {name}={_literal(value)},", _SETTINGS.get((head.rpartition(".")[2], name), name), *settings)
        self._add(")", *settings)

    def _write_arguments(self) -> None:
        plan, arguments = self._plan, _ARGUMENTS[self._plan.method]
        self._add("import datasets, torch", "model")  # So that a missing one is named.
        self._add("from transformers import BitsAndBytesConfig", "model")
        library = "trl" if plan.method else "transformers"
        self._add(f"from {library} import {self._trainer}, {arguments}", "model")
        if plan.lora:
            self._add("from peft import LoraConfig, get_peft_model", "lora")
        if plan.old_model_arguments:
            self._add("from trl import ModelConfig", "model")
            self._add_call("ModelConfig", [], plan.old_model_arguments)
        self._add_call(f"args = {arguments}", ["out"], plan.arguments, "held_out")

    def _write_data(self) -> None:
        plan = self._plan

        def sources(listed: list[DataSource]) -> list[dict[str, Any]]:
            return [asdict(each) for each in listed]

        data = {"held_out": sources(plan.held_out), "held_out_size": plan.held_out_size}
        self._add_call("kit.load", [sources(plan.train)], data, "data")
        if plan.method:
            given = f"args, {plan.method!r}, converts={plan.converts_rows}, prompt_length={plan.max_length}"
            self._add(f"train, held_out = kit.for_trl({given})", "data")
            return
        names = ("max_length", "max_target_length", "excess", "packs", "packs_held_out", "learns_prompts")
        options = {"truncation": True} | {name: getattr(plan, name) for name in names}
        self._add_call("train, held_out = kit.tokenized", [Code("args")], options, "max_length", "data")

    def _write_model(self) -> None:
        plan = self._plan
        options = {"dtype": plan.dtype, "attn_implementation": plan.attention, "revision": plan.revision}
        options["quantization_config"] = _call("BitsAndBytesConfig", plan.quantization) if plan.quantization else None
        given = {name: value for name, value in options.items() if value}
        shared = Code("**kit.model_options")
        self._add_call("model = kit.model_class.from_pretrained", [plan.model, shared], given, "model")
        if plan.reference:
            given |= {"dtype": plan.reference_dtype} if plan.reference_dtype else {}
            self._add_call("reference = kit.model_class.from_pretrained", [plan.reference, shared], given, "model")
        if plan.keeps_float32_ends:
            self._add("kit.raise_ends_to_float32(model)", "model")
        if plan.lora and not plan.method:
            if plan.arguments.get("gradient_checkpointing"):
                self._add("model.enable_input_require_grads()", "lora")
            self._add(f"model = get_peft_model(model, {self._lora()})", "lora")
        if plan.trains_in_float32:
            self._add("kit.raise_trained_to_float32(model)", "model")

    def _lora(self) -> Code:
        return _call("LoraConfig", {**(self._plan.lora or {}), "task_type": Code("kit.peft_task")})

    def _write_training(self) -> None:
        plan = self._plan
        parts = {"model": "model", "args": "args", "train_dataset": "train", "eval_dataset": "held_out"}
        parts["processing_class"] = "kit.tokenizer"
        if not plan.method:
            parts["data_collator"] = f"kit.collator({plan.pad_multiple})"
        elif plan.lora:
            parts["peft_config"] = self._lora()
        if plan.reference:
            parts["ref_model"] = "reference"
        if plan.method in ("GRPO", "RLOO"):
            parts["reward_funcs"] = f"kit.rewards(args, {_literal(plan.reward_model)})"
        code = {name: Code(text) for name, text in parts.items()}
        self._add_call(f"trainer = {self._trainer}", [], code, "data")
        if plan.has_whole_logits:
            self._add("kit.compute_whole_logits(trainer)", "model")
        self._add("trainer.train()", "data")
        if plan.evaluates_after and (plan.held_out or plan.held_out_size):
            self._add("trainer.evaluate()", "do_eval")


def _contents(text: str) -> tuple[dict[tuple[str, str], ast.expr], Counter[str]]:
    calls = [node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Call)]
    keywords: dict[tuple[str, str], ast.expr] = {}
    for call in reversed(calls):  # The model comes ahead of its reference.
        if last_name(call) not in _WRAPPERS:
            keywords |= {(last_name(call), each.arg): each.value for each in call.keywords if each.arg}
    return keywords, Counter(map(last_name, calls))


def changed_settings(before: str, after: str) -> dict[str, Any] | None:
    """None if the edit does something that no setting stands for."""
    (old, old_calls), (new, new_calls) = _contents(before), _contents(after)
    added = new_calls - old_calls
    if old_calls - new_calls or not added.keys() <= set(_WRAPPERS):
        return None
    changes: dict[str, Any] = {}
    for callee, name in dict.fromkeys([*old, *new]):
        was, now = old.get((callee, name)), new.get((callee, name))
        if (was and now and ast.dump(was) == ast.dump(now)) or (
            not was and name in ("peft_config", "quantization_config")
        ):
            continue
        setting = name if callee in (*_ARGUMENTS.values(), "ModelConfig") else _SETTINGS.get((callee, name))
        try:
            changes[setting or ""] = REMOVED if now is None else ast.literal_eval(now)
        except ValueError:
            return None
    changes |= {"lora": True} if "LoraConfig" in added else {}
    changes |= {"bits": 4} if "BitsAndBytesConfig" in added else {}
    return None if "" in changes else changes
