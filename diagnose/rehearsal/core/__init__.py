"""What every rehearsal has, whichever libraries the job uses: hooks, events, the job's code and how it ends."""

from diagnose.rehearsal.core.bus import Events
from diagnose.rehearsal.core.code import JobCode
from diagnose.rehearsal.core.errors import Lacking, Refused, Unavailable, needing, phase
from diagnose.rehearsal.core.files import JobFiles
from diagnose.rehearsal.core.hooks import Hooks
from diagnose.rehearsal.core.journal import Journal
from diagnose.rehearsal.core.judge import Judge
from diagnose.rehearsal.core.loops import is_last_step, length_of
from diagnose.rehearsal.core.script import Script
from diagnose.rehearsal.core.shadow import Shadow
from diagnose.rehearsal.modes import Mode

__all__ = ["Events", "Hooks", "JobCode", "JobFiles", "Journal", "Judge", "Mode", "Script", "Shadow"]
__all__ += ["Lacking", "Refused", "Unavailable", "is_last_step", "length_of", "needing", "phase"]
