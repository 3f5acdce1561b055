"""What the rules of this probe read."""

from collections.abc import Iterator

from diagnose.probe import Case
from diagnose.records.data import Data, TrainingData
from diagnose.records.evidence import Run

from ..shared import subject_of


def why_data_is_made_up(case: Case) -> str | None:
    """A config may name no data, and rows are made up for data that cannot be read here."""
    recipe = case.program.job.recipe
    left_out = recipe.left_out("labels", case.evidence) if recipe else None
    return left_out.reason if left_out else case.evidence.made_up_data


def data_of(case: Case) -> Data:
    return Data() if why_data_is_made_up(case) else case.evidence.data


def training_sets(case: Case) -> Iterator[tuple[str, Run, TrainingData]]:
    """Each training set, with the subject of its findings and its run."""
    for data in data_of(case).training:
        run = case.evidence.runs[data.run]
        yield subject_of(case, run), run, data
