"""What a rehearsal on one card says about other cards: on which of them it would have gone the same way."""

from dataclasses import dataclass, field
from typing import Any

from diagnose.records.evidence import Site


@dataclass
class Question:
    """One that the job's own code put to the card. It may do no more with the answer than print it."""

    name: str  # Of the function or attribute.
    site: Site | None
    answer: Any
    other_answers: list[Any]  # One for each of the other cards.


@dataclass
class Likeness:
    """The other cards are known by their places in the request."""

    alike: list[int]  # Those on which every library and stand-in would have decided the same.
    questions: list[Question] = field(default_factory=list)
    sizes: dict[int, list[int]] = field(default_factory=dict)  # Of each allocation that differs only in size.
