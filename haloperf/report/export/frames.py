"""Tidy pandas frames."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from haloperf.report.export import tables
from haloperf.results import reading, timer_report


def of_reports(reports: Sequence[timer_report.Report]) -> pd.DataFrame:
    """Return one row per timer and report. What a format lacks is NaN."""
    titles, *rows = tables.report_rows(reports)
    frame = pd.DataFrame(rows, columns=list(map(str, titles)))
    return frame.astype({name: float for name in frame.columns if name.endswith("_s") or name == "calls"})


def of_samples(stored: reading.StoredRun) -> pd.DataFrame:
    """Return one row per mode, transport, rank, step and timer. Steps count within their mode."""
    timers, frames = stored.description.timers, list[pd.DataFrame]()
    for mode, transport in stored.description.settings.variants:
        times = stored.using(transport).rank_timer_s(mode)
        rank, step, timer = np.indices(times.shape).reshape(3, -1)
        names = np.array([one.name for one in timers], dtype=object)[timer]
        labels = {"mode": mode, "transport": transport * (mode == "real"), "rank": rank, "step": step, "timer": names}
        frames.append(pd.DataFrame(labels | {"time_s": times.ravel().astype(float)}))
    frame = pd.concat(frames, ignore_index=True)
    return frame.assign(clock=frame["timer"].map({timer.name: timer.clock for timer in timers}))
