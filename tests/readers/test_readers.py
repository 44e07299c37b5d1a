"""Each format from a small log with invented numbers, also as it arrives in job logs and mails."""

import contextlib
import re
import struct
from pathlib import Path

import hypothesis
import msgspec
import pytest
from hypothesis import strategies

import haloperf
from haloperf.errors import InputError
from haloperf.readers import detection, scanning
from haloperf.report.text import icon, logs
from haloperf.results import timer_report
from tests.support import constructed

LOGS = Path(__file__).parents[1] / "logs"
ALL = sorted(path.name for path in LOGS.iterdir())
TEXTS = [name for name in ALL if not name.endswith((".json", "timers.csv"))]  # These may stand in a job log.


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    def save(content):
        path = tmp_path_factory.getbasetemp() / "job.log"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


def read(path):
    (only,) = detection.read([path])
    return only


def text_of(name):
    return (LOGS / name).read_text()


def flat(timers):
    return [msgspec.structs.replace(row, depth=None, parent=None) for row in timers.timers]


@pytest.mark.parametrize(
    ("log", "ranks", "name", "expected"),
    [
        ("icon.log", 2, "nh_solve.exch", {"parent": "nh_solve", "calls": 4000, "total_min_s": 0.6, "total_sum_s": 2}),
        (
            "icon_ranks.log",
            3,
            "exch_data",
            {"parent": "integrate_nh", "calls": 300, "total_min_rank": 1, "total_avg_s": 0.6},
        ),
        ("icon_sct.log", 4, "exch_data", {"calls": None, "total_max_s": 2.5, "total_sum_s": 8}),
        ("icon_short.log", 4, "exch_data", {"t_min_s": None, "total_min_s": 1}),
        ("gt4py.txt", None, "damp[run_gtfn_gpu_cached]", {"calls": None, "t_avg_s": 2.5e-4, "compute_mean_s": 1e-4}),
        ("gt4py.json", None, "advect<run_gtfn_gpu>#1[-42]", {"calls": 4, "t_max_s": 9, "total_steady_s": 0.005}),
        (
            "petsc.log",
            4,
            "MatMult",
            {"parent": "Time loop", "total_avg_s": None, "percent_time": 10, "percent_flop": 100},
        ),
        ("petsc.log", 4, "VecScatterEnd", {"total_max_s": 0.8, "total_min_s": 0.05}),
        ("petsc.log", 4, "VecSet", {"calls": 240}),
        ("petsc.csv", 2, "VecScatterEnd", {"parent": "Main Stage", "calls": 12, "total_avg_s": 0.6}),
        ("kokkos.txt", None, 'stencil "a, b"', {"kind": "for", "total_sum_s": 2, "total_avg_s": None}),
        ("kokkos.json", None, 'stencil "a, b"', {"kind": "for", "total_sum_s": 2, "calls": 20}),
        ("kokkos_stack.txt", None, "pack", {"parent": "halo_exchange", "total_avg_s": 0.1}),
        ("kokkos_stack.txt", None, "stencil", {"total_max_s": 2.2}),
        ("vernier.txt", 2, "halo_swap", {"calls": 100, "total_avg_s": 2, "total_max_rank": 0}),
        ("vernier_drhook.txt", 1, "model", {"self_avg_s": 3, "total_avg_s": 4}),
        ("gptl.txt", 4, "a:caar_bexchV", {"calls": 2000, "total_avg_s": 3, "total_min_s": 1, "total_min_rank": 2}),
        ("gptl.txt", 4, "l:soil heat", {"calls": 400, "t_avg_s": 0.02, "total_avg_s": 2, "total_sum_s": 8}),
        ("gptl.txt", 4, "a:PIO:write_darray", {"ranks": 1, "total_avg_s": 2, "total_sum_s": 2}),
        ("icon4py.log", None, "solve_nh", {"calls": 200, "t_min_s": 0.035, "t_avg_s": 0.04, "total_avg_s": 8}),
        ("icon4py.log", None, "output_store", {"calls": 0, "t_avg_s": None}),
        ("lfric.txt", None, "field.halo_ex_1", {"calls": 4000, "total_min_s": 4, "total_avg_s": 7, "total_max_s": 9}),
        ("drhook.txt", 2, "TRGTOL_COMMS", {"calls": 100, "total_avg_s": 3, "total_min_rank": 1, "self_avg_s": 3}),
        ("drhook.txt", 2, "CLOUDS@2", {"kind": "thread", "total_max_s": 18.5}),
        ("timers.csv", 4, "halo_update", {"parent": "time_step", "calls": 4000, "total_sum_s": 802}),
        ("craypat.txt", 1024, "main", {"parent": "USER", "total_avg_s": 7, "total_max_s": 8}),
        ("craypat.txt", 1024, "MPI_SYNC", {"total_min_s": 0.5, "total_max_s": None}),
    ],
)
def test_a_row_keeps_its_formats_meaning(log, ranks, name, expected):
    timers = read(LOGS / log)
    (row,) = (row for row in timers.timers if row.name == name)
    found = msgspec.structs.asdict(row) | row.values
    assert {key: found[key] for key in expected} == pytest.approx(expected)
    assert (timers.ranks, timers.warnings) == (ranks, ())


