"""Lightning, under both its names: it runs on one CPU, and does a little of everything that it would."""

import sys

from diagnose.rehearsal.adapters.lightning import hardware, outputs
from diagnose.rehearsal.adapters.lightning.fitting import Fits
from diagnose.rehearsal.core import Hooks
from diagnose.rehearsal.extension import Rehearsal

_FABRIC_OF = {"lightning.pytorch": "lightning.fabric", "pytorch_lightning": "lightning_fabric"}


def install(hooks: Hooks, rehearsal: Rehearsal) -> None:
    package, fabric = sys.modules[hooks.owner], sys.modules[_FABRIC_OF[hooks.owner]]
    choice = hardware.Choice(rehearsal.mode, rehearsal.events, rehearsal.judge, rehearsal.device, rehearsal.rank)
    with hooks.giving("steps"):
        hardware.install(hooks, rehearsal.code, choice, package, fabric)
        Fits(hooks, rehearsal, package).install()
        outputs.silence_loggers(hooks, rehearsal.evidence, rehearsal.judge, package)
    with hooks.giving("saves"):
        outputs.keep_weightless_checkpoints(hooks, fabric)
    hooks.rebind()
