"""Writes down a live Trainer without its weights, and a script that builds it again. It only reads the original."""

import copyreg
import dataclasses
import enum
import importlib
import inspect
import io
import marshal
import math
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import CellType, CodeType, FunctionType
from typing import Any

import cloudpickle
import torch
from transformers import Trainer

from diagnose.records.errors import UsageError
from diagnose.rehearsal.protocol import REVIVE, SNAPSHOT_FILE, saved_tensor
from diagnose.system.ownership import is_installed, is_library_file

_LARGEST_KEPT_PARAMETER = 2**16  # Elements. Norms, biases and small heads keep their values.
_MAX_BYTES = 2**31
_MAX_LITERAL = 80
_GIVEN = ("data_collator", "train_dataset", "eval_dataset", "processing_class", "compute_metrics")
# What a Trainer makes for itself from its arguments and its machine.
_REBUILT = {
    *("accelerator", "args", "callback_handler", "control", "deepspeed", "gather_function", "lr_scheduler"),
    *("model_init", "model_wrapped", "state", "_memory_tracker", "_trial", "neftune_hook_handle"),
}
_WRAPPED_BY_ACCELERATE = ("_original_forward", "_old_forward")
_LEFT_BY_ACCELERATE = (*_WRAPPED_BY_ACCELERATE, "forward", "_hf_hook", "hf_device_map")
_OWN_CALLBACKS = ("DefaultFlowCallback", "PrinterCallback", "ProgressCallback", "NotebookProgressCallback")


def _start_afresh(optimizer: Any, state: tuple[list[dict[str, Any]], dict[str, Any]]) -> None:
    groups, attributes = state
    vars(optimizer).update(attributes)
    torch.optim.Optimizer.__init__(optimizer, groups, attributes["defaults"])


def _empty_closure(module: str, code: Any) -> Any:
    cells = tuple(CellType() for _ in code.co_freevars)
    return FunctionType(code, vars(importlib.import_module(module)), closure=cells)


def _fill_closure(function: Any, state: tuple[Any, ...]) -> None:
    cells, function.__defaults__, function.__kwdefaults__, function.__dict__ = state
    for own, given in zip(function.__closure__ or (), cells or (), strict=True):
        with suppress(ValueError):  # It was never set.
            own.cell_contents = given.cell_contents


def _is_library_closure(value: Any) -> bool:
    """cloudpickle would copy the library's globals with it, and those may be locks or context variables."""
    is_nested = isinstance(value, FunctionType) and "<locals>" in value.__qualname__
    return is_nested and is_installed(value.__globals__.get("__file__", ""))


def _file_of(value: Any) -> str:
    code = getattr(value, "__code__", None)
    return code.co_filename if code else getattr(sys.modules.get(value.__module__), "__file__", None) or ""


def _is_the_users(file: str) -> bool:
    return bool(file) and not is_library_file(file)


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, stream: Any, trainer: Any) -> None:
        super().__init__(stream, protocol=5)
        self._trainer = trainer
        self.files: set[str] = set()  # Of the user's own functions and classes.

    def reducer_override(self, value: Any) -> Any:
        empty = copyreg.__newobj__, (type(value),)  # type: ignore[attr-defined]
        if isinstance(value, FunctionType | type) and _is_the_users(file := _file_of(value)):
            self.files.add(file)
        if value is self._trainer:
            return empty
        if isinstance(value, CodeType):  # cloudpickle drops the file's name, by which findings are placed.
            return marshal.loads, (marshal.dumps(value),)
        if isinstance(value, torch.Tensor):
            return _reduce_tensor(value)
        if isinstance(value, torch.optim.Optimizer):
            if type(value).__name__ == "AcceleratedOptimizer":
                return next, (iter([value.optimizer]),)
            kept = {name: each for name, each in vars(value).items() if name not in ("state", "step", "param_groups")}
            return *empty, ([dict(group) for group in value.param_groups], kept), None, None, _start_afresh
        if isinstance(value, torch.nn.Module) and (
            vars(value).keys() & {*_WRAPPED_BY_ACCELERATE, "_is_accelerate_prepared"}
        ):
            return *empty, _without_accelerate(value)
        if _is_library_closure(value):
            state = value.__closure__, value.__defaults__, value.__kwdefaults__, vars(value)
            return _empty_closure, (value.__globals__["__name__"], value.__code__), state, None, None, _fill_closure
        return super().reducer_override(value)


def _without_accelerate(module: Any) -> dict[str, Any]:
    state = {name: each for name, each in vars(module).items() if name != "_is_accelerate_prepared"}
    inner = next(filter(None, map(state.get, _WRAPPED_BY_ACCELERATE)), None)
    if inner is not None:
        state = {name: each for name, each in state.items() if name not in _LEFT_BY_ACCELERATE}
        if getattr(inner, "__func__", None) is not type(module).forward:
            state["forward"] = inner  # The user's or a library's own replacement.
    return state


