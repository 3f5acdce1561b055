"""The exceptions by which a rehearsal says that it, and not the job, is the reason for a stop."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from types import TracebackType

from diagnose.records.evidence import Phase
from diagnose.secrets import redact

RATE_LIMITED = "the Hub answers 429, too many requests"
_NETWORK_LIBRARIES = ("httpx", "requests", "huggingface_hub", "aiohttp")
_NO_ANSWER = re.compile(r"OfflineMode|Connect(ion)?Error|Timeout|ReadError|ProtocolError")


class Refused(PermissionError):
    """The guard would not let this happen."""


class Unavailable(Exception):
    """A rehearsal has nothing to put in the place of what the job needs here."""


class Lacking(Unavailable, AttributeError):
    """The real object may well have the attribute that its stand-in lacks."""

    def __init__(self, what: str) -> None:
        super().__init__(f"diagnose has no stand-in for {what}")


class WaitsForInput(BaseException):
    """Not an Exception, so that a retry loop in the job does not swallow it."""


@contextmanager
def needing(what: str, name: object) -> Iterator[None]:
    """Mark a failure to get a model or data set. The job still sees the original exception."""
    try:
        yield
    except Exception as error:
        network = any(type(cause).__module__.startswith(_NETWORK_LIBRARIES) for cause in chain_of(error))
        is_local_file = isinstance(error, FileNotFoundError) and str(error).startswith("Unable to find '/")
        if (
            (isinstance(error, OSError) and not is_local_file)
            or network
            or re.search("scripts are no longer|Unrecognized model|Can't find", str(error))
        ):
            cause = summary_of(error).split(". ")[0].rstrip(".")
            suspects = "its name and your Hub login"
            if any(_NO_ANSWER.search(type(each).__name__) for each in chain_of(error)):
                cause, suspects = "the Hub does not answer, and no copy is cached", "your network and HF_HUB_OFFLINE"
            if any(RATE_LIMITED in str(each) for each in chain_of(error)):
                cause, suspects = f"{RATE_LIMITED}, and no copy is cached", "again in a few minutes"
            vars(error)["diagnose_unavailable"] = (
                f"the {what} {name} cannot be loaded ({cause}). "
                f"Check {suspects}, or give a local stand-in with --substitute {name}=PATH"
            )
        raise


def summary_of(error: BaseException) -> str:
    """Only this process knows the secrets that the job has put into its environment."""
    return redact(" ".join(re.sub(r"[*=-]{20,}", "", str(error)).split())[:600])


def innermost(error: BaseException) -> TracebackType | None:
    last = error.__traceback__
    while last and last.tb_next:
        last = last.tb_next
    return last


def chain_of(error: BaseException) -> list[BaseException]:
    chain = [error]
    while (cause := chain[-1].__cause__ or chain[-1].__context__) and cause not in chain:
        chain.append(cause)
    return chain


@contextmanager
def phase(name: Phase) -> Iterator[None]:
    """Mark an exception with the innermost phase that it passed through."""
    try:
        yield
    except Exception as error:
        vars(error).setdefault("diagnose_phase", name)
        raise
