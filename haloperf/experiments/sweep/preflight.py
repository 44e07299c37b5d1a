"""What can be found wrong with a sweep before it spends an allocation."""

import functools
import shutil
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TypeAlias

import msgspec

from haloperf.devices import selection
from haloperf.errors import InputError
from haloperf.results import environment, faults, run, sweep
from haloperf.system import launcher
from haloperf.workload import loading, per_rank
from haloperf.workload.grid import generated

ParseRun: TypeAlias = Callable[[Sequence[str]], run.Settings]


def check(plan: sweep.SweepPlan, parse: ParseRun) -> list[run.Caveat]:
    """Refuse a case that `run` would refuse by its options alone, and warn of variables that cannot act."""
    if plan.command:
        _require_command(plan)
        return list(_ignored(plan))
    workload = functools.cache(lambda name: loading.parse(loading.read_text(name), name))
    found = []
    for case in plan.cases:
        try:
            settings = parse(case.setting.args)
            faults.parse(settings.inject).require_ranks(case.setting.ranks or 1)
            per_rank.make_step(workload(settings.workload), settings.profile or None, None, settings.levels)
            if not (generated.parse_name(settings.grid) or Path(settings.grid).is_file()):
                raise InputError(f"--grid {settings.grid!r} is neither a name such as R2B5 nor an existing file.")
        except InputError as error:
            spelled = ", ".join(f"{key} = {value}" for key, value in plan.values(case).items())
            raise InputError(f"The sweep's case{f' {spelled}' * bool(spelled)}: {error}") from error
        found.append(settings)
    return [*_idle(plan, found), *_ignored(plan)]


def _require_command(plan: sweep.SweepPlan) -> None:
    if plan.command[0] != "python" and not shutil.which(plan.command[0]) and not plan.cases[0].setting.wrapper:
        raise InputError(
            f"The sweep's command {plan.command[0]!r} is not a program on PATH. Try: python {plan.command[0]}"
        )
    for mode in {case.setting.env.get(environment.MODE) for case in plan.cases} - {None, "all", *run.MODES}:
        raise InputError(f"The sweep's mode must be one of {', '.join(run.MODES)} and all, and got {mode!r}.")


def _idle(plan: sweep.SweepPlan, all_settings: Sequence[run.Settings]) -> Iterator[run.Caveat]:
    messages: dict[str, None] = {}
    for case, settings in zip(plan.cases, all_settings, strict=True):
        unsure = settings.device == "auto" and not selection.has_gpu_files()
        here = msgspec.structs.replace(settings, device="emulated") if unsure else settings
        for level in plan.chosen(case):
            for name, value in level.setting.env.items():
                if obstacle := environment.obstacle(name, value, here, case.setting.ranks or 1):
                    guess = " This machine has no GPU; the ranks' may." * (unsure and "GPU" in obstacle)
                    messages[f"{obstacle}, so such cases can show nothing about it.{guess}"] = None
    return (run.Caveat(kind="idle-setting", message=message) for message in messages)


def _ignored(plan: sweep.SweepPlan) -> Iterator[run.Caveat]:
    if not (names := dict.fromkeys(name for case in plan.cases for name in case.setting.env)):
        return
    try:
        launcher.load_mpi(None)
    except InputError:
        return  # A login node may have no library. The runs record what theirs ignores.
    from haloperf.system import mpi_library

    for name in mpi_library.ignored(names):
        yield run.Caveat(kind="ignored-variable", message=f"{environment.ignored_text(name, mpi_library.version())}.")
