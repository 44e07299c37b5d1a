"""Storing a run so that it is either whole or absent, and never in place of another."""

import contextlib
import datetime
import logging
import math
import os
import secrets
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Final

import msgspec
import netCDF4
import numpy as np

from haloperf import units
from haloperf.errors import HaloperfError, InputError
from haloperf.results import disk_space, environment, integrity, run, samples, traffic

RUN_FILE: Final = run.RUN_FILE
SAMPLES_FILE: Final = "samples.nc"
TRAFFIC_GROUP: Final = "traffic"

# For each variable of times: its type, its axes after (rank, step), and its meaning.
_VARIABLES = {
    "start_s": ("f8", (), "start of the step, on a clock that the ranks share within a block"),
    "host_s": ("f4", ("event",), "host time of the event"),
    "device_s": ("f4", ("event",), "device time of the work that the event launched"),
    "device_start_s": ("f4", ("event",), "start of that work since the start of the step"),
    "stalled_s": ("f4", ("event",), "wait for a core since the previous event that holds a reading"),
    "gc_s": ("f4", (), "pauses of Python's garbage collector"),
    "timer_s": ("f4", ("timer",), "time of all the timer's calls in the step, on the timer's clock"),
}
_COMPRESSED = "stalled_s"  # Stalls are nearly all zeros, so only they are worth compressing.
_ROWS_PER_CHUNK = 64
# What a run takes on disk besides its times. The last two cover both files.
_EMPTY_FILE_BYTES = 16_000
_LABEL_BYTES_PER_STEP = 100
_DESCRIPTION_BYTES = 400_000
_DESCRIPTION_BYTES_PER_RANK = 3000

_log = logging.getLogger(__name__)


class RunWriter:
    """Writes into a hidden folder inside the destination, and moves `run.json` into place last."""

    def __init__(self, folder: Path | None) -> None:
        """Open the samples file, which proves that the destination is free and writable."""
        self._token = secrets.token_hex(3)
        self.folder = folder or environment.DEFAULT_PARENT / f"{datetime.datetime.now():%Y%m%d-%H%M%S}-{self._token}"
        self._staging = self.folder / f".unfinished-{self._token}"
        self._timers: Sequence[run.Timer] = ()
        self._blocks = 0
        self._ranks = 0
        self._row_bytes = 0  # The times of one step on one rank.
        self._created_folder = not os.path.lexists(self.folder)
        try:
            if any(os.path.lexists(self.folder / name) for name in (RUN_FILE, SAMPLES_FILE)):
                raise InputError(f"{self.folder} already holds a run. Choose another --out.")
            self._staging.mkdir(parents=True)
            # NetCDF would call a full disk "Permission denied".
            if shortage := disk_space.shortage(self._staging, _EMPTY_FILE_BYTES):
                raise OSError(f"its disk is full, as {shortage}")
            self._dataset = netCDF4.Dataset((self._staging / SAMPLES_FILE).absolute(), "w")
        except (OSError, UnicodeError) as error:
            self._remove_folders()
            reason = getattr(error, "strerror", None) or error
            raise InputError(f"The output folder {self.folder} cannot be written: {reason}.") from error

    def begin(self, ranks: int, events: Sequence[run.Event], timers: Sequence[run.Timer], steps: int = 0) -> None:
        """Lay out the samples file, after making sure that there is room for a run of `steps` steps."""
        self._timers = timers
        self._ranks = ranks
        self._row_bytes = _row_bytes(len(events), len(timers))
        if shortage := disk_space.shortage(self._staging, self._bytes_for(steps)):
            raise InputError(
                f"This run needs about {units.format_bytes(self._bytes_for(steps))} in {self.folder}, and {shortage}. "
                "Is the disk full? Choose another folder, or fewer steps."
            )
        labels = {
            "event": ("event", [f"{number}:{event.kind}:{event.name}" for number, event in enumerate(events)]),
            "timer": ("timer", [timer.name for timer in timers]),
            "clock": ("timer", [timer.clock for timer in timers]),
        }
        with self._writing() as dataset:
            # xarray's trees refuse a group whose axis has the name of its parent's and another length.
            for group, step in ((dataset, "step"), (dataset.createGroup(samples.WARMUP_GROUP), "warmup_step")):
                sizes = {"rank": ranks, step: None, "event": len(events), "timer": len(timers)}
                for dimension, size in sizes.items():
                    group.createDimension(dimension, size)
                group.createVariable("rank", "i4", ("rank",))[:] = np.arange(ranks)
                group.createVariable("mode", str, (step,))
                group.createVariable("transport", str, (step,))
                group.createVariable("block", "i4", (step,), fletcher32=True)
                for name, (dimension, values) in labels.items():
                    group.createVariable(name, str, (dimension,))[:] = np.array(values, dtype=object)
                _create_time_variables(group, step)

    def has_room_for(self, steps: int) -> bool:
        """Tell whether the run could still be stored after this many more steps."""
        with self._writing() as dataset:
            dataset.sync()  # HDF5 holds back many megabytes, whose room would count as free.
            return disk_space.shortage(self._staging, self._bytes_for(steps)) is None

    def append(self, mode: run.Mode, block: samples.Samples, transport: str = "p2p", *, warmup: bool = False) -> None:
        """Add one block of steps. The transport is stored only for mode `real`."""
        stored_transport = transport if mode == "real" else ""
        timer_s = np.stack([block.calls_s(timer).sum(axis=2) for timer in self._timers], axis=2)
        with self._writing() as dataset:
            group = dataset.groups[samples.WARMUP_GROUP] if warmup else dataset
            first = len(group["block"])
            steps = slice(first, first + block.block_steps)
            group["block"][steps] = self._blocks
            group["mode"][steps] = np.full(block.block_steps, mode, dtype=object)
            group["transport"][steps] = np.full(block.block_steps, stored_transport, dtype=object)
            for name in _VARIABLES:
                group[name][:, steps] = timer_s if name == "timer_s" else getattr(block, name)
        self._blocks += 1

    def commit(self, description: run.Run) -> Path:
        """Make the run visible, and return where it is."""
        with self._writing() as dataset:
            _write_traffic(dataset.createGroup(TRAFFIC_GROUP), traffic.of(description))
            dataset.close()
            checksums = integrity.checksums_of(self._staging / SAMPLES_FILE)
            description = msgspec.structs.replace(description, samples_crc32=checksums)
            (self._staging / RUN_FILE).write_bytes(msgspec.json.format(msgspec.json.encode(description)))
            for name in (SAMPLES_FILE, RUN_FILE):
                with (self._staging / name).open("rb") as file:
                    os.fsync(file.fileno())
            try:
                # Only one job can create this file, and that one gets the folder.
                (self.folder / SAMPLES_FILE).touch(exist_ok=False)
            except FileExistsError:
                _log.info("another job has stored its run in %s, so this one goes below it", self.folder)
                return self._staging.rename(self.folder / f"run-{self._token}")
            for name in (SAMPLES_FILE, RUN_FILE):
                (self._staging / name).replace(self.folder / name)
            self._staging.rmdir()
        return self.folder

    def discard(self) -> None:
        """Remove an unfinished run."""
        with contextlib.suppress(OSError, RuntimeError):
            if self._dataset.isopen():
                self._dataset.close()
        self._remove_folders()

    def _remove_folders(self) -> None:
        shutil.rmtree(self._staging, ignore_errors=True)
        if self._created_folder:
            with contextlib.suppress(OSError):
                self.folder.rmdir()

    def _bytes_for(self, steps: int) -> int:
        """Estimate the room for some more steps and for finishing the run. The file grows by whole chunks."""
        ranks_per_chunk, steps_per_chunk = _chunk_shape(self._ranks)
        rows = math.ceil(self._ranks / ranks_per_chunk) * ranks_per_chunk * (steps + 2 * steps_per_chunk)
        description_bytes = _DESCRIPTION_BYTES + self._ranks * _DESCRIPTION_BYTES_PER_RANK
        return rows * self._row_bytes + steps * _LABEL_BYTES_PER_STEP + description_bytes

    @contextlib.contextmanager
    def _writing(self) -> Iterator[netCDF4.Dataset]:
        """Turn a failure to write into an error that the user can act on."""
        try:
            yield self._dataset
        except (OSError, RuntimeError) as error:
            reason = getattr(error, "strerror", None) or error
            raise HaloperfError(f"Writing to {self.folder} failed ({reason}). Is the disk full?") from error


