"""The engine's rows for a layout, before any cost is known.

An event becomes up to six rows, in this order:

1. MARK saves when it began, if another rank waits for that.
2. LATENCY takes the last of its arrivals into a spare slot, and adds the latency.
3. FLIGHT adds the time in which the bytes travel by themselves.
4. The event's own row waits for its device and for that spare slot, and adds the event's own cost.
5. STALL adds the time that it lost without a core.
6. MARK saves when it ended, if its track moves on before another track has waited for that.
"""

import dataclasses

import numpy as np

from haloperf.results import samples, trace
from haloperf.results.trace import Kind
from haloperf.simulation import engine, network, ordering, waits

_ROWS_PER_PLACE = 6
_LATENCY, _FLIGHT, _OWN, _STALL, _SAVED_END, _STEP_END = range(_ROWS_PER_PLACE)


@dataclasses.dataclass(frozen=True, eq=False)
class Wiring:
    """The rows of a layout. The last slots hold the ends of steps, by step and then by rank.

    The columns of costs are, in this order: each cell's own cost, the latency of each of `waiting_cells`, their
    flights, and the stall of each of `stalling_cells`. Column 0 of the delays is no delay, and each optional arrival
    that was kept has one of the next. `source_bytes` is the size of the message that each source stands for.
    """

    layout: trace.Layout
    network: network.Network
    rows: trace.Table
    sources: trace.Table
    source_bytes: samples.Times
    slot_count: int
    waiting_cells: trace.Indices
    stalling_cells: trace.Indices


def of(layout: trace.Layout, kept_optional: trace.Mask | None = None, *, has_stalls: bool = False) -> Wiring:
    """Wire a layout. `kept_optional` marks the optional arrivals that count, and by default all do."""
    arrivals = waits.arrivals(layout)
    if kept_optional is not None and not kept_optional.all():
        arrivals = np.delete(arrivals, np.flatnonzero(arrivals["is_optional"])[~kept_optional])
    on_host = ~layout.tracks["is_stream"][layout.events["track"]]
    stalling = np.flatnonzero(np.isin(layout.events["kind"], trace.COMMUNICATION) & on_host & has_stalls)
    waiting = layout.events_of_kind(*trace.WAITS)

    builder = _Builder(layout, ordering.of(layout, arrivals))
    own_rows = builder.add_own_rows()
    begun_slots = builder.add_dependencies(own_rows, arrivals)
    builder.add_arrivals(own_rows, waiting, arrivals, begun_slots)
    builder.add_stalls(stalling)
    builder.add_step_ends()
    rows, sources, source_bytes = builder.sorted_tables()
    return Wiring(
        layout=layout,
        network=network.Network(layout),
        rows=rows,
        sources=sources,
        source_bytes=source_bytes,
        slot_count=builder.slot_count,
        waiting_cells=layout.cells_of(waiting),
        stalling_cells=layout.cells_of(stalling),
    )


