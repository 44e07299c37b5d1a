"""Times, intervals and shares as table cells."""

from haloperf.results import statistics


def milliseconds(estimate: statistics.Estimate, *, signed: bool = False) -> list[str]:
    """Return two cells: the time in milliseconds, and half the width of its interval."""
    sign = "+" if signed else ""
    margin = "unknown" if estimate.high_s is None else f"+-{estimate.margin_s * 1e3:.2f}"
    return [f"{estimate.s * 1e3:{sign}z.2f}", margin]


def percent(share: float | None, *, signed: bool = False, decimals: int = 1) -> str:
    """Spell a share in per cent."""
    if share is None:
        return "unknown"
    sign = "+" if signed else ""
    return f"{share * 100:{sign}z.{decimals}f} %"
