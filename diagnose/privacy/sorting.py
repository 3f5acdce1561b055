"""Works out how each text of a fresh Result reads without the user's data.

Data reaches a Result only through a rehearsal's evidence or the job's source. So it is traced from there, and no rule
has to know of it.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby

from diagnose.jobs.job import Job
from diagnose.privacy.diffs import changed_in_place, is_diff
from diagnose.privacy.literals import data_as_written
from diagnose.privacy.quotations import evidence_of, forms_of, places_of, quotations_of
from diagnose.privacy.texts import HIDDEN, all_pictures, with_texts
from diagnose.privacy.wording import Span, Wording
from diagnose.probe import Case
from diagnose.records.data_values import CLOSING, OPENING
from diagnose.records.evidence import Quotation
from diagnose.records.result import Result
from diagnose.secrets import redact
from diagnose.secrets.forms import MASK

_MARKED = re.compile(rf"{OPENING}([-+ \w.,%]*){CLOSING}")
_OF_A_METRIC = re.compile(
    r"(?i)eval|test|train|predict|loss|runtime|samples|steps|per|second|epoch|model|preparation|time|num|tokens?|mean"
    r"|acc|accuracy|f|precision|recall|support|macro|micro|weighted|avg|overall|score|rouge\w*|(sacre)?bleu|gen|len"
    r"|wer|cer|mse|rmse|mae|r|auc|roc|exact|match|pearsonr?|spearmanr?|matthews|correlation|perplexity|entropy"
)
_SHORTEST_CUT = 6


class DataSorter:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._wording = Wording(job)
        self._quotations: dict[str, Quotation] = {}
        self._values: dict[str, list[Span]] = {}
        self._names: set[str] = set()  # Of columns, scores and keywords, where the data gave them.

    def see(self, case: Case) -> None:
        """Call with every rehearsal that a text of the Result may come from."""
        for run in (run for evidence in evidence_of(case) for run in evidence.runs):
            keys = (key for evaluation in run.evaluations for key in evaluation.keys or ())
            self._names.update(
                name for key in keys if self._names_a_class(key) for name in (key, key.partition("_")[2])
            )
            columns = [each.name for each in run.trainer.columns] if run.trainer else []
            if any(len(name.split()) > 2 for name in columns):  # A file without a header lends them its first row.
                self._names.update(name for name in columns if name not in self._wording.names)
            else:
                self._wording.columns.update(columns)
        for quotation in quotations_of(case):
            for form, whole in forms_of(quotation).items():
                self._quotations.setdefault(form, whole)
            # A rule may repeat a keyword in a sentence of its own.
            self._names.update(
                each[1] for each in self._wording.names_from_data(quotation) if re.fullmatch(r"\w+", each[1])
            )

    def _names_a_class(self, key: str) -> bool:
        words = [word for word in re.findall(r"[^\W\d_]+", key) if not _OF_A_METRIC.fullmatch(word)]
        return bool(words) and not set(words) <= self._wording.words

    def noted_in(self, result: Result) -> Result:
        """The Result with its texts in full, and with `without_data`."""
        written = {each for source in self._job.sources.values() for each in data_as_written(source)}
        code = {line.text for finding in result.findings for line in finding.excerpt}
        stacks = (stack for pictures in all_pictures(result) for stack in pictures.host_stacks)
        code |= {frame.source for stack in stacks for frame in stack.frames}
        if any(MASK in line for line in code):  # Quoted lines have lost their secrets already.
            written |= set(map(redact, written))
        longest_first = sorted(written, key=len, reverse=True)
        numbers = list(_quoted_numbers(result))
        reworded: dict[str, str] = {}

        def in_code(text: str) -> str:
            text = _without_written(text, longest_first)
            return self._in_added_lines(text, numbers) if is_diff(text) else text

        def note(marked: str) -> str:
            text = _MARKED.sub(r"\1", marked)
            if text in code or is_diff(text):
                public = changed_in_place(text, in_code)
            else:
                public = _hidden(text, [*_marked_spans(marked), *self._quoted_spans(text)])
            if public != text:
                reworded[text] = public
            return text

        return replace(with_texts(result, note), without_data=reworded)

    def _quoted_spans(self, text: str) -> Iterator[Span]:
        for name in filter(None, self._names):
            yield from ((start, start + length) for _, start, length in places_of(name, text))
        for quoted, quotation in self._quotations.items():
            for offset, start, length in places_of(quoted, text):
                if quoted not in self._values:
                    self._values[quoted] = self._wording.values_in(quotation)
                for first, last in self._values[quoted]:
                    yield start + max(first - offset, 0), start + min(last - offset, length)

    def _in_added_lines(self, diff: str, numbers: Sequence[str]) -> str:
        """A fix may spell out a label or the name of a class."""
        lines = diff.split("\n")
        kept = "\n".join(line for line in lines if line.startswith("-"))
        for value in filter(None, (*numbers, *self._names)):
            alone = re.compile(rf"(?<![\w.]){re.escape(value)}(?![\w.])")
            if not alone.search(kept):
                lines = [alone.sub(HIDDEN, line) if re.match(r"\+(?!\+\+ )", line) else line for line in lines]
        return "\n".join(lines)


def _quoted_numbers(result: Result) -> Iterator[str]:
    """The numbers of the data that findings quote, but for 0 and 1, which any code holds."""
    for finding in result.findings:
        yield from (each for each in _MARKED.findall(f"{finding.message} {finding.evidence}") if each not in ("0", "1"))


def _marked_spans(marked: str) -> Iterator[Span]:
    for number, found in enumerate(_MARKED.finditer(marked)):
        yield found.start() - 2 * number, found.end() - 2 * (number + 1)


def _hidden(text: str, spans: Iterable[Span]) -> str:
    places = {place for start, end in spans for place in range(start, end)}
    runs = groupby(enumerate(text), lambda each: each[0] in places)
    public = "".join(HIDDEN if is_hidden else "".join(letter for _, letter in run) for is_hidden, run in runs)
    return re.sub(rf"(?:{re.escape(HIDDEN)}, )+(?={re.escape(HIDDEN)})", "", public)


def _without_written(code: str, written: Sequence[str]) -> str:
    for each in written:
        cut = code.rfind(each[:_SHORTEST_CUT])  # A long line ends in the middle of one.
        if len(each) > _SHORTEST_CUT and cut >= 0 and each.startswith(code[cut:]):
            code = code[:cut] + each
        code = code.replace(each, HIDDEN)
    return code
