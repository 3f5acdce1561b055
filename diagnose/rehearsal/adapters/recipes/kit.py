"""The model's class, its tokenizer and the data of a config. Data that cannot be loaded is made up at full length."""

import functools
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import datasets
import torch
import transformers
from transformers.models.auto import modeling_auto

from diagnose.jobs.overrides import TASKS
from diagnose.records.data_sources import DataSource, Excess, Method
from diagnose.records.evidence import Evidence
from diagnose.rehearsal.adapters.recipes import preferences, rows, whole_logits
from diagnose.rehearsal.adapters.recipes.encoding import Encoder, columns_of
from diagnose.rehearsal.core import JobCode, Unavailable
from diagnose.rehearsal.protocol import Request
from diagnose.rehearsal.standins.device.tracer import Tracer
from diagnose.rehearsal.standins.row_maps import stretch

_PEFT_TASKS = {"causal-lm": "CAUSAL_LM", "seq2seq-lm": "SEQ_2_SEQ_LM", "sequence-classification": "SEQ_CLS"}
_PLAIN_TEMPLATE = (
    "{% for turn in messages %}{{ turn.role }}: {{ turn.content }} {{ eos_token }} {% endfor %}"
    "{% if add_generation_prompt %}assistant:{% endif %}"
)
_SPECIAL = {"pad_token": "[PAD]", "eos_token": "[EOS]", "unk_token": "[UNK]", "mask_token": "[MASK]"}
_WORDS = ("the", "a", "of", "and", "to")
_FEWEST_TOKENS = 16  # From a folder without its files, transformers may build a tokenizer of special tokens alone.
_SHORT_ROW = 32  # Only a trace needs made-up rows at their full length.
_MADE_UP_STEPS = 8


def _task_of(config: Any) -> str:
    saved = "".join(config.architectures or ())
    if "ForSequenceClassification" in saved:
        return "sequence-classification"
    if config.is_encoder_decoder:
        return "seq2seq-lm"
    is_encoder = config.model_type in modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES
    return "masked-lm" if is_encoder and "CausalLM" not in saved else "causal-lm"


def _made_up_tokenizer() -> Any:
    import tokenizers

    vocabulary = {word: number for number, word in enumerate((*_SPECIAL.values(), *_WORDS))}
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, unk_token=_SPECIAL["unk_token"]))
    words.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    return transformers.PreTrainedTokenizerFast(tokenizer_object=words, **_SPECIAL)


