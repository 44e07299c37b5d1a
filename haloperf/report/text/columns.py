"""Plain text that lines up in a batch log."""

import textwrap
from collections.abc import Iterable, Sequence

from haloperf import units

WIDTH = 110


def aligned(rows: Sequence[Sequence[str]], alignment: str, indent: str = "  ") -> list[str]:
    """Lay out rows of cells. `alignment` has a '<' or '>' for each column."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = []
    for row in rows:
        cells = [f"{cell:{side}{width}}" for cell, side, width in zip(row, alignment, widths, strict=True)]
        lines.append((indent + "  ".join(cells)).rstrip())
    return lines


def paragraph(text: str, label: str = "") -> list[str]:
    """Wrap text after a label, and indent the further lines as far. Names and paths are not broken."""
    return textwrap.wrap(
        units.printable(text),
        WIDTH,
        initial_indent=label,
        subsequent_indent=" " * len(label),
        break_long_words=False,
        break_on_hyphens=False,
    )


def provenance(measured: str, modelled: str) -> list[str]:
    """Say which times were measured, and which were modelled."""
    return [*paragraph(measured, "Measured: "), *paragraph(modelled, "Modelled: ")]


def shortened(name: str, width: int) -> str:
    """Cut the middle out of a name that is too long, since the names of programs differ at either end."""
    if len(name) <= width:
        return name
    tail = (width - len("...")) // 2
    head = width - len("...") - tail
    return f"{name[:head]}...{name[-tail:]}"


def joined(parts: Iterable[Sequence[str]]) -> list[str]:
    """Put a blank line between the parts that have any lines."""
    lines: list[str] = []
    for part in parts:
        if lines and part:
            lines.append("")
        lines += part
    return lines
