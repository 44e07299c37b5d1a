"""The definitions and events of an OTF2 archive.

This uses the `otf2` package's low level, because its high level refuses the duplicate definitions that EZTrace writes.
"""

import collections
import contextlib
import dataclasses
import importlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from haloperf.errors import InputError

# An event's kind, its time in ticks, and the fields of its record.
Event: TypeAlias = tuple[str, int, tuple[Any, ...]]

_EVENT_KINDS = (
    "Enter", "Leave", "MpiSend", "MpiIsend", "MpiIsendComplete", "MpiRecv", "MpiIrecvRequest", "MpiIrecv",
    "MpiRequestCancelled", "MpiProbe", "MpiCollectiveEnd", "NonBlockingCollectiveRequest",
    "NonBlockingCollectiveComplete",
)  # fmt: skip
_DEFINITION_KINDS = (
    "String", "ClockProperties", "SystemTreeNode", "LocationGroup", "Location", "Region", "Group", "Comm",
)  # fmt: skip


class Region(NamedTuple):
    """A function or a user's region."""

    name: str
    file: str


@dataclasses.dataclass(frozen=True)
class Definitions:
    """`locations` has the main thread of each rank, and `members` the ranks of each communicator."""

    ticks_per_s: int
    locations: list[int]
    hosts: list[str]
    regions: dict[int, Region]
    members: dict[int, list[int]]
    numbers_ranks_globally: set[int]  # In these communicators, events name a peer by its rank in the whole job.
    other_locations: int


class Archive:
    """An open archive. Use `opened`."""

    def __init__(self, library: Any, handle: Any) -> None:
        self._otf2, self._handle = library, handle
        self.definitions = self._definitions()
        for location in self.definitions.locations:
            library.Reader_SelectLocation(handle, location)
        self._has_local_definitions = False
        with contextlib.suppress(library.Error):
            library.Reader_OpenDefFiles(handle)
            self._has_local_definitions = True
        library.Reader_OpenEvtFiles(handle)

    def _definitions(self) -> Definitions:
        otf2 = self._otf2
        records: dict[str, list[tuple[Any, ...]]] = collections.defaultdict(list)
        # The library keeps no reference to a callback, so this list does.
        callbacks = [_noting(records[kind].append) for kind in _DEFINITION_KINDS]
        reader, table = otf2.Reader_GetGlobalDefReader(self._handle), otf2.GlobalDefReaderCallbacks_New()
        for kind, callback in zip(_DEFINITION_KINDS, callbacks, strict=True):
            getattr(otf2, f"GlobalDefReaderCallbacks_Set{kind}Callback")(table, callback)
        otf2.Reader_RegisterGlobalDefCallbacks(self._handle, reader, table, None)
        otf2.GlobalDefReaderCallbacks_Delete(table)
        otf2.Reader_ReadAllGlobalDefinitions(self._handle, reader)
        otf2.Reader_CloseGlobalDefReader(self._handle, reader)
        return _joined(records, otf2)

    def events(self, location: int) -> list[Event]:
        """Return the events of one thread that bear on MPI or on its regions."""
        otf2 = self._otf2
        if self._has_local_definitions and (local := otf2.Reader_GetDefReader(self._handle, location)):
            # These map the thread's own numbers to the archive's, and correct its clock.
            otf2.Reader_ReadAllLocalDefinitions(self._handle, local)
            otf2.Reader_CloseDefReader(self._handle, local)
        events: list[Event] = []

        def callback_for(kind: str) -> Callable[..., None]:
            return lambda location, ticks, position, data, attributes, *fields: events.append((kind, ticks, fields))

        callbacks = list(map(callback_for, _EVENT_KINDS))
        reader, table = otf2.Reader_GetEvtReader(self._handle, location), otf2.EvtReaderCallbacks_New()
        for kind, callback in zip(_EVENT_KINDS, callbacks, strict=True):
            getattr(otf2, f"EvtReaderCallbacks_Set{kind}Callback")(table, callback)
        otf2.Reader_RegisterEvtCallbacks(self._handle, reader, table, None)
        otf2.EvtReaderCallbacks_Delete(table)
        otf2.Reader_ReadAllLocalEvents(self._handle, reader)
        otf2.Reader_CloseEvtReader(self._handle, reader)
        return events


@contextlib.contextmanager
def opened(anchor: Path) -> Iterator[Archive]:
    """Open an archive by its `.otf2` file. Whatever goes wrong while it is read is reported as damage."""
    try:
        library = importlib.import_module("_otf2")
    except ImportError as error:
        raise InputError(f"{anchor} is an OTF2 trace, and reading it needs a package: pip install otf2") from error
    handle = None
    try:
        handle = library.Reader_Open(str(anchor))
        if not handle:
            raise ValueError("it is no OTF2 anchor file")
        library.Reader_SetSerialCollectiveCallbacks(handle)
        yield Archive(library, handle)
    except (library.Error, ValueError, OverflowError) as error:
        raise InputError(f"{anchor} is damaged, or lacks some of its files: {str(error).strip('.')}.") from error
    except LookupError as error:
        raise InputError(f"{anchor} is damaged: it uses something that it does not define.") from error
    finally:
        if handle:
            library.Reader_Close(handle)


def _noting(note: Callable[[tuple[Any, ...]], None]) -> Callable[..., None]:
    return lambda data, *fields: note(fields)


def _joined(records: dict[str, list[tuple[Any, ...]]], otf2: Any) -> Definitions:
    """Follow the references between the definitions, which may come in any order."""
    texts = collections.defaultdict(str, records["String"])
    of_mpi = [group for group in records["Group"] if group[3] == otf2.PARADIGM_MPI]
    locations = next((group[5] for group in of_mpi if group[2] == otf2.GROUP_TYPE_COMM_LOCATIONS), None)
    if not locations or not records["ClockProperties"] or not records["ClockProperties"][0][0]:
        raise ValueError("it defines no MPI ranks, or no clock")
    groups = {group[0]: group for group in of_mpi if group[2] == otf2.GROUP_TYPE_COMM_GROUP}
    group_of = {comm[0]: groups[comm[2]] for comm in records["Comm"] if comm[2] in groups}
    if any(rank >= len(locations) for group in groups.values() for rank in group[5]):
        raise ValueError("a communicator holds a rank that does not exist")

    node_names = {node[0]: texts[node[1]] for node in records["SystemTreeNode"]}
    nodes = {process[0]: process[3] for process in records["LocationGroup"]}
    processes = {location[0]: location[4] for location in records["Location"]}
    return Definitions(
        ticks_per_s=records["ClockProperties"][0][0],
        locations=locations,
        hosts=[node_names.get(nodes[processes[location]], "") for location in locations],
        regions={region[0]: Region(texts[region[1]], texts[region[7]]) for region in records["Region"]},
        members={comm: group[5] for comm, group in group_of.items()},
        numbers_ranks_globally={
            comm for comm, group in group_of.items() if group[4].value & otf2.GROUP_FLAG_GLOBAL_MEMBERS.value
        },
        other_locations=sum(location[2] != otf2.LOCATION_TYPE_METRIC for location in records["Location"])
        - len(locations),
    )
