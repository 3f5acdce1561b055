"""Tells a config's dialect from its keys."""

import difflib
from collections.abc import Mapping
from typing import Any

from diagnose.inputs.dialects.axolotl import Axolotl
from diagnose.inputs.dialects.dialect import Dialect
from diagnose.inputs.dialects.hf_arguments import HfArguments
from diagnose.inputs.dialects.llama_factory import LlamaFactory, LlamaFactoryV1
from diagnose.inputs.dialects.own import TOP_LEVEL, Own
from diagnose.inputs.dialects.trl import OF_OTHER_TRAINERS, Trl
from diagnose.jobs.argument_files import training_section

_AXOLOTL = {"base_model", "sequence_len", "val_set_size", "sample_packing", "pretraining_dataset", "evals_per_epoch"}
_FACTORY = {"finetuning_type", "cutoff_len", "lora_target", "lora_rank", "stage", "template", "dataset_dir"}
_FACTORY_V1 = {"model_class", "train_dataset", "micro_batch_size", "cutoff_len", "dist_config", "kernel_config"}
_TRL = {
    *("use_peft", "dataset_mixture", "datasets", "dataset_config", "dataset_train_split", "dataset_test_split"),
    *("dataset_num_proc", "dataset_text_field", "packing", "beta", "completion_only_loss", "assistant_only_loss"),
    *OF_OTHER_TRAINERS,
}
# Keys of the example scripts of transformers, and of scripts that were made from them.
_SCRIPTS = {"do_train", "dataset_config_name", "train_file", "block_size", "max_source_length", "task_name"}


def dialect_of(values: Mapping[str, Any], is_yaml: bool) -> type[Dialect] | None:
    keys = values.keys()
    if "model_name_or_path" in keys and (len(keys & _FACTORY) > 1 or keys & {"finetuning_type", "cutoff_len"}):
        return LlamaFactory
    if keys & _AXOLOTL and "model_name_or_path" not in keys and len(keys & {*_AXOLOTL, "datasets"}) > 1:
        return Axolotl
    if "model" in keys and keys & _FACTORY_V1 and not keys & {"training", "data", "device"}:
        return LlamaFactoryV1
    if "model_name_or_path" in keys:
        is_plain_recipe = is_yaml and "dataset_name" in keys and not keys & _SCRIPTS
        return Trl if keys & _TRL or is_plain_recipe else HfArguments
    section = training_section(values)
    ours = [key for key in keys if difflib.get_close_matches(key, TOP_LEVEL, cutoff=0.75)]
    names_model = isinstance(values.get("model"), str)
    if (names_model and section != ()) or (
        len(ours) > 1 and not isinstance(values.get("model"), dict) and section != ()
    ):
        is_scripts = section not in (None, ("training",)) and section[0] not in ours
        return HfArguments if is_scripts else Own
    if names_model and keys & {"training", "data", "device"}:
        return Own
    return None if section is None else HfArguments
