"""What `diagnose plan` does: plans one job, and reports that."""

import sys
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from diagnose.engine.html_file import require_writable, write_page
from diagnose.engine.planning.devices import split_names, split_prices
from diagnose.engine.planning.planner import Planner
from diagnose.engine.registry import load_reporter, render_plan
from diagnose.engine.session import Choices, Session
from diagnose.engine.settings import load_settings
from diagnose.inputs.launches import is_command
from diagnose.inputs.preparation import split_inputs
from diagnose.privacy import Disclosure
from diagnose.records.errors import ExitCode, UsageError

_FORMATS = ("text", "json")


def show_plan(
    choices: Choices,
    inputs: Sequence[str],
    arguments: Sequence[str],
    devices: Sequence[str],
    prices: Sequence[str],
    output_format: str | None,
    html: Path | None,
    disclosure: Disclosure,
) -> ExitCode:
    cwd = Path.cwd()
    if output_format not in (None, *_FORMATS):
        raise UsageError(f"A plan has no format {output_format!r}. Choose one of: {', '.join(_FORMATS)}.")
    is_json = (output_format or load_settings(cwd).format) == "json"
    planner = Planner(choices, split_names(devices), split_prices(prices), cwd, disclosure)
    if not (inputs or choices.model or arguments):
        raise UsageError(
            "Give the script, notebook or config to plan, or a --model: diagnose plan INPUT. "
            "Or give its command: diagnose plan -- python train.py"
        )
    has_command = not inputs or is_command(arguments, cwd)
    (name, *others), overlays = split_inputs(inputs, cwd, bool(choices.model), has_command=has_command)
    if others:
        raise UsageError(
            f"A plan is for one job, and got {name} and {others[0]}. Devices are listed with commas, as in "
            "--device t4,a100, and a script's own arguments go after `--`."
        )
    if html:
        require_writable(html)
    with closing(load_reporter("json" if is_json else "text")) as reporter, Session(reporter.progress) as session:
        plan = planner.plan_input(session, name, arguments, overlays)
    print(plan.to_json() if is_json else render_plan("terminal", plan), flush=True)
    if html:
        write_page(render_plan("html", plan), html)
        print(f"The report is in {html}", file=sys.stderr)
    return plan.exit_code
