"""What an outline binds to the names of a statement that failed, so that the job can go on without it."""

from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

from diagnose.records.evidence import Stop

if TYPE_CHECKING:
    from typing import Self

T = TypeVar("T")


class Missing(Exception):
    """The job needs a value that it did not get."""

    def __init__(self, cause: Stop | None) -> None:
        self.cause = cause  # None for the result of a model, which an outline never runs.


class Absent:
    """Whatever is made from it is absent too. Anything that would decide on it fails."""

    def __init__(self, cause: Stop | None) -> None:
        self.__cause = cause

    def __getattr__(self, name: str) -> "Self":
        if name.startswith("_"):
            raise AttributeError(name)
        return self

    def _itself(self, *_: Any, **__: Any) -> "Self":
        return self

    def _fail(self, *_: Any) -> NoReturn:
        raise Missing(self.__cause)

    __call__ = __getitem__ = __setitem__ = _itself
    __bool__ = __len__ = __iter__ = __contains__ = __index__ = __float__ = __fspath__ = __mro_entries__ = _fail
    __format__ = __lt__ = __le__ = __gt__ = __ge__ = __enter__ = __exit__ = _fail
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = _fail
    __truediv__ = __rtruediv__ = __floordiv__ = __rfloordiv__ = _fail


def require(value: T) -> T:
    if isinstance(value, Absent):
        value._fail()
    return value
