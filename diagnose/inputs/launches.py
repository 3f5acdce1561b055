"""Makes a job of the command or the shell script that starts it."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from diagnose.inputs.configs import recipe_job
from diagnose.inputs.named_files import with_option_files
from diagnose.jobs.command import CommandLine
from diagnose.jobs.config_file import read_config
from diagnose.jobs.files import read_file
from diagnose.jobs.job import Job, read_source, script_job
from diagnose.jobs.launching import shell
from diagnose.jobs.launching.launchers import is_launch, program_of, unwrapped
from diagnose.jobs.launching.script import ShellScript
from diagnose.jobs.launching.start import Start
from diagnose.jobs.launching.words import OUTSIDE, Word
from diagnose.jobs.model_work import TRAINING, calls_any
from diagnose.jobs.modules import file_of
from diagnose.records.errors import UsageError
from diagnose.system import interpreter
from diagnose.system.ownership import is_installed

_WITH_LINE = re.compile(r"(.+):(\d{1,7})")
_SHEBANG = re.compile(rb"(\xef\xbb\xbf)?#!.*\b(ba|z|da)?sh\b")


def _without_line(name: str, cwd: Path) -> tuple[str, int | None]:
    found = None if os.path.exists(cwd / name) else _WITH_LINE.fullmatch(name)
    return (found[1], int(found[2])) if found else (name, None)


def is_shell_script(name: str, cwd: Path) -> bool:
    name = _without_line(name, cwd)[0]
    if name.lower().endswith(shell.SUFFIXES):
        return True
    with suppress(OSError, ValueError):
        if not name.endswith((".py", ".ipynb")) and (cwd / name).is_file():
            with open(cwd / name, "rb") as stream:
                return bool(_SHEBANG.match(stream.readline(200)))
    return False


def _outside(arguments: Sequence[str]) -> list[Word]:
    return [Word.of(each, OUTSIDE) for each in arguments]


def _script_in(arguments: Sequence[str], cwd: Path) -> tuple[str, Start] | None:
    """The shell script that is run by a command such as `bash run.sh` or `sbatch job.sbatch`."""
    words, start = unwrapped(_outside(arguments), Start(cwd))
    if is_shell := program_of(words) in shell.SHELLS:
        words, has_command = shell.shell_operands(words)
        if has_command:
            raise UsageError("Give the command itself after `--`, without the shell and its -c.")
    if words and (is_shell or (not is_launch(words) and is_shell_script(words[0].text, start.cwd))):
        return words[0].text, replace(start, arguments=words[1:])
    return None


def is_command(arguments: Sequence[str], cwd: Path) -> bool:
    """Whether the words after `--` are a command, and not the settings of a job that has no file."""
    return is_launch(unwrapped(_outside(arguments), Start(cwd))[0]) or _script_in(arguments, cwd) is not None


def typed_python(arguments: Sequence[str], cwd: Path) -> str | None:
    """The interpreter that a typed command gives by its path. What a file names is never started."""
    if not is_launch(unwrapped(_outside(arguments), Start(cwd))[0]):
        return None
    return CommandLine.of(cwd, [], arguments, is_launch=True).start.python


def _shell_script(name: str, outer: Start, own: CommandLine) -> ShellScript:
    name, line = _without_line(name, outer.cwd)
    path = Path(os.path.realpath(outer.cwd / name))
    raw = read_file(path, name, shell.MAX_BYTES, "Give its launch command after `--`.")
    return ShellScript(path, raw, outer, own).choose(line, _trains)


def _trains(start: Start) -> bool:
    if start.tool:
        return True
    try:
        job = _script_job(start, start.cwd)
    except UsageError:  # A library's module, such as pip, is passed over. A script that cannot be read is not.
        return start.module is None
    trees = [each.tree for each in (job.entry, *job.modules.values())]
    return any(calls_any([tree], TRAINING, tree) for tree in trees)


def _module_file(name: str, search_path: list[Path], cwd: Path) -> tuple[Path, str, list[Path]]:
    """The module's file, full name and search path. A project may be installed in editable mode, as from `src`."""
    installed = interpreter.current().file_of(name.partition(".")[0]) if re.match(r"\w", name) else None
    roots = [
        cwd / "src",
        *([Path(installed).parents[installed.endswith("__init__.py")]] if installed and os.sep in installed else []),
    ]
    for more in ([], *([root] for root in roots)):
        if path := file_of(f"{name}.__main__", more or search_path) or file_of(name, more or search_path):
            if more and (is_installed(str(more[0])) or path.is_relative_to(Path(os.__file__).parent)):
                raise UsageError(f"{name} is a module of an installed library. Check a job of your own, or a copy.")
            if path.name == "__init__.py":
                raise UsageError(f"{name} is a package with no __main__.py. Name the module in it that trains.")
            return path, f"{name}.__main__" if path.name == "__main__.py" else name, search_path + more
    raise UsageError(f"The module {name} was not found. Run the check from the folder that the job runs in.")


def _script_job(start: Start, home: Path) -> Job:
    extra = [(start.cwd / each).resolve() for each in start.environment.get("PYTHONPATH", "").split(os.pathsep) if each]
    if start.module:
        path, module, search_path = _module_file(start.module, [start.cwd, *extra], start.cwd)
    else:
        path = Path(os.path.realpath(start.cwd / (start.script or "")))
        module, search_path = None, [path.parent, *extra]
    name = os.path.relpath(path, home) if path.is_relative_to(home) else str(path)
    arguments = [each.text for each in start.arguments]
    return script_job(name, read_source(path, name), arguments, start.cwd, module, search_path)


def _tool_job(command: CommandLine) -> Job:
    from diagnose.inputs.dialects.axolotl import Axolotl  # Imported late, since a script's check needs no dialect.
    from diagnose.inputs.dialects.llama_factory import LlamaFactory, LlamaFactoryV1
    from diagnose.inputs.dialects.recognition import dialect_of
    from diagnose.inputs.dialects.trl import Trl

    start = command.start
    config = read_config(start.cwd / start.script, start.script) if start.script else None
    dialect = {"trl": Trl, "axolotl": Axolotl, "llamafactory": LlamaFactory}[start.tool or ""]
    if dialect is LlamaFactory and config and dialect_of(config.values, is_yaml=True) is LlamaFactoryV1:
        dialect = LlamaFactoryV1
    return recipe_job(start.script or f"{start.tool} {start.stage or 'train'}", config, command, start.cwd, dialect)


def load_launch(name: str | None, arguments: Sequence[str], cwd: Path, words: Sequence[str] = ()) -> Job:
    """The job of a shell script with its arguments, or else of a command. `words` are our options."""
    cwd = cwd.resolve()
    script = (name, Start(cwd, arguments=_outside(arguments))) if name else _script_in(arguments, cwd)
    command: CommandLine = CommandLine.of(cwd, words, arguments, is_launch=True)
    command = _shell_script(*script, command) if script else command
    start = command.start
    if not os.path.isdir(start.cwd):
        raise UsageError(
            f"The job runs in {str(start.cwd)[:200]}, which does not exist here. Check it where its files are."
        )
    job = _tool_job(command) if start.tool else with_option_files(replace(_script_job(start, cwd), command=command))
    return replace(job, name=script[0] if script else job.name, checked_from=cwd)