class _Builder:
    """Collects rows in any order, each with the place that it is to have, and hands out slots and columns of costs."""

    def __init__(self, layout: trace.Layout, order: ordering.Order) -> None:
        self._layout = layout
        self._tracks, self._widths = layout.events["track"], layout.events["width"]
        self._start_places, self._end_places, self._hub_places = (_ROWS_PER_PLACE * places for places in order)
        self._rows: list[trace.Table] = []
        self._places: list[trace.Indices] = []
        self._sources: list[trace.Table] = []
        self._source_rows: list[trace.Indices] = []
        self._source_bytes: list[samples.Times] = []
        self._cost_count = 0
        self.slot_count = len(layout.tracks)

    def add_own_rows(self) -> trace.Indices:
        """Add each event's own row, and return their numbers."""
        events = np.arange(len(self._tracks))
        return self._add_costed_rows(self._layout.events["kind"], events, self._tracks, _OWN)

    def add_dependencies(self, own_rows: trace.Indices, arrivals: trace.Table) -> trace.Indices:
        """Tie the tracks of each rank together. Return the slot that holds when each cell and each hub began."""
        layout = self._layout
        targets = layout.dependencies["target"]
        end_slots = self._end_slots()
        self._add_sources(own_rows[targets], end_slots, self._widths[targets])

        source_cells = np.concatenate([arrivals["source"], layout.members["entering"]])
        is_awaited = np.zeros(len(own_rows), bool)
        is_awaited[layout.cell_events[source_cells[source_cells < layout.cell_count]]] = True
        awaited = np.flatnonzero(is_awaited)
        mark_rows = np.zeros_like(own_rows)
        mark_rows[awaited], mark_slots = self._save(awaited, self._start_places[awaited])
        # An event begins only when the device's work that it waits for has ended.
        marked = is_awaited[targets]
        self._add_sources(mark_rows[targets[marked]], end_slots[marked], self._widths[targets[marked]])

        begun_slots = np.zeros(layout.cell_count, np.int32)
        begun_slots[layout.cells_of(awaited)] = trace.spans(mark_slots, self._widths[awaited])
        return np.concatenate([begun_slots, self._add_hubs(begun_slots)])

    def _end_slots(self) -> trace.Indices:
        """Return for each dependency the first slot that holds its source's end: the track itself, or a saved copy."""
        sources, targets = self._layout.dependencies["source"], self._layout.dependencies["target"]
        followed, following = ordering.successions(self._layout)
        moves_on_at = np.full(len(self._tracks), np.inf)
        moves_on_at[followed] = self._end_places[following]
        needs_copy = moves_on_at[sources] < self._end_places[targets]
        saved, positions = np.unique(sources[needs_copy], return_inverse=True)
        _, saved_slots = self._save(saved, self._end_places[saved] + _SAVED_END)
        slots = self._tracks[sources]
        slots[needs_copy] = saved_slots[positions]
        return np.asarray(slots)

    def _add_hubs(self, begun_slots: trace.Indices) -> trace.Indices:
        """Add a row for each collective that takes its last member's entry, and return their slots."""
        members = self._layout.members
        ones = np.ones(len(self._hub_places), np.int32)
        events = np.zeros_like(ones)
        events[members["collective"]] = self._layout.cell_events[members["entering"]]
        slots = self._spare_slots(ones)
        rows = self._add_rows(self._hub_places, kind=Kind.MARK, event=events, slot=slots, width=1)
        self._add_sources(rows[members["collective"]], begun_slots[members["entering"]], 1)
        return slots

    def add_arrivals(
        self, own_rows: trace.Indices, waiting: trace.Indices, arrivals: trace.Table, begun_slots: trace.Indices
    ) -> None:
        """Make the waiting events wait for other ranks."""
        layout = self._layout
        slots = self._spare_slots(self._widths[waiting])
        latency_rows = np.zeros_like(own_rows)
        latency_rows[waiting] = self._add_costed_rows(Kind.LATENCY, waiting, slots, _LATENCY)
        self._add_costed_rows(Kind.FLIGHT, waiting, slots, _FLIGHT)
        self._add_sources(own_rows[waiting], slots, self._widths[waiting])

        events = layout.cell_events[arrivals["target"]]
        self._add_sources(
            latency_rows[events],
            begun_slots[arrivals["source"]],
            1,
            size_bytes=arrivals["size_bytes"],
            offset=arrivals["target"] - layout.first_cells[events],
            delay_column=np.where(arrivals["is_optional"], np.cumsum(arrivals["is_optional"]), 0),
        )

    def add_stalls(self, stalling: trace.Indices) -> None:
        """Follow some events with their stall."""
        self._add_costed_rows(Kind.STALL, stalling, self._tracks[stalling], _STALL)

    def add_step_ends(self) -> None:
        """Save each main thread's time at the end of each step. This must take the last slots."""
        layout = self._layout
        steps_per_cycle = layout.steps_per_cycle
        main = np.flatnonzero(self._tracks < layout.ranks)
        main = main[np.argsort(self._tracks[main], kind="stable")]
        tracks, firsts = np.unique(self._tracks[main], return_index=True)
        bands, steps = np.indices((len(tracks), steps_per_cycle)).reshape(2, -1)

        # A track may have no event in a step. That step then ends where the one before it did.
        keys = self._tracks[main].astype(np.int64) * steps_per_cycle + layout.events["step"][main]
        lasts = np.searchsorted(keys, tracks[bands].astype(np.int64) * steps_per_cycle + steps, side="right") - 1
        events = main[np.maximum(lasts, firsts[bands])]
        places = np.where(lasts >= firsts[bands], self._end_places[events] + _STEP_END, -1)

        slots = self.slot_count + steps * layout.ranks + tracks[bands]
        self.slot_count += steps_per_cycle * layout.ranks
        rows = self._add_rows(places, kind=Kind.MARK, event=events, slot=slots, width=self._widths[events])
        self._add_sources(rows, tracks[bands], self._widths[events])

    def sorted_tables(self) -> tuple[trace.Table, trace.Table, samples.Times]:
        """Return the rows by their places, their sources row by row, and the bytes of each source."""
        rows = np.concatenate(self._rows)
        source_rows = np.concatenate(self._source_rows)
        rows["source_count"] = np.bincount(source_rows, minlength=len(rows))
        rows["first_source"] = trace.starts_of(rows["source_count"])
        by_row = np.argsort(source_rows, kind="stable")
        by_place = np.argsort(np.concatenate(self._places))
        return rows[by_place], np.concatenate(self._sources)[by_row], np.concatenate(self._source_bytes)[by_row]

    def _save(self, events: trace.Indices, places: trace.Indices) -> tuple[trace.Indices, trace.Indices]:
        """Copy the time of some events' tracks into spare slots. Return the new rows and their first slots."""
        widths = self._widths[events]
        slots = self._spare_slots(widths)
        rows = self._add_rows(places, kind=Kind.MARK, event=events, slot=slots, width=widths)
        self._add_sources(rows, self._tracks[events], widths)
        return rows, slots

    def _spare_slots(self, widths: trace.Indices) -> trace.Indices:
        firsts = self.slot_count + trace.starts_of(widths)
        self.slot_count += int(widths.sum())
        return firsts

    def _add_costed_rows(self, kind: object, events: trace.Indices, slots: trace.Indices, turn: int) -> trace.Indices:
        widths = self._widths[events]
        first_costs = self._cost_count + trace.starts_of(widths)
        self._cost_count += int(widths.sum())
        places = self._end_places[events] + turn
        return self._add_rows(
            places, kind=kind, event=events, slot=slots, width=widths, first_cost=first_costs, factor=1
        )

    def _add_rows(self, places: trace.Indices, **columns: object) -> trace.Indices:
        first = sum(map(len, self._rows))
        self._rows.append(trace.table(engine.ROW, len(places), **columns))
        self._places.append(places)
        return first + np.arange(len(places))

    def _add_sources(
        self, rows: trace.Indices, slots: trace.Indices, widths: object, size_bytes: object = 0.0, **columns: object
    ) -> None:
        self._sources.append(trace.table(engine.SOURCE, len(rows), slot=slots, width=widths, **columns))
        self._source_rows.append(rows)
        self._source_bytes.append(np.full(len(rows), size_bytes))
