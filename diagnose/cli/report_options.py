"""The options that several commands have for their reports."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from diagnose.records.result import Result

Format = Annotated[str | None, typer.Option("--format", metavar="text|json|sarif|junit", help="[default: text]")]
Html = Annotated[Path | None, typer.Option(metavar="FILE", help="Write a self-contained report with pictures.")]
Private = Annotated[bool, typer.Option("--private", help="Leave source code and data samples out of all output.")]
IncludeData = Annotated[
    bool, typer.Option("--include-data", help="Put text and values of the training data into the reports.")
]


def save_html(results: Sequence["Result"], path: Path) -> None:
    from diagnose.engine.html_file import write_html  # A profiled job would wait for it.

    write_html(results, path)
    print(f"The report is in {path}", file=sys.stderr)
