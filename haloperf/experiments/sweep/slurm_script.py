"""Running a whole sweep as one Slurm job."""

import math
import re
import shlex
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import TypeAlias

from haloperf import documents
from haloperf.errors import HaloperfError, InputError
from haloperf.experiments import launching
from haloperf.experiments.sweep import placing, runner
from haloperf.results import sweep

_SPARE_S = 120  # What the job's time limit allows beyond the launches.

_OptionValue: TypeAlias = str | int | bool


def write_script(
    stored: sweep.StoredSweep, toml: str, options: Mapping[str, _OptionValue], *, retry: bool = False
) -> Path:
    """Write the job's script into the sweep's folder, and return its path. `options` is the table [sbatch].

    The script runs a copy of the sweep file, because the original may be edited while the job waits.
    """
    folder = stored.folder.absolute()
    directives = _default_directives(stored)
    for key, value in options.items():
        directives[key.lstrip("-").replace("_", "-")] = value
    toml_copy = folder / "sweep.sbatch.toml"
    script = folder / "sweep.sbatch"
    command = [sys.executable, "-m", "haloperf", "sweep", str(toml_copy), "--out", str(folder)]
    if retry:
        command.append("--retry")
    lines = [
        "#!/bin/bash",
        *(_directive(key, value) for key, value in directives.items() if value is not False),
        f"cd {shlex.quote(str(Path.cwd()))} || exit",
        f"exec {shlex.join(command)}",
    ]
    runner.prepare(stored)
    documents.write_whole(toml_copy, toml)
    documents.write_whole(script, "\n".join(lines) + "\n")
    return script


def submit(script: Path) -> str:
    """Submit a script, and return the job's number."""
    sbatch = launching.find_launcher("sbatch")
    if not sbatch:
        raise InputError(f"sbatch is not on PATH. The script is {script}.")
    done = subprocess.run([sbatch, "--parsable", script], capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise HaloperfError(f"sbatch refused {script}: {' '.join(done.stderr.split())}")
    job_number, _, _cluster = done.stdout.strip().partition(";")
    return job_number


def _default_directives(stored: sweep.StoredSweep) -> dict[str, _OptionValue]:
    plan = stored.plan
    longest_s = min(plan.budget_s or math.inf, len(stored.launches()) * plan.timeout_s)
    return {
        "job-name": "haloperf-sweep",
        **placing.allocation(plan),
        "time": math.ceil((longest_s + _SPARE_S) / 60),
        "chdir": str(stored.folder.absolute()),  # Unlike --output, it gives % no meaning.
    }


def _directive(key: str, value: _OptionValue) -> str:
    if not re.fullmatch(r"[a-z][a-z-]+", key) or not str(value).isprintable():
        raise InputError(f"[sbatch] {key!r} = {value!r} is not a long option of sbatch with one line of text.")
    # sbatch reads quotes as a shell does, but takes a backslash as an escape inside any of them.
    quoted = shlex.quote(str(value).replace("\\", "\\\\"))
    return f"#SBATCH --{key}" if value is True else f"#SBATCH --{key}={quoted}"
