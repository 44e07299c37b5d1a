"""How two runs differ in what they were asked to do, and which runs may stand together as one."""

import hashlib
import shlex
from collections.abc import Sequence
from typing import Final, Literal, TypeAlias

import msgspec

from haloperf.errors import InputError
from haloperf.results import reading, run

Group: TypeAlias = Literal["settings", "machine", "libraries", "environment"]
ByMode: TypeAlias = dict[run.Mode, reading.StoredRun]

# How long a run samples does not change what it measures.
_SAMPLING = ("mode", "steps", "budget_s", "warmup")
# Launchers set these anew for each job.
PER_JOB: Final = ("SLURM_JOB_ID", "MPIR_CVAR_CH3_INTERFACE_HOSTNAME", "MPICH_INTERFACE_HOSTNAME")
_PER_ALLOCATION = ("CUDA_VISIBLE_DEVICES", "SLURM_JOB_NUM_NODES", "platform", "memory", *_SAMPLING)


class Difference(run.Record, frozen=True):
    """None stands for a variable that is unset, or a library that is absent."""

    group: Group
    name: str
    baseline: str | None
    candidate: str | None


def differences(baseline: run.Run, candidate: run.Run) -> list[Difference]:
    """List the settings, hardware, libraries and variables that are not the same."""
    old, new = _facts(baseline), _facts(candidate)
    if old["settings"]["workload"] != new["settings"]["workload"]:
        for facts, description in ((old, baseline), (new, candidate)):
            facts["settings"]["workload"] = f"{description.settings.workload}, hash {facts['settings']['workload']}"
    return [
        Difference(group=group, name=name, baseline=old[group].get(name), candidate=new[group].get(name))
        for group in old
        for name in old[group] | new[group]
        if old[group].get(name) != new[group].get(name) and name not in PER_JOB
    ]


def by_mode(runs: Sequence[reading.StoredRun]) -> ByMode:
    """Return the run that measured each mode, the fullest mode last. Refuse runs of different things."""
    found: ByMode = {}
    for stored in runs:
        unlike = differences(runs[0].description, stored.description)
        spelled = [
            f"{d.name} ({d.baseline or 'unset'} and {d.candidate or 'unset'})"
            for d in unlike
            if d.name not in _PER_ALLOCATION
        ]
        if spelled:
            raise InputError(
                f"{runs[0].folder} and {stored.folder} do not belong together: they differ in {', '.join(spelled)}. "
                "Use 'haloperf compare' for runs that differ in more than the mode."
            )
        for mode in stored.description.settings.modes:
            if mode in found:
                raise InputError(
                    f"{found[mode].folder} and {stored.folder} both have the mode {mode}. Give one run per mode, "
                    "or use 'haloperf compare'."
                )
            found[mode] = stored
    return {mode: found[mode] for mode in run.MODES if mode in found}


def lasting_facts(description: run.Run) -> dict[str, str]:
    """Return what the repeats of a launch must share, in whichever allocation they run."""
    facts = {name: value for group in _facts(description).values() for name, value in group.items()}
    return {name: value for name, value in facts.items() if name not in (*PER_JOB, *_PER_ALLOCATION)}


def _facts(description: run.Run) -> dict[Group, dict[str, str]]:
    given = msgspec.structs.asdict(description.settings)
    given |= {
        "inject": ", ".join(description.settings.inject),
        "ranks": len(description.ranks),
        # One grid or workload has many spellings and paths, and one path may hold different ones in turn.
        "grid": f"{description.grid.name} with {description.grid.points['cell']:,} cells",
        "workload": hashlib.sha256(" ".join(description.workload_toml.split()).encode()).hexdigest()[:8],
    }
    if description.recording:
        given["command"] = shlex.join(description.recording.command)
    placement = {
        "nodes": str(len({rank.host for rank in description.ranks})),
        "gpus": ", ".join(sorted({rank.gpu.name for rank in description.ranks if rank.gpu})),
    }
    return {
        "settings": {name: str(value) for name, value in given.items() if value not in (None, "")},
        "machine": description.machine | placement,
        "libraries": description.libraries,
        "environment": description.environment,
    }
