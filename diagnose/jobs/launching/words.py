"""A word of a command, which knows where each of its characters was written."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

COMPUTED = -1  # As an origin: the script worked the character out.
OUTSIDE = -2  # It came from the environment, the script's own arguments or another file.


@dataclass(frozen=True)
class Word:
    text: str = ""
    origins: tuple[int, ...] = ()  # Offsets in the script.
    span: tuple[int, int] | None = None  # Of what was written for this word and no other.
    unknown: str = ""  # Why it cannot be known, if so.
    unset: str = ""  # A variable in it that has no value.

    @classmethod
    def of(cls, text: str, origin: int = COMPUTED) -> "Word":
        return cls(text, (origin,) * len(text))

    def part(self, start: int, end: int | None = None) -> "Word":
        return replace(self, text=self.text[start:end], origins=self.origins[start:end], span=None)

    @property
    def literal(self) -> tuple[int, int] | None:
        """Where it stands letter for letter, which may be in the assignment of a variable."""
        first = self.origins[0] if self.origins else COMPUTED
        span = first, first + len(self.origins)
        return span if first >= 0 and self.origins == tuple(range(*span)) else None


def joined(parts: Iterable[Word], between: str = "") -> Word:
    pieces = [piece for part in parts for piece in (Word.of(between), part)][1:]
    return Word(
        "".join(each.text for each in pieces),
        tuple(origin for each in pieces for origin in each.origins),
        unknown=next((each.unknown for each in pieces if each.unknown), ""),
        unset=next((each.unset for each in pieces if each.unset), ""),
    )


def texts(words: Iterable[Word]) -> list[str]:
    return [word.text for word in words]
