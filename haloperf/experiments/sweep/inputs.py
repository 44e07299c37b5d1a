"""What a launch reads, so that a sweep does not blame a factor for an input that changed between launches."""

import collections
import functools
import hashlib
import itertools
import shutil
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TypeAlias

from haloperf import units, version
from haloperf.errors import InputError
from haloperf.results import run, sweep
from haloperf.workload import loading
from haloperf.workload.grid import generated

ParseRun: TypeAlias = Callable[[Sequence[str]], run.Settings]

_MOST_HASHED_BYTES = 256_000_000  # Of a larger file, the start and the size must do.
_READ_BYTES = 1_000_000


class Watch:
    """Takes fingerprints of each launch's inputs, by the names that messages give them.

    A replay's workload file and grid file are certain to be inputs, so a change of them is refused. A word of a
    command may just happen to name a file, so a change of that only gets a warning in the conclusion.
    """

    def __init__(self, stored: sweep.StoredSweep, parse: ParseRun | None) -> None:
        self._folder = stored.folder
        self._command = stored.plan.command
        self._parse = None if self._command else parse
        self._used = stored.inputs()
        self._fingerprints: dict[str, str] = {}  # These two are from before the launch that is under way.
        self._written_at_ns: dict[str, int] = {}

    def require_unchanged(self, cases: Sequence[sweep.Case]) -> None:
        """Refuse to go on if these cases would read another workload or grid than the launches that worked."""
        for case in cases:
            for name, fingerprint in self._files_of_replay(case).items():
                counts = self._used.get(name, collections.Counter())
                if outdated := counts.total() - counts[fingerprint]:
                    raise InputError(
                        f"{self._folder} holds {units.counted(outdated, 'result')} from before {name} was changed, "
                        "which cannot be compared with new ones. Undo the change, or choose another --out."
                    )

    def before_launch(self, case: sweep.Case) -> None:
        """Check and note what a launch is about to read. An edit may come at any time while a sweep runs."""
        self.require_unchanged([case])
        self._written_at_ns = self._times_of_writing(case)
        self._fingerprints = {sweep.VERSION_INPUT: version.VERSION} | self._files_of_replay(case)
        for name, file in self._named_files(case):
            if fingerprint := _fingerprint(file):
                self._fingerprints[name] = fingerprint

    def after_success(self, launch: sweep.Launch) -> dict[str, str]:
        """Return the fingerprints of what the launch has read. A file that was written meanwhile is an output."""
        written_at_ns = self._times_of_writing(launch.case)
        read = {
            name: fingerprint
            for name, fingerprint in self._fingerprints.items()
            if written_at_ns.get(name) == self._written_at_ns.get(name)
        }
        if self._parse:  # The run knows best, as the workload may have been edited while the launch waited for nodes.
            read |= sweep.inputs_of_run(launch.folder)
        for name, fingerprint in read.items():
            self._used.setdefault(name, collections.Counter())[fingerprint] += 1
        return read

    def _times_of_writing(self, case: sweep.Case) -> dict[str, int]:
        return {name: file.stat().st_mtime_ns for name, file in self._named_files(case)}

    def _files_of_replay(self, case: sweep.Case) -> dict[str, str]:
        if not self._parse:
            return {}
        settings = self._parse(case.setting.args)
        workload_toml = loading.read_text(settings.workload)
        fingerprints: dict[str, str] = {}
        # A built-in workload changes only with haloperf, which is no reason to refuse.
        if settings.workload not in loading.BUILT_IN:
            fingerprints |= sweep.workload_input(settings.workload, workload_toml)
        grid = settings.grid or _grid_of(workload_toml, settings.workload)
        if not generated.parse_name(grid) and (fingerprint := _fingerprint(Path(grid))):
            fingerprints[f"the grid {grid}"] = fingerprint
        return fingerprints

    def _named_files(self, case: sweep.Case) -> Iterator[tuple[str, Path]]:
        """Yield the files that the wrapper, the user's command or a variable's value names."""
        setting, command = case.setting, self._command
        words = [*setting.wrapper, *command, *(setting.args if command else ()), *filter(None, setting.env.values())]
        programs = {*setting.wrapper[:1], *command[:1], *_after_separators(command)} - {"python", "haloperf"}
        for word in words:
            name = word.partition("=")[2] if word.startswith("-") else word
            path = (shutil.which(name) if word in programs else None) or name
            if _is_file(Path(path)):
                yield f"the file {name}", Path(path)


def _after_separators(command: Sequence[str]) -> list[str]:
    """Return the programs of a command such as `haloperf record -- model`."""
    return [word for previous, word in itertools.pairwise(command) if previous == "--"]


def _is_file(path: Path) -> bool:
    try:
        return path.is_file()
    except OSError:  # A word may be too long for a file's name.
        return False


@functools.cache
def _grid_of(workload_toml: str, name: str) -> str:
    return loading.parse(workload_toml, name).grid


def _fingerprint(file: Path) -> str | None:
    """Hash a file's content. Return None if it cannot be read, which the launch will report."""
    try:
        status = file.stat()
        return _hashed(file.absolute(), status.st_size, status.st_ctime_ns)
    except OSError:
        return None


@functools.cache
def _hashed(file: Path, size_bytes: int, _changed_at_ns: int) -> str:
    digest = hashlib.sha256(str(size_bytes).encode())
    with file.open("rb") as stream:
        for _ in range(0, min(size_bytes, _MOST_HASHED_BYTES), _READ_BYTES):
            digest.update(stream.read(_READ_BYTES))
    return digest.hexdigest()
