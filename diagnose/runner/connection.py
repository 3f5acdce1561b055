"""One server process and its scratch folder, as the command sees them."""

import os
import signal
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress

from diagnose.records.errors import InternalError
from diagnose.records.evidence import Stop
from diagnose.runner import boot
from diagnose.system import SYSTEM
from diagnose.system.scratch import Scratch, decoy_folder, full_disk_message, refuses_writes, tells_of_full_disk

_CLOSING_SECONDS = 10


class NoServer(Exception):
    """The machine keeps the server from running. That is a fault neither of the job's nor of ours."""

    def __init__(self, stop: Stop) -> None:
        self.stop = stop


class Connection:
    def __init__(self, fork: bool, python: str | None = None, variables: Mapping[str, str] = {}) -> None:
        options = ["--fork"] * fork
        with ExitStack() as stack:
            try:
                self._scratch = stack.enter_context(Scratch())
                decoy_folder(self._scratch).mkdir(mode=0o700)
                if refuses_writes(self._scratch):
                    raise NoServer(Stop("refused", full_disk_message(self._scratch)))
                self._log = stack.enter_context(open(self._scratch / "server.log", "a+b"))
                self._server = subprocess.Popen(
                    [*boot.command("diagnose.runner.server", python or sys.executable), str(self._scratch), *options],
                    env={**os.environ, **variables},
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=self._log,
                    start_new_session=True,  # Ctrl-C reaches us alone, and we shut it down in order.
                )
            except OSError as error:
                message = f"the rehearsal could not be set up ({error}). Point TMPDIR at a writable folder with room"
                raise NoServer(Stop("refused", message)) from None
            self._resources = stack.pop_all()

    @property
    def is_open(self) -> bool:
        return self._server.poll() is None

    def ask(self, line: bytes) -> bytes:
        assert self._server.stdin and self._server.stdout
        with suppress(BrokenPipeError):
            self._server.stdin.write(line + b"\n")
            self._server.stdin.flush()
        answer: bytes = self._server.stdout.readline()
        if not answer.endswith(b"\n"):
            raise self._why_it_ended()
        return answer

    def _why_it_ended(self) -> Exception:
        status = self._end_server()
        self._log.seek(0)
        log = self._log.read().decode(errors="replace")[-2000:]
        if tells_of_full_disk(log) or refuses_writes(self._scratch.parent):
            return NoServer(Stop("refused", full_disk_message(self._scratch)))
        if status < 0:
            return NoServer(Stop("signal", f"the rehearsal server was {killed_by(-status)}. Run the check again"))
        return InternalError(f"The rehearsal server ended unexpectedly.\n{log}")

    def _end_server(self) -> int:
        """It ends its children and itself when its input closes, which also happens if we are killed."""
        assert self._server.stdin and self._server.stdout
        with suppress(BrokenPipeError):
            self._server.stdin.close()
        self._server.stdout.close()
        with suppress(subprocess.TimeoutExpired):
            return self._server.wait(_CLOSING_SECONDS)
        self._server.kill()
        return self._server.wait()

    def close(self) -> None:
        with self._resources:
            self._end_server()


@contextmanager
def early_server() -> Iterator[Connection | None]:
    """Its imports go on beside the command's own. If it cannot start, the first rehearsal tries again and says why."""
    with ExitStack() as stack:
        connection = None
        with suppress(NoServer):
            connection = stack.enter_context(closing(Connection(SYSTEM.forks_after_imports)))
        yield connection


def killed_by(number: int) -> str:
    name = next((each.name for each in signal.Signals if each == number), f"signal {number}")
    cause = {"SIGSEGV": " (a segmentation fault)", "SIGKILL": " (often a lack of memory)"}.get(name, "")
    return f"killed by {name}{cause}"
