"""Fills the templates."""

import base64
import hashlib
from collections.abc import Sequence
from functools import cache
from importlib import metadata, resources
from typing import Any

import jinja2
from markupsafe import Markup

from diagnose.privacy import shareable
from diagnose.privacy.texts import HIDDEN
from diagnose.records.result import Result

from .. import timing, words
from ..diff_rows import diff_rows
from . import device, example, host, learning_rate, placement, profile, schedule
from .shapes import Figure
from .verdict import verdict_of


def figures_of(result: Result) -> list[Figure]:
    """Those that bear on a finding come first."""
    modules = (profile, placement, device, host, example, learning_rate, schedule)
    figures = [each for module in modules for each in module.figures(result)]
    at_fault = {finding.probe for finding in result.findings if finding.severity != "note"}
    return sorted(figures, key=lambda figure: figure.probe not in at_fault)


def _read(name: str) -> str:
    return resources.files(__package__).joinpath("templates", name).read_text(encoding="utf-8")


def _visible(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    text = "\n".join(map(words.visible, value.split("\n")))
    return Markup(text) if isinstance(value, Markup) else text


def _prose(text: str) -> Markup:
    """Backticks mark code. Nothing else in the text is markup."""
    parts = text.split("`") if text.count("`") % 2 == 0 else [text]
    return Markup().join(Markup("<code>%s</code>") % part if n % 2 else part for n, part in enumerate(parts))


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(_read),
        autoescape=True,
        finalize=_visible,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(prose=_prose, diff_rows=diff_rows, sentence=words.sentence)
    environment.globals.update(words=words, timing=timing, hidden=HIDDEN)
    return environment


def render(results: Sequence[Result]) -> str:
    return filled("page.html", jobs=[(each, verdict_of(each), figures_of(each)) for each in map(shareable, results)])


def filled(name: str, **values: Any) -> str:
    template, script = _environment().get_template(name), _read("page.js")
    return template.render(
        values,
        style=Markup(_read("page.css")),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        version=metadata.version("pytest-diagnose"),
    )
