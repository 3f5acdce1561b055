"""The manual's adapter and recorder work from packages of their own, with no edit to the product."""

import pytest

from diagnose.engine.check import Checker
from diagnose.records.errors import ExitCode

LIBRARY = """\
import torch

__version__ = "1.0"


class Fitter:
    def __init__(self, model, steps):
        self.model, self.steps, self.done = model, steps, 0
        self.optimizer = torch.optim.SGD(model.parameters(), 0.1)

    def should_stop(self):
        return self.done >= self.steps

    def fit(self, inputs, labels):
        while not self.should_stop():
            torch.nn.functional.cross_entropy(self.model(inputs), labels).backward()
            self.optimizer.step()
            self.optimizer.zero_grad()
            self.done += 1
"""
JOB = """\
import torch
from tinyfit import Fitter

fitter = Fitter(torch.nn.Linear(4, 2), steps=10**9)
fitter.fit(torch.randn(8, 4), torch.tensor([0, 1] * 4))
"""


@pytest.fixture
def library(site):
    return site / "tinyfit.py"


def test_a_library_with_an_adapter_is_checked_in_a_few_steps(library, probes, rehearser, make_job):
    library.write_text(LIBRARY)

    assert Checker(probes, rehearser).check(make_job(JOB)).exit_code is ExitCode.CLEAN
    (finding,) = Checker(probes, rehearser).check(make_job(JOB.replace("[0, 1]", "[0, 2]"))).findings
    assert (finding.code, finding.file) == ("labels-out-of-range", "train.py")


def test_a_release_that_drops_the_hooked_method_is_named(library, probes, rehearser, make_job):
    library.write_text(LIBRARY.replace("should_stop", "is_done").replace("1.0", "2.0"))

    result = Checker(probes, rehearser).check(make_job(JOB.replace("10**9", "3")))

    assert result.exit_code is ExitCode.INCONCLUSIVE
    assert "the steps of tinyfit 2.0" in result.probes[1].reason


def test_a_recorder_adds_its_measurement_to_the_evidence(library, rehearser, make_job):
    library.write_text(LIBRARY)

    assert rehearser.rehearse(make_job(JOB)).measurements["learning_rates"] == [0.1] * 3
