"""`--model`, `--task` and the batch's shape, which supply or override the input's own."""

import difflib
from dataclasses import astuple, dataclass, fields
from typing import Literal, cast, get_args

from diagnose.records.errors import UsageError

# The class of transformers that builds each.
TASKS = {
    "seq2seq-lm": "AutoModelForSeq2SeqLM",
    "masked-lm": "AutoModelForMaskedLM",
    "causal-lm": "AutoModelForCausalLM",
    "sequence-classification": "AutoModelForSequenceClassification",
    "token-classification": "AutoModelForTokenClassification",
    "question-answering": "AutoModelForQuestionAnswering",
    "image-classification": "AutoModelForImageClassification",
    "audio-classification": "AutoModelForAudioClassification",
    "speech-seq2seq": "AutoModelForSpeechSeq2Seq",
    "ctc": "AutoModelForCTC",
    "pretraining": "AutoModelForPreTraining",
    "feature-extraction": "AutoModel",
}
_PIPELINE_NAMES = {
    **dict.fromkeys(("seq2seq", "translation", "summarization", "text2text-generation"), "seq2seq-lm"),
    **dict.fromkeys(("text-generation", "clm"), "causal-lm"),
    **dict.fromkeys(("fill-mask", "mlm"), "masked-lm"),
    **dict.fromkeys(("text-classification", "classification", "sentiment-analysis"), "sequence-classification"),
    "zero-shot-classification": "sequence-classification",
    "ner": "token-classification",
}
Use = Literal["train", "inference", "generation"]


@dataclass(frozen=True)
class Overrides:
    model: str | None = None
    task: str | None = None
    batch_size: int | None = None
    seq_len: int | None = None
    target_len: int | None = None
    mode: Use | None = None

    @property
    def options(self) -> list[str]:
        """Those that were given, as the command line spells them."""
        return [f"--{each.name.replace('_', '-')}" for each in fields(self) if getattr(self, each.name)]

    @property
    def words(self) -> list[str]:
        values = filter(None, astuple(self))
        return [word for option, value in zip(self.options, values, strict=True) for word in (option, str(value))]


def task_named(name: str) -> str | None:
    """Also by the names of pipelines, such as `translation_en_to_de`, and of PEFT, such as `SEQ_2_SEQ_LM`."""
    plain = name.lower().replace("_", "-").replace("seq-2-seq", "seq2seq")
    plain = "translation" if plain.startswith("translation-") else plain
    return plain if plain in TASKS else _PIPELINE_NAMES.get(plain)


def read_task(name: str) -> str:
    if task := task_named(name):
        return task
    close = difflib.get_close_matches(name.lower(), [*TASKS, *_PIPELINE_NAMES], n=1)
    guess = f" Did you mean {close[0]}?" if close else ""
    raise UsageError(f"No task is called {name!r}.{guess} Choose one of: {', '.join(TASKS)}.")


def read_mode(name: str) -> Use:
    if name not in get_args(Use):
        raise UsageError(f"No mode is called {name!r}. Choose one of: {', '.join(get_args(Use))}.")
    return cast(Use, name)
