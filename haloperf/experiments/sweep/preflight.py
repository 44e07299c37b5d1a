"""Finding what is wrong with a sweep before it spends an allocation."""

import functools
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import cast

import msgspec

from haloperf.devices import selection
from haloperf.errors import InputError
from haloperf.experiments.sweep import placing
from haloperf.experiments.sweep.inputs import ParseRun
from haloperf.results import environment, faults, run, sweep
from haloperf.system import launcher
from haloperf.workload import loading, per_rank
from haloperf.workload.grid import generated, partition


def check(plan: sweep.SweepPlan, parse: ParseRun) -> list[run.Caveat]:
    """Refuse a case that `run` would refuse by its options alone, and warn of variables that cannot act."""
    placing.require_known_launcher(plan)
    if plan.command:
        _require_program(plan)
        _require_known_modes(plan)
        return list(_ignored_variables(plan))
    settings_by_case = _checked_settings(plan, parse)
    return [*_idle_variables(plan, settings_by_case), *_ignored_variables(plan)]


def _checked_settings(plan: sweep.SweepPlan, parse: ParseRun) -> list[run.Settings]:
    """Return each case's settings of `run`. An error names its case."""
    load_workload = functools.cache(lambda name: loading.parse(loading.read_text(name), name))
    settings_by_case = []
    for case in plan.cases:
        try:
            settings = parse(case.setting.args)
            faults.parse(settings.inject).require_ranks(case.setting.ranks or 1)
            workload = load_workload(settings.workload)
            per_rank.make_step(workload, settings.profile or None, None, settings.levels or workload.levels)
            _require_grid(settings.grid or workload.grid)
            partition.require_installed(cast(partition.Method, settings.partition), case.setting.ranks or 1)
        except InputError as error:
            values = ", ".join(f"{key} = {value}" for key, value in plan.values(case).items())
            subject = f"The sweep's case {values}" if values else "The sweep's case"
            raise InputError(f"{subject}: {error}") from error
        settings_by_case.append(settings)
    return settings_by_case


def _require_grid(grid: str) -> None:
    if not (generated.parse_name(grid) or Path(grid).is_file()):
        raise InputError(f"--grid {grid!r} is neither a name such as R2B5 nor an existing file.")


def _require_program(plan: sweep.SweepPlan) -> None:
    program = plan.command[0]
    is_wrapped = bool(plan.cases[0].setting.wrapper)  # A wrapper may have a PATH of its own.
    if program not in ("python", "haloperf") and not shutil.which(program) and not is_wrapped:
        raise InputError(f"The sweep's command {program!r} is not a program on PATH. Try: python {program}")


def _require_known_modes(plan: sweep.SweepPlan) -> None:
    for case in plan.cases:
        mode = case.setting.env.get(environment.MODE)
        if mode not in (None, "all", *run.MODES):
            raise InputError(f"The sweep's mode must be one of {', '.join(run.MODES)} and all, and got {mode!r}.")


def _idle_variables(plan: sweep.SweepPlan, settings_by_case: Sequence[run.Settings]) -> list[run.Caveat]:
    """Warn once of each reason why a variable that varies cannot act with a case's settings."""
    messages: list[str] = []
    for case, settings in zip(plan.cases, settings_by_case, strict=True):
        messages += _idle_messages(plan, case, settings)
    return [run.Caveat(kind="idle-setting", message=message) for message in dict.fromkeys(messages)]


def _idle_messages(plan: sweep.SweepPlan, case: sweep.Case, settings: run.Settings) -> Iterator[str]:
    assumes_no_gpu = settings.device == "auto" and not selection.has_gpu_files()
    if assumes_no_gpu:
        settings = msgspec.structs.replace(settings, device="emulated")
    for level in plan.chosen(case):
        for name, value in level.setting.env.items():
            if obstacle := environment.obstacle(name, value, settings, case.setting.ranks or 1):
                message = f"{obstacle}, so such cases can show nothing about it."
                if assumes_no_gpu and "GPU" in obstacle:
                    message += " This machine has no GPU; the ranks' may."
                yield message


def _ignored_variables(plan: sweep.SweepPlan) -> Iterator[run.Caveat]:
    """Warn of the variables that this machine's MPI library does not read."""
    names = dict.fromkeys(name for case in plan.cases for name in case.setting.env)
    if not names:
        return
    try:
        launcher.load_mpi(None)
    except InputError:
        return  # A login node may have no library. The runs record what theirs ignores.
    from haloperf.system import mpi_library

    for name in mpi_library.ignored(names):
        yield run.Caveat(kind="ignored-variable", message=f"{environment.ignored_text(name, mpi_library.version())}.")
