"""Follows each tensor of a run: whether it ran, whether the loss reached it, and what cut it off."""

from typing import Any

from diagnose.records.evidence import Site, Weight
from diagnose.rehearsal.core import origins
from diagnose.rehearsal.recorders.training.passes import Pass


def upstream_parameters(tensor: Any) -> set[int]:
    """The identities of the leaves in a tensor's autograd graph."""
    found, seen, pending = set(), set(), [tensor.grad_fn]
    while pending:
        node = pending.pop()
        if node is not None and node not in seen:
            seen.add(node)
            if hasattr(node, "variable"):
                found.add(id(node.variable))
            pending += (following for following, _ in node.next_functions)
    return found


class Gradients:
    def __init__(self) -> None:
        self._roots: list[Any] = []
        self._ran: set[Any] = set()
        self._without_gradients: dict[Any, tuple[bool, Site | None]] = {}
        self._reached: set[int] = set()
        self.detached: dict[Site, set[int]] = {}

    def add_pass(self, source: Pass) -> None:
        if not any(source.module in set(root.modules()) for root in self._roots):
            self._roots.append(source.module)
        self._ran |= source.ran
        self._without_gradients |= source.ran_without_gradients
        for attention in (each for each in source.ran if type(each).__name__ == "MultiheadAttention"):
            self._ran.add(attention.out_proj)  # It uses this layer's tensors without calling it.
            if attention in self._without_gradients:
                self._without_gradients[attention.out_proj] = self._without_gradients[attention]

    def after_backward(self) -> list[Any]:
        """Returns the gradients that exist now."""
        reached = [each for root in self._roots for each in root.parameters() if each.grad is not None]
        self._reached.update(map(id, reached))
        return [parameter.grad for parameter in reached]

    def trains(self, module: Any) -> bool:
        return any(id(parameter) in self._reached for parameter in module.parameters())

    def weights(self, optimized: set[int]) -> list[Weight]:
        modules = [item for root in self._roots for item in root.named_modules()]
        pretrained = any(origins.origin_of(module) == "pretrained" for _, module in modules)
        weights: dict[int, Weight] = {}
        for prefix, module in modules:
            for name, parameter in module.named_parameters(prefix or type(module).__name__, recurse=False):
                if id(parameter) in weights:  # Tied.
                    weights[id(parameter)].used |= module in self._ran
                    continue
                weights[id(parameter)] = weight = Weight(
                    name=name,
                    origin=origins.origin_of(module) or ("new" if pretrained else "scratch"),
                    trainable=parameter.requires_grad,
                    used=module in self._ran,
                    in_optimizer=id(parameter) in optimized,
                    has_gradient=id(parameter) in self._reached,
                    linear=type(module).__name__ == "Linear",
                )
                if weight.trainable and not weight.has_gradient:
                    self._explain(weight, module, parameter)
        return list(weights.values())

    def _explain(self, weight: Weight, module: Any, parameter: Any) -> None:
        if module in self._without_gradients:
            in_checkpoint, weight.cut_site = self._without_gradients[module]
            weight.cut = "checkpoint" if in_checkpoint else "no_grad"
        elif site := next((site for site, cut in self.detached.items() if id(parameter) in cut), None):
            weight.cut, weight.cut_site = "detach", site

    def mark_trained(self) -> None:
        """A head that this run trained may rightly be frozen in the next."""
        for root in self._roots:
            for module in root.modules():
                reached = any(id(each) in self._reached for each in module.parameters(recurse=False))
                if reached and origins.origin_of(module) != "pretrained":
                    origins.mark(module, "trained")
