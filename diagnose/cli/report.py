"""`diagnose report`."""

from typing import Annotated

import typer

from diagnose.cli import report_options


def report(
    files: Annotated[
        list[str],
        typer.Argument(metavar="RESULT.json...", help="From --format json, or recordings. - is standard input."),
    ],
    html: report_options.Html = None,
    output_format: report_options.Format = None,
    private: report_options.Private = False,
    include_data: report_options.IncludeData = False,
) -> None:
    """Render saved results or a saved plan, and run nothing."""
    from diagnose.cli.reporting import render_saved
    from diagnose.privacy import Disclosure

    render_saved(files, html, output_format, Disclosure(private, include_data))
