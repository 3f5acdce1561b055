"""Cuts every big file to the share that was asked for, and notes which those were."""

import os
import pickle
import tempfile
from contextlib import suppress

from diagnose.memory.host.record import DataSource
from diagnose.records.sizes import MIB
from diagnose.rehearsal.sampled.examples import seed
from diagnose.rehearsal.sampled.meter import Meter
from diagnose.rehearsal.stage import Stage
from diagnose.rehearsal.standins.data_files import DataFiles, Policy

FIRST_SAMPLE = MIB
WHOLE_UP_TO = 2 * MIB


def install(stage: Stage) -> None:
    meter: Meter = stage.shared(Meter)
    run, from_workers = meter.run, os.path.join(tempfile.mkdtemp(), "sources")

    def note(source: DataSource) -> None:
        stage.evidence.sampled |= source.share < 1
        run.sources.append(source)
        if os.getpid() != stage.pid:
            with open(from_workers, "ab") as stream:
                stream.write(pickle.dumps(source))

    def collect() -> None:
        with suppress(FileNotFoundError, EOFError), open(from_workers, "rb") as stream:
            while source := pickle.load(stream):
                run.sources += [source] * (source not in run.sources)

    DataFiles(
        stage, Policy(WHOLE_UP_TO, FIRST_SAMPLE, run.sampling.share), note, run.uncut.append, meter.aside
    ).install()
    meter.before_end.append(collect)
    stage.before_job.append(seed)  # So that a job and its patched copy split and shuffle alike.
