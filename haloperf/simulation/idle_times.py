"""Where hosts and streams wait for each other in a simulation."""

from typing import NamedTuple

import numpy as np

from haloperf.results import samples, trace
from haloperf.results.trace import Kind
from haloperf.simulation.schedule import Schedule


class IdleTimes(NamedTuple):
    """Times for each step, as the mean over ranks.

    `host_s` is the hosts' wait for their streams. `streams_after_s` is the streams' wait for work, by the name of the
    last sync before that work was launched.
    """

    host_s: samples.Times
    streams_after_s: dict[str, samples.Times]


def of(alone: Schedule) -> IdleTimes:
    """Simulate a schedule in which no rank waits for another."""
    layout = alone.layout
    waits_s = alone.waits_s()
    on_stream = layout.tracks["is_stream"][alone.event_column("track")]
    sync_names = _sync_names(layout)[alone.rows["event"]]
    streams_after_s = {}
    for name in dict.fromkeys(sync_names[sync_names != trace.UNKNOWN].tolist()):
        chosen = sync_names == name
        streams_after_s[layout.names[name]] = alone.mean_by_step(chosen, waits_s[:, chosen])
    return IdleTimes(alone.mean_by_step(~on_stream, waits_s[:, ~on_stream]), streams_after_s)


def _sync_names(layout: trace.Layout) -> trace.Indices:
    """Name for each launched event the last sync on the track that launched it. Other events get UNKNOWN.

    Before a cycle's first sync, that is the last one of the cycle.
    """
    events = layout.events
    launches = layout.dependencies[layout.dependencies["is_launch"]]
    launch_tracks = events["track"][launches["source"]]
    all_syncs = layout.events_of_kind(*trace.SYNCS, Kind.PACK_SYNC)
    names = np.full(len(events), trace.UNKNOWN)
    for track in np.unique(events["track"][all_syncs]):
        syncs = all_syncs[events["track"][all_syncs] == track]
        on_track = launches[launch_tracks == track]
        names[on_track["target"]] = events["name"][syncs[np.searchsorted(syncs, on_track["source"]) - 1]]
    return names
