"""datasets: big data is sampled while the job sees its true length, or cut to a share where RAM is measured."""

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
