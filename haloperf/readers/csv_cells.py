"""The cells of a CSV file as a spreadsheet may have saved it: where its header is, and what its numbers mean."""

import csv
import dataclasses
import io
import re
import unicodedata
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from haloperf.errors import InputError

_SEPARATORS = ",;\t"
_MOST_TITLE_ROWS = 50
_NO_VALUE = ("", "-", "na", "n/a", "#n/a", "nan", "null", "none")
_LARGEST = 1e30
_BLANKS_IN_NUMBERS = " '\N{RIGHT SINGLE QUOTATION MARK}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}"
_QUOTE_WIDTH = 40


class Header(NamedTuple):
    """The row of titles, which are in lower case, and the number of its line."""

    line: int
    separator: str
    titles: Sequence[str]


class Record(NamedTuple):
    """A row below the header, with its cells by their titles."""

    line: int
    cells: Mapping[str, str]


@dataclasses.dataclass(frozen=True)
class Notation:
    """A way to write numbers: the decimal mark, and the marks that may part the thousands."""

    mark: str
    thousands: str
    pattern: re.Pattern[str]

    def number(self, cell: str) -> float | None:
        """Return a cell's value, or None if it is no number in this notation."""
        if not self.pattern.fullmatch(cell):
            return None
        value = float("".join(char for char in cell if char not in self.thousands).replace(self.mark, "."))
        return value if abs(value) < _LARGEST else None


def _notation(mark: str, other_mark: str) -> Notation:
    thousands = other_mark + _BLANKS_IN_NUMBERS
    whole = rf"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{thousands}][0-9]{{3}})+)"
    pattern = rf"[+-]?(?:{whole}(?:[{mark}][0-9]*)?|[{mark}][0-9]+)(?:[eE][+-]?[0-9]+)?"
    return Notation(mark, thousands, re.compile(pattern))


_POINT = _notation(".", ",")
_COMMA = _notation(",", ".")


def find_header(start: str, is_header: Callable[[Collection[str]], bool]) -> Header | None:
    """Look for the row of titles near the start of a file. The separator is the one that makes it such a row."""
    for number, line in zip(range(1, _MOST_TITLE_ROWS + 2), io.StringIO(start, newline=None), strict=False):
        for separator in _SEPARATORS:
            titles = _titles(next(csv.reader([line], delimiter=separator, skipinitialspace=True), []))
            if is_header(titles):
                return Header(number, separator, titles)
    return None


def records(text: str, header: Header, source: str) -> Iterator[Record]:
    """Yield the rows below the header, without empty ones and repeats of the header."""
    lines = io.StringIO(text, newline=None).readlines()[header.line :]
    rows = csv.reader(lines, delimiter=header.separator, skipinitialspace=True, strict=True)
    try:
        for row in rows:
            line = header.line + rows.line_num
            cells = [_as_it_looks(cell) for cell in row]
            if not any(cells) or _titles(cells) == header.titles:
                continue
            if any(cells[len(header.titles) :]):
                raise InputError(
                    f"{source}, line {line} has more cells than the header. Put quotes around a name or number "
                    f"that holds {header.separator!r}."
                )
            yield Record(line, dict(zip(header.titles, cells, strict=False)))
    except csv.Error as error:
        raise InputError(f"{source}, line {header.line + rows.line_num} is not valid CSV: {error}.") from error


def has_value(cell: str) -> bool:
    """Tell a cell that holds something from one that is empty or says so."""
    return cell.lower() not in _NO_VALUE


def notation_of(rows: Sequence[Record], columns: Collection[str], header: Header, source: str) -> Notation:
    """Return the one notation in which all cells of some columns are numbers, and refuse a file that has none."""
    places = {
        cell: f"line {row.line}, {title} is {cell[:_QUOTE_WIDTH]!r}"
        for row in rows
        for title, cell in row.cells.items()
        if title in columns and has_value(cell)
    }
    for cell, place in places.items():
        if _POINT.number(cell) is None and _COMMA.number(cell) is None:
            raise InputError(f"{source}, {place}, which is no number. Give plain numbers, and times in seconds.")
    needs_comma = next((place for cell, place in places.items() if _POINT.number(cell) is None), None)
    needs_point = next((place for cell, place in places.items() if _COMMA.number(cell) is None), None)
    if needs_comma and needs_point:
        raise InputError(f"{source} mixes decimal commas and points: in {needs_comma}, and in {needs_point}.")
    if needs_comma or needs_point:
        return _COMMA if needs_comma else _POINT
    # Where commas part the cells, a point is a decimal point.
    is_plain = header.separator == "," and not any("," in cell for cell in places)
    doubtful = next((place for cell, place in places.items() if _POINT.number(cell) != _COMMA.number(cell)), None)
    if doubtful and not is_plain:
        raise InputError(
            f"{source}, {doubtful}, in which the mark may part the decimals or the thousands. Save the numbers "
            "without thousands separators, and with more or fewer than three decimals."
        )
    return _POINT


def _as_it_looks(cell: str) -> str:
    """Spell alike the cells that look alike, so that a name fits its parent's and other ranks' rows."""
    return unicodedata.normalize("NFC", cell).replace("\N{NO-BREAK SPACE}", " ").strip()


def _titles(cells: Sequence[str]) -> list[str]:
    """Spell titles alike, so that `Total Avg S` is `total_avg_s`. Empty ones at the end are left out."""
    titles = [re.sub(r"[\s_()\[\]-]+", "_", cell.lower()).strip("_") for cell in cells]
    while titles and not titles[-1]:
        titles.pop()
    return titles