class Kit:
    def __init__(
        self,
        request: Request,
        evidence: Evidence,
        code: JobCode,
        tracer: Tracer | None,
        model: str,
        *,
        task: str | None,
        revision: str | None,
        tokenizer: str | None,
        chat_template: str | None,
        stands_in: bool,
        assumptions: Sequence[str],
        savings: Sequence[str],
        costs: Sequence[str],
    ) -> None:
        self._request, self._evidence, self._code, self._tracer = request, evidence, code, tracer
        self._hub = {"revision": revision or "main", "trust_remote_code": request.trusts_remote_code}
        self._task = self._supported_task(model, task)
        self._lacking: str | None = None
        self._parts: list[list[tuple[DataSource, Any]]] = []  # For training, and for evaluation.
        self._held_out_size: float | None = None
        self._evaluates = False
        self._stands_in = stands_in or model in request.substitutes
        self.model_class = getattr(transformers, TASKS[self._task])
        self.peft_task = _PEFT_TASKS.get(self._task)
        self.tokenizer = self._load_tokenizer(tokenizer or model)
        if chat_template or (self._stands_in and not self.tokenizer.chat_template):
            self.tokenizer.chat_template = chat_template or _PLAIN_TEMPLATE
        self.model_options: dict[str, Any] = {"trust_remote_code": request.trusts_remote_code}
        if self._task == "sequence-classification":
            self.model_options |= {"pad_token_id": self.tokenizer.pad_token_id, "ignore_mismatched_sizes": True}
        if self._tracer:
            for assumption in assumptions:
                self._tracer.assume(assumption)
            for key in savings:
                self._tracer.cannot_model(f"`{key}`")
            for key in costs:
                self._tracer.cannot_trace(f"`{key}`")

    def _supported_task(self, model: str, task: str | None) -> str:
        """The config's own tool may load models that the generated script cannot, which is no fault of the job's."""
        try:
            config = transformers.AutoConfig.from_pretrained(model, **self._hub)
        except ValueError as error:
            raise Unavailable(f"the installed transformers cannot read {model}: {str(error)[:200]}") from error
        task = task or _task_of(config)
        if type(config) not in getattr(transformers, TASKS[task])._model_mapping and not hasattr(config, "auto_map"):
            raise Unavailable(
                f"transformers has no {task} model of the type {config.model_type}. Check a script instead"
            )
        return task

    def _load_tokenizer(self, name: str) -> Any:
        tokenizer = None
        with suppress(OSError, ValueError, TypeError, ImportError, AttributeError):
            tokenizer = transformers.AutoTokenizer.from_pretrained(name, **self._hub)
        if tokenizer is None or len(tokenizer.get_vocab().keys() - tokenizer.all_special_tokens) < _FEWEST_TOKENS:
            self._lacking, self._stands_in = f"{name} has no tokenizer that can be loaded", True
            return _made_up_tokenizer()
        if tokenizer.pad_token is None:
            tokenizer.pad_token = tokenizer.eos_token
        if self._task == "masked-lm" and tokenizer.mask_token is None and self._stands_in:
            tokenizer.mask_token = tokenizer.unk_token
        return tokenizer

    def load(self, train: list[dict[str, Any]], held_out: list[dict[str, Any]], held_out_size: float | None) -> None:
        self._held_out_size, self._evaluates = held_out_size, bool(held_out or held_out_size)
        try:
            if not train or self._lacking:
                raise rows.NoData(self._lacking if train else "no data is named")
            for listed in (train, held_out):
                loaded = (
                    (source := DataSource(**each), rows.load(self._code, self._evidence, source)) for each in listed
                )
                self._parts.append([part for part in loaded if part[1] is not None])
        except rows.NoData as error:
            self._lacking = str(error)

    def _with_held_out(self, train: Any, held_out: Any) -> tuple[Any, Any]:
        if held_out is not None or not (size := self._held_out_size):
            return train, held_out
        if size >= len(train) and any(source.path in self._request.substitutes for source, _ in self._parts[0]):
            size = 0.1  # A stand-in may be smaller than the part that is to be held out.
        splits = train.train_test_split(test_size=size if size < 1 else int(size), seed=0)
        return splits["train"], splits["test"]

    def _made_up_length(self, length: int | None) -> int:
        evidence = self._evidence
        evidence.made_up_data = self._lacking
        evidence.lengths_estimated = evidence.lengths_unknown = True
        if length and self._request.sampling:  # Made-up rows still size the model's part of the RAM.
            return length
        if length is None and self._tracer:
            raise Unavailable(f"no length is declared, so give one with --seq-len. And {self._lacking}")
        if length and self._tracer:
            self._tracer.assume(f"every row has the declared {length:,} tokens, since no data was read")
            return length
        return min(length or _SHORT_ROW, _SHORT_ROW)

    def _text(self, length: int) -> str:
        """Of at least this many tokens."""
        return " ".join(_WORDS[number % len(_WORDS)] for number in range(length))

    def _repeated(self, row: dict[str, list[Any]], args: Any) -> tuple[Any, Any]:
        target, data = self._request.target, datasets.Dataset.from_dict(row)
        devices = (target.count if target else None) or 1
        step = args.per_device_train_batch_size * args.gradient_accumulation_steps * devices
        held_out = stretch(data, 2 * args.per_device_eval_batch_size * devices) if self._evaluates else None
        return stretch(data, _MADE_UP_STEPS * step), held_out

    def tokenized(
        self,
        args: Any,
        *,
        truncation: bool,  # Makes the call look like a tokenizer's to the fixes that set a limit.
        max_length: int | None,
        max_target_length: int | None,
        excess: Excess,
        packs: bool,
        packs_held_out: bool,
        learns_prompts: bool,
    ) -> tuple[Any, Any]:
        encoder = Encoder(self.tokenizer, self._task, max_length, max_target_length, excess, learns_prompts)
        if not self._lacking:
            try:
                return self._encoded(encoder, packs, packs_held_out)
            except rows.NoData as error:
                self._lacking = str(error)
        is_joined = self._task == "causal-lm" and max_length and max_target_length
        length = self._made_up_length(max_length + max_target_length if is_joined else max_length)  # type: ignore[operator]
        target = max_target_length or length
        if not self._tracer:  # Only a trace needs the targets at their full length.
            target = min(target, length)
        batch: dict[str, list[Any]] = {"text": [self._text(length)] * 2}
        if self._task in ("seq2seq-lm", "sequence-classification"):
            batch["target"] = [self._text(target)] * 2 if self._task == "seq2seq-lm" else [0, 1]
        encoder = Encoder(self.tokenizer, self._task, length, target if self._task == "seq2seq-lm" else None)
        return self._repeated(encoder.encode(batch, {name: name for name in batch}, packs=False), args)

    def _encoded(self, encoder: Encoder, *packing: bool) -> tuple[Any, Any]:
        named = [
            [(data, columns_of(data, source.columns, self._task, source.path)) for source, data in parts]
            for parts in self._parts
        ]
        if self._task == "sequence-classification":
            encoder = replace(encoder, classes=self._classes([part for parts in named for part in parts]))
        train, held_out = (
            rows.joined(
                [
                    data.map(
                        functools.partial(encoder.encode, columns=columns, packs=packs),
                        batched=True,
                        remove_columns=data.column_names,
                    )
                    for data, columns in parts
                ]
            )
            for parts, packs in zip(named, packing, strict=True)
        )
        if not len(train):
            raise ValueError(f"no row is left to train on, with at most {encoder.max_length} tokens in each")
        return self._with_held_out(train, held_out)

    def _classes(self, parts: list[tuple[Any, dict[str, str]]]) -> dict[Any, int] | None:
        """Sizes the model's head. Names are numbered, and numbers are taken as they are."""
        values = {value for data, columns in parts for value in data.unique(columns["target"])} - {None}
        if any(isinstance(each, float) for each in values):
            self.model_options["num_labels"] = 1
            return None
        are_names = any(isinstance(each, str | bool) for each in values)
        self.model_options["num_labels"] = max(len(values) if are_names else max(values, default=0) + 1, 2)
        return {name: number for number, name in enumerate(sorted(values, key=str))} if are_names else None

    def for_trl(self, args: Any, method: Method, converts: bool, prompt_length: int | None) -> tuple[Any, Any]:
        """TRL prepares the rows itself."""
        if self._stands_in and getattr(args, "eos_token", None) not in self.tokenizer.get_vocab():
            args.eos_token = None
        if method == "Reward":
            self.model_options["num_labels"] = 1

        def in_form(source: DataSource, data: Any) -> Any:
            if converts:
                return preferences.converted(data, method, source)
            return data.select_columns(list(source.columns) or data.column_names)

        if not self._lacking:
            try:
                train, held_out = (rows.joined([in_form(*part) for part in parts]) for parts in self._parts)
                return self._with_held_out(train, held_out)
            except rows.NoData as error:
                self._lacking = str(error)
        length = self._made_up_length(getattr(args, "max_length", prompt_length))
        text = self._text(length)
        tokens = self.tokenizer(text, truncation=True, max_length=length)["input_ids"]
        if method == "SFT":
            args.assistant_only_loss = args.completion_only_loss = False
        return self._repeated(preferences.made_up(method, text, tokens), args)

    def rewards(self, args: Any, model: str | None) -> list[Any]:
        """The functions that a config names are code, and are not run."""

        def not_run(completions: list[Any], **_: Any) -> list[float]:
            return [0.0] * len(completions)

        named = [model] if model else []
        return named + [not_run] * (max(len(args.reward_weights or ()), 1) - len(named))

    def compute_whole_logits(self, trainer: Any) -> None:
        whole_logits.compute_in(trainer)

    def collator(self, multiple: int | None) -> Any:
        kinds = {
            "masked-lm": transformers.DataCollatorForLanguageModeling,
            "sequence-classification": transformers.DataCollatorWithPadding,
        }
        return kinds.get(self._task, transformers.DataCollatorForSeq2Seq)(self.tokenizer, pad_to_multiple_of=multiple)

    def raise_trained_to_float32(self, model: Any) -> None:
        for parameter in model.parameters():
            if parameter.requires_grad:
                parameter.data = parameter.data.float()

    def raise_ends_to_float32(self, model: Any) -> None:
        ends = (model.get_input_embeddings(), model.get_output_embeddings())
        for name, module in model.named_modules():
            if "norm" in name or module in ends:
                module.to(torch.float32)
