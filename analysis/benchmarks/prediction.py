"""`predict --inject` against running it. Launches differ by themselves, so each case is the median of a few pairs.

Argument: the number of pairs.
"""

import itertools
import statistics
import sys

from analysis.benchmarks import accuracy, harness

PAIRS = int(sys.argv[1]) if sys.argv[1:] else 3


def main():
    medians, singles, repeats = [], [], []
    for setup, texts in accuracy.CASES.items():
        grid, device, kernels = accuracy.SETUPS[setup]
        options = "--grid", grid, "--device", device, "--kernels", kernels, "--mode", "real", "--steps", 16
        for text in (text for text in texts if text not in accuracy.OUTSIDE and kernels == "timed"):
            inject, errors, plain_s = accuracy.injections(text.split()), [], []
            for _ in range(PAIRS):
                plain, faulty = harness.run(*options), harness.run(*options, *inject)
                answer = harness.json_of("predict", plain, *inject)
                errors.append(100 * (answer["predictions"][0]["step"]["s"] / harness.step_s(faulty) - 1))
                plain_s.append(answer["measured_step"]["s"])
            print(f"  {setup:13} {text:42}", *(f"{error:+6.2f} %" for error in errors), flush=True)
            medians.append(abs(statistics.median(errors)))
            singles += map(abs, errors)
            repeats += [100 * abs(first / second - 1) for first, second in itertools.pairwise(plain_s)]
    for what, values, limits in (
        (f"predict --inject against running it, {len(medians)} cases", medians, (2, 5)),
        ("The same for single pairs of launches", singles, (None, None)),
        ("A launch with no fault against the next one", repeats, (None, None)),
    ):
        if not values:
            continue
        harness.report(f"{what}, median", statistics.median(values), "%", at_most=limits[0])
        harness.report(f"{what}, worst", max(values), "%", at_most=limits[1])
    harness.finish()


if __name__ == "__main__":
    main()
