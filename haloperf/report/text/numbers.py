"""Times, intervals and shares as table cells."""

from haloperf.results import statistics


def milliseconds(estimate: statistics.Estimate, *, signed: bool = False) -> list[str]:
    """Return the value and half its interval."""
    margin = "unknown" if estimate.high_s is None else f"+-{estimate.margin_s * 1e3:.2f}"
    return [f"{estimate.s * 1e3:{'+' if signed else ''}z.2f}", margin]


def percent(share: float | None, *, signed: bool = False, decimals: int = 1) -> str:
    """Spell a share."""
    return "unknown" if share is None else f"{share * 100:{'+' if signed else ''}z.{decimals}f} %"
