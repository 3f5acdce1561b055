"""Times cold processes."""

import subprocess
import sys
import time
from pathlib import Path

import pytest

SHARED_CASES = Path(__file__).parents[3] / "shared/cases"


def seconds(words, cwd=None, status=0):
    start = time.perf_counter()
    done = subprocess.run([sys.executable, *words], cwd=cwd, capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return time.perf_counter() - start


def import_trainer():
    return seconds(["-c", "from transformers import Trainer"])


def estimate_memory():
    return seconds([Path(sys.executable).with_name("accelerate"), "estimate-memory", "distilbert/distilgpt2"])


def hold(figure, target, limit=None):
    """A figure that is known to miss its target has a limit too, so that it cannot get worse unseen."""
    assert figure <= (limit or target)
    if figure > target:
        pytest.xfail(f"{figure:.2f} misses the target of {target}")
