"""The tree of the modules that hold a device's peak."""

from collections import Counter
from collections.abc import Iterator, Sequence

from diagnose.records.pictures import ModuleShare
from diagnose.records.result import Result
from diagnose.records.sizes import format_size

from ..versions import DEVICE_PROBES, once_applied, versions
from .shapes import Bar, Figure, Panel, Tree, category_blocks, category_key, share_of, stacked

_DEEPEST = 10
_NAMED = 4
_OUTSIDE = "the loss, and other code"

# Each share comes with the part of its module's name that is left.
Shares = Sequence[tuple[list[str], ModuleShare]]


def _own_row(sizes: Counter[str], module: str) -> str:
    """What a module holds beside its children, such as attention's scores."""
    owner = module.removesuffix(".*").rpartition(".")[2]
    return f"{' and '.join(category_key(name).name for name, _ in sizes.most_common(2))} of {owner}"


def _branches(shares: Shares, above: str, whole: int, widest: int = 0) -> list[Bar]:
    groups: dict[str, list[tuple[list[str], ModuleShare]]] = {}
    for path, share in shares:
        groups.setdefault(path[0] if path else "", []).append((path[1:], share))
    bars = []
    for name, group in sorted(groups.items(), key=lambda each: -sum(share.bytes for _, share in each[1])):
        while len({tuple(path[:1]) for path, _ in group}) == 1 and group[0][0]:  # A module with a single child.
            name, group = f"{name}.{group[0][0][0]}", [(path[1:], share) for path, share in group]
        sizes: Counter[str] = Counter()
        for _, share in group:
            sizes[share.category] += share.bytes
        full = f"{above}.{name}".strip(".") or _OUTSIDE
        widest = widest or sizes.total()
        label = name or (_own_row(sizes, above) if above else full)
        bar = Bar(
            label, format_size(sizes.total()), category_blocks(full, sizes, widest), share_of(sizes.total(), whole)
        )
        bar.children = _branches(group, full, whole, widest) if any(path for path, _ in group) else []
        bars.append(bar)
    return bars


def _largest(shares: Sequence[ModuleShare]) -> Iterator[tuple[str, str]]:
    """They may lie deep in the closed tree."""
    whole = sum(share.bytes for share in shares)
    for share in sorted(shares, key=lambda each: -each.bytes)[:_NAMED]:
        place = f"`{share.module}`" if share.module and " " not in share.module else share.module or _OUTSIDE
        size = f"{format_size(share.bytes)}, {share_of(share.bytes, whole)}"
        yield size, f"{category_key(share.category).name}, in {place}"


def _tree(shares: Sequence[ModuleShare]) -> Tree:
    paths = [(share.module.split(".", _DEEPEST) if share.module else [], share) for share in shares]
    return Tree(_branches(paths, "", sum(share.bytes for share in shares)))


def figures(result: Result) -> Iterator[Figure]:
    if shown := versions(result, "modules", once_applied(result, DEVICE_PROBES), lambda _, drawn: drawn.modules):
        when, first = shown[0]
        yield Figure(
            "modules",
            "device_memory",
            "The peak by module",
            "Open a module to see its parts. `*` joins repeated layers.",
            [Panel(heading, _tree(shares)) for heading, shares in shown],
            list(map(category_key, stacked(share.category for _, shares in shown for share in shares))),
            list(_largest(first)),
            side_by_side=False,
            notes_heading=when.titled("the largest") if len(shown) > 1 else "The largest",
        )
