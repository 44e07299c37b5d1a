"""Compiling the recorder, once for each version of its source and each kind of machine."""

import hashlib
import os
import platform
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Final

from haloperf import cache
from haloperf.errors import InputError, SharedError

SOURCES: Final = Path(__file__).with_name("c")
COMPILER_VARIABLE: Final = "HALOPERF_CC"
# A Cray's `cc` would link its MPI, and CC often names an MPI wrapper, so the plain compilers come first.
_COMPILERS = ("gcc", "clang", "cc")
_FLAGS = ("-std=gnu11", "-O2", "-shared", "-fPIC", "-fvisibility=hidden", "-static-libgcc", "-pthread")
_LIBRARIES = ("-ldl", "-lrt")


def library() -> Path:
    """Return the recorder's shared library, and build it if the cache lacks it."""
    if sys.platform != "linux" or platform.machine() not in ("x86_64", "aarch64"):
        raise SharedError("'haloperf record' needs Linux on x86-64 or AArch64. Elsewhere, use the Python API.")
    digest = hashlib.sha256(repr((_FLAGS, platform.machine(), platform.libc_ver())).encode())
    for source in sorted(SOURCES.iterdir()):
        digest.update(source.read_bytes())
    path = cache.folder("recorder") / f"libhaloperf-{digest.hexdigest()[:16]}.so"
    if not path.exists():
        compile_to(path)
    return path


def compile_to(path: Path, more_flags: Sequence[str] = ()) -> None:
    """Build the library. Many ranks may do so at once, so each builds its own and renames it into place."""
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        built = Path(folder, path.name)
        # As one unit, the files inline each other's functions.
        unit = "".join(f"#include <{source.name}>\n" for source in sorted(SOURCES.glob("*.c")))
        command = [*_compiler(), *_FLAGS, *more_flags, f"-I{SOURCES}", "-x", "c", "-", "-o", str(built), *_LIBRARIES]
        done = subprocess.run(command, input=unit, capture_output=True, text=True, errors="replace")
        if done.returncode:
            raise InputError(
                f"{command[0]} cannot build the recorder. Name gcc or clang in {COMPILER_VARIABLE}. It said: "
                f"{done.stderr.strip()[-600:]}"
            )
        built.replace(path)


def _compiler() -> list[str]:
    chosen = shlex.split(os.environ.get(COMPILER_VARIABLE, ""))
    for command in [chosen] if chosen else [[name] for name in _COMPILERS]:
        if shutil.which(command[0]):
            return command
    raise InputError(
        "The recorder is built at its first use, and that needs a C compiler: none of "
        f"{', '.join(chosen[:1] or _COMPILERS)} is on PATH. If only the login node has one, run 'haloperf record "
        f"--build' there. The compute nodes then find the library in your cache, or in {cache.CACHE_VARIABLE}."
    )
