"""Reading one rank's file of calls, which the recorder in `haloperf/recording/pmpi/c` writes."""

import dataclasses
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Final

import numpy as np

from haloperf.calls import facts, job
from haloperf.calls.job import Part
from haloperf.results import trace

CHUNK_RECORDS: Final = 2048
RECORD_BYTES: Final = 32
END, CHUNK, CALL, USAGE, VALUE = 0, 1, 2, 3, 10


def _layout(**fields: tuple[str, int]) -> np.dtype[np.void]:
    """Make the type of a record from each field's type and offset."""
    formats, offsets = zip(("u1", 0), *fields.values(), strict=True)
    return np.dtype({"names": ["type", *fields], "formats": formats, "offsets": offsets, "itemsize": RECORD_BYTES})


CHUNK_RECORD: Final = _layout(number=("<i8", 8), first_call=("<i8", 16), first_ns=("<i8", 24))
USAGE_RECORD: Final = _layout(time_ns=("<i8", 8), cpu_ns=("<i8", 16), core_wait_ns=("<i8", 24))
CALL_RECORD: Final = _layout(
    mark=("u1", 1),
    is_unmodelled=("u1", 2),
    site=("<u4", 4),
    start_ns=("<i8", 8),
    end_ns=("<i8", 16),
    python_s=("<f4", 24),
    unseen_s=("<f4", 28),
)
PART_RECORD: Final = _layout(
    operation=("u1", 1),
    peer=("<i4", 4),
    communicator=("<u4", 8),
    tag=("<i4", 12),
    number=("<u4", 16),
    calls_ago=("<u4", 20),
    size_bytes=("<i8", 24),
)
_WHOLE_RECORD = np.dtype((np.void, RECORD_BYTES))  # Copying a record with gaps between its fields would lose bytes.


@dataclasses.dataclass(frozen=True)
class Stretch:
    """The records of consecutive chunks, by their type. `owners` has the call that each part follows."""

    is_first: bool
    calls: trace.Table
    parts: trace.Table
    owners: trace.Indices
    usage: trace.Table


def chunk_headers(file: Path) -> trace.Table:
    """Return the first record of each chunk, in the order of the file."""
    return np.array(_mapped(file)[::CHUNK_RECORDS]).view(CHUNK_RECORD)


def stretches(file: Path, is_wanted: Callable[[trace.Table], trace.Mask]) -> Iterator[Stretch]:
    """Yield the stretches of a file in the order of their time. `is_wanted` chooses among the chunks, in that order."""
    records, headers = _mapped(file), chunk_headers(file)
    if (headers["type"] != CHUNK).any():
        raise ValueError("a chunk lacks its header")
    slots = np.argsort(headers["number"])
    slots = slots[is_wanted(headers[slots])]
    for adjacent in np.split(slots, np.flatnonzero(np.diff(headers["number"][slots]) != 1) + 1):
        if len(adjacent):
            chunks = [_until_end(records[slot * CHUNK_RECORDS : (slot + 1) * CHUNK_RECORDS]) for slot in adjacent]
            yield _sorted_by_type(np.concatenate(chunks), is_first=headers["number"][adjacent[0]] == 0)


def _mapped(file: Path) -> trace.Table:
    count = file.stat().st_size // RECORD_BYTES
    return np.memmap(file, _WHOLE_RECORD, "r", shape=(count,)) if count else np.zeros(0, _WHOLE_RECORD)


def _until_end(chunk: trace.Table) -> trace.Table:
    """Leave out a chunk's header, and whatever an earlier chunk has left behind its end."""
    ends = np.flatnonzero(chunk.view(CHUNK_RECORD)["type"] == END)
    return np.asarray(chunk[1 : ends[0] if len(ends) else len(chunk)])


def _sorted_by_type(records: trace.Table, *, is_first: bool) -> Stretch:
    types = records.view(CHUNK_RECORD)["type"]
    if ((types < CALL) | (types > VALUE)).any():
        raise ValueError("it holds a record of an unknown type")
    if len(types) and types[-1] != USAGE:
        # Every flush ends with the usage. Without that, the last call may lack some of its parts.
        last_call = np.flatnonzero(types == CALL)[-1:].sum()
        records, types = records[:last_call], types[:last_call]
    owners = np.cumsum(types == CALL) - 1
    is_part = (types >= Part.SEND) & (owners >= 0)
    calls = records[types == CALL].view(CALL_RECORD)
    moments_ns = np.column_stack([calls["start_ns"], calls["end_ns"]]).ravel()
    if (moments_ns < 0).any() or (np.diff(moments_ns) < 0).any():
        raise ValueError("its times do not rise")
    if (calls["mark"] >= facts.Mark.EDGE).any() or not ((calls["python_s"] >= 0) & (calls["unseen_s"] >= 0)).all():
        raise ValueError("it holds a call that the recorder cannot have written")
    usage = records[types == USAGE].view(USAGE_RECORD)
    return Stretch(is_first, calls, records[is_part].view(PART_RECORD), owners[is_part], usage)


def parts_of(stretch: Stretch, first_call: int, ranks: int) -> trace.Table:
    """Return a stretch's messages and collectives, given the place of its first call in the job."""
    is_kept = stretch.parts["type"] != VALUE
    records, owners = stretch.parts[is_kept], stretch.owners[is_kept]
    is_message = records["type"] < Part.ENTER
    is_collective_known = (records["operation"] >= min(trace.Operation)) & (
        records["operation"] <= max(trace.Operation)
    )
    is_sound = np.where(is_message, records["peer"] >= 0, is_collective_known) & (records["peer"] < ranks)
    if not (is_sound & (records["size_bytes"] >= 0)).all():
        raise ValueError("it holds a message or a collective that cannot exist")
    posted = owners - records["calls_ago"]
    copied = ("size_bytes", "peer", "communicator", "tag", "number", "type", "operation")
    return trace.table(
        job.PART,
        len(records),
        call=first_call + owners,
        posted=np.where(posted >= 0, first_call + posted, job.NO_CALL),
        **{name: records[name] for name in copied},
    )
