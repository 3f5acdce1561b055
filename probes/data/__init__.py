"""Data that is not what was meant: leaks, class numbers, order, tokens, and text that is lost on the way."""

from collections.abc import Iterator

from diagnose.probe import Case, Coverage, Probe
from diagnose.records.data import Comparison

from ..shared import example_of, trains, why_unfinished
from . import (
    chat_roles,
    class_ids_differ,
    double_bos,
    eval_in_training,
    padding_unmasked,
    rows_dropped,
    sorted_by_class,
    starves_gpu,
    text_cut,
    token_out_of_range,
    wrong_tokenizer,
)
from .sets import data_of, why_data_is_made_up

_RULES = (
    *(eval_in_training, class_ids_differ, sorted_by_class, token_out_of_range, wrong_tokenizer, double_bos),
    *(padding_unmasked, text_cut, rows_dropped, chat_roles, starves_gpu),
)


def _compared(found: Comparison) -> str:
    if found.is_same_set:
        return "it evaluates on its training rows, so the scores say nothing of new data"
    if found.not_compared:
        return f"the evaluation rows were not compared with the training rows, since {found.not_compared}"
    return f"{found.shared_rows:,} of {found.rows:,} evaluation rows are among {found.training_rows:,} training rows"


def _what_was_seen(case: Case) -> Iterator[str]:
    for each in data_of(case).training:
        if not each.rows_read:
            yield "only the rehearsed batches were seen"
        else:
            whole = "the stream's" if each.rows is None else f"{each.rows:,}"
            yield f"{each.rows_read:,} of {whole} training rows read{', from a sample' * case.evidence.sampled}"
        yield from map(_compared, each.comparisons)


def _coverage(case: Case) -> Coverage:
    if reason := why_data_is_made_up(case):
        return Coverage("not_applicable", reason)
    details = list(dict.fromkeys(_what_was_seen(case)))
    if reason := why_unfinished(case):
        return Coverage("inconclusive", reason, details)
    if not trains(case):
        return Coverage("not_applicable", "nothing was trained")
    if not details:
        return Coverage("inconclusive", "the training data could not be read. Check that NumPy is installed")
    return Coverage("passed", details=details)


PROBE = Probe(
    "data", [m.RULE for m in _RULES], _coverage, example_of(__name__), needs=("models", "data", "steps", "evaluations")
)
