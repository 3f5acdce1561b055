"""datasets: big data is sampled while the job sees its true length, or cut to a share where RAM is measured."""

import sys
from functools import partial
from typing import Any

from diagnose.rehearsal.adapters.datasets import feeds, loading, sampling, whole_reads
from diagnose.rehearsal.adapters.datasets.shares import Shares
from diagnose.rehearsal.core import Hooks
from diagnose.rehearsal.extension import Rehearsal


def install(hooks: Hooks, rehearsal: Rehearsal) -> None:
    request, mode, evidence, code = rehearsal.request, rehearsal.mode, rehearsal.evidence, rehearsal.code
    with hooks.giving("data"):
        if request.sampling:
            shares = Shares(mode, request.sampling, evidence, rehearsal.events, code.files.shadow.scratch)
            loading.install(hooks, code.files, shares.load, shares.cut_saved)
            shares.install(hooks)
        else:
            loading.install(hooks, code.files, loading.Samples(mode, evidence, request.timeout).load)
            sampling.install(hooks, mode, evidence, rehearsal.events)
            whole_reads.install(hooks, mode, evidence, code)
        if request.is_for_keras:
            feeds.install(hooks, mode, evidence, code)
        hooks.when_imported("datasets.utils.patching", partial(_spare_scipy, hooks))


def _spare_scipy(hooks: Hooks, patching: Any) -> None:
    """Each loader imports SciPy, only to look for its own uses of `loadmat`. One that has any has imported it."""

    @hooks.wrap(patching.patch_submodule, "start", optional=True)
    def start(original: Any, patch: Any) -> None:
        if not patch.target.startswith("scipy.io.") or "scipy.io" in sys.modules:
            original(patch)
