"""Reads which jobs to check, and how, from pytest's command line and its ini file."""

import glob
import itertools
import os
import shlex
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

import pytest
import typer

from diagnose.cli.check import check
from diagnose.cli.words import own_and_theirs
from diagnose.engine.session import Choices, Plan
from diagnose.inputs.launches import load_launch
from diagnose.privacy import Disclosure
from diagnose.records.errors import UsageError
from diagnose.secrets import redact, remember_arguments

_PYTEST_EQUIVALENTS = {
    "html": "--diagnose-html",
    "private": "--diagnose-private",
    "include_data": "--diagnose-include-data",
    "output_format": "--junitxml",
}


@dataclass(frozen=True, eq=False)
class Listed:
    """One job."""

    path: Path
    plan: Plan
    arguments: list[str]
    options: str = ""  # Its own, which tell apart several jobs of one file.
    is_command: bool = False  # The arguments are the whole command, and the path is that of the file that it starts.

    @property
    def variant(self) -> str:
        """It becomes part of the tests' names."""
        return redact(self.options)

    @property
    def name(self) -> str:
        return os.path.relpath(self.path, self.plan.cwd)


def disclosure_of(config: pytest.Config) -> Disclosure:
    return Disclosure(config.option.diagnose_private, config.option.diagnose_include_data)


def _words(text: str, origin: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError as error:
        raise UsageError(f"{origin} cannot be read: {error} in {text!r}.") from None


def _plan(cwd: Path, *word_lists: list[str]) -> tuple[Plan, list[str]]:
    """The plan that the options ask for, and the script's own arguments. Later options win."""
    own, theirs = ([word for words in word_lists for word in own_and_theirs(words)[side]] for side in (0, 1))
    remember_arguments([*own, *theirs])
    app = typer.Typer(add_completion=False)
    app.command(add_help_option=False)(check)
    try:
        parameters = typer.main.get_command(app).make_context("diagnose", list(own)).params
    except Exception as error:  # Typer's versions differ in where their errors come from.
        if not hasattr(error, "format_message"):
            raise
        raise UsageError(f"{shlex.join(own)}: {error.format_message()}") from None
    if parameters["inputs"]:
        raise UsageError(
            f"{parameters['inputs'][0]!r} is not an option. Paths go first, and a script's arguments after --."
        )
    if parameters["fix"] or parameters["diff"]:
        raise UsageError("Tests change no file. Run `diagnose check` for --fix and --diff.")
    if parameters["watch"]:
        raise UsageError("A test must end. Run `diagnose check` for --watch.")
    if name := next(filter(parameters.get, _PYTEST_EQUIVALENTS), None):
        option = name.removeprefix("output_").replace("_", "-")
        raise UsageError(f"--{option} is not an option of a job. Give pytest {_PYTEST_EQUIVALENTS[name]}.")
    return Plan(Choices.among(parameters), cwd), theirs


def _from_ini(config: pytest.Config, common: list[str]) -> Iterator[Listed]:
    folder = config.inipath.parent if config.inipath else config.invocation_params.dir
    for line in config.getini("diagnose_jobs"):
        words = _words(line, "diagnose_jobs")
        patterns = list(itertools.takewhile(lambda word: not word.startswith("-"), words))
        options = words[len(patterns) :]
        if options and not patterns and not own_and_theirs(options)[1]:
            raise UsageError(f"The line {line!r} of diagnose_jobs names no job. Start it with a path.")
        plan, arguments = _plan(folder, options, common)
        if options and not patterns:
            path = Path(os.path.abspath(folder / load_launch(None, arguments, folder).name))
            yield Listed(path, plan, arguments, shlex.join(options), is_command=True)
        for pattern in patterns:
            names = [pattern] if (folder / pattern).is_file() else glob.glob(pattern, root_dir=folder, recursive=True)
            paths = sorted(path for name in names if (path := Path(os.path.abspath(folder / name))).is_file())
            if not paths:
                raise UsageError(f"{pattern!r} in diagnose_jobs matches no file in {folder}. Correct or remove it.")
            yield from (Listed(path, plan, arguments, shlex.join(options)) for path in paths)


def refuse_scripts(config: pytest.Config, jobs: Collection[Path]) -> None:
    """Whoever gives one of our options and a script has forgotten the flag, and pytest would really run it."""
    for word in config.args if config.args_source is config.ArgsSource.ARGS else ():
        path = Path(os.path.abspath(config.invocation_params.dir / word.partition("::")[0]))
        if path.suffix == ".py" and path not in jobs and not any(map(path.match, config.getini("python_files"))):
            raise UsageError(
                f"{word} is not named like a test, and importing it may train. If it is a job, add --diagnose."
            )


def listed_jobs(config: pytest.Config) -> dict[Path, list[Listed]]:
    common, cwd = _words(config.option.diagnose_options, "--diagnose-options"), config.invocation_params.dir
    jobs: dict[Path, list[Listed]] = {}
    for job in _from_ini(config, common):
        if all(job.options != known.options for known in jobs.setdefault(job.path, [])):
            jobs[job.path].append(job)
    if config.option.diagnose and config.args_source is config.ArgsSource.ARGS:
        plan, arguments = _plan(cwd, common)
        for word in config.args:
            if (path := Path(os.path.abspath(cwd / word.partition("::")[0]))).is_file():
                jobs.setdefault(path, [Listed(path, plan, arguments)])
            elif not path.exists():  # With --pyargs, pytest would import it.
                raise UsageError(f"{word} does not exist. Give the path of a script, notebook or config.")
    if not jobs and config.option.diagnose and not (config.option.help or config.option.markers):
        raise UsageError("--diagnose needs files to check, as in: pytest --diagnose train.py")
    if config.option.diagnose_options or config.option.diagnose_html:
        refuse_scripts(config, jobs)
    return jobs
