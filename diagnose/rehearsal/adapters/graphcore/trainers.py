"""The IPU trainers and their arguments, on top of transformers' own, so that every probe can watch them."""

import copy
import dataclasses
from typing import Any

import transformers

from diagnose.rehearsal.core import Events, JobCode
from diagnose.rehearsal.events import Uses
from diagnose.rehearsal.standins.absent import require

# The arguments that optimum-graphcore 0.7 shares with transformers 5.
_SHARED = """
    output_dir do_train do_eval do_predict prediction_loss_only eval_delay learning_rate weight_decay adam_beta1
    adam_beta2 adam_epsilon max_grad_norm num_train_epochs max_steps lr_scheduler_type warmup_steps log_level
    logging_strategy logging_first_step logging_steps logging_nan_inf_filter save_strategy save_steps save_total_limit
    seed data_seed debug dataloader_drop_last eval_steps dataloader_num_workers run_name disable_tqdm
    remove_unused_columns label_names load_best_model_at_end metric_for_best_model greater_is_better ignore_data_skip
    label_smoothing_factor length_column_name report_to dataloader_pin_memory skip_memory_metrics push_to_hub
    resume_from_checkpoint hub_model_id hub_strategy hub_token hub_private_repo
    predict_with_generate generation_max_length generation_num_beams generation_config sortish_sampler
"""
_OWN: dict[str, tuple[Any, Any]] = {
    **dict.fromkeys(("per_device_train_batch_size", "per_device_eval_batch_size"), (int, 1)),
    **dict.fromkeys(("gradient_accumulation_steps", "n_ipu"), (int | None, None)),
    **dict.fromkeys(("ipu_config_name", "ipu_config_overrides", "logging_dir"), (str | None, None)),
    **dict.fromkeys(("push_to_hub_model_id", "push_to_hub_organization", "push_to_hub_token"), (str | None, None)),
    **dict.fromkeys(("fp32", "lamb", "lamb_no_bias_correction", "auto_loss_scaling", "compile_only"), (bool, False)),
    **dict.fromkeys(("pad_on_batch_axis", "overwrite_output_dir", "group_by_length"), (bool, False)),
    **dict.fromkeys(("gradient_checkpointing", "include_inputs_for_metrics"), (bool, False)),
    "evaluation_strategy": (str, "no"),
    "dataloader_mode": (str, "sync"),
    "loss_scaling": (float | None, None),
    "warmup_ratio": (float, 0.0),
    "past_index": (int, -1),
}
_TRAINER_PARAMETERS = (
    *("model", "ipu_config", "args", "data_collator", "eval_data_collator", "train_dataset", "eval_dataset"),
    *("tokenizer", "model_init", "compute_metrics", "callbacks", "optimizers", "preprocess_logits_for_metrics"),
    "force_to_pipelined",
)


def _arguments_class(name: str, base: Any) -> Any:
    def finish(self: Any) -> None:
        self.eval_strategy = self.evaluation_strategy
        self.accumulation_given = self.gradient_accumulation_steps
        self.gradient_accumulation_steps = self.gradient_accumulation_steps or 1
        self.include_for_metrics = ["inputs"] if self.include_inputs_for_metrics else []
        base.__post_init__(self)

    # What the real class lacks is no parameter here either, so that no fix can come to rely on it.
    fields = {
        each.name: (each.type, copy.copy(each)) for each in dataclasses.fields(base) if each.name not in _SHARED.split()
    }
    for _, hidden in fields.values():
        hidden.init = False
    fields |= {key: (kind, dataclasses.field(default=default)) for key, (kind, default) in _OWN.items()}
    namespace = {"__post_init__": finish, "__module__": __name__, "spellings": {"eval_strategy": "evaluation_strategy"}}
    made = dataclasses.make_dataclass(name, [(k, *v) for k, v in fields.items()], bases=(base,), namespace=namespace)
    made.__module__, globals()[name] = __name__, made  # The Trainer pickles its arguments.
    return made


def _trainer_class(code: JobCode, events: Events, name: str, base: Any, default_arguments: Any) -> type:
    def initialise(self: Any, *args: Any, **kwargs: Any) -> None:
        if unknown := next((key for key in kwargs if key not in _TRAINER_PARAMETERS), None):
            raise TypeError(f"{name}.__init__() got an unexpected keyword argument {unknown!r}")
        given = dict(zip(_TRAINER_PARAMETERS, args, strict=False)) | kwargs
        settings = given["args"] = require(given.get("args")) or default_arguments("tmp_trainer")
        events.ask(Uses((settings, given["ipu_config"])))
        self.ipu_config = config = copy.deepcopy(require(given.pop("ipu_config")))
        if settings.ipu_config_overrides:
            config.update_from_string(settings.ipu_config_overrides)
        if settings.accumulation_given is not None:
            config.change("gradient_accumulation_steps", settings.accumulation_given, "argument")
        if settings.gradient_checkpointing:
            config.change("recompute_checkpoint_every_layer", True, "argument")
        # One step takes this many micro-batches, which is what the schedule counts.
        replicas = max((settings.n_ipu or 0) // config.ipus_per_replica, 1) if settings.n_ipu else None
        given["args"] = copy.copy(settings)
        code.remember(given["args"], code.recall(settings))
        given["args"].gradient_accumulation_steps = (
            config.gradient_accumulation_steps * config.device_iterations * (replicas or config.replication_factor)
        )
        self.tokenizer = given["processing_class"] = given.pop("tokenizer", None)
        self.eval_data_collator = given.pop("eval_data_collator", None)
        given.pop("force_to_pipelined", None)
        base.__init__(self, **given)

    def with_own_collator(method: str) -> Any:
        def loader(self: Any, *args: Any, **kwargs: Any) -> Any:
            training, self.data_collator = self.data_collator, self.eval_data_collator or self.data_collator
            try:
                return getattr(base, method)(self, *args, **kwargs)
            finally:
                self.data_collator = training

        return loader

    loaders = {method: with_own_collator(method) for method in ("get_eval_dataloader", "get_test_dataloader")}
    return type(name, (base,), {"__init__": initialise, **loaders})


def trainer_classes(code: JobCode, events: Events) -> dict[str, type]:
    classes = {}
    for kind in ("", "Seq2Seq"):
        name = f"{kind}TrainingArguments"
        arguments = classes[f"IPU{name}"] = _arguments_class(f"IPU{name}", getattr(transformers, name))
        base = getattr(transformers, f"{kind}Trainer")
        classes[f"IPU{kind}Trainer"] = _trainer_class(code, events, f"IPU{kind}Trainer", base, arguments)
    return classes
