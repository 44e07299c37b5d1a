"""Opening a folder that haloperf has stored, in whichever format."""

from pathlib import Path

from haloperf.calls import recorded
from haloperf.calls.reading import read_job
from haloperf.results import reading, run
from haloperf.results.measurement import Measurement


def open_stored(path: Path, step: str | None = None) -> Measurement:
    """Open a run or a recording of MPI calls. `step` names what begins a step in the latter."""
    if reading.format_of(path) == run.CALLS_FORMAT_VERSION:
        return recorded.RecordedCalls(read_job(reading.folder_of(path)), step)
    return reading.open_run(path)
