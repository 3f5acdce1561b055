"""The trainers that learn from their own completions: GRPO and RLOO.

Random weights end no completion and earn no reward, so both are supplied. The job's reward functions still run.
"""

import weakref
from contextlib import nullcontext
from typing import Any
from unittest import mock

import torch

from diagnose.records.evidence import Built
from diagnose.rehearsal.adapters.transformers.trainers import Describing
from diagnose.rehearsal.adapters.trl.engines import Engine
from diagnose.rehearsal.core import Hooks, phase
from diagnose.rehearsal.extension import Rehearsal

_ORDINARY_TOKENS = 64  # Made-up completions draw on this many, from the middle of the vocabulary.


class Rollouts:
    def __init__(self, hooks: Hooks, rehearsal: Rehearsal) -> None:
        self._hooks, self._mode, self._evidence, self._code = hooks, rehearsal.mode, rehearsal.evidence, rehearsal.code
        self._judge, self._device, target = rehearsal.judge, rehearsal.device, rehearsal.request.target
        self._processes = (target.count if target else None) or 1
        self._engines: weakref.WeakKeyDictionary[Any, Engine] = weakref.WeakKeyDictionary()
        self._generated_at: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()  # The optimizer step.
        rehearsal.events.on(Describing, self._describe)

    def adapt_config(self, kind: type) -> None:
        @self._hooks.wrap(kind, "__post_init__")
        def for_all_processes(original: Any, args: Any) -> None:
            """A group of completions may be spread over the GPUs, so the batch is checked as theirs together."""
            with mock.patch.object(kind, "world_size", self._processes) if self._processes > 1 else nullcontext():
                original(args)

    def adapt_trainer(self, kind: type) -> None:
        wrap = self._hooks.wrap
        wrap(kind, "__init__")(self._build)
        wrap(kind, "_prepare_inputs")(self._prepare)
        wrap(kind, "_generate_single_turn")(self._generate)
        wrap(kind, "_calculate_rewards")(self._score)
        if self._mode.weights == "none":
            wrap(kind, "_get_per_token_logps_and_entropies")(_on_two_parts)

    def _describe(self, event: Describing) -> None:
        trainer = event.trainer
        named = zip(getattr(trainer, "reward_func_names", ()), getattr(trainer, "reward_funcs", ()), strict=False)
        event.setup.rewards = [Built(name, self._code.function_site(function)) for name, function in named]

    def _build(self, original: Any, trainer: Any, /, *given: Any, **named: Any) -> None:
        args = next((each for each in (*given, *named.values()) if hasattr(each, "use_vllm")), None)
        if args is None or not (args.use_vllm or args.use_transformers_continuous_batching):
            original(trainer, *given, **named)
            return
        asked = {name: getattr(args, name) for name in ("use_vllm", "use_transformers_continuous_batching")}
        vars(args).update(dict.fromkeys(asked, False))
        try:
            original(trainer, *given, **named)
        finally:
            vars(args).update(asked)
        self._engines[trainer] = Engine(trainer, self._judge, self._device)

    def _prepare(self, original: Any, trainer: Any, batch: Any) -> Any:
        mode, args = self._mode, trainer.args
        with phase("data"):
            if not (trainer.model.training and mode.cuts_loops):
                return original(trainer, batch)
            # Steps have fewer micro-batches here, so the trainer's own count would never come round to generating.
            is_new_step = self._generated_at.get(trainer) != trainer.state.global_step
            if is_new_step or args.steps_per_generation * trainer.num_iterations < args.gradient_accumulation_steps:
                trainer._buffered_inputs, self._generated_at[trainer] = None, trainer.state.global_step
            return self._on_few_rows(original, trainer, batch) if mode.trims_batches else original(trainer, batch)

    def _on_few_rows(self, original: Any, trainer: Any, batch: Any) -> Any:
        """One whole group is generated and scored, however the loader's batch was trimmed. A few rows of it train."""
        self._evidence.shortened = self._evidence.batches_trimmed = True
        with mock.patch.object(trainer.args, "steps_per_generation", 1):
            inputs = original(trainer, [dict(batch[0]) for _ in range(trainer.num_generations)])
        if "pixel_values" in inputs:  # Images are not stored by row.
            return inputs
        rows = max(2, min(self._mode.batch_rows, self._mode.batch_tokens // inputs["prompt_ids"].shape[1]))
        return {name: each[:rows] if torch.is_tensor(each) and each.dim() else each for name, each in inputs.items()}

    def _generate(self, original: Any, trainer: Any, prompts: Any, *args: Any, **kwargs: Any) -> Any:
        engine, has_values = self._engines.get(trainer), self._mode.weights != "none"
        if engine:
            engine.generate()
        result = None if engine else original(trainer, prompts, *args, **kwargs)
        if result is not None and self._mode.weights == "real":
            return result
        limit, tokenizer = trainer.max_completion_length or self._mode.new_tokens, trainer._tokenizer
        if result is not None and has_values:
            texts = [ids[: limit - 1] for ids in (result[0] if isinstance(result, tuple) else result)]
        else:
            length = min(limit - 1, self._mode.new_tokens) if has_values else limit - 1
            texts = _made_up(tokenizer, len(prompts), length)
        end = tokenizer.eos_token_id
        completions = [ids if ids[-1:] == [end] else [*ids, end] for ids in texts]
        # GRPO also takes what vLLM tells of its sampling.
        return (completions, None, None) if hasattr(trainer, "vllm_importance_sampling_mode") else completions

    def _score(self, original: Any, trainer: Any, *args: Any, **kwargs: Any) -> Any:
        with phase("reward"):
            rewards = original(trainer, *args, **kwargs)
        if trainer.accelerator.num_processes < self._processes:  # As gathering from the other processes would.
            rewards = rewards.repeat(self._processes, 1)
        if self._mode.weights == "real":
            return rewards
        # Only differences within a group give a gradient.
        return rewards.nan_to_num() + torch.arange(len(rewards), device=rewards.device)[:, None]


def _on_two_parts(original: Any, trainer: Any, model: Any, tokens: Any, mask: Any, *args: Any, **kwargs: Any) -> Any:
    """A reference scores all completions, one batch after another. Without values those are all alike."""
    rows, part = len(tokens), kwargs.get("batch_size") or next(iter(args[1:]), None)
    if not part or rows <= 2 * part or kwargs.get("pixel_values") is not None:
        return original(trainer, model, tokens, mask, *args, **kwargs)
    results = original(trainer, model, tokens[: 2 * part], mask[: 2 * part], *args, **kwargs)
    return tuple(each[:1].repeat(rows, 1) if torch.is_tensor(each) and each.dim() == 2 else each for each in results)


def _made_up(tokenizer: Any, rows: int, length: int) -> list[list[int]]:
    first, special = len(tokenizer) // 2, set(tokenizer.all_special_ids)
    tokens = [each for each in range(first, min(first + _ORDINARY_TOKENS, len(tokenizer))) if each not in special]
    return [[tokens[(row + place) % len(tokens)] for place in range(length)] for row in range(rows)]
