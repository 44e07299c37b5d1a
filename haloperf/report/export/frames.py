"""Timer reports and samples as tidy pandas frames."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from haloperf.report.export import tables
from haloperf.results import timer_report
from haloperf.results.measurement import Measurement


def of_reports(reports: Sequence[timer_report.Report]) -> pd.DataFrame:
    """Return one row per timer and report. What a format lacks is NaN."""
    titles, *rows = tables.report_rows(reports)
    frame = pd.DataFrame(rows, columns=list(map(str, titles)))
    return frame.astype({name: float for name in frame.columns if name.endswith("_s") or name == "calls"})


def of_samples(stored: Measurement) -> pd.DataFrame:
    """Return one row per mode, transport, rank, step and timer. Steps count within their mode.

    `weight` is the number of the program's steps for which a step stands, or 1 if all steps count alike.
    """
    timers = stored.timers
    timer_names = np.array([timer.name for timer in timers], dtype=object)
    frames = []
    for mode, transport in stored.description.settings.variants:
        times_s = stored.using(transport).rank_timer_s(mode)
        weights = stored.using(transport).source(mode).weights
        ranks, steps, timer_indices = np.indices(times_s.shape).reshape(3, -1)
        columns = {
            "mode": mode,
            "transport": transport if mode == "real" else "",
            "rank": ranks,
            "step": steps,
            "timer": timer_names[timer_indices],
            "time_s": times_s.ravel().astype(float),
            "weight": 1.0 if weights is None else weights[steps],
        }
        frames.append(pd.DataFrame(columns))
    frame = pd.concat(frames, ignore_index=True)
    return frame.assign(clock=frame["timer"].map({timer.name: timer.clock for timer in timers}))
