"""Works out what each tensor of a twin stands for, from the same model at its real shape on the meta device."""

import copy
import math
import re
import weakref
from collections import defaultdict
from dataclasses import replace
from typing import Any

import torch
from transformers import PreTrainedModel

from diagnose.rehearsal.adapters.transformers import twin
from diagnose.rehearsal.adapters.transformers.comparison import ShapesOnly
from diagnose.rehearsal.core import Events
from diagnose.rehearsal.events import ModelLoaded, RealSize, Sizing

Shape = tuple[int, ...]

_WRAPPING = re.compile(r"\b(base_layer|original_module|token_adapter|_orig_mod|modules_to_save\.\w+)\.")
_LAYER = re.compile(r"(?<=\.)\d+(?=\.)")
_ON_INPUT = re.compile(r"lora_(embedding_)?A\b")


def _library_models(module: Any) -> list[Any]:
    """The outermost ones. A class of the job's own may need arguments that only the job knows."""
    if isinstance(module, PreTrainedModel) and type(module).__module__.startswith("transformers"):
        return [module]
    return [model for child in module.children() for model in _library_models(child)]


def _in_any_layer(name: str) -> str:
    return _LAYER.sub("#", name, count=1)


def _width(config: Any) -> int | None:
    return getattr(config.get_text_config(), "hidden_size", None)


def _by_width(tensor: Any, narrow: int | None, wide: int | None) -> RealSize:
    """For a layer that the job built to fit the model."""
    shape = [wide if wide and each == narrow else each for each in tensor.shape]
    return RealSize(math.prod(shape), tensor.element_size())


def _adapter_size(name: str, tensor: Any, base: Any, shapes: list[Shape]) -> RealSize:
    """An adapter's tensor follows either the input or the output of its layer."""
    inputs, outputs = (1, 0) if isinstance(base, torch.nn.Linear) else (0, 1)
    narrow = base.weight.shape
    axis = inputs if _ON_INPUT.search(name) or narrow[outputs] not in tensor.shape else outputs
    scales = [shape[axis] / narrow[axis] if narrow[axis] in tensor.shape else 1 for shape in shapes]
    return RealSize(round(tensor.numel() * sum(scales)), tensor.element_size(), len(shapes))


class RealSizes:
    def __init__(self, events: Events, is_live: bool) -> None:
        self._events, self._is_live = events, is_live
        self._dtypes: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()
        self._shapes: dict[tuple[type, str], dict[str, Shape]] = {}
        events.on(ModelLoaded, self._note_dtype)

    def _note_dtype(self, loaded: ModelLoaded) -> None:
        self._dtypes.update(
            {each: loaded.dtype for each in loaded.model.modules() if isinstance(each, PreTrainedModel)}
        )

    def answer(self, question: Sizing) -> None:
        widths = None
        for model in _library_models(question.module):
            twin.restore(config := copy.deepcopy(model.config))
            try:
                real = self._real_shapes(model, config)
            except Exception:  # The job gave it arguments besides the config.
                question.is_known = False
                return
            widths = _width(model.config), _width(config)
            question.sizes |= self._sizes(model, real, *widths)
        for tensor in question.module.parameters() if widths else ():
            question.sizes.setdefault(id(tensor), _by_width(tensor, *widths or (None, None)))

    def _real_shapes(self, model: Any, config: Any) -> dict[str, Shape]:
        if not twin.is_shrunk(model.config):
            named = {_WRAPPING.sub("", name): each for name, each in model.named_parameters()}
            return {name: tuple(each.shape) for name, each in named.items() if ".lora_" not in name}
        key = type(model), repr(config.to_dict() | {"architectures": None, "dtype": None})
        if key not in self._shapes:
            config._attn_implementation = "eager"
            with self._events.during(ShapesOnly()), torch.device("meta"):
                built = type(model)(config)
            self._shapes[key] = {n: tuple(each.shape) for n, each in built.named_parameters(remove_duplicate=False)}
        return self._shapes[key]

    def _element_bytes(self, model: Any, name: str, tensor: Any) -> float:
        """Half precision is rehearsed in float32, and quantized weights are whole."""
        bits = next((bits for bits in (4, 8) if getattr(model, f"is_loaded_in_{bits}bit", False)), None)
        if bits and tensor.dim() > 1 and _LAYER.search(name):
            return bits / 8
        dtype = getattr(model.config, "dtype", None) if self._is_live else self._dtypes.get(model)
        is_widened = isinstance(dtype, torch.dtype) and tensor.dtype == torch.float32
        return float(dtype.itemsize if dtype and is_widened else tensor.element_size())

    def _sizes(self, model: Any, real: dict[str, Shape], narrow: int | None, wide: int | None) -> dict[int, RealSize]:
        own = {_WRAPPING.sub("", name): each for name, each in model.named_parameters(remove_duplicate=False)}
        last = {_in_any_layer(name): name for name in own if name in real}
        stands_for: dict[str | None, list[Shape]] = defaultdict(list)
        for name, shape in real.items():
            stands_for[name if name in own else last.get(_in_any_layer(name))].append(shape)
        layers = {_WRAPPING.sub("", f"{name}."): each for name, each in model.named_modules()}
        sizes: dict[int, RealSize] = {}
        for given, tensor in model.named_parameters():
            name = _WRAPPING.sub("", given)
            ancestors = (name[: dot.end()] for dot in reversed(list(re.finditer(r"\.", name))))
            adapted = next((each for each in ancestors if len(real.get(f"{each}weight", ())) == 2), None)
            if shapes := stands_for.get(name):
                elements = sum(map(math.prod, shapes))
                sizes[id(tensor)] = RealSize(elements, self._element_bytes(model, name, tensor), len(shapes))
            elif adapted and (shapes := stands_for.get(f"{adapted}weight")):
                base = getattr(layers[adapted], "get_base_layer", lambda: layers[adapted])()  # noqa: B023
                sizes[id(tensor)] = _adapter_size(name, tensor, base, shapes)
            else:
                sizes[id(tensor)] = _by_width(tensor, narrow, wide)
        # A twin may lack a kind of layer, such as the experts that follow some dense layers.
        in_layers = [id(own[name]) for pattern, name in last.items() if "#" in pattern]
        if in_layers and (unmatched := stands_for.get(None)):
            size = sizes[in_layers[-1]]
            sizes[in_layers[-1]] = replace(size, elements=size.elements + sum(map(math.prod, unmatched)))
        return sizes
