"""One row as the loss sees it, with the tokens that show a finding marked."""

from collections.abc import Callable, Iterator

from diagnose.records.pictures import Token, TokenRow
from diagnose.records.result import Finding, Result

from ..versions import When, on_disk, versions
from ..words import count, sentence, visible
from .shapes import Chip, Figure, Key, Panel, Tokens, tip

Sign = Callable[[Token], bool]

# How a finding shows in a row.
_SIGNS: dict[str, tuple[Sign, str]] = {
    "labels-padding-supervised": (lambda each: each.padding and each.supervised, "the marked padding is supervised"),
    "labels-eos-not-learnt": (
        lambda each: each.kind == "end" and not (each.supervised or each.padding),
        "the marked end token is ignored",
    ),
    "labels-shift": (lambda each: bool(each.target or each.target_kind), "the marked positions have the wrong target"),
    "labels-out-of-range": (lambda each: each.target_kind == "no such class", "the marked label is no class"),
}


def _shown(text: str) -> str:
    return visible(text).replace("\\n", "↵").replace("\t", "⇥")


def _chip(token: Token, start: int, is_wrong: bool) -> Chip:
    text = _shown(token.text) or ("label" if token.kind == "label" else "text")
    target = _shown(token.target) if token.target else token.target_kind or ""
    state = "supervised" if token.supervised else "ignored"
    position = f"{start:,}" if token.repeats == 1 else f"{start:,} to {start + token.repeats - 1:,}"
    rows = [("loss", state), *[("target", target)] * bool(target), *[("kind", "padding")] * token.padding]
    styles = ["other" if target else state, "padding" * token.padding, "wrong" * is_wrong, "blank" * (not token.text)]
    return Chip(
        " ".join(filter(None, styles)),
        text.strip() or "␣",
        tip(text, [*rows, ("position", position)]),
        token.repeats,
        target and (target.strip() or "␣"),
        "" if token.kind == "label" else position,  # There it would read as the class.
    )


def _chips(row: TokenRow, signs: list[Sign]) -> Iterator[Chip]:
    start = 0
    for number, token in enumerate(row.tokens):
        if row.left_out and number == row.gap:
            yield Chip("gap", f"⋯ {count(row.left_out, 'token')} ⋯")
            start += row.left_out
        yield _chip(token, start, any(sign(token) for sign in signs))
        start += token.repeats


def _heading(row: TokenRow) -> str:
    supervised, total = sum(each.repeats for each in row.tokens if each.supervised), sum(e.repeats for e in row.tokens)
    return f"{sentence(row.name)}: {supervised:,} of {total:,} {'shown are ' * bool(row.left_out)}supervised"


def _is_there(finding: Finding, when: When) -> bool:
    if when is When.SOME_APPLIED:
        return finding.remains
    return when.is_as_given or not (finding.fix and finding.fix.status == "verified")


def _remark(code: str, tokens: list[Token]) -> tuple[str, str]:
    if code in _SIGNS and any(map(_SIGNS[code][0], tokens)):
        return "bad", f"`{code}`: {_SIGNS[code][1]}."
    if code == "labels-all-ignored" and not any(each.supervised for each in tokens):
        return "bad", f"`{code}`: nothing in this row is supervised."
    return "warn", f"The job has `{code}`, though no token of this row is marked for it."


def _panel(result: Result, when: When, rows: list[TokenRow]) -> Panel:
    faults = (each for each in result.findings if each.probe == "labels" and each.severity != "note")
    codes = list(dict.fromkeys(each.code for each in faults if _is_there(each, when)))
    signs = [_SIGNS[code][0] for code in codes if code in _SIGNS]
    has_targets = len(rows) > 1  # Then the inputs are never supervised.
    drawn = [(_heading(row), list(_chips(row, [] if has_targets and row is rows[0] else signs))) for row in rows]
    return Panel(when, Tokens(drawn, [_remark(code, rows[-1].tokens) for code in codes]))


def figures(result: Result) -> Iterator[Figure]:
    shown = versions(result, "example", ("labels",), lambda _, drawn: drawn.example)
    tokens = [token for _, rows in shown for row in rows for token in row.tokens]
    if not tokens:
        return
    panels = [_panel(result, when, rows) for when, rows in shown]
    if on_disk(result) is When.BEFORE and shown[0][0] is not When.BEFORE:
        panels.insert(0, Panel(When.BEFORE, Tokens([], [("bad", "No row reaches a loss, so there is none to draw.")])))
    yield Figure(
        "tokens",
        "labels",
        "One example, as the loss sees it",
        "A row of the first batch, recorded in the rehearsal. "
        + (
            "Without a tokenizer, tokens show as numbers."
            if result.data == "included"
            else "It shows positions, kinds and special tokens, and none of your text."
        ),
        panels,
        [
            Key("supervised", "supervised"),
            *[Key("supervised, with the target shown below it", "other")]
            * any(e.target or e.target_kind for e in tokens),
            Key("ignored", "ignored"),
            *[Key("padding", "padding")] * any(each.padding for each in tokens),
        ],
        side_by_side=False,
    )
