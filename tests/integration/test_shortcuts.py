"""What the server leaves out of its imports is there for the job that needs it."""

import subprocess
import sys

SOLVING = """\
import sys
from transformers.loss.loss_for_object_detection import linear_sum_assignment

assert "scipy.optimize" not in sys.modules
assert linear_sum_assignment([[9, 1], [1, 9]])[1].tolist() == [1, 0]

from scipy.optimize import brentq
from scipy.optimize._zeros_py import bisect

assert round(brentq(lambda x: x - 2, 0, 5)) == round(bisect(lambda x: x - 2, 0, 5)) == 2
"""
SCANNING = """\
import transformers.models
from transformers.utils.import_utils import create_import_structure_from_path as scan

reads = scan.cache_info()
assert reads.hits > 100 and reads.misses == reads.currsize, reads
"""
LISTING = """\
import transformers

print(len(names := transformers.__all__), sum(map(len, names)))
"""


def test_scipys_solvers_are_imported_when_they_are_first_used(rehearser, make_job):
    evidence = rehearser.rehearse(make_job(SOLVING))

    assert (evidence.finished, evidence.stop) == (True, None)


def test_no_folder_of_models_is_read_twice(rehearser, make_job):
    evidence = rehearser.rehearse(make_job(SCANNING))

    assert (evidence.finished, evidence.stop) == (True, None)


def test_transformers_has_the_names_that_it_has_in_a_plain_import(rehearser, make_job):
    plain = subprocess.run([sys.executable, "-c", LISTING], capture_output=True, text=True, check=True)

    assert rehearser.rehearse(make_job(LISTING)).output == plain.stdout
