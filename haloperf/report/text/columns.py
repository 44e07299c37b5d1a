"""Plain text that lines up in a batch log."""

import textwrap
from collections.abc import Iterable, Sequence

from haloperf import units

WIDTH = 110


def aligned(rows: Sequence[Sequence[str]], alignment: str, indent: str = "  ") -> list[str]:
    """Lay out rows of cells. `alignment` has a '<' or '>' for each column."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    cells = ((f"{c:{side}{width}}" for c, side, width in zip(row, alignment, widths, strict=True)) for row in rows)
    return [(indent + "  ".join(row)).rstrip() for row in cells]


def paragraph(text: str, label: str = "") -> list[str]:
    """Wrap text, hanging from its label. Names and paths stay whole."""
    return textwrap.wrap(
        units.printable(text),
        WIDTH,
        initial_indent=label,
        subsequent_indent=" " * len(label),
        break_long_words=False,
        break_on_hyphens=False,
    )


def provenance(measured: str, modelled: str) -> list[str]:
    """Say what the times rest on."""
    return [*paragraph(measured, "Measured: "), *paragraph(modelled, "Modelled: ")]


def shortened(name: str, width: int) -> str:
    """Cut the middle out of a long name: programs differ at either end."""
    tail = (width - 3) // 2
    return name if len(name) <= width else f"{name[: width - 3 - tail]}...{name[-tail:]}"


def joined(parts: Iterable[Sequence[str]]) -> list[str]:
    """Put a blank line between the parts that have any lines."""
    return [line for part in parts if part for line in ("", *part)][1:]
