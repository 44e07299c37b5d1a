"""From one rank's OTF2 events to the calls and parts that the recorder would have written."""

import collections
import dataclasses
import math
import re
from typing import Any

from haloperf.calls.job import Part
from haloperf.calls.stacks import Site
from haloperf.calls.symbols import Frame
from haloperf.readers.otf2 import archive
from haloperf.results.trace import Operation

_MPI_FUNCTION = re.compile(r"P?MPI_(\w+?)(_c|_)?", re.IGNORECASE)
_POLL = re.compile(r"Test(all|any|some)?|Im?probe|Request_get_status")
# Such a call may take long. If the trace does not say with whom it communicates, its time cannot be placed.
_MAY_WAIT = re.compile(
    r"Wait.*|M?[Pp]robe|Recv|[BRS]?[Ss]end(recv.*)?|Neighbor_.*|Win_.*|File_.*|Put|Get|(Get_a|A)ccumulate|Barrier"
)
_MOVES_DATA = re.compile(r"Mrecv|Imrecv|Pack|Unpack")
_LONGEST_IDLE_GAP_S = 5e-6  # As in the recorder.
_NOTABLE_WAIT_S = 1e-4
_NO_MESSAGE = 2**64 - 1
# By OTF2's number for the operation. All others are SOME_TO_SOME.
_OPERATIONS = {
    **dict.fromkeys((0, 6, 8, 11, 16), Operation.ALL_TO_ALL),  # Barrier, allgather, alltoall and two reductions.
    **dict.fromkeys((1, 4), Operation.ROOT_TO_ALL),  # Broadcast and scatter.
    **dict.fromkeys((2, 12), Operation.ALL_TO_ROOT),  # Gather and reduce.
}
_LOCAL_OPERATIONS = (18, 20, 22)  # Freeing a communicator or a window need not wait.


@dataclasses.dataclass
class Call:
    """One MPI call."""

    site: Site
    start_s: float
    end_s: float = 0.0
    is_unmodelled: bool = False
    has_records: bool = False


@dataclasses.dataclass
class CallPart:
    """One row of `job.PART`, with calls counted within the rank."""

    call: int
    posted: int
    size_bytes: int
    peer: int
    communicator: int
    tag: int
    number: int
    type: Part
    operation: int = 0


