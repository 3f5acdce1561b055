"""Reads and edits a Keras job's `to_tf_dataset`, `compile` and `fit`."""

import ast
import re
from dataclasses import dataclass

from diagnose.fixes.editor import Editor, together
from diagnose.jobs.program import Program, last_name, string_value
from diagnose.jobs.source import Edit
from diagnose.probe import Case
from diagnose.records.evidence import Feed

_POSITIONS = {"batch_size": 0, "columns": 1, "collate_fn": 3, "label_cols": 6}
_LANGUAGE_MODEL = re.compile(r"TF\w*(CausalLM|LMHeadModel|MaskedLM)")


@dataclass(frozen=True)
class FeedCode:
    """One call of `to_tf_dataset`, and what a rehearsal saw of it if one got that far."""

    program: Program
    call: ast.Call
    seen: Feed | None

    def given(self, name: str) -> ast.expr | None:
        given = self.program.argument(self.call, name, _POSITIONS[name])
        return self.program.resolve(given) if given else None

    def names(self, argument: str) -> dict[str, ast.expr]:
        """The columns that are spelt out."""
        given = self.given(argument)
        items = given.elts if isinstance(given, ast.List | ast.Tuple) else [given] if given else []
        return {name: each for each in items if (name := string_value(each))}

    def with_columns(self, without: str | None = None, plus: str | None = None) -> list[Edit]:
        given, editor = self.given("columns"), Editor(self.program)
        if not isinstance(given, ast.List) or not given.elts:
            return []
        if plus:
            return editor.append(given.elts[-1], f", {editor.quote(plus, given)}")
        return editor.remove_element(self.names("columns")[without]) if without in self.names("columns") else []


def feeds(case: Case) -> list[FeedCode]:
    program = case.program
    calls = sorted(program.calls("to_tf_dataset"), key=program.span)
    seen = {call: feed for feed in case.evidence.feeds for call in program.calls_at(feed.site)}
    # A call that a whole rehearsal did not reach does not run with these arguments.
    return [FeedCode(program, call, seen.get(call)) for call in calls if call in seen or not case.evidence.finished]


def for_all(edits: list[list[Edit]]) -> list[Edit]:
    """Calls may share a list of columns, which is then edited once."""
    return list(dict.fromkeys(together(*edits)))


def mentions(program: Program, *words: str) -> bool:
    """Whether the job may make such a column itself: it names one outside its lists of wanted columns."""
    wanted = (FeedCode(program, call, None) for call in program.calls("to_tf_dataset"))
    listed = {node for each in wanted for name in ("columns", "label_cols") for node in each.names(name).values()}
    texts = [string_value(node) for node in program.nodes(ast.Constant) if node not in listed]
    texts += [*(node.arg for node in program.nodes(ast.keyword)), *(node.attr for node in program.nodes(ast.Attribute))]
    return any(text in words for text in texts)


def fits(program: Program) -> list[ast.Call]:
    return [call for call in sorted(program.calls("fit"), key=program.span) if isinstance(call.func, ast.Attribute)]


def fed_by(program: Program, fit: ast.Call) -> ast.Call | None:
    """The call that batches the data, if that goes straight to `fit`."""
    data = program.argument(fit, "x", 0)
    made = program.resolve(data) if data else None
    return made if isinstance(made, ast.Call) and last_name(made) in ("to_tf_dataset", "prepare_tf_dataset") else None


def language_model(program: Program, fit: ast.Call) -> str | None:
    """The class of transformers whose `fit` this is."""
    made = program.resolve(fit.func.value) if isinstance(fit.func, ast.Attribute) else None
    if not isinstance(made, ast.Call):
        return None
    qualified = program.qualified(made.func) or ""
    found = _LANGUAGE_MODEL.search(qualified) if qualified.startswith("transformers.") else None
    return found[0] if found else None
