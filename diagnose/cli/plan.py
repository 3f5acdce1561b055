"""`diagnose plan`."""

from typing import Annotated

import typer

from diagnose.cli import job_options, report_options


def plan(
    context: typer.Context,
    inputs: Annotated[
        list[str] | None, typer.Argument(metavar="INPUT", help="A script, notebook, config or shell script.")
    ] = None,
    device: Annotated[
        list[str] | None, typer.Option(metavar="A,B,...", help="Such as t4,a100.  [default: ten common GPUs]")
    ] = None,
    price: Annotated[
        list[str] | None, typer.Option(metavar="DEVICE=PER_HOUR", help="Of one GPU, in any currency.")
    ] = None,
    devices: job_options.Devices = None,
    launcher: job_options.Launcher = None,
    python: job_options.Python = None,
    ram: Annotated[
        str | None, typer.Option(metavar="SIZE", help="The RAM that offloading may use.  [default: this machine's]")
    ] = None,
    torch_version: Annotated[
        str | None, typer.Option(metavar="VERSION", help="Of torch on those devices.  [default: the one here]")
    ] = None,
    output_format: Annotated[str | None, typer.Option("--format", metavar="text|json", help="[default: text]")] = None,
    html: report_options.Html = None,
    private: report_options.Private = False,
    include_data: report_options.IncludeData = False,
    timeout: job_options.Timeout = None,
    substitute: job_options.Substitute = None,
    model: job_options.Model = None,
    task: job_options.Task = None,
    batch_size: job_options.BatchSize = None,
    seq_len: job_options.SeqLen = None,
    target_len: job_options.TargetLen = None,
    trust_remote_code: job_options.TrustRemoteCode = False,
    allow_unguarded: job_options.AllowUnguarded = False,
) -> None:
    """Compare GPUs for a job: what fits, how long it takes and what it costs.

    After `--` go the script's own arguments. Or, with no INPUT, the whole command, such as `torchrun train.py`.
    """
    from diagnose.cli.planning import show_plan
    from diagnose.engine.session import Choices
    from diagnose.privacy import Disclosure

    choices = Choices.among({**vars(Choices()), **context.params, "device": None})
    disclosure = Disclosure(private, include_data)
    raise typer.Exit(
        show_plan(choices, inputs or [], context.obj, device or [], price or [], output_format, html, disclosure)
    )
