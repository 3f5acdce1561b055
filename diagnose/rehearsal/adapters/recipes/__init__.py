"""What the script that is generated from a config calls, to get its model class, tokenizer and data."""

import builtins
from functools import partial

from diagnose.records.data_sources import KIT
from diagnose.rehearsal.adapters.recipes.kit import Kit
from diagnose.rehearsal.core import Hooks
from diagnose.rehearsal.extension import Rehearsal


def install(_: Hooks, rehearsal: Rehearsal) -> None:
    setattr(builtins, KIT, partial(Kit, rehearsal.request, rehearsal.evidence, rehearsal.code, rehearsal.device))
