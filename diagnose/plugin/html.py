"""`--diagnose-html`. Results travel on the tests' reports, which pytest-xdist brings from any machine."""

from collections.abc import Generator
from typing import Any

import pytest

from diagnose import api
from diagnose.engine.html_file import require_writable, write_html
from diagnose.plugin.listing import disclosure_of, refuse_scripts
from diagnose.privacy import shareable
from diagnose.records import saved
from diagnose.records.errors import UsageError
from diagnose.records.result import Result

_ATTRIBUTE = "diagnose_results"


class HtmlReport:
    def __init__(self, config: pytest.Config) -> None:
        self._path = config.invocation_params.dir / config.option.diagnose_html
        self._writes = not hasattr(config, "workerinput") and not config.option.collectonly
        self._unsent: list[str] = []
        self._gathered: dict[tuple[str, str], list[Result]] = {}
        self._outcome = ""
        try:
            self._disclosure = disclosure_of(config)
            if self._writes:
                require_writable(self._path)
                if not config.pluginmanager.has_plugin("diagnose-jobs"):
                    refuse_scripts(config, ())
        except UsageError as error:
            raise pytest.UsageError(f"diagnose: {error}") from None
        api.listeners.append(self._take)
        config.add_cleanup(lambda: api.listeners.remove(self._take))

    def _take(self, result: Result) -> None:
        self._unsent.append(saved.dumps(shareable(self._disclosure.applied_to(result))))

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self) -> Generator[None, Any, Any]:
        report = yield
        if self._unsent:
            setattr(report, _ATTRIBUTE, "\n".join(self._unsent))
            self._unsent.clear()
        return report

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if self._writes and (text := getattr(report, _ATTRIBUTE, None)):
            self._gathered[report.nodeid, report.when or ""] = saved.loads(text, report.nodeid)

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if not self._writes:
            return
        try:
            # Also when nothing was checked, or an earlier run's report would pass for this one's.
            write_html([each for _, results in sorted(self._gathered.items()) for each in results], self._path)
        except UsageError as error:
            self._outcome, session.exitstatus = str(error), session.exitstatus or pytest.ExitCode.USAGE_ERROR
        else:
            self._outcome = f"the report is in {self._path}"

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self._outcome:
            terminalreporter.write_sep("-", f"diagnose: {self._outcome}")