def _reduce_tensor(value: Any) -> tuple[Any, ...]:
    if type(value) not in (torch.Tensor, torch.nn.Parameter) or value.layout != torch.strided or value.is_quantized:
        raise TypeError(f"it holds a quantized, sparse or sharded tensor ({type(value).__name__})")
    is_parameter = isinstance(value, torch.nn.Parameter)
    values = None
    if not (value.is_meta or (is_parameter and value.is_floating_point() and value.numel() > _LARGEST_KEPT_PARAMETER)):
        values = bytearray(value.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy())
    return saved_tensor, (tuple(value.shape), value.dtype, values, value.requires_grad and value.is_leaf, is_parameter)


class _Bounded(io.RawIOBase):
    def __init__(self, stream: Any) -> None:
        self._stream, self._size = stream, 0

    def write(self, data: Any) -> int:
        self._size += memoryview(data).nbytes
        if self._size > _MAX_BYTES:
            raise OverflowError(f"it holds over {_MAX_BYTES >> 30} GiB in memory, beside the weights")
        return int(self._stream.write(data))


@contextmanager
def _callers_by_value() -> Iterator[None]:
    """The user's modules that are running now would, if imported, run again or not be found."""
    names = {frame.frame.f_globals.get("__name__") for frame in inspect.stack(0)}
    names |= {name for name in sys.modules if name.rpartition(".")[2] == "conftest"}
    known = cloudpickle.list_registry_pickle_by_value()
    loaded = [sys.modules[name] for name in names - known if name in sys.modules]
    modules = [each for each in loaded if _is_the_users(getattr(each, "__file__", None) or "")]
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        yield
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)


def _plain(value: Any) -> Any:
    return value.value if isinstance(value, enum.Enum) else value


def _is_literal(value: Any) -> bool:
    if type(value) is list:
        return all(map(_is_literal, value))
    return type(value) in (bool, int, str, type(None)) or (type(value) is float and math.isfinite(value))


def _settings(arguments: Any) -> dict[str, Any]:
    """Those that differ from their defaults."""
    settings = {}
    for field in dataclasses.fields(arguments):
        default = field.default if field.default_factory is dataclasses.MISSING else field.default_factory()
        if field.init and not field.name.endswith("hub_token"):
            value = _plain(getattr(arguments, field.name, default))
            if value != _plain(default) and not (value in ([], {}) and default in (None, "", "none")):
                settings[field.name] = value
    return settings


def _script(trainer: Any, settings: dict[str, Any]) -> str:
    """The settings are spelt out, so that a fix can change them and be rehearsed."""

    def spelling(name: str, value: Any) -> str:
        return repr(value) if _is_literal(value) and len(repr(value)) < _MAX_LITERAL else f"live.settings[{name!r}]"

    names = [type(each).__name__ for each in (trainer, trainer.args)]
    trainer_class, arguments_class = (name if name.isidentifier() else "Built" for name in names)
    given = [name for name in _GIVEN if getattr(trainer, name, None) is not None]
    lines = [
        f"live = {REVIVE}()",
        f"{trainer_class} = live.trainer_class",
        f"{arguments_class} = live.arguments_class",
        *(["tokenizer = live.processing_class"] if "processing_class" in given else []),
        "",
        "model = live.model",
        *(f"{name} = live.{name}" for name in given if name != "processing_class"),
        "",
        f"args = {arguments_class}(",
        *(f"    {name}={spelling(name, value)}," for name, value in settings.items()),
        ")",
        f"trainer = {trainer_class}(",
        "    model=model,",
        "    args=args,",
        *(f"    {name}={'tokenizer' if name == 'processing_class' else name}," for name in given),
        ")",
    ]
    if "train_dataset" in given or "eval_dataset" not in given:
        lines.append("trainer.train()")
    if "eval_dataset" in given and ("eval_strategy" not in settings or "train_dataset" not in given):
        lines.append("trainer.evaluate()")  # Its owner still can, so an unused evaluation set is no fault.
    return "\n".join([*lines, ""])


def _is_users_callback(callback: Any) -> bool:
    kind = type(callback)
    is_library = kind.__module__.startswith("transformers.")
    return not (is_library and (kind.__name__ in _OWN_CALLBACKS or ".integrations" in kind.__module__))


def write(trainer: Trainer, folder: Path, leaves_cpu: bool) -> tuple[Path, set[str]]:
    """Gives the script's path, and the user's files whose code the Trainer holds."""
    settings = _settings(trainer.args)
    if leaves_cpu:
        settings.pop("use_cpu", None)
    parts = {name: value for name, value in vars(trainer).items() if name not in _REBUILT} | {
        "callbacks": list(filter(_is_users_callback, trainer.callback_handler.callbacks)),
        "arguments": (type(trainer.args), settings),
    }
    header = [str(Path(each).resolve()) for each in sys.path], sum(map(torch.numel, trainer.model.parameters()))
    with open(folder / SNAPSHOT_FILE, "wb") as stream, _callers_by_value():
        pickler = _Pickler(_Bounded(stream), trainer)
        pickler.dump((*header, len(parts) + 1))
        for name, part in {"self": trainer, **parts}.items():
            try:
                pickler.dump((name, part))
            except Exception as error:
                raise UsageError(
                    f"The Trainer's {'class' if name == 'self' else name} cannot be copied to another process: "
                    f"{error}. Check the script or notebook instead: diagnose.check(PATH)"
                ) from error
    script = folder / "live_trainer.py"
    script.write_text(_script(trainer, settings), encoding="utf-8")
    return script, pickler.files
