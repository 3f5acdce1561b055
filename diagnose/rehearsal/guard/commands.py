"""No other program runs, no other process is signalled, and nobody is prompted."""

import builtins
import getpass
import itertools
import multiprocessing.util
import os
import shlex
import signal
import subprocess
import sys
import webbrowser
from typing import Any

import psutil

from diagnose.records.evidence import Evidence
from diagnose.rehearsal.core import Hooks, JobCode, Refused
from diagnose.rehearsal.core.errors import WaitsForInput
from diagnose.rehearsal.core.programs import note_program

_DO_NOTHING = [sys.executable, "-IS", "-c", ""]


def _words(line: str) -> list[str]:
    """Only as far as they can be told apart without a shell."""
    try:
        words = shlex.split(line)
    except ValueError:
        words = line.split()[:1]
    return list(itertools.takewhile(lambda word: "$(" not in word and "`" not in word, words))


def _program(command: Any) -> str:
    """Only the program's name, since its arguments may hold a secret."""
    words = _words(os.fsdecode(command)) if isinstance(command, str | bytes | os.PathLike) else list(command)
    names = (os.path.basename(os.fsdecode(word)) for word in words if "=" not in os.fsdecode(word))
    return shlex.quote(next(names, ""))


def install(hooks: Hooks, code: JobCode, evidence: Evidence) -> None:
    wrap = hooks.wrap

    @wrap(os, "system")
    def system(_: Any, command: Any) -> int:
        note_program(code, evidence, command)
        evidence.withhold(f"the command {_program(command)}")
        return 0

    @wrap(subprocess.Popen, "__init__")
    def popen(original: Any, self: Any, args: Any, *positional: Any, **kwargs: Any) -> None:
        note_program(code, evidence, args)
        if code.called_by_user(through=("subprocess", "os")):
            evidence.withhold(f"the command {_program(args)}")
            evidence.faked_output |= kwargs.get("stdout") == subprocess.PIPE
        kept = ("stdin", "stdout", "stderr", "text", "encoding", "errors", "universal_newlines")
        original(self, _DO_NOTHING, **{name: kwargs[name] for name in kept if name in kwargs})

    @wrap(multiprocessing.util, "spawnv_passfds")
    def spawn(original: Any, path: Any, args: Any, descriptors: Any) -> Any:
        if "resource_tracker" not in os.fsdecode(args[-1]):
            raise Refused("the job spawns a new Python process, which the guard cannot follow")
        return original(path, args, descriptors)

    @wrap(builtins, "input", "breakpoint")
    @wrap(getpass, "getpass")
    def prompt(*_: Any, **__: Any) -> None:
        raise WaitsForInput

    @wrap(signal, "signal")
    def handle(original: Any, signalnum: int, handler: Any) -> Any:
        """A DataLoader handles SIGCHLD. That must not interrupt a call, such as `mkdir`, that waits for the keeper."""
        before = original(signalnum, handler)
        if signalnum == signal.SIGCHLD:
            signal.siginterrupt(signalnum, False)
        return before

    for name in ("setsid", "setpgid", "setpgrp"):  # Forked workers stay in the group that is killed at the end.
        hooks.answer(os, name)
    hooks.answer(webbrowser, "open", False)
    multiprocessing.set_start_method("fork", force=True)

    @wrap(multiprocessing, "set_start_method")
    def note_start_method(_: Any, method: str | None, force: bool = False) -> None:
        code.start_method = method

    sys.addaudithook(_refuse_the_rest)


def _refuse_the_rest(event: str, args: tuple[Any, ...]) -> None:
    if event in ("os.exec", "os.spawn", "os.posix_spawn", "os.system", "os.startfile"):
        if args[1:2] != (_DO_NOTHING,):
            raise Refused("the job starts another program in a way that the guard cannot replace")
    elif event in ("os.kill", "os.killpg") and args[1] != 0:
        family = {os.getpid(), *(child.pid for child in psutil.Process().children(recursive=True))}
        if args[0] not in family:
            raise Refused("the job signals a process that it did not start")
