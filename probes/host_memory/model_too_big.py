"""
The model does not fit in RAM, while it is loaded or at any batch size.

## What is detected
The weights that lie in RAM, with the gradients and optimizer state where the job trains on a CPU, are added to its data
and imports, once for each rank. Weights that are loaded as they are stored stay in their file, and do not count until
they change. Within the estimate's error of the limit, and on a Mac, which swaps, it is a warning.

## Why it hurts
The kernel kills the process without a traceback. Without a device map, all converted weights pass through RAM before
the first reaches the GPU, and float32 takes 26 GiB for 7 billion of them.

## Example
```python
AutoModelForCausalLM.from_pretrained(name, dtype="float32")  # bad
AutoModelForCausalLM.from_pretrained(name, dtype="float32", device_map="cuda")  # good
```

## Fix safety
A device map is safe. Building a model on the GPU draws other random weights, and half precision, a smaller optimizer,
LoRA and 4-bit weights change what is learnt, so those are unsafe.
"""

from collections.abc import Iterator

from diagnose.probe import Case, Problem, Rule
from diagnose.records.sizes import format_size

from ..wording import listed
from .model_code import lighter_loading, lighter_steps
from .outlook import HIDES, everything_fits
from .overloads import Overload, overload_of

_WORTH_NAMING = 0.05


def _message(overload: Overload) -> str:
    share, checkpoint = overload.share, overload.checkpoint
    size = format_size(share.total)
    if share.phase == "loading":
        converts = checkpoint and checkpoint.stored_dtype not in (None, checkpoint.dtype)
        how = f" as {checkpoint.dtype} from a {checkpoint.stored_dtype} checkpoint" if checkpoint and converts else ""
        first = ", before any reaches the GPU" * (overload.is_on_cuda)
        return (
            f"Loading the model{how} puts {size} of weights into RAM{first}. The job needs {overload.against_limit()}."
        )
    parts = sorted(share.sizes.items(), key=lambda each: -each[1])
    named = [f"{name} {format_size(each)}" for name, each in parts if each > share.total * _WORTH_NAMING]
    doing = "Training" if overload.stretch.model.trains else "Running"
    detail = f" ({listed(named, 5)})" * (len(named) > 1)
    return f"{doing} the model {share.phase} takes {size}{detail}. The job needs {overload.against_limit()}."


def check(case: Case) -> Iterator[Problem]:
    if overload := overload_of(case, "model"):
        yield Problem(
            _message(overload),
            overload.forecast.runs[0].model_site,
            advice=overload.advice(
                "Train adapters on weights in the checkpoint's own dtype, or take a smaller model."
                if overload.runs_in_ram or not overload.is_on_cuda
                else "Load the model straight onto the GPU, with `device_map` or under `with torch.device('cuda')`, or "
                "in its checkpoint's own dtype. FSDP needs `cpu_ram_efficient_loading` to load it only once."
            ),
            severity=overload.severity,
            candidates=[*lighter_loading(overload), *lighter_steps(overload)],
            effect=overload.effect(),
        )


RULE = Rule("host-model-too-big", __doc__, check, everything_fits, hides=HIDES, ranked=True)
