import pytest

from diagnose.runner.client import Rehearser


@pytest.fixture(scope="module")
def rehearser():
    with Rehearser() as shared:
        yield shared
