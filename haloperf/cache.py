"""Where generated grids and compiled kernels are kept between runs.

Entries are written under a unique name and renamed into place, and nothing takes a lock: locks hang
on shared file systems and outlive killed jobs.
"""

import atexit
import functools
import logging
import os
import shutil
import tempfile
from pathlib import Path

import platformdirs

from haloperf.errors import InputError

CACHE_VARIABLE = "HALOPERF_CACHE_DIR"

_log = logging.getLogger(__name__)


def folder(name: str) -> Path:
    """Return a writable cache folder for one kind of entry."""
    if chosen := os.environ.get(CACHE_VARIABLE):
        try:
            return _writable(Path(chosen).absolute() / name)
        except OSError as error:
            raise InputError(f"{CACHE_VARIABLE}={chosen} cannot be written: {error.strerror}.") from error
    try:
        return _writable(platformdirs.user_cache_path("haloperf") / name)
    except OSError:
        return _writable(_outside_home() / name)


def _writable(path: Path) -> Path:
    """Make a folder, and raise OSError unless a file can be written in it."""
    path.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=path):
        return path


@functools.cache
def _outside_home() -> Path:
    """Return a folder among the temporary files that only this user can write to."""
    path = Path(tempfile.gettempdir()) / f"haloperf-{os.getuid()}"
    path.mkdir(mode=0o700, exist_ok=True)
    status = path.lstat()
    # Cached kernels are code, so a folder that someone else can write to is of no use.
    if status.st_uid != os.getuid() or status.st_mode & 0o022:
        path = Path(tempfile.mkdtemp(prefix="haloperf-"))
        atexit.register(shutil.rmtree, path, ignore_errors=True)
    _log.info("the home folder is read-only: caching in %s (set %s to choose)", path, CACHE_VARIABLE)
    return path
