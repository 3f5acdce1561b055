"""Notes the scripts and launchers that a job tries to start. The guard runs none, so what they do goes unchecked."""

import os
import re
from typing import Any

from diagnose.records.evidence import Built, Evidence
from diagnose.rehearsal.core.code import JobCode

_SCRIPT = re.compile(r"[\w.-]+\.(?:py|sh|ipynb)\b")
_LAUNCHER = re.compile(r"\b(?:torchrun|accelerate launch|deepspeed|sbatch|srun|axolotl|llamafactory-cli|trl)(?= )")
_MODULE = re.compile(r"python[\d.]* (?:-\w )*-m (?!pip\b|spacy\b|nltk\b)([\w.]+)")
_ONLY_HANDLES_FILES = re.compile(
    r"\s*(?:\S*pip[\d.]*|uv pip|\S+ -m pip|wget|curl|git|cp|mv|rm|cat|ls|chmod|grep|tee|sed)\s"
)
# Inside a word, `|` and `&` are more often part of a pattern or a URL.
_NEXT_COMMAND = re.compile(r"\n|&&|;|\s[|&]+\s|\|(?=\s*python)")


def note_program(code: JobCode, evidence: Evidence, command: Any) -> None:
    words = [command] if isinstance(command, str | bytes | os.PathLike) else command
    text = " ".join(os.fsdecode(word) if isinstance(word, bytes | os.PathLike) else str(word) for word in words)
    for line in _NEXT_COMMAND.split(text):
        found = _SCRIPT.search(line) or _MODULE.search(line) or _LAUNCHER.search(line)
        if found and not _ONLY_HANDLES_FILES.match(line) and (site := code.site()):
            program = Built(found[found.lastindex or 0], site)
            if program not in evidence.skipped_programs:
                evidence.skipped_programs.append(program)
