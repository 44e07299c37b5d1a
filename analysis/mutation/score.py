"""Read `mutmut results --all true`, print the share of mutants that died, and fail if a part misses the target."""

import collections
import re
import sys

TARGET = 0.9
_PARTS = {
    "simulation": "haloperf.simulation.",
    "causes": "haloperf.attribution.causes.",
    "statistics": "haloperf.results.statistics.",
    "predictor": "haloperf.prediction.",
}
# A mutant that hangs the tests or crashes them has been noticed too.
_DEAD = ("killed", "timeout", "segfault")


def main() -> int:
    """Return 1 if any part has no mutants, or too many that survived."""
    results = re.findall(r"^\s*(\S+): (.+)$", sys.stdin.read(), re.MULTILINE)
    is_met = True
    for part, prefix in _PARTS.items():
        outcomes = collections.Counter(outcome for name, outcome in results if name.startswith(prefix))
        share = sum(outcomes[outcome] for outcome in _DEAD) / max(1, outcomes.total())
        counts = ", ".join(f"{count} {outcome}" for outcome, count in outcomes.most_common())
        print(f"{part}: {share:.1%} of {outcomes.total()} mutants died ({counts})")
        is_met = is_met and share >= TARGET
    return 0 if is_met else 1


if __name__ == "__main__":
    sys.exit(main())
