"""How two runs differ in what they were asked to do, and which runs may stand together as one."""

import hashlib
import shlex
from collections.abc import Sequence
from typing import Final, Literal, TypeAlias

import msgspec

from haloperf.errors import InputError
from haloperf.results import run
from haloperf.results.measurement import Measurement

Group: TypeAlias = Literal["settings", "machine", "libraries", "environment"]
ByMode: TypeAlias = dict[run.Mode, Measurement]

# How long a run samples does not change what it measures.
_SAMPLING = ("mode", "steps", "budget_s", "warmup")
# Launchers set these anew for each job.
PER_JOB: Final = ("SLURM_JOB_ID", "MPIR_CVAR_CH3_INTERFACE_HOSTNAME", "MPICH_INTERFACE_HOSTNAME")
# Runs of the same thing may differ in these.
_MAY_DIFFER = ("CUDA_VISIBLE_DEVICES", "SLURM_JOB_NUM_NODES", "platform", "memory", *_SAMPLING)


class Difference(run.Record, frozen=True):
    """One fact in which two runs differ. None stands for a variable that is unset, or a library that is absent."""

    group: Group
    name: str
    baseline: str | None
    candidate: str | None


def differences(baseline: run.Description, candidate: run.Description) -> list[Difference]:
    """List the settings, hardware, libraries and variables that are not the same."""
    old, new = _facts(baseline), _facts(candidate)
    if old["settings"]["workload"] != new["settings"]["workload"]:
        # Workloads are compared by their hashes, which mean little to a reader without the names.
        for facts, description in ((old, baseline), (new, candidate)):
            facts["settings"]["workload"] = f"{description.settings.workload}, hash {facts['settings']['workload']}"
    unlike = []
    for group in old:
        for name in old[group] | new[group]:
            old_value, new_value = old[group].get(name), new[group].get(name)
            if old_value != new_value and name not in PER_JOB:
                unlike.append(Difference(group=group, name=name, baseline=old_value, candidate=new_value))
    return unlike


def by_mode(runs: Sequence[Measurement]) -> ByMode:
    """Return the run that measured each mode, the fullest mode last. Refuse runs of different things."""
    run_of_mode: ByMode = {}
    for stored in runs:
        _require_alike(runs[0], stored)
        for mode in stored.description.settings.modes:
            if mode in run_of_mode:
                raise InputError(
                    f"{run_of_mode[mode].folder} and {stored.folder} both have the mode {mode}. Give one run per "
                    "mode, or use 'haloperf compare'."
                )
            run_of_mode[mode] = stored
    return {mode: run_of_mode[mode] for mode in run.MODES if mode in run_of_mode}


def lasting_facts(description: run.Description) -> dict[str, str]:
    """Return what the repeats of a launch must share, in whichever allocation they run."""
    facts: dict[str, str] = {}
    for facts_of_group in _facts(description).values():
        facts |= facts_of_group
    return {name: value for name, value in facts.items() if name not in (*PER_JOB, *_MAY_DIFFER)}


def _require_alike(first: Measurement, other: Measurement) -> None:
    unlike = [
        f"{difference.name} ({difference.baseline or 'unset'} and {difference.candidate or 'unset'})"
        for difference in differences(first.description, other.description)
        if difference.name not in _MAY_DIFFER
    ]
    if unlike:
        raise InputError(
            f"{first.folder} and {other.folder} do not belong together: they differ in {', '.join(unlike)}. "
            "Use 'haloperf compare' for runs that differ in more than the mode."
        )


def _facts(description: run.Description) -> dict[Group, dict[str, str]]:
    """Return all in which two runs may be compared, as text."""
    placement = {
        "nodes": str(len({rank.host for rank in description.ranks})),
        "gpus": ", ".join(sorted({rank.gpu.name for rank in description.ranks if rank.gpu})),
    }
    return {
        "settings": _settings_as_text(description),
        "machine": description.machine | placement,
        "libraries": description.libraries,
        "environment": description.environment,
    }


def _settings_as_text(description: run.Description) -> dict[str, str]:
    workload_text = " ".join(description.workload_toml.split())
    settings = msgspec.structs.asdict(description.settings)
    settings |= {
        "inject": ", ".join(description.settings.inject),
        "ranks": len(description.ranks),
        # One grid or workload has many spellings and paths, and one path may hold different ones in turn.
        "grid": f"{description.grid.name} with {description.grid.points['cell']:,} cells",
        "workload": hashlib.sha256(workload_text.encode()).hexdigest()[:8],
    }
    if description.recording:
        settings["command"] = shlex.join(description.recording.command)
    return {name: str(value) for name, value in settings.items() if value not in (None, "")}