def _chunk_shape(ranks: int) -> tuple[int, int]:
    """Return how many ranks and steps one chunk holds."""
    ranks_per_chunk = min(ranks, _ROWS_PER_CHUNK)
    return ranks_per_chunk, _ROWS_PER_CHUNK // ranks_per_chunk


def _row_bytes(events: int, timers: int) -> int:
    """Count the bytes of one step on one rank. The compressed variable takes next to nothing."""
    lengths = {"event": events, "timer": timers}
    return sum(
        np.dtype(dtype).itemsize * math.prod(lengths[axis] for axis in last_axes)
        for name, (dtype, last_axes, _) in _VARIABLES.items()
        if name != _COMPRESSED
    )


def _create_time_variables(group: netCDF4.Dataset, step_axis: str) -> None:
    ranks_per_chunk, steps_per_chunk = _chunk_shape(len(group.dimensions["rank"]))
    for name, (dtype, last_axes, meaning) in _VARIABLES.items():
        chunk = [ranks_per_chunk, steps_per_chunk, *(len(group.dimensions[axis]) for axis in last_axes)]
        packing: dict[str, Any] = {"compression": "zlib", "shuffle": False} if name == _COMPRESSED else {}
        variable = group.createVariable(
            name, dtype, ("rank", step_axis, *last_axes), chunksizes=chunk, fletcher32=True, **packing
        )
        coordinates = "mode transport block clock" if "timer" in last_axes else "mode transport block"
        variable.setncatts({"long_name": meaning, "units": "s", "coordinates": coordinates})


def _write_traffic(group: netCDF4.Dataset, pairs: Sequence[traffic.RankPair]) -> None:
    group.createDimension("pair", None)
    for column, name in enumerate(traffic.RankPair._fields):
        group.createVariable(name, "i8", ("pair",))[:] = np.array([pair[column] for pair in pairs], np.int64)
