"""`python -m benchmarks.outside FOLDER` writes each script's data beside it, and names the files that are missing."""

import argparse
import sys
from pathlib import Path

from benchmarks.outside.scripts import LAST, MAIN

parser = argparse.ArgumentParser(prog="python -m benchmarks.outside", description="Write the scripts' data.")
parser.add_argument("folder", type=Path, help="the folder that DIAGNOSE_OUTSIDE will name")
folder = parser.parse_args().folder

missing = [
    f"{folder / script.name / path} is missing: it is {path} of {script.repository} at {script.commit}."
    for script in (*MAIN, *LAST)
    for path in script.paths
    if not (folder / script.name / path).exists()
]
if missing:
    sys.exit("\n".join(missing))
for script in (*MAIN, *LAST):
    if script.write_data:
        script.write_data(folder / script.name / script.launched_in)
