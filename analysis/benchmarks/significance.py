"""How often `compare` sees a difference that is not there, and one of 3 % that is. Argument: 30 or more pairs."""

import itertools
import sys

import haloperf
from analysis.benchmarks import harness, truth

OPTIONS = "--device", "emulated", "--steps", 20
PAIRS, TRIES, SLOWDOWN = int(sys.argv[1]) if sys.argv[1:] else 100, 10, 0.03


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

    return spelled(next(size / 2000 for size in itertools.count() if step_s(size / 2000) - step_s(0) >= added_s))


def main():
    runs = [harness.run(*OPTIONS)]
    faults = [sized(kind, SLOWDOWN * truth.median_step_s(runs[0], "real")) for kind in ("compute", "host", "latency")]
    detected = dict.fromkeys(faults, 0)
    for number in range(PAIRS):
        runs.append(harness.run(*OPTIONS))
        if (turn := number % (PAIRS // TRIES)) < len(faults):
            slower = harness.run(*OPTIONS, "--inject", faults[turn])
            detected[faults[turn]] += haloperf.compare(runs[-1], slower)["verdict"] == "slower"
    verdicts = [haloperf.compare(*pair)["verdict"] for pair in itertools.pairwise(runs)]
    different = PAIRS - verdicts.count("no measurable difference")
    harness.report(f"Identical runs called different, of {PAIRS} pairs", different, "", at_most=0.08 * PAIRS)
    for fault, count in detected.items():
        harness.report(f"A 3 % slowdown ({fault}) detected, of {TRIES}", count, "", at_least=9)
    harness.finish()


if __name__ == "__main__":
    main()
