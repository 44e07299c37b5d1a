"""The shell lines that repeat a run."""

import shlex

from haloperf import units
from haloperf.results import compatibility, environment, run

_FLAGS = {"budget_s": "budget"}


def lines(description: run.Run) -> list[str]:
    """Export the variables that the user can set, and spell out every option."""
    exports = [
        f"export {shlex.quote(name)}={shlex.quote(value)}"
        for name, value in description.environment.items()
        if not (name.startswith("SLURM_") or name in (*compatibility.PER_JOB, "CUDA_VISIBLE_DEVICES"))
    ]
    launcher = "srun" if "SLURM_STEP_NUM_TASKS" in description.environment else "mpiexec"
    program = ["python", "-m", "haloperf", *_options(description.settings)]
    if description.recording:
        exports.append(f"export {environment.MODE}={description.settings.mode}")
        program = list(description.recording.command) or ["PROGRAM"]
    words = [launcher, "-n", str(len(description.ranks)), *program]
    return list(map(units.printable, [*exports, shlex.join(words)]))


def _options(settings: run.Settings) -> list[str]:
    words = []
    for name in settings.__struct_fields__:
        flag, given = f"--{_FLAGS.get(name, name).replace('_', '-')}", getattr(settings, name)
        for value in given if isinstance(given, tuple) else [given]:
            if value is not None and value is not False:
                words.append(flag if value is True else f"{flag}={value}")
    return words
