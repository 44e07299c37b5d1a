"""How far two launches of the same job differ, which no single run can show.

Each launch gets other memory pages and cores. The shares below cover 95 % of the pairs of launches on the
machine of docs/benchmarks.md, and they are an assumption anywhere else. A comparison uses them only
if it has one launch a side, and no allowance from the user.
"""

from typing import Final

from haloperf.attribution import causes
from haloperf.results import run

# Each is a share of that cause's own time.
_SHARES: Final[dict[causes.Cause, float]] = {
    "compute": 0.002, "imbalance": 0.1, "python": 0.1, "communication": 0.4, "unexplained": 0.5,
}  # fmt: skip
# Each is a share of compute. Unlike a timed kernel, a stencil shares the memory bus with whatever else runs.
# The share for cuda is a guess.
_STENCIL_SHARES = {"cpu": 0.25, "cuda": 0.02}
EMPTY_MESSAGES_SHARE: Final = 0.015  # Of the step.


def allowance_s(cause: causes.Cause, cause_s: float, compute_s: float, settings: run.Settings) -> float:
    """Return how far one cause may differ between two launches although nothing has changed."""
    usual_s = _SHARES[cause] * abs(cause_s)
    if settings.kernels == "timed" or cause not in ("compute", "imbalance"):
        return usual_s
    stencils_s = _STENCIL_SHARES.get(settings.device, 0) * compute_s
    if cause == "compute":
        return max(usual_s, stencils_s)
    return max(usual_s, stencils_s / 4)