class RankCalls:
    """Takes one rank's events in order. `open_receives` are those whose completion the trace has not shown."""

    def __init__(self, definitions: archive.Definitions) -> None:
        self.calls: list[Call] = []
        self.parts: list[CallPart] = []
        self.open_receives: dict[int, int] = {}
        self.lost_receives = 0
        self.first_s: float | None = None
        self.last_s = -math.inf
        self._definitions = definitions
        self._regions: list[archive.Region] = []
        self._depth_of_call: int | None = None
        self._open_sends: dict[int, CallPart] = {}
        self._open_collectives: dict[int, int] = {}
        self._counts = collections.Counter[tuple[int, ...]]()
        self._polls: Call | None = None  # The failed polls in a row just before, as one call.
        self._has_finalized = False

    def take(self, kind: str, time_s: float, fields: tuple[Any, ...]) -> None:
        """Take one event. Like the recorder, this sees only what lies between MPI_Init and MPI_Finalize."""
        if self._has_finalized:
            return
        if self.first_s is None:
            self.first_s = time_s
        if time_s < self.last_s:
            raise ValueError("a rank's times do not rise")
        self.last_s = time_s
        if kind == "Enter":
            self._enter(self._definitions.regions[fields[0]], time_s)
        elif kind == "Leave":
            self._leave(time_s)
        elif self._depth_of_call is not None:
            self.calls[-1].has_records = True
            self._note(kind, fields)

    def finish(self) -> None:
        """Drop a call that never ended, and number the collectives in the order in which they began."""
        if self._depth_of_call is not None:
            self.calls.pop()
            self.parts = [part for part in self.parts if part.call < len(self.calls)]
        counts = collections.Counter[tuple[int, Part]]()
        for part in sorted((part for part in self.parts if part.type >= Part.ENTER), key=lambda part: part.posted):
            part.number = counts[part.communicator, part.type]
            counts[part.communicator, part.type] += 1

    def _enter(self, region: archive.Region, time_s: float) -> None:
        if self._depth_of_call is None and (function := _MPI_FUNCTION.fullmatch(region.name)):
            path = tuple(Frame(outer.name, outer.file) for outer in self._regions)
            self.calls.append(Call(Site(function[1].capitalize(), path), time_s))
            self._depth_of_call = len(self._regions)
            self._has_finalized = self.calls[-1].site.function == "Finalize"
        self._regions.append(region)

    def _leave(self, time_s: float) -> None:
        del self._regions[-1:]
        if self._depth_of_call != len(self._regions):
            return
        self._depth_of_call = None
        call, function = self.calls[-1], self.calls[-1].site.function
        call.end_s = time_s
        if function in ("Init", "Init_thread"):
            self.calls, self.parts, self.first_s = [], [], time_s
        elif not call.has_records and not any(kind.fullmatch(function) for kind in (_POLL, _MAY_WAIT, _MOVES_DATA)):
            self.calls.pop()  # It only asked MPI something, as MPI_Comm_rank does.
        elif not call.has_records and _POLL.fullmatch(function):
            self._fold(call)
        else:
            call.is_unmodelled |= not call.has_records and self._may_have_waited(call)
            self._end_polls(call)

    def _may_have_waited(self, call: Call) -> bool:
        """A short call without records had MPI_PROC_NULL for its peer, or only requests that were done."""
        is_long = call.end_s - call.start_s > _NOTABLE_WAIT_S
        return bool(_MAY_WAIT.fullmatch(call.site.function)) and (is_long or bool(self.open_receives))

    def _fold(self, poll: Call) -> None:
        if self._polls and poll.start_s - self._polls.end_s <= _LONGEST_IDLE_GAP_S:
            self._polls.end_s = self.calls.pop().end_s
        else:
            self._polls = poll
        self._polls.is_unmodelled = self._polls.end_s - self._polls.start_s > _NOTABLE_WAIT_S

    def _end_polls(self, call: Call) -> None:
        """Make failed polls part of the successful one that follows them."""
        if (
            self._polls
            and _POLL.fullmatch(call.site.function)
            and call.start_s - self._polls.end_s <= _LONGEST_IDLE_GAP_S
        ):
            number = len(self.calls) - 1
            call.start_s = self._polls.start_s
            del self.calls[-2]
            for part in reversed(self.parts):
                if part.call != number and part.type != Part.ENTER:
                    break
                part.call, part.posted = min(part.call, number - 1), min(part.posted, number - 1)
        self._polls = None

    def _note(self, kind: str, fields: tuple[Any, ...]) -> None:
        this_call = len(self.calls) - 1
        if kind in ("MpiSend", "MpiIsend"):
            sent = self._message(Part.SEND, this_call, *fields[:4])
            if sent and kind == "MpiSend":
                self.parts.append(dataclasses.replace(sent, type=Part.SEND_DONE))
            elif sent:
                self._open_sends[fields[4]] = sent
        elif kind == "MpiIsendComplete" and (sent := self._open_sends.pop(fields[0], None)):
            self.parts.append(dataclasses.replace(sent, type=Part.SEND_DONE, call=this_call))
        elif kind == "MpiIrecvRequest":
            self.lost_receives += fields[0] in self.open_receives
            self.open_receives[fields[0]] = this_call
        elif kind in ("MpiRecv", "MpiIrecv"):
            posted = self.open_receives.pop(fields[4], this_call) if kind == "MpiIrecv" else this_call
            self._message(Part.RECEIVE, posted, *fields[:4])
        elif kind == "MpiProbe":
            sender, communicator, tag, claimed = fields
            self._message(
                Part.PROBE if claimed == _NO_MESSAGE else Part.RECEIVE, this_call, sender, communicator, tag, 0
            )
        elif kind == "MpiRequestCancelled":
            self.open_receives.pop(fields[0], None)
        elif kind == "NonBlockingCollectiveRequest":
            self._open_collectives[fields[0]] = this_call
        elif kind == "NonBlockingCollectiveComplete":
            self._collective(self._open_collectives.pop(fields[5], this_call), *fields[:4])
        elif kind == "MpiCollectiveEnd":
            self._collective(this_call, *fields[:4])

    def _world_rank(self, communicator: int, rank: int) -> int:
        members = self._definitions.members.get(communicator, [])
        if communicator in self._definitions.numbers_ranks_globally:
            return rank if rank in members else -1
        return members[rank] if rank < len(members) else -1

    def _message(self, kind: Part, posted: int, rank: int, communicator: int, tag: int, size: int) -> CallPart | None:
        peer = self._world_rank(communicator, rank)
        if peer < 0:  # MPI_PROC_NULL, or a communicator that the trace does not define.
            self.calls[-1].is_unmodelled |= communicator not in self._definitions.members
            return None
        channel = (kind == Part.SEND, communicator, peer, tag)
        number = self._counts[channel]
        if kind != Part.PROBE:
            self._counts[channel] += 1
        self.parts.append(CallPart(len(self.calls) - 1, posted, size, peer, communicator, tag % 2**31, number, kind))
        return self.parts[-1]

    def _collective(self, entered: int, code: Any, communicator: int, root: int, size: int) -> None:
        member_count = len(self._definitions.members.get(communicator, []))
        if member_count < 2 or code.value in _LOCAL_OPERATIONS:
            return
        operation = _OPERATIONS.get(code.value, Operation.SOME_TO_SOME)
        peer = self._world_rank(communicator, root)
        entry = CallPart(
            entered, entered, size // member_count, peer, communicator, member_count, 0, Part.ENTER, operation
        )
        self.parts += [entry, dataclasses.replace(entry, call=len(self.calls) - 1, type=Part.LEAVE)]
