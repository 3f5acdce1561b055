"""A package, or anything inside one, of which only some names have a stand-in."""

from typing import Any, NoReturn

from diagnose.records.gpu_packages import needs_a_gpu
from diagnose.rehearsal.core import Unavailable

_RECENT = "99.0.0"  # Jobs compare it with the oldest version that they accept.


class Part:
    """Any name can be imported from it, and named in an annotation. Only the use of an unknown one ends the job."""

    def __init__(self, name: str, /, **known: Any) -> None:
        self.__name__, self.__version__, self.__all__ = name, _RECENT, list(known)
        vars(self).update(known)

    def __getattr__(self, name: str) -> "Part":
        if name.startswith("__"):
            raise AttributeError(name)
        return Part(f"{self.__name__}.{name}")

    def __call__(self, *_: Any, **__: Any) -> NoReturn:
        raise Unavailable(needs_a_gpu(self.__name__))

    __getitem__ = __setitem__ = __iter__ = __contains__ = __call__

    def __mro_entries__(self, _: Any) -> tuple[type]:
        """The job may define a subclass that it never uses."""
        return (type(self.__name__, (), {"__new__": self}),)

    def __instancecheck__(self, _: Any) -> bool:
        return False

    def __or__(self, _: Any) -> "Part":
        return self

    __ror__ = __or__


def does_nothing(*_: Any, **__: Any) -> None:
    """For what only makes the real package faster."""
