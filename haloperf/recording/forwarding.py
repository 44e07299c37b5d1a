"""Passing the Python API's marks on to the recorder of MPI calls, if the program runs under `haloperf record`."""

import ctypes
import functools
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Final

import msgspec

from haloperf.calls import facts
from haloperf.recording import regions

FOLDER_VARIABLE: Final = "HALOPERF_RECORDER_FOLDER"


class Forwarder:
    """The recorder reads its own clock at each mark, so only a kernel's duration is passed on as a value."""

    def __init__(self, library: ctypes.CDLL) -> None:
        self._mark, self._fact = library.haloperf_mark, library.haloperf_fact
        self._mark.argtypes, self._mark.restype = [ctypes.c_int, ctypes.c_char_p, ctypes.c_int64], None
        self._fact.argtypes, self._fact.restype = [ctypes.c_char_p], None
        self._kernel_ns = 0
        self._open_exchange: str | None = None

    def mark(self, mark: facts.Mark, name: str = "", value: int = 0) -> None:
        """Note that something happens now."""
        self._mark(mark, _encoded(name), value)

    def fact(self, fact: facts.Fact) -> None:
        """Add a line to the rank's facts."""
        self._fact(msgspec.json.encode(fact))

    def also_to(self, journal: regions.Note) -> regions.Note:
        """Return a function that notes marks in a journal, and passes those of regions and exchanges on."""

        def note(entries: Iterable[regions.Mark | float]) -> None:
            entries = tuple(entries)
            journal(entries)
            if isinstance(entries[0], regions.Mark) and not isinstance(entries[1], regions.Mark):
                self._pass_on(entries[0], entries[1])

        return note

    def _pass_on(self, mark: regions.Mark, value: float) -> None:
        if mark.action == "open":
            self.mark(facts.Mark.OPEN_REGION, mark.name)
        elif mark.action == "close":
            self.mark(facts.Mark.CLOSE, mark.name, self._kernel_ns)
            self._kernel_ns = 0
        elif mark.action == "kernel-duration":
            self._kernel_ns = round(value * 1e9)
        elif mark.action in ("post", "wait") and self._open_exchange is None:
            self._open_exchange = mark.name
            self.mark(facts.Mark.OPEN_EXCHANGE, mark.name)
        elif mark.action == "resume" and self._open_exchange is not None:
            self.mark(facts.Mark.CLOSE, self._open_exchange)
            self._open_exchange = None


def connect() -> Forwarder | None:
    """Return the way to the recorder, or None if it is not loaded."""
    if FOLDER_VARIABLE not in os.environ:
        return None
    program = ctypes.PyDLL(None)
    return Forwarder(program) if hasattr(program, "haloperf_mark") else None


def folder_of_the_recording() -> Path | None:
    """Return the folder of the recording of MPI calls, if there is one."""
    ranks_folder = os.environ.get(FOLDER_VARIABLE)
    return Path(ranks_folder).parent.resolve() if ranks_folder else None


def beside_the_recording(folder: Path | None) -> Path | None:
    """Move a run that would land in the folder of the recording of MPI calls to a folder below that."""
    return folder / "stored" if folder and folder.resolve() == folder_of_the_recording() else folder


@functools.lru_cache(maxsize=4096)
def _encoded(name: str) -> bytes:
    return name.encode(errors="replace")
