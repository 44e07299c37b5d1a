"""The `record` command."""

import argparse

from haloperf import units
from haloperf.cli import values
from haloperf.errors import SharedError
from haloperf.results import run

SUMMARY = "record the MPI calls of any program, with no change to it; start this under the launcher"
EXAMPLE = "srun -n 4 haloperf record --out runs/model -- ./model"

_DEFAULT_SIZE = "128MB"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the options."""
    add = parser.add_argument
    add("--out", type=values.path, metavar="DIR", help="a new folder (default: a numbered one in haloperf-runs)")
    meaning = "the function, FILE:LINE or region with which each step begins (default: found from the calls)"
    add("--step", type=values.text, metavar="NAME", help=meaning)
    meaning = f"the most that one rank writes; beyond it, windows of steps are kept (default: {_DEFAULT_SIZE})"
    add("--max-size", type=values.parsed(units.parse_size), default=_DEFAULT_SIZE, metavar="SIZE", help=meaning)
    meaning = "time icon4py's programs and exchanges, and run it in this halo mode; all but real spoil its results"
    add("--icon4py", nargs="?", const="real", choices=(*reversed(run.MODES), "all"), metavar="MODE", help=meaning)
    add("--build", action="store_true", help="only build the recorder, for nodes without a C compiler, and name it")
    add("program", nargs=argparse.REMAINDER, metavar="-- COMMAND", help="the program, with its arguments")


def execute(options: argparse.Namespace) -> int:
    """Run the program under the recorder, and end as it did."""
    from haloperf.recording.pmpi import building, session, supervising

    command = options.program[1:] if options.program[:1] == ["--"] else options.program
    if options.build and not command:
        print(building.library())
        return 0
    if options.build or not command:
        raise SharedError(f"Give either --build, or the program to record, as in: {EXAMPLE}")
    request = session.Request(command, options.out, options.step, options.max_size, options.icon4py)
    return supervising.end_as(session.record(request))
