"""Turns records into JSON and back with the standard library alone, which is all that a job's interpreter may have."""

import dataclasses
import json
import math
import os
from collections import abc
from collections.abc import Callable
from enum import Enum
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

T = TypeVar("T")
Reader = Callable[[Any], Any]


def _plain(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        return {each.name: getattr(value, each.name) for each in dataclasses.fields(value)}
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, os.PathLike | bytes):
        return os.fsdecode(value)
    if isinstance(value, abc.Mapping):
        return dict(value)
    if hasattr(value, "tolist"):  # A number or an array of NumPy's.
        return value.tolist()
    if isinstance(value, abc.Collection):
        return list(value)
    raise TypeError(f"A {type(value).__name__} is no plain data.")


def dumps(record: object) -> bytes:
    """On one line, with no tab."""
    return json.dumps(record, default=_plain, separators=(",", ":")).encode()


def loads(kind: type[T], data: bytes) -> T:
    """Raises ValueError if the data is no such record."""
    try:
        record: T = _reader(kind)(json.loads(data))  # type: ignore[arg-type]
    except (TypeError, AttributeError, LookupError) as error:
        raise ValueError(f"The data is no {kind.__name__}: {error}") from error
    return record


def _finite(value: Any) -> Any:
    """Where None is allowed, it stands for a number that JSON has no way to write."""
    if isinstance(value, list):
        return list(map(_finite, value))
    if isinstance(value, dict):
        return {key: _finite(each) for key, each in value.items()}
    return None if isinstance(value, float) and not math.isfinite(value) else value


@cache
def _fields(kind: Any) -> dict[str, Reader]:
    """Worked out at the first use, since a record may hold others of its kind."""
    return {name: _reader(hint) for name, hint in get_type_hints(kind, include_extras=True).items()}


def _either(kinds: tuple[Any, ...]) -> Reader:
    others = [each for each in kinds if each is not NoneType]

    def read(value: Any) -> Any:
        if value is None or (isinstance(value, float) and NoneType in kinds and _finite(value) is None):
            return None
        for kind in [] if type(value) in others else others[:-1]:
            if kind not in (str, int, float, bool):
                try:
                    return _reader(kind)(value)
                except (TypeError, ValueError, AttributeError, LookupError):
                    continue
        return value if type(value) in others else _reader(others[-1])(value)

    return read


@cache
def _reader(kind: Any) -> Reader:
    origin, inner = get_origin(kind) or kind, get_args(kind)
    if origin is Annotated:  # With a class that marks the value.
        plain = _reader(inner[0])
        return lambda value: inner[1](plain(value))
    if origin in (Union, UnionType):
        return _either(inner)
    if origin in (Literal, str):
        return lambda value: value
    if origin is Any:
        return _finite
    if dataclasses.is_dataclass(origin):
        return lambda value: kind(**{name: _fields(kind)[name](each) for name, each in value.items()})
    if hasattr(origin, "_fields"):
        return lambda value: kind(*(read(each) for read, each in zip(_fields(kind).values(), value, strict=True)))
    if origin is tuple and inner and inner[-1] is not ...:
        return lambda value: tuple(_reader(part)(each) for part, each in zip(inner, value, strict=True))
    if issubclass(origin, abc.Mapping):
        key, item = (_reader(each) for each in (*inner, Any, Any)[:2])
        return lambda value: {key(name): item(each) for name, each in value.items()}
    if issubclass(origin, abc.Collection):
        item, make = _reader(inner[0] if inner else Any), origin if origin in (tuple, set, frozenset) else list
        return lambda value: make(map(item, value))
    return origin  # type: ignore[no-any-return]
