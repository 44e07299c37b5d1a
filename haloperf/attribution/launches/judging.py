"""When a difference is called one, and when it fails a limit."""

from typing import Final, Literal, TypeAlias

from haloperf.results import run

SMALLEST: Final = 0.01  # Of the baseline's step. A smaller difference is not called one.
MOST_ASSUMED: Final = 0.05  # Of the baseline's step. No more than this is put down to noise without evidence.

Verdict: TypeAlias = Literal["slower", "faster", "no measurable difference"]
Outcome: TypeAlias = Literal["passes", "fails", "undecided"]


class Noise(run.Record, frozen=True):
    """What the intervals of a comparison rest on.

    With one launch a side nothing shows how launches differ. `allowance_s` then stands for that in the step's
    interval. It is `given` by the user, or else `assumed`.
    """

    basis: Literal["launches", "given", "assumed"]
    allowance_s: float | None = None


def verdict(established_s: float) -> Verdict:
    """Name the direction of the difference that is more than noise."""
    if established_s > 0:
        return "slower"
    if established_s < 0:
        return "faster"
    return "no measurable difference"


def outcome(measured: float, established: float, limit: float, allowance: float | None = None) -> Outcome:
    """Hold a slowdown against a limit. All are shares of the baseline's step.

    Noise that hides a large measured slowdown is no reason to pass it.
    """
    if established > limit:
        return "fails"
    if measured > max(limit, MOST_ASSUMED if allowance is None else allowance):
        return "undecided"
    return "passes"
