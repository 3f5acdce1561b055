"""Collects one test for each job and probe."""

import os
import traceback
from collections.abc import Generator, Iterator, Sequence
from pathlib import Path
from typing import Any

import pytest

from diagnose import api
from diagnose.engine.registry import render_findings
from diagnose.engine.session import Session
from diagnose.plugin.listing import Listed, disclosure_of, listed_jobs
from diagnose.privacy import shareable
from diagnose.privacy.first_release import without_quotations
from diagnose.records.errors import UsageError
from diagnose.records.result import Result
from diagnose.secrets import redact


class Jobs:
    def __init__(self, config: pytest.Config) -> None:
        try:
            self._listed, self._disclosure = listed_jobs(config), disclosure_of(config)
        except UsageError as error:
            raise pytest.UsageError(f"diagnose: {error}") from None
        self._by_real_path = {os.path.realpath(path): jobs for path, jobs in self._listed.items()}
        self._adds_all = config.args_source is not config.ArgsSource.ARGS
        self._session = Session()
        self._results: dict[Listed, Result] = {}
        config.add_cleanup(self._session.close)

    def result_of(self, job: Listed) -> Result:
        if job not in self._results:
            result = self._session.check(job.plan, None if job.is_command else job.name, job.arguments)
            if len(self._listed[job.path]) > 1:
                result.input = f"{result.input} {job.variant}".strip()
            self._results[job] = shareable(self._disclosure.applied_to(result))
            for listener in api.listeners:
                listener(self._results[job])
        return self._results[job]

    def _collector(self, session: pytest.Session, path: Path, jobs: list[Listed]) -> "JobFile":
        # Under a package, its tests would import `__init__.py`, which may import the job.
        return JobFile.from_parent(session, path=path, owner=self, jobs=jobs)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collect_file(self, file_path: Path, parent: pytest.Collector) -> Generator[None, Any, Any]:
        """Whatever else would collect a job would also run it."""
        others = yield
        if (jobs := self._listed.get(file_path) or self._by_real_path.get(os.path.realpath(file_path))) is None:
            return others
        return [] if self._adds_all else [self._collector(parent.session, file_path, jobs)]

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Generator[None, Any, Any]:
        """The ini file's jobs may lie outside `testpaths`."""
        report = yield
        if self._adds_all and isinstance(collector, pytest.Session) and report.passed:
            here = collector.config.invocation_params.dir
            is_root = collector.config.option.diagnose or here == collector.config.rootpath
            wanted = {path: jobs for path, jobs in self._listed.items() if is_root or path.is_relative_to(here)}
            report.result += [self._collector(collector, path, jobs) for path, jobs in wanted.items()]
        return report

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, Any, Any]:
        """A skip is placed at the job, not in this file."""
        report = yield
        if isinstance(item, ProbeItem) and isinstance(report.longrepr, tuple):
            report.longrepr = str(item.path), 1, report.longrepr[2]
        return report

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_make_scheduler(self, config: pytest.Config, log: Any) -> Any:
        if config.getvalue("dist") != "load":
            return None
        from diagnose.plugin.scheduling import by_job

        return by_job(config, log, {probe.name for jobs in self._listed.values() for probe in jobs[0].plan.probes})


class JobFile(pytest.File):
    def __init__(self, *, owner: Jobs, jobs: Sequence[Listed], **options: Any) -> None:
        super().__init__(**options)
        self._owner, self._jobs = owner, jobs

    def collect(self) -> Iterator["ProbeItem"]:
        for job in self._jobs:
            variant = f"[{job.variant}]" if len(self._jobs) > 1 and job.variant else ""
            for probe in job.plan.probes:
                name = probe.name + variant
                yield ProbeItem.from_parent(self, name=name, owner=self._owner, job=job, probe=probe.name)


class ProbeItem(pytest.Item):
    def __init__(self, *, owner: Jobs, job: Listed, probe: str, **options: Any) -> None:
        super().__init__(**options)
        self._owner, self._job, self._probe = owner, job, probe

    def runtest(self) -> None:
        try:
            result = self._owner.result_of(self._job)
        except Exception:  # A bug of ours. pytest's own traceback would show the job's arguments.
            lines = map(without_quotations, redact(traceback.format_exc()).splitlines())
            raise pytest.fail.Exception("\n".join(lines), pytrace=False) from None
        if result.error:
            pytest.fail(result.error, pytrace=False)
        probe = next(each for each in result.probes if each.name == self._probe)
        findings = render_findings(result, probe.name)
        unfinished = f"Not fully checked, so this is not a pass: {probe.reason}"
        if probe.status == "failed":
            pytest.fail("\n\n".join([findings, *([unfinished] if probe.reason else [])]), pytrace=False)
        if probe.status == "inconclusive":
            pytest.fail(unfinished, pytrace=False)
        said = "; ".join(filter(None, [probe.reason, *probe.details]))
        if probe.status != "passed":
            pytest.skip(f"{probe.name}: {said or probe.status.replace('_', ' ')}")
        self.add_report_section("call", "diagnose", "\n\n".join(filter(None, [findings, said])))

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, f"{self._job.name}: {self.name}"
