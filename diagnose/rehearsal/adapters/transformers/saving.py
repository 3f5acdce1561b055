"""Announces the saves of models and tokenizers, and loads a saved model again for a recorder."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch
from transformers import PreTrainedModel, PreTrainedTokenizerBase
from transformers.utils import logging

from diagnose.rehearsal.adapters.transformers.real_sizes import RealSizes
from diagnose.rehearsal.core import Events, Hooks, JobCode, Shadow
from diagnose.rehearsal.events import Reloading, SavingModel, SavingTokenizer, Sizing, TokensAdded
from diagnose.rehearsal.extension import Rehearsal
from diagnose.rehearsal.protocol import REVIVE

_TOKENS = 8


@contextmanager
def _quietly() -> Iterator[None]:
    verbosity, shows_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if shows_bars:
            logging.enable_progress_bar()


def _reload(shadow: Shadow, question: Reloading) -> None:
    """Only the job knows how to build a class of its own, or the base of an adapter."""
    folder, model = question.saved.folder, question.saved.model
    is_plain = type(model).__module__.startswith("transformers.") and not getattr(model, "is_quantized", False)
    if question.saved.is_adapter or not is_plain or not shadow.was_written(os.path.join(folder, "model.safetensors")):
        return
    with _quietly(), suppress(Exception):  # The job may have given the model arguments that its config does not hold.
        question.model = type(model).from_pretrained(folder, ignore_mismatched_sizes=True)
    if model.main_input_name == "input_ids":
        tokens = torch.arange(_TOKENS)[None]
        question.inputs = {"input_ids": tokens} | (
            {"decoder_input_ids": tokens} if getattr(model.config, "is_encoder_decoder", False) else {}
        )


def _watch_tokenizers(hooks: Hooks, code: JobCode, events: Events) -> None:
    @hooks.wrap(PreTrainedTokenizerBase, "save_pretrained")
    def save(original: Any, self: Any, save_directory: Any, *args: Any, **kwargs: Any) -> Any:
        with events.during(SavingTokenizer(os.path.abspath(save_directory), self)):
            return original(self, save_directory, *args, **kwargs)

    @hooks.wrap(PreTrainedTokenizerBase, "add_tokens", "add_special_tokens")
    def add(original: Any, self: Any, *args: Any, **kwargs: Any) -> Any:
        if not code.called_by_user():
            return original(self, *args, **kwargs)
        before = len(self)
        added = original(self, *args, **kwargs)
        if count := len(self) - before - ((self.pad_token_id or 0) >= before):
            events.announce(TokensAdded(self, count))
        return added


def install(hooks: Hooks, rehearsal: Rehearsal) -> None:
    events, code, rank, request = rehearsal.events, rehearsal.code, rehearsal.rank, rehearsal.request

    @hooks.wrap(PreTrainedModel, "save_pretrained")
    def save(original: Any, self: Any, save_directory: Any, *args: Any, **kwargs: Any) -> Any:
        if rank and rank.is_fsdp:  # Gathering the shards needs the other ranks.
            return None
        is_adapter = bool(getattr(self, "_hf_peft_config_loaded", False))
        with events.during(SavingModel(os.path.abspath(save_directory), self, is_adapter)):
            return original(self, save_directory, *args, **kwargs)

    if events.is_heard(SavingModel):
        _watch_tokenizers(hooks, code, events)
        events.on(Reloading, lambda question: _reload(code.files.shadow, question))
        events.on(Sizing, RealSizes(events, is_live=REVIVE in request.code[request.entry]).answer)
