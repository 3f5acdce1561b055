"""Notes where an exception's text was written, so that reports can tell its wording from the data that it quotes."""

import dis
import sys
import traceback
from enum import Enum, EnumMeta

from diagnose.records.evidence import Quotation
from diagnose.rehearsal.core.code import JobCode
from diagnose.rehearsal.core.errors import innermost, summary_of

_NEAREST_FRAMES = 3  # A message is often built a call or two above the line that raises it.


def _is_native(error: BaseException) -> bool:
    """Python's own errors count too: no `raise` statement made them."""
    last = innermost(error)
    if last is None or isinstance(error, SystemExit | Warning):  # Their text is the caller's.
        return False
    code = last.tb_frame.f_code
    return code.co_filename.endswith((".pyx", ".pxi")) or code.co_code[last.tb_lasti] != dis.opmap["RAISE_VARARGS"]


def _names_of(value: object) -> list[str]:
    """A library's enumeration lists the choices of a setting."""
    if type(value) is EnumMeta and value.__module__.startswith(("transformers.", "peft.", "trl.", "accelerate.")):
        members: list[Enum] = list(value)
        return [value.__name__, *(str(each.value) for each in members)]
    return [type(value).__name__]


def quotations_of(code: JobCode, errors: list[BaseException]) -> list[Quotation]:
    """An exit status is no text."""
    with_text = (each for each in errors if not (isinstance(each, SystemExit) and isinstance(each.code, int)))
    return [_quotation(code, each, summary_of(each)) for each in with_text]


def _quotation(code: JobCode, error: BaseException, text: str) -> Quotation:
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)][-_NEAREST_FRAMES:]
    files = [frame.f_code.co_filename for frame in frames]
    is_the_jobs = not files or code.user_file(files[-1]) is not None
    files.append(getattr(sys.modules.get(type(error).__module__), "__file__", None) or "")
    return Quotation(
        text.replace(code.files.shadow.root, ""),
        type(error).__name__,
        sorted({file for file in files if file.endswith(".py") and not code.user_file(file)}),
        sorted({name for frame in frames for value in list(frame.f_locals.values()) for name in _names_of(value)}),
        "native code" if _is_native(error) else "job" if is_the_jobs else "library",
    )
