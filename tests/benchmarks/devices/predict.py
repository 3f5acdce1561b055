"""What diagnose predicts for a reference job."""

import os
import tempfile
from pathlib import Path

from diagnose.jobs.job import load_job
from diagnose.memory.device.forecast import Forecast
from diagnose.rehearsal.modes import ModeName

from .measure import HERE, write_job


def predict(rehearser, spec, target, script=HERE / "job.py"):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        settings = "".join(f"os.environ[{key!r}] = {value!r}\n" for key, value in spec.get("environment", {}).items())
        (folder / "job.py").write_text(f"import os\n{settings}{script.read_text()}")
        job = load_job("job.py", [os.fspath(write_job(spec, folder))], folder)
        trace = rehearser.rehearse_together(job, [ModeName.TRACE], target=target)[0].trace
    assert trace.evidence.finished, (trace.evidence.stop, trace.evidence.output[-600:])
    assert not trace.evidence.gaps
    return Forecast(trace)
