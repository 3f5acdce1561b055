"""`diagnose check`."""

from contextlib import nullcontext
from typing import Annotated

import typer

from diagnose.cli import job_options, report_options


def check(
    context: typer.Context,
    inputs: Annotated[
        list[str] | None, typer.Argument(metavar="INPUT...", help="Scripts, notebooks, configs or shell scripts.")
    ] = None,
    device: Annotated[
        str | None,
        typer.Option(metavar="cpu|mps|cuda|ipu|PRESET", help="Such as t4.  [default: this machine]"),
    ] = None,
    memory: Annotated[str | None, typer.Option(metavar="SIZE", help="Of each device, or the Mac's RAM.")] = None,
    devices: job_options.Devices = None,
    launcher: job_options.Launcher = None,
    python: job_options.Python = None,
    ram: Annotated[
        str | None, typer.Option(metavar="SIZE", help="The RAM where it will train.  [default: this machine's]")
    ] = None,
    disk: Annotated[
        str | None, typer.Option(metavar="SIZE", help="Free space where it saves.  [default: what is free there now]")
    ] = None,
    torch_version: Annotated[
        str | None, typer.Option(metavar="VERSION", help="Of torch on that device.  [default: the one here]")
    ] = None,
    fix: Annotated[bool, typer.Option("--fix", help="Write the safe fixes that were verified.")] = False,
    unsafe_fixes: Annotated[
        bool, typer.Option("--unsafe-fixes", help="Include fixes that change what is learnt or saved.")
    ] = False,
    diff: Annotated[bool, typer.Option("--diff", help="Print what --fix would write, and write nothing.")] = False,
    static: Annotated[bool, typer.Option("--static", help="Only read the source. Nothing is executed.")] = False,
    watch: Annotated[bool, typer.Option("--watch", help="Stay warm, and check again at every save.")] = False,
    select: Annotated[
        list[str] | None, typer.Option(metavar="CODES", help="Report only these rules or probes.")
    ] = None,
    ignore: Annotated[list[str] | None, typer.Option(metavar="CODES", help="Leave out these rules or probes.")] = None,
    output_format: report_options.Format = None,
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
    mode: job_options.Mode = None,
    trust_remote_code: job_options.TrustRemoteCode = False,
    allow_unguarded: job_options.AllowUnguarded = False,
) -> None:
    """Rehearse a job and report what will go wrong.

    After `--` go the script's own arguments. Or, with no INPUT, the whole command, such as `torchrun train.py`.
    """
    from diagnose.runner.connection import early_server

    with nullcontext() if static or python else early_server() as server:
        from diagnose.cli.checking import Checking, Output
        from diagnose.engine.session import Choices
        from diagnose.privacy import Disclosure

        output = Output(output_format, html, Disclosure(private, include_data))
        checking = Checking(Choices.among(context.params), inputs or [], context.obj, output, server)
        raise typer.Exit(checking.at_every_save() if watch else checking.once())
