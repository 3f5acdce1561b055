"""The options that supply or override what an input says of its model and its batches."""

from typing import Annotated

import typer

_MAX_DEVICES = 4096

Devices = Annotated[
    int | None, typer.Option(metavar="N", min=1, max=_MAX_DEVICES, help="How many GPUs it runs on, or IPUs it may use.")
]
Launcher = Annotated[
    str | None, typer.Option(metavar="FILE", help="The accelerate or DeepSpeed config that it is launched with.")
]
Python = Annotated[
    str | None, typer.Option(metavar="PATH", help="The job's interpreter, or its environment.  [default: diagnose's]")
]
Model = Annotated[str | None, typer.Option("--model", metavar="NAME", help="A Hub name or a folder.")]
Task = Annotated[str | None, typer.Option("--task", metavar="TASK", help="Such as causal-lm.")]
BatchSize = Annotated[int | None, typer.Option(metavar="N", min=1, help="The rows of a batch on each device.")]
SeqLen = Annotated[int | None, typer.Option(metavar="N", min=1, help="The tokens of each input.")]
TargetLen = Annotated[int | None, typer.Option(metavar="N", min=1, help="The tokens of each target.")]
TrustRemoteCode = Annotated[
    bool, typer.Option("--trust-remote-code", help="Let a config's model run the code that it comes with.")
]
AllowUnguarded = Annotated[
    bool, typer.Option("--allow-unguarded", help="Rehearse even where native code cannot be kept from your files.")
]
Mode = Annotated[
    str | None, typer.Option(metavar="train|inference|generation", help="What an IPU config on its own is for.")
]
Timeout = Annotated[float | None, typer.Option(metavar="SECONDS", min=0.1, help="For each rehearsal.  [default: 120]")]
Substitute = Annotated[
    list[str] | None, typer.Option(metavar="HUB_NAME=PATH", help="A local stand-in for a model or data set.")
]
