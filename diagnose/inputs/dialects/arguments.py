"""Training arguments in a config. Their names and types are those of the installed library."""

import math
import re
from collections.abc import Collection, Mapping
from typing import Any

from diagnose.inputs.dialects.keys import Keys, as_flag, as_number
from diagnose.jobs import libraries
from diagnose.jobs.history import DROPPED_ARGUMENTS, FLAGS_TURNED_VALUES, RENAMED_ARGUMENTS

TRAINING_ARGUMENTS = "transformers.TrainingArguments"
# They say where results and reports go, or how fast the data is prepared.
_WITHOUT_EFFECT = re.compile(
    r"output_dir|report_to|run_name|push_to_hub|hub_.*|resume_from_checkpoint|dataset_num_proc|do_train|do_predict"
    r"|trust_remote_code"
)


def former_arguments(qualified: str) -> set[str]:
    renamed = {*RENAMED_ARGUMENTS["TrainingArguments"], *RENAMED_ARGUMENTS.get(qualified.rpartition(".")[2], ())}
    return {*renamed, *FLAGS_TURNED_VALUES, *DROPPED_ARGUMENTS}


def kinds_of(annotation: str) -> set[str]:
    return set(re.findall(r"\w+", annotation)) - {"None", "Optional", "Union"}


def _typed(keys: Keys, key: str, annotation: str) -> Any:
    kinds, value = kinds_of(annotation), keys.get(key)
    if kinds == {"bool"} or ("bool" in kinds and as_flag(value) is not None):
        return keys.flag(key)
    if kinds == {"int"}:
        return keys.whole(key, 1 if key.endswith(("batch_size", "gradient_accumulation_steps")) else -math.inf)
    if kinds and kinds <= {"int", "float"}:
        return keys.number(key)
    if not kinds and isinstance(value, str):  # A former argument, whose type is no longer on record.
        return next((each for each in (as_number(value), as_flag(value)) if each is not None), value)
    return "no" if value is False and ("str" in kinds or key.endswith("_strategy")) else value


def read_arguments(
    keys: Keys,
    section: str = "",
    qualified: str = TRAINING_ARGUMENTS,
    *,
    with_former: bool = True,
    only: Collection[str] | None = None,
) -> dict[str, Any]:
    """Arguments that the library has dropped are passed on, so that the setup probe reports them."""
    # The generated script loads the model itself.
    known = {name: each for name, each in libraries.annotations(qualified).items() if name != "model_init_kwargs"}
    former = former_arguments(qualified) if with_former else set()
    arguments = {}
    for name in keys.inside(section.rstrip(".")):
        if (name in known or name in former) and (only is None or name in only):
            value = keys.get(section + name)
            if value is not None and not _WITHOUT_EFFECT.fullmatch(name):
                arguments[name] = _typed(keys, section + name, known.get(name, ""))
    return arguments


def without_own_metrics(arguments: dict[str, Any]) -> list[str]:
    """Metrics come from code that a config does not hold, so the loss picks the best model. Gives what it assumes."""
    metric = arguments.get("metric_for_best_model")
    if metric in (None, "loss", "eval_loss"):
        return []
    arguments["metric_for_best_model"] = "loss"
    arguments.pop("greater_is_better", None)
    return [f"evaluation reports `{metric}`"]


def asks_for_evaluation(arguments: Mapping[str, Any]) -> bool:
    names = ("do_eval", "eval_steps", "eval_strategy", "evaluation_strategy")
    return any(arguments.get(name) not in (None, False, "no") for name in names)
