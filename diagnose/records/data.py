"""What a rehearsal saw of the rows that a job trains and evaluates on. These are counts, and hold none of the data."""

from dataclasses import dataclass, field
from typing import Literal

from diagnose.records.sites import Site


@dataclass
class Comparison:
    """One evaluation set against the training set."""

    site: Site | None
    by_trainer: bool
    rows: int = 0  # That were read.
    training_rows: int = 0
    shared_rows: int = 0
    shared_distinct: int = 0
    distinct: int = 0  # Of both sets together.
    covers_training: bool = False  # Every training row is in it.
    is_same_set: bool = False
    by_source: bool = False  # Only a sample was prepared, so the rows were compared as they were before that.
    not_compared: str | None = None
    classes_compared: int = 0
    classes_renumbered: int = 0
    numbered_at: Site | None = None


@dataclass
class Order:
    """The labels in the order in which a loader that does not shuffle gives them."""

    rows: int
    classes: int
    changes: int  # From one row to the next.
    changes_if_shuffled: float
    batches: int


@dataclass
class TokenIds:
    rows: int = 0
    doubled_start: int = 0
    embeddings: int | None = None
    rows_beyond: int = 0  # With an id that has no embedding.
    tokenizer_size: int | None = None


@dataclass
class Vocabulary:
    """The job's tokenizer against the one that was saved with its pretrained model."""

    tokenizer: str
    model: str
    ids: int
    different: int


@dataclass
class Padding:
    stack: list[Site]
    tokens: int = 0
    unmasked: int = 0
    has_mask: bool = False
    pad: int = 0


@dataclass
class Answers:
    """The start and end positions of extractive question answering."""

    rows: int = 0
    outside: int = 0  # Of the row's real tokens.
    reversed: int = 0
    in_question: int = 0
    on_first_token: int = 0  # Which stands for "no answer".


@dataclass
class Cut:
    """One place where the training data loses tokens or rows."""

    by: Literal["tokenizer", "map", "filter"]
    site: Site | None
    given: int  # Rows for a filter, and otherwise tokens.
    kept: int
    rows: int  # That the figures come from.
    limit: int | None = None  # The longest row that is kept.
    longest: int | None = None
    is_target: bool = False
    by_length: bool = True  # A filter keeps only the shortest rows.


@dataclass
class Chats:
    """The conversations that one line put through a chat template."""

    site: Site | None
    rows: int = 0
    rows_losing_turns: int = 0
    rows_without_assistant: int = 0  # Whose replies have another role than the one that the template prompts with.
    roles: list[str] = field(default_factory=list)  # Those at fault, if they are well-known names.


@dataclass
class TrainingData:
    run: int  # Its place in `Evidence.runs`.
    loop: Site | None = None
    rows: int | None = None
    rows_read: int = 0
    is_table: bool = False  # A `datasets.Dataset`.
    comparisons: list[Comparison] = field(default_factory=list)
    order: Order | None = None
    token_ids: TokenIds | None = None
    vocabulary: Vocabulary | None = None
    padding: Padding | None = None
    answers: Answers | None = None
    cuts: list[Cut] = field(default_factory=list)


@dataclass
class Data:
    training: list[TrainingData] = field(default_factory=list)
    cuts: list[Cut] = field(default_factory=list)  # By tokenizers, whose results cannot be followed to a run.
    chats: list[Chats] = field(default_factory=list)
