"""`table` against what MeteoSwiss's probtest accepts, by the rules of its `util/icon/extract_timings.py`."""

import contextlib
import datetime
import re

import pytest
from dateutil import parser

from tests.support import constructed, launching

# A name without digits or hyphens, and then 6 to 20 figures, each of which is followed by a blank.
ROW = re.compile(r"(?P<indent> +(?:L )?)(?P<name>[A-Za-z_.]+) +(?P<figures>(?:\[?\d+[.hms]?\d*s?\]? +){6,20})")


def printed(folder, ranks):
    constructed.store(folder, description=constructed.describe(ranks, "real"))
    return launching.haloperf("table", folder).stdout.splitlines()


def test_exactly_the_start_and_the_end_are_lines_that_parse_as_dates(tmp_path):
    dates = []
    for line in printed(tmp_path, 2):
        if line.count(":") > 1:
            with contextlib.suppress(ValueError):
                dates.append(parser.parse(line))
    assert dates == [datetime.datetime(2026, 1, day, tzinfo=datetime.UTC) for day in (1, 2)]


@pytest.mark.parametrize("ranks", [1, 3])
def test_each_row_has_one_figure_for_each_title_and_its_depth(tmp_path, ranks):
    lines = printed(tmp_path, ranks)
    [header] = [line for line in lines if re.search("name .*calls", line)]
    _, *titles = re.split(" {2,}", header.strip())
    rows = {row["name"]: row for row in map(ROW.fullmatch, lines) if row}
    expected = launching.json_of("table", tmp_path)["reports"][0]["timers"]
    assert len(rows) > 5  # Earlier versions drop a smaller table.
    assert {name: len(row["indent"]) // 3 for name, row in rows.items()} == {t["name"]: t["depth"] for t in expected}
    cells = {name: dict(zip(titles, row["figures"].split(), strict=True)) for name, row in rows.items()}
    assert (cells["long"]["# calls"], cells["long"]["t_avg"]) == (str(20 * ranks), "0.00100s")
