"""Finds `labels-missing` in a Keras job, from its rehearsal or else from its source."""

import ast
from collections.abc import Iterator

from diagnose.fixes.editor import Editor
from diagnose.fixes.trainer_code import tokenizer_name
from diagnose.jobs.program import Program, last_name
from diagnose.jobs.source import Edit
from diagnose.probe import Candidate, Case, Problem

from ..shared import predicts_own_input
from .keras_code import FeedCode, fed_by, feeds, fits, for_all, language_model, mentions
from .label_code import TARGET_WORDS

_MAKE_NO_LABELS = ("DataCollatorWithPadding", "DefaultDataCollator", "default_data_collator")


def _lacks_labels_by_source(program: Program, feed: FeedCode) -> bool:
    """A language model's labels come from the job's own code or its collator, since it tokenizes raw text."""
    collator = feed.given("collate_fn")
    trains_on_it = any(fed_by(program, fit) is feed.call and language_model(program, fit) for fit in fits(program))
    tokenizer = tokenizer_name(program, feed.call)
    return (
        trains_on_it
        and bool(tokenizer and program.calls(tokenizer))
        and (collator is None or last_name(collator) in _MAKE_NO_LABELS)
        and (feed.given("label_cols") is None or list(feed.names("label_cols")) == ["labels"])
        and not mentions(program, "labels", "label", "label_ids", "text_target", "train_step")
    )


def _collating(program: Program, feed: FeedCode, is_masked: bool) -> list[Edit]:
    editor, collator = Editor(program), feed.given("collate_fn")
    tokenizer = tokenizer_name(program, collator or feed.call)
    name, edits = editor.imported("transformers", "DataCollatorForLanguageModeling", collator or feed.call)
    made = f"{name}({tokenizer}, mlm={is_masked}, return_tensors={editor.quote('np', feed.call)})"
    edits += editor.replace(collator, made) if collator else editor.add_keyword(feed.call, "collate_fn", made)
    if feed.given("columns") and "labels" not in (*feed.names("columns"), *feed.names("label_cols")):
        edits += feed.with_columns(plus="labels")
    return edits if tokenizer else []


def _naming(program: Program, feed: FeedCode, column: str) -> list[Edit]:
    editor, given = Editor(program), feed.given("label_cols")
    if feed.seen and feed.seen.absent_label in feed.names("columns"):
        return feed.with_columns(without=feed.seen.absent_label) + editor.set_keyword(feed.call, "label_cols", column)
    return (
        editor.replace(given, editor.quote(column, given))
        if given
        else editor.set_keyword(feed.call, "label_cols", column)
    )


def _candidates(case: Case, all_feeds: list[FeedCode], columns: list[str]) -> Iterator[Candidate]:
    program = case.program
    models = [run.model.built.class_name for run in case.evidence.runs if run.model and predicts_own_input(run)]
    models += filter(None, (language_model(program, fit) for fit in fits(program)))
    for column in [name for name in columns if TARGET_WORDS.search(name)][:2]:
        yield Candidate(f"Train on `{column}`.", for_all([_naming(program, each, column) for each in all_feeds]))
    if models:
        edits = for_all([_collating(program, each, "MaskedLM" in models[0]) for each in all_feeds])
        yield Candidate("Use the collator that makes labels from the inputs.", edits)


def check(case: Case) -> Iterator[Problem]:
    program, evidence, all_feeds = case.program, case.evidence, feeds(case)
    runs = [run for run in evidence.runs if run.fitting]
    absent = [each for each in all_feeds if each.seen and each.seen.absent_label]
    failed = [run for run in runs[-1:] if evidence.crash and run.batch_keys and not (run.labels_passed or run.weights)]
    unseen = [] if runs else [each for each in all_feeds if _lacks_labels_by_source(program, each)]
    if not (absent or failed or unseen):
        return
    feed = next(iter(absent or unseen or all_feeds), None)
    asked = feed and ((feed.seen and feed.seen.absent_label) or next(iter(feed.names("label_cols")), None))
    node: ast.expr | None = None
    if feed:
        named = feed.names("columns") | feed.names("label_cols")
        node = named.get(asked or "") or program.argument(feed.call, "columns", 1) or feed.call
    columns = feed.seen.columns if feed and feed.seen else []
    lacking = f"There is no `{asked}` column" if asked and not failed else "The batches carry no labels"
    yield Problem(
        f"{lacking}, so the model has no loss to learn from.",
        program.site(node) if node else failed[0].site,
        advice="Name the targets in `label_cols`. A language model gets them from DataCollatorForLanguageModeling.",
        subject="keras",
        evidence={"columns": columns} if columns else {},
        candidates=list(_candidates(case, all_feeds, columns)),
        explains_crash=bool(evidence.crash and (absent or failed)),
    )
