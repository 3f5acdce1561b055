"""Finds where a message repeats a name that the job may have taken from its data, as in `f(**{value: 1})`."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress

from diagnose.jobs.job import Job
from diagnose.privacy import literals
from diagnose.privacy.settings_files import settings_files
from diagnose.records.evidence import Quotation

# In each, the group is what the caller gave. A value may hold quotes, and a long message is cut at any point.
_IN_ANY_MESSAGE = re.compile(r"keyword argument '(\w+)'")
_IN_NATIVE_MESSAGES = tuple(
    map(
        re.compile,
        (
            r"keyword argument '(.*?)'?(?:\. Did you mean '\w+'\?)?$",
            r"^'(.*)' is an invalid keyword argument",
            r"^name '(.*?)(?:' is not defined|$)",  # After `eval(value)`.
            r"arguments - got \(((?:(?!\), but expected).)*)(?:=|$)",  # This and the next are torch's.
            r"keywords were incorrect: (.*?)(?= \* \(|$)",
            r"Invoked with: (?:kwargs: )?(.*)",  # pybind11 lists the values too.
        ),
    )
)
# Tokenizers and trainers pass these from further up the stack than the files that a quotation names.
_OF_LIBRARIES = {
    *("input_ids", "attention_mask", "token_type_ids", "position_ids", "special_tokens_mask", "offset_mapping"),
    *("decoder_input_ids", "decoder_attention_mask", "pixel_values", "input_features", "input_values", "labels"),
    *("inputs_embeds", "past_key_values", "use_cache", "cache_position", "return_dict", "num_items_in_batch"),
}
_KEY = re.compile(r"""([\w-]+)["']?\s*[:=]""")
_JSON_OF_SETTINGS = re.compile(r"(?i)conf|cfg|args|argument|param|setting|option")


def given_names(quotation: Quotation) -> Iterator[re.Match[str]]:
    """The first group of each match is a keyword, a list of arguments or an undefined name."""
    native = _IN_NATIVE_MESSAGES if quotation.raised_by == "native code" else ()
    return (found for pattern in (_IN_ANY_MESSAGE, *native) for found in pattern.finditer(quotation.text))


def keywords_of(job: Job) -> set[str]:
    """The words that may be keywords by the job's strings, its command line or the keys of its settings."""
    texts = list(job.arguments)
    for source in job.sources.values():
        strings = set(literals.strings(source.tree)) - literals.inline_data(source.tree)
        texts += (text for each in strings if len((text := str(each.value)).split()) == 1)
    for path in settings_files(job):
        # The keys of other JSON may be data, as in a map of labels.
        if path.suffix != ".json" or _JSON_OF_SETTINGS.search(os.path.relpath(path, job.cwd)):
            with suppress(OSError):
                texts += _KEY.findall(path.read_text(errors="replace"))
    spellings = (each for text in texts for each in (text, text.lstrip("-").replace("-", "_")))  # As argparse has it.
    return _OF_LIBRARIES.union(*(re.findall(r"\w+", each) for each in spellings))