@pytest.mark.parametrize("log", TEXTS)
@pytest.mark.parametrize(
    "prefix", ["  3: ", "[0] ", "2026-01-05T10:00:00 ", "[10:00:00] ", "PE      0: ", "> ", "    "]
)
def test_prefixes_and_other_output_change_nothing(saved, log, prefix):
    if log == "icon4py.log":  # Its table names no rank, so it is the task's.
        prefix = prefix.replace("3", "0")
    chatter = "step done\n" * 200_000
    text = chatter + "".join(f"{prefix}{line}\r\n" for line in text_of(log).splitlines()) + chatter[:100]
    assert read(saved(text)).timers == read(LOGS / log).timers


@pytest.mark.parametrize("log", [name for name in TEXTS if name != "petsc.log"])
def test_collapsed_blanks_lose_only_the_tree(saved, log):
    assert flat(read(saved(re.sub(" +", " ", text_of(log))))) == flat(read(LOGS / log))


def test_a_pasted_table_without_a_header_does_not_invent_parents(saved):
    rows = [" ".join(line.split()) for line in text_of("icon.log").splitlines() if "[" in line]
    timers = read(saved("\n".join(rows)))
    assert flat(timers) == flat(read(LOGS / "icon.log"))
    assert (timers.ranks, timers.row("nh_solve.exch").parent) == (2, None)


def test_two_tasks_tables_may_be_interleaved(saved):
    pairs = zip(text_of("icon.log").splitlines(), [*text_of("icon_port.log").splitlines(), *[""] * 9], strict=False)
    found = detection.read([saved("".join(f"0: {one}\n1: {other}\n" for one, other in pairs))])
    assert {len(timers.timers) for timers in found} == {7, 4}


def test_a_cut_off_table_is_read_as_far_as_it_goes(saved):
    text = text_of("icon.log")
    timers = read(saved(text[: text.index("L nh_hdiff") + 70]))
    assert timers.timers == read(LOGS / "icon.log").timers[:4]
    assert [caveat.kind for caveat in timers.warnings] == ["unread-lines", "cut-off"]


@pytest.mark.parametrize(
    ("log", "number"),
    [
        *[
            ("icon.log", "0.01180s"),
            ("icon_ranks.log", "0.00900s"),
            ("icon_sct.log", "2.5000"),
            ("gt4py.txt", "4.00000e-04"),
        ],
        *[
            ("petsc.log", "2.00e+09"),
            ("petsc.csv", "0.2"),
            ("kokkos.txt", "0.500000"),
            ("kokkos_stack.txt", "5.00e-01"),
        ],
        *[("vernier.txt", "7.0"), ("craypat.txt", "2.000000"), ("gt4py.json", "0.0015")],
        *[("gptl.txt", "3.600000e+01"), ("icon4py.log", "0.04000000"), ("lfric.txt", "7.00"), ("drhook.txt", " 5.000")],
    ],
)
def test_a_row_that_cannot_be_read_gets_a_warning(saved, log, number):
    timers = read(saved(text_of(log).replace(number, '"***"', 1)))
    assert {caveat.kind for caveat in timers.warnings} & {"unread-lines", "unknown-value"}


def test_the_files_of_single_ranks_make_one_report(tmp_path):
    for rank, seconds in enumerate((1.0, 3.0)):
        record = struct.pack("<II4sQddI", 36, 4, b"halo", 5, seconds, 0.0, 0)
        (tmp_path / f"node-{700 + rank}.dat").write_bytes(struct.pack("<d", 10.0) + record)
    timers = read(tmp_path)
    assert (timers.ranks, timers.wall_s, timers.row("halo").calls, timers.row("halo").total_avg_s) == (2, 10, 10, 2)
    assert read(tmp_path / "node-700.dat").ranks is None


