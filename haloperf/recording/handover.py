"""Bringing the ranks' records together through files, when the ranks cannot meet.

Each rank leaves its record in a hidden folder that only this job knows. The last one to do so stores the run.
"""

import contextlib
import pickle
import shutil
from pathlib import Path

from haloperf.errors import HaloperfError
from haloperf.recording import rank_record

_RECORDS = "*.record"
_CLAIM = "claimed"


class Handover:
    """One rank's view of the folder."""

    def __init__(self, folder: Path, rank: int, rank_count: int) -> None:
        self.folder = folder
        self._rank_count = rank_count
        self._own_file = self._file_of(rank)

    def leave(self, record: rank_record.RankRecord) -> None:
        """Write this rank's record, so that it is either whole or absent."""
        unfinished = self._own_file.with_suffix(".unfinished")
        try:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            unfinished.write_bytes(pickle.dumps(record))
            unfinished.replace(self._own_file)
        except OSError as error:
            raise HaloperfError(f"The steps cannot be written to {self.folder}: {error.strerror}.") from error

    def has_begun(self) -> bool:
        """Tell whether any rank has left its record, and the run is not stored yet."""
        return self.folder.exists()

    def is_complete(self) -> bool:
        """Tell whether all ranks have left their records. They may be gone again, once the run is stored."""
        try:
            return len(list(self.folder.glob(_RECORDS))) == self._rank_count or not self._own_file.exists()
        except FileNotFoundError:
            return True

    def claim(self) -> list[rank_record.RankRecord] | None:
        """Return the records of a complete handover, to the one rank that asks first. That rank must then `end` it."""
        try:
            (self.folder / _CLAIM).mkdir()
        except OSError:
            return None
        return [pickle.loads(self._file_of(rank).read_bytes()) for rank in range(self._rank_count)]

    def end(self) -> None:
        """Remove the folder. It is renamed first, so that no rank can claim what is half removed."""
        with contextlib.suppress(OSError):
            shutil.rmtree(self.folder.rename(self.folder.with_suffix(".ended")))
            self.folder.parent.rmdir()  # It is empty if it was made only for this.

    def _file_of(self, rank: int) -> Path:
        return self.folder / f"{rank}.record"
