"""Dr Hook's profile of one process, as the IFS writes it into drhook.prof.N."""

import dataclasses
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Final

import msgspec

from haloperf.errors import InputError
from haloperf.readers import merging, scanning
from haloperf.readers.table_builder import NUMBER, TableBuilder
from haloperf.results import run, timer_report

_MAIN_THREAD = 1
_OWN_MARK = re.compile(r"proc#\d|Routine@<thread-id>")
_VERNIERS_MARK = re.compile(r"MPI rank ID|Profiling on \d+ thread|Self \(s\)")
_PROCESS = re.compile(r"proc#(\d{1,8})")
_WHOLE = re.compile(rf"(Wall|CPU)-time is +({NUMBER}) sec.*\((\d{{1,8}}) procs, (\d{{1,5}}) threads")
_MAIN_THREADS_TIME = re.compile(rf"Thread#{_MAIN_THREAD}: +({NUMBER}) sec")
_HEADING = re.compile(r"% Time +Cumul")
_MEMORY_HEADING = re.compile(r"Memory-% +Self-alloc")
# After the calls stand the times per call, or MIPS, MFlops and Div-%. A star marks a routine's slowest thread, and
# the source file or a cluster may follow the thread.
_ROW = re.compile(
    rf" *\d+ +\S+ +\S+ +({NUMBER}) +({NUMBER}) +(\d{{1,18}})(?: +-?(?:{NUMBER}|nan|inf)){{2,3}} +\*?"
    r"(\S.*?)@(\d{1,5})(?:[: ].*)?"
)
_LIKE_A_ROW = re.compile(r"^ *\d+ +\d+\.\d\d +\d")
_BELOW_A_ROW = re.compile(r" *[(\[/].*")  # Its sizes, or its call path.


@dataclasses.dataclass
class _Process:
    """What the lines above a table say. `number` counts from 1."""

    number: int | None = None
    processes: int | None = None
    threads: int | None = None
    wall_s: float | None = None
    is_cpu_time: bool = False


def marked(lines: Iterable[scanning.Line]) -> Iterator[tuple[bool, scanning.Line]]:
    """Tell of each line whether it is Dr Hook's. Vernier imitates the table, but not the lines above it."""
    is_own = False
    for line in lines:
        if _OWN_MARK.search(line.text):
            is_own = True
        elif is_own and _VERNIERS_MARK.search(line.text):
            is_own = False
        yield is_own, line


def _read(lines: Sequence[scanning.Line], source: str) -> list[timer_report.Report]:
    tables: list[tuple[_Process, TableBuilder]] = []
    process = _Process()
    builder = None
    has_memory_table = False
    for line in (line for is_own, line in marked(lines) if is_own):
        if _HEADING.search(line.text):
            builder = TableBuilder(line.number)
            tables.append((process, builder))
            process = _Process()
        elif _MEMORY_HEADING.search(line.text):
            has_memory_table = True
            builder = None
        elif _note_facts(line.text, process):
            builder = None
        elif builder and (row := _row(line.text)):
            builder.add(row)
        elif builder and not _BELOW_A_ROW.fullmatch(line.text):
            builder.skip(line, like_a_row=bool(_LIKE_A_ROW.search(line.text)))
    if has_memory_table and not tables:
        raise InputError(f"{source} is Dr Hook's memory profile, which has no times. Leave it out.")
    first_number = _number_in_name(source)
    return [
        _report(process, process.number or first_number + index, builder, source)
        for index, (process, builder) in enumerate(tables)
        if builder.rows
    ]


def _note_facts(text: str, process: _Process) -> bool:
    """Take what a line above the table says, and tell whether it was such a line."""
    if main_thread := _MAIN_THREADS_TIME.search(text):
        # The wall time that Dr Hook states adds up each routine's slowest thread, so it is too long.
        process.wall_s = float(main_thread[1])
    if whole := _WHOLE.search(text):
        process.is_cpu_time = whole[1] == "CPU"
        process.wall_s = float(whole[2])
        process.processes = int(whole[3])
        process.threads = int(whole[4])
    if number := _PROCESS.search(text):
        process.number = int(number[1])
    return bool(main_thread or whole or number)


def _number_in_name(source: str) -> int:
    suffix = re.search(r"\.prof\.([1-9]\d{0,7})(?:\.gz)?$", source)
    return int(suffix[1]) if suffix else 1


def _row(text: str) -> timer_report.Row | None:
    """Read a row, or return None if the line is something else."""
    cells = _ROW.fullmatch(text) if "@" in text else None
    if not cells:
        return None
    self_s, total_s, calls, name, thread = cells.groups()
    is_main = int(thread) == _MAIN_THREAD
    return timer_report.Row(
        name=name if is_main else f"{name}@{thread}",
        depth=None,
        kind="region" if is_main else "thread",
        calls=int(calls),
        total_avg_s=float(total_s),
        self_avg_s=float(self_s),
    )


def _one_for_each_routine(rows: Iterable[timer_report.Row]) -> Iterable[timer_report.Row]:
    """Add up a routine's rows. With the option `callpath` it has one for each of its callers."""
    by_name: dict[str, timer_report.Row] = {}
    for row in rows:
        earlier = by_name.get(row.name)
        fields = ("calls", "total_avg_s", "self_avg_s") if earlier else ()
        sums = {field: getattr(earlier, field) + getattr(row, field) for field in fields}
        by_name[row.name] = msgspec.structs.replace(row, **sums)
    return by_name.values()


def _report(process: _Process, number: int, builder: TableBuilder, source: str) -> timer_report.Report:
    builder.complete = True  # The table has no mark at its end.
    warnings = builder.warnings()
    if process.is_cpu_time:
        message = "These are CPU times, which lack any waiting in which a rank sleeps. Use DR_HOOK_OPT=wallprof."
        warnings += (run.Caveat(kind="distorted", message=message),)
    rows = _one_for_each_routine(builder.rows)
    return timer_report.Report(
        source=source,
        format="Dr Hook",
        line=builder.line,
        meaning=(
            "Merged from each process's thread 1; other threads are rows with an @. Totals include children, and "
            "rank 0 is proc#1."
        ),
        ranks=process.processes or None,
        threads=process.threads or None,
        wall_s=process.wall_s,
        warnings=warnings,
        timers=tuple(merging.of_one_rank(row, number - 1, row.total_avg_s or 0) for row in rows),
    )


LAYOUT: Final = scanning.Layout(("Routine@",), re.compile(r"@[1-9]\d*(?:[\s:]|$)"), _read)
