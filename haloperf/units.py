"""Quantities and text as people read and write them."""

import re
from collections.abc import Mapping

_QUANTITY = re.compile(r"(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?) *(?P<unit>\S*)")
_SECONDS = {"ns": 1e-9, "us": 1e-6, "\N{MICRO SIGN}s": 1e-6, "\N{GREEK SMALL LETTER MU}s": 1e-6, "ms": 1e-3, "s": 1.0}
# Gb/s is left out, as people mean bits or bytes by it.
_BYTES_PER_S = {"MB/s": 1e6, "GB/s": 1e9, "TB/s": 1e12, "MiB/s": 2.0**20, "GiB/s": 2.0**30, "Gbit/s": 1e9 / 8}
_BYTES = {"MB": 1e6, "GB": 1e9, "MiB": 2.0**20, "GiB": 2.0**30}
_ROUNDS_TO_ONE = 0.9995  # From here on, three digits of the next smaller unit would round to 1000.


def parse_quantity(text: str, scales: Mapping[str, float], low: float, high: float, expected: str) -> float:
    """Read a number with one of the units in `scales`. A plain 0 needs no unit.

    Anything else, and a value outside `low` to `high`, raises a ValueError that says what was `expected`.
    """
    quantity = _QUANTITY.fullmatch(text.strip())
    if quantity and (quantity["unit"] in scales or quantity[0] == "0"):
        value = float(quantity["number"]) * scales.get(quantity["unit"], 0)
        if low <= value <= high:
            return value
    raise ValueError(f"expected {expected}")


def parse_delay(text: str) -> float:
    """Read a short duration, in seconds."""
    return parse_quantity(text, _SECONDS, 0, 1, "0 to 1 s with a unit (ns, us, ms or s)")


def parse_rate(text: str) -> float:
    """Read a bandwidth, in bytes per second."""
    return parse_quantity(text, _BYTES_PER_S, 1e6, 1e15, f"1 MB/s or more with a unit ({', '.join(_BYTES_PER_S)})")


def parse_size(text: str) -> int:
    """Read the size of a file, in bytes."""
    return round(parse_quantity(text, _BYTES, 1e6, 64e9, f"1 MB to 64 GB with a unit ({', '.join(_BYTES)})"))


def format_duration(seconds: float) -> str:
    """Spell a duration with three significant digits."""
    for unit, size in (("s", 1.0), ("ms", 1e-3)):
        if abs(seconds) >= _ROUNDS_TO_ONE * size:
            return f"{_three_digits(seconds / size)} {unit}"
    return f"{_three_digits(seconds * 1e6)} us"


def format_bytes(size_bytes: float) -> str:
    """Spell a size in decimal units."""
    for unit, size in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if size_bytes >= _ROUNDS_TO_ONE * size:
            return f"{_three_digits(size_bytes / size)} {unit}"
    return f"{size_bytes:.0f} B"


def counted(count: int, noun: str) -> str:
    """Spell a count with its noun, such as '1 rank' or '1,024 ranks'."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def printable(text: str) -> str:
    """Replace control characters, so that text from a file cannot move the cursor or start a line of its own."""
    return "".join(character if character.isprintable() else "?" for character in text)


def _three_digits(value: float) -> str:
    if abs(value) >= 99.95:
        return f"{value:.0f}"
    if abs(value) >= 9.995:
        return f"{value:.1f}"
    return f"{value:.2f}"
