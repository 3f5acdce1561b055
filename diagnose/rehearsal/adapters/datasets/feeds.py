"""Watches `to_tf_dataset`."""

import inspect
import re
from typing import Any

import datasets

from diagnose.records.evidence import Evidence, Feed
from diagnose.rehearsal.core import Hooks, JobCode, Mode, phase

_ABSENT = re.compile(r"(Label c|C)olumn (.*) not found in dataset")


def _listed(names: Any) -> list[str]:
    return [names] if isinstance(names, str) else list(names or ())


def install(hooks: Hooks, mode: Mode, evidence: Evidence, code: JobCode) -> None:
    @hooks.wrap(datasets.Dataset, "to_tf_dataset")
    def to_tf_dataset(original: Any, *args: Any, **kwargs: Any) -> Any:
        """An absent input is noted and left out, so that the faults behind it show in the same rehearsal."""
        options = inspect.signature(original).bind(*args, **kwargs).arguments
        options["num_workers"] = 0
        feed = Feed(code.site(), list(options["self"].column_names))
        evidence.feeds.append(feed)
        while True:
            try:
                with phase("data"):
                    return original(**options)
            except ValueError as error:
                if (found := _ABSENT.match(str(error))) is None:
                    raise
                others = [name for name in _listed(options.get("columns")) if name != found[2]]
                if found[1] != "C" or found[2] in ("label", "labels"):
                    feed.absent_label = found[2]
                    raise
                feed.absent.append(found[2])
                if not others or mode.data == "whole":
                    raise
                options["columns"] = others
