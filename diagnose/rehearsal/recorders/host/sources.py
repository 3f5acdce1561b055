"""Notes the files and data sets that were cut to a share, in the job's workers too."""

import pickle
from contextlib import suppress

from diagnose.rehearsal.core import Events, Journal
from diagnose.rehearsal.events import SourceRead, SourceUncut
from diagnose.rehearsal.recorders.host.meter import Meter


def listen(events: Events, meter: Meter, journal: Journal) -> None:
    run, from_workers = meter.run, journal.folder / "sources"

    def note(read: SourceRead) -> None:
        run.sources.append(read.source)
        if not journal.is_here:
            with open(from_workers, "ab") as stream:
                stream.write(pickle.dumps(read.source))

    def collect() -> None:
        with suppress(FileNotFoundError, EOFError), open(from_workers, "rb") as stream:
            while source := pickle.load(stream):
                run.sources += [source] * (source not in run.sources)

    events.on(SourceRead, note)
    events.on(SourceUncut, lambda uncut: run.uncut.append(uncut.name))
    meter.before_end.append(collect)
