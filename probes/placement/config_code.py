"""Finds where each field of an IPUConfig is written, and edits it there."""

import ast
import functools

from diagnose.fixes.editor import Editor, together
from diagnose.jobs.program import Argument, Program, last_name
from diagnose.jobs.source import Edit
from diagnose.memory.ipu.fields import Values, named
from diagnose.memory.ipu.records import Change, Mode
from diagnose.memory.ipu.repair import LARGEST_MACHINE, Draft, most_devices
from diagnose.memory.ipu.review import Review
from diagnose.probe import Candidate
from diagnose.records.evidence import Site

from ..wording import counted
from .reviews import describe_changes


class ConfigCode:
    def __init__(self, program: Program, review: Review) -> None:
        self._program, self._editor, self._review = program, Editor(program), review
        config = review.config
        self._file = program.job.configs.get(config.file or "")
        self._call = program.construction(config.built)
        method = config.built.class_name if config.built else ""
        self._mapping = program.argument(self._call, "config_dict", 0) if method == "from_dict" else None
        # New fields join a layout that is set after the config is made, since the constructor would not see that.
        self._later = self._change("layers_per_ipu") or self._change("inference_layers_per_ipu")
        self._is_loaded = method == "from_pretrained" and self._file is None  # From the Hub, or from a stand-in.
        self._takes_keywords = self._is_loaded or (method == "IPUConfig" and not (self._call and self._call.args))

    @property
    def draft(self) -> Draft:
        return Draft(self._review, edits_in_place=not (self._is_loaded or self._later))

    def _change(self, name: str) -> Change | None:
        return next((each for each in reversed(self._review.config.changes) if each.name == name), None)

    def _written(self, name: str) -> Argument | None:
        if self._mapping:
            return self._program.entries(self._mapping).get(name)
        return self._program.keywords(self._call).get(name) if self._call else None

    def _arguments_call(self) -> ast.Call | None:
        return self._program.construction(self._review.pipeline.arguments_built)

    def _own_site(self, name: str) -> Site | None:
        program, change = self._program, self._change(name)
        if change and change.origin == "assignment":
            return change.site
        if change and change.origin != "keyword":
            argument = "ipu_config_overrides" if change.origin == "overrides" else name
            node = program.argument(self._arguments_call(), argument)
            return program.site(node) if node else None
        if self._file and not change:
            return self._file.site(name)
        return program.site(written.key) if (written := self._written(name)) else None

    def site(self, name: str) -> Site | None:
        """The line of the field, or of the one that it inherits from, or else of the config."""
        config, pipeline = self._review.config, self._review.pipeline
        whole = Site(str(self._file.path), 1) if self._file else config.built.site if config.built else pipeline.site
        site = self._own_site(name) or self._own_site(name.removeprefix("inference_")) or whole
        return None if self._program.job.is_generated and not self._file else site

    def rename(self, name: str, new: str) -> list[Edit]:
        if self._change(name):
            return []
        if self._file:
            return self._file.rename(name, new)
        return self._editor.rename(written, new) if (written := self._written(name)) else []

    def _set_change(self, change: Change, value: object) -> list[Edit]:
        program, editor = self._program, self._editor
        if change.origin == "keyword":
            return editor.set_keyword(self._call, change.name, value)
        if change.origin == "argument" and program.argument(call := self._arguments_call(), change.name):
            return editor.set_keyword(call, change.name, value)
        node = self._assignment(change)
        return editor.replace(node.value, editor.literal(value, node)) if node else []

    def _assignment(self, change: Change) -> ast.Assign | None:
        here = (node for node in self._program.nodes(ast.Assign) if self._program.site(node) == change.site)
        return next((node for node in here if list(map(last_name, node.targets)) == [change.name]), None)

    def _set_beside(self, change: Change, values: Values) -> list[Edit]:
        if change.origin == "keyword" and self._call:
            return self._set_keywords(self._call, values)
        if (node := self._assignment(change)) is None:
            return []
        editor, owner = self._editor, self._program.text(node.targets[0]).removesuffix(change.name)
        lines = (f"{owner}{name} = {editor.literal(value, node)}" for name, value in values.items())
        return together(*(editor.insert_after(node, line) for line in lines))

    def _set_keywords(self, call: ast.Call, values: Values) -> list[Edit]:
        editor, new = self._editor, [name for name in values if name not in self._program.keywords(call)]
        parts = [editor.set_keyword(call, name, value) for name, value in values.items() if name not in new]
        added = [editor.set_keyword(call, name, values[name]) for name in new]
        if added and not all(edit.start == edit.end and edit.text[0] in ",\r\n" for edit in added[0]):
            joined = ", ".join(f"{name}={editor.literal(values[name], call)}" for name in new)
            added = [editor.add_keyword(call, new[0], joined.partition("=")[2])]  # They would run together.
        return together(*parts, *added)

    def set(self, values: Values) -> list[Edit]:
        changed = {name: change for name in values if (change := self._change(name))}
        parts = [self._set_change(change, values[name]) for name, change in changed.items()]
        if rest := {name: value for name, value in values.items() if name not in changed}:
            if self._later:
                parts.append(self._set_beside(self._later, rest))
            elif self._file:
                parts.append(self._file.set(rest))
            elif self._mapping:
                parts += [self._editor.set_entry(self._mapping, name, value) for name, value in rest.items()]
            else:
                parts.append(self._set_keywords(self._call, rest) if self._call and self._takes_keywords else [])
        return together(*parts)

    def candidate(self, draft: Draft, summary: str | None = None) -> Candidate:
        """A layout leaves the learning as it is, unless a step then takes another number of rows."""
        before, after = self._review, draft.review
        is_safe = not before.workloads("train") or before.micro_batches_per_step == after.micro_batches_per_step
        return Candidate(summary or f"Set {describe_changes(draft.changes)}.", self.set(draft.changes), is_safe)

    @functools.cached_property
    def _fewest(self) -> Draft:
        return self.draft.improved()

    @functools.cached_property
    def _same_count(self) -> Draft:
        return self.draft.improved(keeps_count=True)

    def _solutions(self, mode: Mode, prefers_count: bool) -> list[Draft]:
        """With `n_ipu`, fewer IPUs mean more replicas and so a larger batch. Then the present count comes first."""
        fewest = self._fewest
        if not fewest.review.is_placed(mode):
            return []
        is_safe = self.candidate(fewest).safe
        if is_safe and not prefers_count:
            return [fewest]
        same = self._same_count
        is_new = same.review.is_placed(mode) and same.changes != fewest.changes
        comes_first = is_new and (self.candidate(same).safe or (prefers_count and not is_safe))
        return [same, fewest] if comes_first else [fewest]

    def solved(self, mode: Mode, prefers_count: bool = False) -> list[Candidate]:
        drafts = self._solutions(mode, prefers_count)
        return [self.candidate(each, f"Use the solved layout{_ipus_of(each)}.") for each in drafts]

    def advice(self, mode: Mode, prefers_count: bool = False) -> str | None:
        return next((f"Set {describe_changes(each.changes)}." for each in self._solutions(mode, prefers_count)), None)

    def why_unsolved(self, mode: Mode) -> str:
        most, enough = most_devices(self._review), self.draft.ipus_that_would_do(mode)
        if enough is None:
            return (
                f"No layout on up to {LARGEST_MACHINE} IPUs fits. Lower the micro-batch or the lengths, or take a "
                "smaller model."
            )
        limit = "`n_ipu`" if self._review.pipeline.available == most else "--devices"
        return f"A layout fits on {enough} IPUs for each replica, and the limit is {most} in all. Raise {limit}."


def _ipus_of(draft: Draft) -> str:
    is_for_inference = all(name.startswith("inference_") for name in draft.changes)
    count = draft.review.values[named("inference" if is_for_inference else "train", "ipus_per_replica")]
    return f", on {counted(count, 'IPU')}"
