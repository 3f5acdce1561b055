"""Adds up the activations of a model's many modules by the parts of its layers."""

import re
from collections import Counter
from collections.abc import Mapping

_PART = re.compile(r".*?\.\*(?:\.layer\.\d+|\.[^.]+)?|[^.]*(?:\.[^.]+)?")


def by_part(modules: Mapping[str, int]) -> dict[str, int]:
    """`layers.*.mlp.up_proj` counts towards `layers.*.mlp`. The largest comes first."""
    parts: Counter[str] = Counter()
    for name, size in modules.items():
        found = _PART.match(name)
        parts[(found and found[0]) or "outside modules"] += size
    return {name: size for name, size in parts.most_common() if size}
