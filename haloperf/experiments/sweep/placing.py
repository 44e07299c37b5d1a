"""Putting each case on the fewest nodes.

Inside an allocation, `srun -n 4` spreads its tasks over all nodes, so a small case would send messages between nodes
that it need not. The mpiexec of MPICH and that of Open MPI fill one node after the other by themselves.
"""

import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from haloperf import units
from haloperf.errors import InputError
from haloperf.experiments import launching
from haloperf.results import sweep

# With one of these options of srun, the user has placed the ranks.
_PLACING_OPTIONS = (
    "-N", "--nodes", "-m", "--distribution", "-w", "--nodelist", "-F", "--nodefile", "--spread-job",
    "--ntasks-per-node", "--tasks-per-node", "--ntasks-per-socket", "--ntasks-per-core", "--ntasks-per-gpu",
)  # fmt: skip


def flags(launcher: str, setting: sweep.Setting, variables: Mapping[str, str]) -> tuple[str, ...]:
    """Return the launcher's arguments that place a case. `variables` tell of the allocation, if there is one."""
    path = Path(launching.find_launcher(launcher) or launcher)
    if path.name == "srun":
        return _srun_flags(setting, variables)
    if setting.ranks_per_node is None:
        return ()
    if launching.is_open_mpi(path):
        return "--map-by", f"ppr:{setting.ranks_per_node}:node"
    return "-ppn", str(setting.ranks_per_node)


def require_known_launcher(plan: sweep.SweepPlan) -> None:
    """Refuse `ranks_per_node` with a launcher whose option for it is not known."""
    name = Path(plan.launcher).name
    is_known = name == "srun" or name.startswith(("mpiexec", "mpirun"))
    if not is_known and any(case.setting.ranks_per_node for case in plan.cases):
        raise InputError(
            f"ranks_per_node works with srun, mpiexec and mpirun. For {plan.launcher!r}, put its own option for that "
            "into launcher_args, which can vary too."
        )


def require_room(plan: sweep.SweepPlan, variables: Mapping[str, str]) -> None:
    """Refuse a sweep whose `ranks_per_node` needs more nodes than the allocation that it runs in."""
    allocated = len(_per_node(variables.get("SLURM_JOB_CPUS_PER_NODE", "")))
    widest = max((case.setting for case in plan.cases), key=lambda setting: setting.nodes or 0)
    if widest.nodes and 0 < allocated < widest.nodes:
        raise InputError(
            f"{widest.ranks} ranks with ranks_per_node = {widest.ranks_per_node} need {widest.nodes} nodes, and this "
            f"allocation has {units.counted(allocated, 'node')}. Get a larger one, or let --submit ask for it."
        )


def allocation(plan: sweep.SweepPlan) -> dict[str, int]:
    """Return the options of sbatch that make room for every case."""
    settings = [case.setting for case in plan.cases]
    if not any(setting.nodes for setting in settings):
        return {"ntasks": max(setting.ranks or 1 for setting in settings)}
    return {
        "nodes": max(setting.nodes or 1 for setting in settings),
        "ntasks-per-node": max(map(_on_the_fullest_node, settings)),
    }


def _srun_flags(setting: sweep.Setting, variables: Mapping[str, str]) -> tuple[str, ...]:
    if setting.nodes:
        return f"--nodes={setting.nodes}", f"--ntasks-per-node={_on_the_fullest_node(setting)}"
    if _value_of(setting.launcher_args, *_PLACING_OPTIONS) is not None:
        return ()
    room = 0
    for count, on_node in enumerate(sorted(_room_on_nodes(setting.launcher_args, variables), reverse=True), 1):
        room += on_node
        if room >= (setting.ranks or 1):
            return (f"--nodes={count}",)
    # Outside an allocation Slurm chooses the nodes. In one that is too small, srun says so, unless it may overcommit.
    return ()


def _on_the_fullest_node(setting: sweep.Setting) -> int:
    return math.ceil((setting.ranks or 1) / (setting.nodes or 1))


def _room_on_nodes(launcher_args: Sequence[str], variables: Mapping[str, str]) -> list[int]:
    """Return how many ranks each node of the allocation takes: its tasks, unless its CPUs or GPUs allow fewer."""
    room = _per_node(variables.get("SLURM_TASKS_PER_NODE", ""))
    cpus = _per_node(variables.get("SLURM_JOB_CPUS_PER_NODE", ""))
    cpus_per_task = _count(_value_of(launcher_args, "-c", "--cpus-per-task") or variables.get("SRUN_CPUS_PER_TASK"))
    if cpus_per_task and len(cpus) == len(room):
        room = [min(tasks, on_node // cpus_per_task) for tasks, on_node in zip(room, cpus, strict=True)]

    gpus = _count(variables.get("SLURM_GPUS_PER_NODE")) or _count(variables.get("SLURM_GPUS_ON_NODE"))
    gpus_per_task = _count(_value_of(launcher_args, "--gpus-per-task"))
    # If the job did not ask for tasks, Slurm counts one for each CPU, and that many ranks would share the GPUs.
    counts_cpus = not variables.keys() & {"SLURM_NTASKS", "SLURM_NTASKS_PER_NODE"}
    if gpus and (gpus_per_task or counts_cpus):
        room = [min(tasks, gpus // (gpus_per_task or 1)) for tasks in room]
    return room


def _per_node(text: str) -> list[int]:
    """Read Slurm's list of counts, in which "4(x2),1" stands for 4, 4 and 1."""
    counts = []
    for count, repeats in re.findall(r"(\d+)(?:\(x(\d{1,6})\))?", text):
        counts += [int(count)] * int(repeats or 1)
    return counts


def _count(text: str | None) -> int:
    """Read a number that may follow a type, as in "a100:4". Return 0 if there is none."""
    number = (text or "").rpartition(":")[2]
    return int(number) if number.isdecimal() else 0


def _value_of(words: Sequence[str], *names: str) -> str | None:
    """Return the value of the last of some options, or None if none is given."""
    value = None
    for word, following in zip(words, [*words[1:], ""], strict=False):
        for name in names:
            attached = f"{name}=" if name.startswith("--") else name
            if word == name:
                value = following
            elif word.startswith(attached):
                value = word.removeprefix(attached)
    return value
