"""Asking a file system for room, before the time is spent whose results would not fit."""

import errno
import os
import shutil
import tempfile
from pathlib import Path

from haloperf import units

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
# Where a file system cannot reserve space, the C library writes to every block, which takes long.
_MOST_CLAIMED_BYTES = 256_000_000


def shortage(folder: Path, size_bytes: int) -> str | None:
    """Say why a folder has no room for this many more bytes. Return None if it has."""
    usage = shutil.disk_usage(folder)
    if usage.total and usage.free < size_bytes:  # Some network file systems state no size at all.
        return f"only {units.format_bytes(usage.free)} is free"
    if not hasattr(os, "posix_fallocate"):  # macOS
        return None
    # The free space says nothing about a quota, which shows only when the space is claimed.
    try:
        with tempfile.TemporaryFile(dir=folder) as file:
            os.posix_fallocate(file.fileno(), 0, min(size_bytes, _MOST_CLAIMED_BYTES))
    except OSError as error:
        if error.errno in _NO_ROOM:
            return f"the file system refuses the space ({error.strerror})"
    return None
