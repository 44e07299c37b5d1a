"""How often `compare` sees a difference that is not there, and one of 3 % that is.

Arguments: the seconds to spend on launching (default: 360), and the launches a side (default: 5).

A round launches the unchanged job twice and each slowed job once, in shuffled order. There is no time for hundreds of
fresh comparisons, so each one draws its rounds from that pool, and takes both sides from the same rounds.
"""

import bisect
import random
import sys
import time

import numpy as np

from analysis.benchmarks import harness, truth
from haloperf.attribution.runs import comparison
from haloperf.results import reading

OPTIONS = "--device", "emulated", "--mode", "real", "--steps", 20
LAUNCHING_S = float(sys.argv[1]) if sys.argv[1:] else 360
PER_SIDE = int(sys.argv[2]) if sys.argv[2:] else 5
SLOWDOWN, DRAWS = 0.03, 200
BASELINE, REPEAT = "baseline", "repeat"


def sized(kind, added_s):
    """Find the fault that adds so much to the default step on paper."""

    def spelled(size):
        return {
            "compute": f"compute={1 + size:.4f}",
            "host": f"host={size * 1e3:.1f}us",
            "latency": f"latency={size * 1e3:.1f}us",
        }[kind]

    def step_s(size):
        if kind == "latency":
            return truth.on_paper("R2B5", [], wire_s=size * 1e-3)[-1]
        return truth.on_paper("R2B5", [spelled(size)])[-1]

    sizes = np.arange(0, 2, 1 / 2000)
    return spelled(sizes[bisect.bisect_left(sizes, step_s(0) + added_s, key=step_s)])


def launched_rounds(faults, chance):
    """Return for each round the folder of each job."""
    rounds, began = [], time.monotonic()
    while len(rounds) < PER_SIDE or (time.monotonic() - began) * (1 + 1 / len(rounds)) < LAUNCHING_S:
        jobs = [BASELINE, REPEAT, *faults]
        chance.shuffle(jobs)
        rounds.append({job: harness.run(*OPTIONS, *(("--inject", job) if job in faults else ())) for job in jobs})
    return rounds


def verdict(rounds, job):
    return comparison.compare_launches([each[BASELINE] for each in rounds], [each[job] for each in rounds]).verdict


def main():
    chance = random.Random(0)
    usual_s = min(truth.median_step_s(harness.run(*OPTIONS), "real") for _ in range(2))
    faults = [sized(kind, SLOWDOWN * usual_s) for kind in ("compute", "host", "latency")]
    rounds = [
        {job: comparison.launch_of(reading.open_run(folder)) for job, folder in folders.items()}
        for folders in launched_rounds(faults, chance)
    ]
    print(
        f"{PER_SIDE} launches a side. Each share is of {DRAWS} draws from one pool of {len(rounds)} rounds, so the "
        "comparisons reuse launches and are not independent."
    )
    steps_s = {job: [each[job].analysis.step.s for each in rounds] for job in rounds[0]}
    unchanged_s = [*steps_s[BASELINE], *steps_s[REPEAT]]
    low_s, median_s, high_s = np.percentile(unchanged_s, [25, 50, 75])
    harness.report("Unchanged launches: interquartile range of the step", (high_s - low_s) / median_s * 100, "%")
    harness.report("Unchanged launches: the slowest, above the median", (max(unchanged_s) / median_s - 1) * 100, "%")

    def drawn():
        """Draw rounds. Either unchanged launch of a round may stand as the baseline."""
        return [
            each | dict(zip((BASELINE, REPEAT), chance.sample([each[BASELINE], each[REPEAT]], 2), strict=True))
            for each in chance.sample(rounds, PER_SIDE)
        ]

    draws = [drawn() for _ in range(DRAWS)]
    alarms = np.mean([verdict(draw, REPEAT) != "no measurable difference" for draw in draws])
    harness.report("Unchanged launches called different", alarms * 100, "%", at_most=5)
    for fault in faults:
        harness.report(f"{fault}: the median slowdown", (np.median(steps_s[fault]) / median_s - 1) * 100, "%")
        found = np.mean([verdict(draw, fault) == "slower" for draw in draws])
        harness.report(f"{fault}: called slower", found * 100, "%", at_least=90)
    harness.finish()


if __name__ == "__main__":
    main()
