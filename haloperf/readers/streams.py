"""Opening a file or a pipe for one pass over its bytes, with gzip undone and the size limited."""

import contextlib
import dataclasses
import gzip
import io
import os
import select
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from haloperf.errors import InputError

_START_BYTES = 2**16  # So much of a file decides what kind it is.
_GZIP_MAGIC = b"\x1f\x8b"
_WRITER_TIMEOUT_S = 5


@dataclasses.dataclass(frozen=True)
class Content:
    """The bytes of a file or pipe. `start` has been taken from it already, and `size` is None if it is not known."""

    source: str
    start: bytes
    rest: io.BufferedIOBase
    size: int | None

    def stream(self, most_bytes: int, what: str) -> io.BufferedReader:
        """Return all of the bytes, which can be done only once. Reading past the limit raises InputError."""
        refusal = f"{self.source} is larger than the limit of {most_bytes // 10**6:,} MB for {what}."
        if self.size is not None and self.size > most_bytes:
            raise InputError(refusal)
        return io.BufferedReader(_Rejoined(self, most_bytes, refusal), _START_BYTES)


class _Rejoined(io.RawIOBase):
    """A content's start and then its rest, since a pipe cannot be rewound."""

    def __init__(self, content: Content, most_bytes: int, refusal: str) -> None:
        self._start = io.BytesIO(content.start)
        self._rest = content.rest
        self._bytes_left = most_bytes
        self._refusal = refusal

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count = self._start.readinto(buffer) or self._rest.readinto(buffer)
        self._bytes_left -= count
        if self._bytes_left < 0:
            raise InputError(self._refusal)
        return count


@contextlib.contextmanager
def opened(path: Path, most_bytes: int) -> Iterator[Content]:
    """Open a file or a pipe. `most_bytes` limits a gzip file as it is stored, and `Content.stream` what it holds."""
    source = str(path).encode(errors="replace").decode()
    if path.exists() and not (path.is_file() or path.is_fifo()):
        raise InputError(f"{source} is neither a regular file nor a pipe.")
    with open(path, "rb", opener=_without_hanging) as file:
        content = Content(source, file.read(_START_BYTES), file, path.stat().st_size if path.is_file() else None)
        if not content.start.startswith(_GZIP_MAGIC):
            yield content
            return
        try:
            with gzip.GzipFile(fileobj=content.stream(most_bytes, "a log")) as plain:
                yield Content(source, plain.read(_START_BYTES), plain, None)
        except EOFError as error:
            raise InputError(
                f"{source} is a gzip file that is cut off. Copy it again, or unpack what is there with 'gzip -dc'."
            ) from error
        except (gzip.BadGzipFile, zlib.error) as error:
            raise InputError(f"{source} is a damaged gzip file: {error}.") from error


def _without_hanging(path: str, flags: int) -> int:
    """Open a path. A named pipe that has no writer after a few seconds then reads as empty."""
    descriptor = os.open(path, flags | os.O_NONBLOCK)
    select.select([descriptor], [], [], _WRITER_TIMEOUT_S)
    os.set_blocking(descriptor, True)
    return descriptor
