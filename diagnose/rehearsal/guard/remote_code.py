"""Keeps a config from running code from the Hub. Only the user's own option allows that."""

from typing import Any

from diagnose.rehearsal.core import Hooks, Unavailable


def _refusal(name: object) -> Unavailable:
    return Unavailable(f"{name} comes with code of its own, which a config cannot allow. Pass --trust-remote-code")


def install(hooks: Hooks, module: Any) -> None:
    @hooks.wrap(module, "resolve_trust_remote_code")
    def resolve(
        _: Any, trust: Any, name: Any, has_local_code: bool, has_remote_code: bool, *__: Any, **___: Any
    ) -> bool:
        if has_remote_code and not has_local_code:
            raise _refusal(name)
        return False

    @hooks.wrap(module, "get_class_in_module")
    def load(_: Any, class_name: str, *__: Any, **___: Any) -> None:
        """For loaders that do not ask first."""
        raise _refusal(f"the model's {class_name}")
