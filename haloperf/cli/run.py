"""The `run` command."""

import argparse
import logging
import shlex
import typing

from haloperf.attribution.runs import explanation
from haloperf.cli import output, values
from haloperf.errors import InputError
from haloperf.report.text import columns, header, icon, verdict
from haloperf.results import compatibility, reading, run, timer_report
from haloperf.system import launcher
from haloperf.workload import format

SUMMARY = "replay the step, store the samples, and print the timers and a verdict"
EXAMPLE = "srun -n 4 python -m haloperf --grid R2B6 --out runs/r2b6"

_TRANSPORTS = typing.get_args(run.TransportName)

_log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the options."""

    def choice(flag: str, choices: tuple[str, ...], meaning: str) -> None:
        parser.add_argument(flag, choices=choices, default=choices[0], help=f"{meaning} (default: {choices[0]})")

    add = parser.add_argument
    choice("--mode", ("all", *reversed(run.MODES)), "what an exchange point does; 'all' interleaves the others")
    choice("--device", ("auto", "cuda", "cpu", "emulated"), "'auto' is cuda with a GPU and emulated without")
    add("--kernels", choices=("stencil", "timed"), default="",
        help="move real bytes, or take the profile's time (default: stencil; timed when emulated)")  # fmt: skip
    add("--workload", type=values.name_or_path, default="icon-2025", metavar="NAME|FILE",
        help="icon-2025 (default), icon-2026 or a TOML file")  # fmt: skip
    add("--profile", type=values.text, metavar="NAME",
        help="the workload's costs: gtfn (default), dace or openacc in those built in")  # fmt: skip
    add("--cfl", choices=typing.get_args(format.Cfl), default="",
        help="how the CFL maximum is taken (default: the workload's)")  # fmt: skip
    add("--grid", type=values.name_or_path, default="R2B5", metavar="RnBk|FILE",
        help="a global grid by name (default: R2B5), or an ICON grid file")  # fmt: skip
    add("--levels", type=values.within(int, 1, format.MAX_LEVELS), default=80, metavar="N",
        help="vertical levels (default: 80)")  # fmt: skip
    choice("--partition", ("geometric", "metis"), "ICON's bisection, or METIS as in icon4py")
    add("--transport", type=_transports, default="p2p", metavar="NAME,...",
        help=f"how halos travel: {', '.join(_TRANSPORTS)} or all; several are ranked (default: p2p)")  # fmt: skip
    choice("--gpu-buffers", ("staged", "device"), "copy through pinned memory, or hand GPU pointers to MPI")
    add("--sync", choices=typing.get_args(format.Sync), default="",
        help="sync the whole device before an exchange, or only the stream (default: the workload's)")  # fmt: skip
    add("--overlap", action="store_true", help="compute the next program's interior during each blocking exchange")
    choice("--buffers", ("kept", "reallocated"), "keep message buffers, or replace them whenever the size changes")
    add("--halo-levels", type=values.within(int, 1, 3), metavar="N",
        help="exchange only the inner N levels of each halo (default: all)")  # fmt: skip
    choice("--precision", ("float64", "float32"), "of the exchanged fields")
    choice("--layout", ("points", "levels"), "which axis of the exchanged fields is fastest")
    add("--steps", type=values.within(int, 1, 100_000), metavar="N",
        help="steps per mode (default: until the intervals are tight or the budget ends)")  # fmt: skip
    add("--budget", type=values.within(float, 0.1, 86_400.0), default=15.0, metavar="SECONDS",
        help="time for sampling without --steps (default: 15)")  # fmt: skip
    add("--warmup", type=values.within(int, 0, 1000), default=2, metavar="N",
        help="steps per mode that are stored apart (default: 2)")  # fmt: skip
    add("--watchdog", type=values.within(float, 0.0, 86_400.0), default=60.0, metavar="SECONDS",
        help="abort when one exchange or program takes this long; 0 never does (default: 60)")  # fmt: skip
    values.add_inject(parser, "plant a fault")
    add("--out", type=values.path, metavar="DIR",
        help="where to store the run (default: a new folder in haloperf-runs/)")  # fmt: skip


def settings_of(options: argparse.Namespace) -> run.Settings:
    """Return the options that describe the run."""
    given: dict[str, typing.Any] = vars(options) | {"budget_s": options.budget, "profile": options.profile or ""}
    given["inject"] = tuple(sorted(options.inject))
    return run.Settings(**{name: given[name] for name in run.Settings.__struct_fields__})


def execute(options: argparse.Namespace) -> int:
    """Run on every rank, and print on rank 0. Return 1 for a partial run."""
    try:
        # GHEX complains of any thread level but the lowest.
        launcher.load_mpi("single" if "ghex" in options.transport or options.transport == "all" else "funneled")
    except InputError as error:
        launcher.end_launch(str(error))
        raise
    from mpi4py import MPI

    from haloperf.replay import session

    if MPI.COMM_WORLD.rank:
        logging.getLogger("haloperf").setLevel(logging.ERROR)
    if not (folder := session.replay(MPI.COMM_WORLD, settings_of(options), options.out, options.watchdog)):
        return 0
    stored = reading.open_run(folder)
    what = "the finished steps are stored as a partial run" if stored.description.stopped_by else "stored"
    _log.info("%s in %s; for more: haloperf explain %s", what, folder, shlex.quote(str(folder)))
    _print(stored)
    return int(bool(stored.description.stopped_by))


def _transports(text: str) -> str:
    names = [name.strip() for name in text.split(",")]
    if names != ["all"] and (not set(names) <= set(_TRANSPORTS) or len(set(names)) < len(names)):
        raise argparse.ArgumentTypeError(f"expected all, or some of {','.join(_TRANSPORTS)} once each, got {text!r}")
    return ",".join(names)


def _print(stored: reading.StoredRun) -> None:
    explained = explanation.explain(compatibility.by_mode([stored]))
    output.warn(explained.warnings[len(stored.description.warnings) :])  # The others came before the timing.
    timers = timer_report.outline(timer_report.reports_of(stored, [explained.mode])[0])
    parts = header.header(stored.description), icon.captioned(timers), verdict.verdict(explained)
    print("\n".join(columns.joined(parts)))
