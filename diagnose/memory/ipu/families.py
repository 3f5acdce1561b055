"""Where optimum-graphcore puts what is not a block, for each kind of model."""

from dataclasses import dataclass
from typing import Literal

from diagnose.memory.ipu.records import Anatomy


@dataclass(frozen=True)
class Family:
    # "training factor": `embedding_serialization_factor` in both modes, on the head or else on the table.
    slicing: Literal["training factor", "split lists", "projection", "none"] = "training factor"
    untied_head_goes_last: bool = False  # Otherwise it joins the table.
    table_is_decoders: bool = False
    task_head_follows_blocks: bool = False  # Otherwise it takes the last IPU.
    pads_vocabulary: bool = False
    fp32_encoder_residuals: bool = False
    generic: bool = False


_FAMILIES = {
    "mt5": Family("split lists", untied_head_goes_last=True, fp32_encoder_residuals=True),
    "t5": Family(fp32_encoder_residuals=True),
    "bart": Family(task_head_follows_blocks=True),
    "gpt2": Family(pads_vocabulary=True),
    "bert": Family(),
    "roberta": Family(),
    "whisper": Family("projection", table_is_decoders=True),
    "vit": Family("none"),
}
_GENERIC = Family(untied_head_goes_last=True, generic=True)


def family_of(anatomy: Anatomy) -> Family:
    return _FAMILIES.get(anatomy.model_type, _GENERIC)