@pytest.mark.parametrize("ranks", [1, 3])
def test_our_own_table_reads_back(tmp_path, saved, ranks):
    (ours,) = timer_report.reports_of(constructed.store(tmp_path, description=constructed.describe(ranks)), ["real"])
    timers = read(saved("\n".join(icon.captioned(ours))))
    assert [(row.name, row.parent, row.calls) for row in timers.timers] == [
        (r.name, r.parent, r.calls) for r in ours.timers
    ]
    assert [row.t_max_s for row in timers.timers] == pytest.approx([row.t_max_s for row in ours.timers], abs=6e-6)
    assert (timers.ranks, timers.warnings) == (ranks, ())


@hypothesis.given(
    strategies.lists(
        strategies.tuples(
            strategies.from_regex(r"[a-z][a-zL0-9_.]{0,79}", fullmatch=True),
            strategies.integers(0, 5),
            strategies.integers(1, 2**31 - 1),
            strategies.floats(0, 1e6),
        ),
        min_size=1,
        unique_by=lambda row: row[0],
    )
)
def test_any_tree_reads_back(saved, drawn):
    template, rows = read(LOGS / "icon.log"), []
    for name, depth, calls, total_s in drawn:
        changes = {
            "depth": min(depth, rows[-1].depth + 1) if rows else 0,
            "t_max_s": total_s,
            "total_max_s": round(total_s, 3),
        }
        rows.append(msgspec.structs.replace(template.timers[0], name=name, calls=calls, **changes))
    found = read(saved("\n".join(icon.table(msgspec.structs.replace(template, timers=tuple(rows)))))).timers
    assert [(r.name, r.depth, r.calls, r.total_max_s) for r in found] == [
        (r.name, r.depth, r.calls, r.total_max_s) for r in rows
    ]


_JUNK = strategies.sampled_from(
    [b"", b"0", b"0.0", b"\n", b" ", b"-", b"nan", b"9" * 40, b"1e99", b"|", b'"', b"\xff", b"\0", b"@", b","]
)
_EDITS = strategies.lists(
    strategies.tuples(strategies.floats(0, 1), strategies.sampled_from([0, 1, 3, 9, 200]), _JUNK), max_size=4
)


@pytest.mark.parametrize("log", ALL)
@hypothesis.given(_EDITS)
@pytest.mark.slow
def test_a_damaged_file_gives_a_result_or_a_message(saved, log, edits):
    content = bytearray((LOGS / log).read_bytes())
    for place, length, junk in edits:
        content[int(place * len(content)) : int(place * len(content)) + length] = junk
    path = saved(bytes(content))
    with contextlib.suppress(InputError):
        assert all(map(logs.table, detection.read([path])))
        assert haloperf.compare(LOGS / log, path)["timers"]
        for share in filter(None, haloperf.explain(path)["shares"].values()):
            assert 0 <= share["low"] <= share["share"] + 1e-9 <= share["high"] + 2e-9


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"", "is empty"), (b"\x7fELF\0\0", "is binary"), (b"hello\n", "holds no"), (b'{"a": 1}', "holds no")],
)
def test_another_file_gets_the_list_of_formats(saved, content, cause):
    with pytest.raises(
        InputError, match=f"{cause}.*ICON.*GT4Py.*PETSc.*Kokkos.*Vernier.*CrayPat.*CSV.*haloperf record"
    ):
        read(saved(content))


@pytest.mark.parametrize(("start", "size"), [("x", detection.MOST_LOG_BYTES), ('{"a"', scanning.MOST_REPORT_BYTES)])
def test_a_file_past_the_limit_is_refused(saved, start, size):
    with (path := saved(start)).open("ab") as file:
        file.truncate(size + 1)
    with pytest.raises(InputError, match="larger than the limit"):
        read(path)


def test_a_csv_from_a_spreadsheet_is_read_or_refused_by_its_cause(saved):
    rows = [line.split(",") for line in text_of("petsc.csv").splitlines()]
    quoted = "\n".join(",".join(f'"{cell}"' for cell in [*row, "", ""]) for row in rows)
    assert read(saved(f"My run,,\n,,,\n{quoted}")).timers == read(LOGS / "petsc.csv").timers
    for separator in (";", "\t", ", "):
        with pytest.raises(InputError, match="other separators"):
            read(saved("\n".join(map(separator.join, rows))))


def test_json_may_be_fenced_and_its_syntax_errors_are_named(saved):
    assert read(saved(f"```json\n{text_of('gt4py.json')}```\n")).timers == read(LOGS / "gt4py.json").timers
    with pytest.raises(InputError, match=r"not valid JSON.*line 1"):
        read(saved('{"a[b]": {"total": [1,]}}'))
