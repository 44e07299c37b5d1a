"""How far two launches of the same job differ, which no single run can show.

Memory pages and cores fall differently each time. The shares cover 95 % of the pairs of launches on the
machine of docs/benchmarks.md; they are an assumption anywhere else.
"""

from typing import Final

from haloperf.attribution import causes
from haloperf.results import run

_SHARES: Final[dict[causes.Cause, float]] = {
    "compute": 0.002, "imbalance": 0.1, "python": 0.1, "communication": 0.4, "unexplained": 0.5,
}  # fmt: skip
# Of compute. Unlike a timed kernel, a real one shares the memory bus with whatever else runs. cuda's is a guess.
_STENCIL_SHARES = {"cpu": 0.25, "cuda": 0.02}
EMPTY_MESSAGES_SHARE: Final = 0.015  # Of the step.


def allowance_s(cause: causes.Cause, cause_s: float, compute_s: float, settings: run.Settings) -> float:
    """Return the difference in one cause that needs no other explanation."""
    own_s = _SHARES[cause] * abs(cause_s)
    if settings.kernels == "timed" or cause not in ("compute", "imbalance"):
        return own_s
    stencils_s = _STENCIL_SHARES.get(settings.device, 0) * compute_s
    return max(own_s, stencils_s if cause == "compute" else stencils_s / 4)
