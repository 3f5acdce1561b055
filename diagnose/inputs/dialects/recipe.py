"""Ties a generated script to its config. Rules see only the script, and what they say is translated back."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from diagnose.inputs.dialects.dialect import Dialect, may_cost_memory, may_save_memory
from diagnose.inputs.dialects.keys import Keys
from diagnose.inputs.dialects.script import Script, changed_settings
from diagnose.jobs.config_file import REMOVED
from diagnose.jobs.job import Job
from diagnose.jobs.source import Edit, Generated, splice
from diagnose.memory.device.target import Target
from diagnose.memory.host.record import HOST_DATA
from diagnose.probe import Coverage, Problem
from diagnose.records.evidence import Evidence, Site

SCRIPT_NAME = "generated job.py"

_NEED_DATA = ("labels", HOST_DATA)
_CODE = re.compile(r"`(\w+)(?:=([^`]*))?`")


class ConfigRecipe:
    def __init__(self, job: Job, kind: type[Dialect], file: str | None, target: Target | None = None) -> None:
        assert job.command
        self.file, self._target = file, target
        self._keys = Keys(job.name, job.configs[file] if file else None, job.command)
        self.dialect = kind(self._keys, target)
        self.plan = self.dialect.plan()
        self.unmodelled = list(dict.fromkeys([*self.dialect.unmodelled(), *self.plan.savings]))
        notes = {
            "assumptions": self.plan.assumptions,
            "savings": [key for key in self.unmodelled if may_save_memory(key) or key in self.plan.savings],
            "costs": list(filter(may_cost_memory, self.unmodelled)),
        }
        self._script = Script(self.plan, notes, file is not None and "model" in job.command.options)
        self.entry = Generated(job.cwd / SCRIPT_NAME, self._script.text.encode())

    def job(self, job: Job, target: Target | None = None) -> Job:
        """Generated anew from the job's config and command line, which a fix may have edited."""
        recipe = ConfigRecipe(job, type(self.dialect), self.file, target or self._target)
        return replace(job, entry=recipe.entry, recipe=recipe)

    def left_out(self, probe: str, evidence: Evidence) -> Coverage | None:
        """The status of a probe that would only check our own code, or rows that we made up."""
        if reason := self.dialect.LEFT_OUT.get(probe):
            return Coverage("not_applicable", reason)
        if probe in _NEED_DATA and not self.plan.train:
            return Coverage("not_applicable", "no data is named")
        if probe in _NEED_DATA and evidence.made_up_data:
            return Coverage("inconclusive", evidence.made_up_data)
        return None

    def key_site(self, key: str) -> Site:
        return self._keys.site(key) or (Site(self.file, 1) if self.file else self._keys.command.site)

    def site(self, site: Site, message: str = "") -> Site:
        """The site of the key behind a line of the script. A message may name the argument that a call failed on."""
        if site.file != str(self.entry.path):
            return site
        line = min(site.line, len(self._script.settings)) - 1
        settings = self._script.settings[line]
        if self.entry.lines[line].startswith(("args =", "trainer =")):
            arguments, words = self.plan.arguments, re.findall(r"[\w.]+", message)
            named = [name for word in words for name, value in arguments.items() if word in (name, value)]
            settings = [*named, *settings]
        sites = (self._keys.site(self.dialect.key(setting)) for setting in settings)
        return next(filter(None, sites), None) or self.key_site(self.dialect.key("model"))

    def _edits(self, edits: Sequence[Edit]) -> list[Edit]:
        own = [edit for edit in edits if edit.file == str(self.entry.path)]
        if not own:
            return list(edits)
        try:
            changes = changed_settings(self.entry.text, splice(self.entry.text, own))
        except (SyntaxError, ValueError):
            return []
        in_config = self._config_edits(changes) if changes else []
        return [*in_config, *(edit for edit in edits if edit not in own)] if in_config else []

    def _config_edits(self, changes: dict[str, Any]) -> list[Edit]:
        dialect, old = self.dialect, self.plan.arguments | self.plan.old_model_arguments
        removed = [name for name, value in changes.items() if value is REMOVED]
        if len(changes) == 2 and len(removed) == 1:
            (new,) = changes.keys() - removed
            if new not in old and changes[new] == old.get(removed[0]):
                return self._keys.rename(dialect.section + removed[0], new)
        values: dict[str, Any] = {}
        for setting, value in changes.items():
            keys = {dialect.section + setting: value} if value is REMOVED else dialect.spell(setting, value)
            if keys is None:
                return []
            values |= keys
        return self._keys.change(values, dialect.section)

    def _in_config_terms(self, text: str) -> str:
        def respell(found: re.Match[str]) -> str:
            name = self.dialect.key(found[1]).rpartition(".")[2] if found[1] in self.plan.arguments else found[1]
            value = found[2] and found[2].replace("True", "true").replace("False", "false")
            return f"`{name}: {value}`" if value else f"`{name}`"

        return _CODE.sub(respell, text)

    def translated(self, problem: Problem) -> Problem:
        """With its line, its words and its fixes in the config's terms. Fixes that it has no keys for are dropped."""
        return replace(
            problem,
            site=problem.site and self.site(problem.site, problem.message * problem.explains_crash),
            message=problem.message if problem.explains_crash else self._in_config_terms(problem.message),
            advice=self._in_config_terms(problem.advice),
            candidates=[replace(each, edits=self._edits(each.edits)) for each in problem.candidates],
        )


def recipe_of(job: Job) -> ConfigRecipe | None:
    return job.recipe if isinstance(job.recipe, ConfigRecipe) else None
