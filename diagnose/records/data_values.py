"""Numbers that come from the user's data, such as labels. They mark every text that a rule writes them into."""

from typing import Annotated, Any

OPENING, CLOSING = "\N{MATHEMATICAL LEFT WHITE SQUARE BRACKET}", "\N{MATHEMATICAL RIGHT WHITE SQUARE BRACKET}"


class Datum:
    """Arithmetic, `int` and `float` give plain numbers, which is what an edit of the source needs."""

    real: Any

    def __format__(self, specification: str) -> str:
        return f"{OPENING}{self.real:{specification}}{CLOSING}"

    def __repr__(self) -> str:
        return format(self)

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> Any:
        """A number is marked as the evidence is read from the rehearsal's process."""
        from pydantic_core import core_schema

        return core_schema.no_info_after_validator_function(cls, handler(source))


class _Float(Datum, float):
    pass


class _Integer(Datum, int):
    pass


DataFloat = Annotated[float, _Float]
DataInteger = Annotated[int, _Integer]
