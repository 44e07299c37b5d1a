"""The rules of a workload that span several keys."""

import difflib
import itertools
from collections.abc import Collection, Iterator
from typing import Final

from haloperf.results import timer_tree
from haloperf.workload import format, unrolling
from haloperf.workload.grid import mesh

MAX_OPERATIONS: Final = 5000

_GENERATED_TIMERS = ("sync", "exch", "exch.pack", "exch.post", "exch.wait", "exch.unpack")
# The table that defines the name under each key of a sequence's entry.
_TABLE_OF_KEY = {
    "program": "programs", "readback": "readbacks", "allreduce": "allreduces",
    "exchange": "exchanges", "start": "exchanges", "finish": "exchanges",
}  # fmt: skip


def first_problem(workload: format.Workload) -> str | None:
    """Describe the first rule that a workload breaks, or return None."""
    # Each check relies on those before it, and on stopping at the first problem.
    checks = (
        _program_problems,
        _exchange_problems,
        _allreduce_problems,
        _entry_problems,
        _timer_name_problems,
        _step_problems,
    )
    for check in checks:
        for problem in check(workload):
            return problem
    return None


def _undefined(name: str, table: str, defined: Collection[str]) -> str:
    message = f"'{name}' is not defined under [{table}]"
    if closest := difflib.get_close_matches(name, defined, n=1):
        message += f" (the closest is '{closest[0]}')"
    return message


def _program_problems(workload: format.Workload) -> Iterator[str]:
    for name, program in workload.programs.items():
        for profile in program.cost:
            if profile not in workload.profiles:
                yield f"programs.{name}.cost: {_undefined(profile, 'profiles', workload.profiles)}"
        for profile in workload.profiles:
            if profile not in program.cost:
                yield f"programs.{name} has no cost for the profile '{profile}'"
        for table in program.gather:
            if (source := mesh.table_dims(table)[0]) != program.dim:
                yield f"programs.{name}: {table} needs dim = '{source}', got '{program.dim}'"
        if program.fields.update + program.fields.write == 0:
            yield f"programs.{name}.fields: expected at least one field to update or write"


def _exchange_problems(workload: format.Workload) -> Iterator[str]:
    dims: dict[str, mesh.Dim] = {}
    for name, exchange in workload.exchanges.items():
        if len(set(exchange.fields)) < len(exchange.fields):
            yield f"exchanges.{name} lists a field twice"
        for field in exchange.fields:
            if dims.setdefault(field, exchange.dim) != exchange.dim:
                yield f"exchanges.{name}: '{field}' is a {dims[field]} field in another exchange"
    for field in workload.half_level_fields:
        if field not in dims:
            yield f"half_level_fields: {_undefined(field, 'exchanges', dims)}"


def _allreduce_problems(workload: format.Workload) -> Iterator[str]:
    # In a stored run, only its name tells that a sync belongs to an allreduce.
    others: dict[str, Collection[str]] = {
        "an exchange": workload.exchanges,
        "a program": workload.programs,
        "a read-back": workload.readbacks,
    }
    for name in workload.allreduces:
        for use, names in others.items():
            if name in names:
                yield f"'{name}' is the name of both {use} and an allreduce"


def _entry_problems(workload: format.Workload) -> Iterator[str]:
    for section in workload.sections:
        for number, entry in enumerate(section.sequence, start=1):
            where = f"section '{section.timer}', entry {number}"
            if len(entry.names()) != 1:
                yield f"{where}: expected exactly one of program, readback, exchange, start, finish and allreduce"
            for key, name in entry.names():
                table = _TABLE_OF_KEY[key]
                if name not in getattr(workload, table):
                    yield f"{where}: {_undefined(name, table, getattr(workload, table))}"


def _timer_name_problems(workload: format.Workload) -> Iterator[str]:
    sections = {section.timer for section in workload.sections}
    groups = {program.timer for program in workload.programs.values() if program.timer}
    groups |= {readback.timer for readback in workload.readbacks.values() if readback.timer}
    names_by_use = {
        "haloperf's own timer": _generated_timers(workload),
        "a section": sections,
        "a timer group": groups - sections,
        "a program": set(workload.programs),
        "a read-back": set(workload.readbacks),
    }
    for use, other_use in itertools.combinations(names_by_use, 2):
        for name in sorted(names_by_use[use] & names_by_use[other_use]):
            yield f"'{name}' is the name of both {use} and {other_use}"


def _generated_timers(workload: format.Workload) -> set[str]:
    names = {timer_tree.TOTAL_TIMER, timer_tree.STEP_TIMER, f"{timer_tree.STEP_TIMER}.sync"}
    for section in workload.sections:
        names |= {f"{section.timer}.{suffix}" for suffix in _GENERATED_TIMERS}
        for entry in section.sequence:
            if entry.allreduce:
                names |= {f"{section.timer}.allreduce", f"{section.timer}.allreduce.{entry.allreduce}"}
    return names


def _step_problems(workload: format.Workload) -> Iterator[str]:
    operations = list(itertools.islice(unrolling.unroll(workload, "flattened"), MAX_OPERATIONS + 1))
    if len(operations) > MAX_OPERATIONS:
        yield f"one step has more than {MAX_OPERATIONS} programs, exchanges, allreduces and read-backs"
    if not any(operation.action == "program" for operation in operations):
        yield "the step runs no program"
    yield from _split_exchange_problems(operations, workload)


def _split_exchange_problems(operations: list[unrolling.Operation], workload: format.Workload) -> Iterator[str]:
    in_flight: dict[str, unrolling.Operation] = {}
    for operation in operations:
        name = operation.name
        if operation.action == "finish":
            if (start := in_flight.pop(name, None)) is None:
                yield f"exchange '{name}' is finished without having been started"
            elif (start.section, start.substep) != (operation.section, operation.substep):
                yield f"exchange '{name}' must finish in the section and substep in which it starts"
        elif operation.action in ("start", "exchange"):
            for other in in_flight:
                if set(workload.exchanges[name].fields) & set(workload.exchanges[other].fields):
                    yield f"exchange '{name}' sends a field of '{other}', which has not finished"
            if operation.action == "start":
                in_flight[name] = operation
    for name in in_flight:
        yield f"exchange '{name}' is started and never finished"
