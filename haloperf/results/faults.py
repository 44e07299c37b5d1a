"""The faults of `--inject`. `run` plants them and `predict` models them; attribution never sees them."""

import dataclasses
import re
from collections.abc import Iterable, Mapping
from typing import Final

from haloperf import units
from haloperf.errors import InputError, SharedError

EXAMPLES: Final = {
    "host": "200us", "latency": "500us", "bandwidth": "1GB/s", "compute": "1.5", "slow-rank": "1:1.3", "jitter": "0.3",
}  # fmt: skip


@dataclasses.dataclass(frozen=True)
class Faults:
    """What is added to a replay on purpose. The defaults change nothing."""

    host_s: float = 0.0
    latency_s: float = 0.0
    bytes_per_s: float = float("inf")
    compute: float = 1.0
    slow_ranks: Mapping[int, float] = dataclasses.field(default_factory=dict)
    jitter: float = 0.0

    @property
    def limits_bandwidth(self) -> bool:
        """Tell whether messages are held to a rate."""
        return self.bytes_per_s < float("inf")

    @property
    def delays_messages(self) -> bool:
        """Tell whether latency or bandwidth is changed."""
        return self.latency_s > 0 or self.limits_bandwidth

    @property
    def shortens_programs(self) -> bool:
        """Tell whether any launch may take less than its own time."""
        return self.compute * min([1.0, *self.slow_ranks.values()]) * (1 - self.jitter) < 1

    def factor(self, rank: int) -> float:
        """Return how many times as long a rank's programs take on average."""
        return self.compute * self.slow_ranks.get(rank, 1.0)

    def require_ranks(self, ranks: int) -> None:
        """Refuse a slow rank that does not exist."""
        highest = max(self.slow_ranks, default=0)
        if highest >= ranks:
            raise InputError(f"--inject slow-rank names rank {highest}, and the ranks are 0 to {ranks - 1}.")


def parse(settings: Iterable[str]) -> Faults:
    """Read KEY=VALUE texts. Each key may be given once, and `slow-rank` once per rank."""
    values: dict[str, float] = {}
    slow_ranks: dict[int, float] = {}
    for setting in settings:
        key, _, text = (part.strip() for part in setting.partition("="))
        if key not in EXAMPLES:
            known = ", ".join(f"{name}={example}" for name, example in EXAMPLES.items())
            raise SharedError(f"--inject {setting!r} has an unknown key. The keys, with examples, are {known}.")
        try:
            if key == "slow-rank":
                rank, factor = _slow_rank(text)
                repeated = rank in slow_ranks
                slow_ranks[rank] = factor
            else:
                repeated = key in values
                values[key] = _value(key, text)
        except ValueError as error:
            raise SharedError(f"--inject {setting!r}: {error}, as in {key}={EXAMPLES[key]}.") from error
        if repeated:
            raise SharedError(f"--inject {setting!r} repeats an earlier {key}. Give it once.")
    names = {"host": "host_s", "latency": "latency_s", "bandwidth": "bytes_per_s"}
    return Faults(slow_ranks=slow_ranks, **{names.get(key, key): value for key, value in values.items()})


def _value(key: str, text: str) -> float:
    if key in ("host", "latency"):
        return units.parse_delay(text)
    if key == "bandwidth":
        return units.parse_rate(text)
    return _number(text, 0, 1) if key == "jitter" else _number(text, 0.01, 100)


def _slow_rank(text: str) -> tuple[int, float]:
    match = re.fullmatch(r"(\d{1,9}) *: *(.+)", text, re.ASCII)
    if not match:
        raise ValueError("expected a rank and a factor")
    return int(match[1]), _value("compute", match[2])


def _number(text: str, low: float, high: float) -> float:
    return units.parse_quantity(text, {"": 1}, low, high, f"a number from {low} to {high}")
