"""A whole sweep as one Slurm job."""

import math
import re
import shlex
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

from haloperf import documents
from haloperf.errors import HaloperfError, InputError
from haloperf.experiments import launching
from haloperf.experiments.sweep import runner
from haloperf.results import sweep

_SPARE_S = 120


def write_script(stored: sweep.StoredSweep, toml: str, options: Mapping[str, str | int | bool]) -> Path:
    """Write the script beside a copy of the sweep file, which may be edited while the job waits."""
    plan, folder = stored.plan, stored.folder.absolute()
    longest_s = min(plan.budget_s or math.inf, len(stored.launches()) * plan.timeout_s)
    directives: dict[str, str | int | bool] = {
        "job-name": "haloperf-sweep",
        "ntasks": max(case.setting.ranks or 1 for case in plan.cases),
        "time": math.ceil((longest_s + _SPARE_S) / 60),
        "chdir": str(folder),  # Unlike --output, it gives % no meaning.
    }
    directives |= {key.lstrip("-").replace("_", "-"): value for key, value in options.items()}
    copy, script = folder / "sweep.sbatch.toml", folder / "sweep.sbatch"
    lines = [
        "#!/bin/bash",
        *(_directive(key, value) for key, value in directives.items() if value is not False),
        f"cd {shlex.quote(str(Path.cwd()))} || exit",
        f"exec {shlex.join([sys.executable, '-m', 'haloperf', 'sweep', str(copy), '--out', str(folder)])}",
    ]
    runner.prepare(stored)
    documents.write_whole(copy, toml)
    documents.write_whole(script, "\n".join(lines) + "\n")
    return script


def submit(script: Path) -> str:
    """Return the job's number."""
    if not (sbatch := launching.find_launcher("sbatch")):
        raise InputError(f"sbatch is not on PATH. The script is {script}.")
    done = subprocess.run([sbatch, "--parsable", script], capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise HaloperfError(f"sbatch refused {script}: {' '.join(done.stderr.split())}")
    return done.stdout.strip().partition(";")[0]


def _directive(key: str, value: str | int | bool) -> str:
    if not re.fullmatch(r"[a-z][a-z-]+", key) or not str(value).isprintable():
        raise InputError(f"[sbatch] {key!r} = {value!r} is not a long option of sbatch with one line of text.")
    # sbatch reads quotes as a shell does, but takes a backslash as an escape inside any of them.
    quoted = shlex.quote(str(value).replace("\\", "\\\\"))
    return f"#SBATCH --{key}" if value is True else f"#SBATCH --{key}={quoted}"
