"""`diagnose reproduce`."""

from typing import Annotated

import typer

from diagnose.cli import report_options


def reproduce(
    probe: Annotated[str | None, typer.Argument(help="Leave it out to run every example.")] = None,
    html: report_options.Html = None,
    include_data: report_options.IncludeData = False,
) -> None:
    """Run a built-in faulty job: the real failure, the finding, the fix and the healthy run. Works offline."""
    from diagnose.cli.reproducing import show_examples
    from diagnose.privacy import Disclosure

    raise typer.Exit(show_examples(probe, html, Disclosure(include_data=include_data)))
