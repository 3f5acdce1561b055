"""The command's side of a rehearsal. It imports nothing heavy."""

import base64
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Self

from diagnose.jobs.job import Job
from diagnose.jobs.launcher import has_ranks, launch_of, rank_variables
from diagnose.memory.device.target import Target
from diagnose.memory.device.trace import Trace
from diagnose.memory.host.record import SampledRun, Sampling
from diagnose.memory.ipu.records import Outline
from diagnose.records.errors import InternalError
from diagnose.records.evidence import Evidence
from diagnose.rehearsal.modes import DEFAULT_TIMEOUT, ModeName
from diagnose.rehearsal.protocol import Reply, Request, decode, encode
from diagnose.runner import variables
from diagnose.runner.connection import Connection, NoServer
from diagnose.system import SYSTEM, interpreter

Wanted = ModeName | Sampling | Target  # A Target asks for a trace on it.


class Rehearser:
    """Owns one server, which pays for the heavy imports once and starts on them at once."""

    # The server's interpreter, if it is not ours, and its variables. A job that needs others gets a new server.
    _needs: tuple[str | None, Mapping[str, str]] = (None, {})

    def __init__(
        self,
        *,
        fork: bool = SYSTEM.forks_after_imports,
        allows_unguarded: bool = False,
        started: Connection | None = None,
    ) -> None:
        """`started` is a server of our own interpreter."""
        self._needs = None if started else interpreter.other_executable(), {}
        self.allows_unguarded = allows_unguarded
        self._fork = fork
        self._connection = started
        with suppress(NoServer):  # Each rehearsal tries again, and gives the cause.
            self._connect()

    def _connect(self) -> Connection:
        if self._connection is None or not self._connection.is_open:
            self.close()
            self._connection = Connection(self._fork, *self._needs)
        return self._connection

    def rehearse(
        self,
        job: Job,
        mode: ModeName = ModeName.TWIN,
        timeout: float = DEFAULT_TIMEOUT,
        substitutes: Mapping[str, str] | None = None,
        target: Target | None = None,
        ram_cap: int | None = None,
    ) -> Evidence:
        return self.rehearse_together(job, [mode], timeout, substitutes, target, ram_cap)[0].evidence

    def rehearse_together(
        self,
        job: Job,
        modes: Sequence[Wanted],
        timeout: float = DEFAULT_TIMEOUT,
        substitutes: Mapping[str, str] | None = None,
        target: Target | None = None,
        ram_cap: int | None = None,
        other_cards: Sequence[Target] = (),
    ) -> list[Reply]:
        """One rehearsal for each mode or sample, side by side."""
        if self._needs != (needs := (job.python, variables.for_server(job.start.environment))):
            self.close()
            self._needs = needs
        common = replace(
            _request_for(job, timeout),
            substitutes=dict(substitutes or {}),
            other_cards=list(other_cards),
            ram_cap=ram_cap,
            allows_unguarded=self.allows_unguarded,
            threads=max(1, (os.cpu_count() or 1) // len(modes)) if len(modes) > 1 else None,
        )
        requests = [_particular(common, job, each, target) for each in modes]
        return list(map(_completed, self._ask(requests), requests))

    def _ask(self, requests: Sequence[Request]) -> list[Reply]:
        try:
            answer = self._connect().ask(b"\t".join(map(encode, requests)))
        except NoServer as failure:
            return [Reply(Evidence(stop=failure.stop)) for _ in requests]
        return [decode(Reply, part) for part in answer.split(b"\t")]

    def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _request_for(job: Job, timeout: float) -> Request:
    read = [job.configs[job.argument_file]] if job.argument_file else []
    may_allow_code = job.recipe is not None or any("trust_remote_code" in each.text for each in read)
    return Request(
        entry=str(job.entry.path),
        code={file: source.code for file, source in job.sources.items()},
        interactive=job.entry.interactive,
        arguments=[*filter(None, [job.start.rank_option]), *job.arguments],
        cwd=str(job.cwd),
        imports=sorted(job.imports),
        mode=ModeName.SAMPLED,
        timeout=timeout,
        overrides=job.overrides,
        launch=launch_of(job),
        is_recipe=job.recipe is not None,
        is_for_keras=job.is_for_keras,
        trusts_remote_code=job.trusts_remote_code,
        refuses_remote_code=may_allow_code and not job.trusts_remote_code,
        files={file: base64.b64encode(job.configs[file].raw).decode() for file, _ in job.layers},
        module=job.module,
        search_path=list(map(str, job.search_path)),
        environment=variables.for_job(job.start.environment),
    )


def _particular(common: Request, job: Job, wanted: Wanted, target: Target | None) -> Request:
    if isinstance(wanted, Target):
        return _particular(common, job, ModeName.TRACE, wanted)
    count = target.count if target and target.kind != "ipu" else None
    request = replace(common, target=target, rank_variables=rank_variables(job, count), has_ranks=has_ranks(job, count))
    return replace(request, sampling=wanted) if isinstance(wanted, Sampling) else replace(request, mode=wanted)


def _completed(reply: Reply, request: Request) -> Reply:
    """Even a rehearsal that was killed at its start gives the record that its mode promises."""
    evidence, target = reply.evidence, request.target
    if reply.internal_error:
        raise InternalError(reply.internal_error)
    if request.mode is ModeName.TRACE and target:
        reply.trace = replace(reply.trace or Trace(target), evidence=evidence)
    if request.sampling:
        reply.sampled = replace(reply.sampled or SampledRun(request.sampling), evidence=evidence)
    if request.mode is ModeName.OUTLINE and target:
        reply.outline = replace(reply.outline or Outline(target), stop=evidence.stop, gaps=evidence.gaps)
    return reply
