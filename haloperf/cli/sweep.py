"""The `sweep` command."""

import argparse
import logging
import os
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from haloperf import documents
from haloperf.attribution.sweeps import explanation
from haloperf.cli import output, values
from haloperf.cli import run as run_command
from haloperf.errors import InputError, SharedError
from haloperf.report.export import sweep_files
from haloperf.report.text import sweep as sweep_text
from haloperf.results import run, sweep
from haloperf.system import launcher

SUMMARY = "launch a run for each combination of ranks, options and variables, and say which settings matter"
EXAMPLE = "haloperf sweep jobs/laptop.toml --out sweeps/laptop"

_log = logging.getLogger(__name__)


class _RunParser(argparse.ArgumentParser):
    """A parser for a case's options of `run`. It raises where argparse would exit, so that the case can be named."""

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See 'haloperf run --help'.")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the options."""
    parser.add_argument("file", type=Path, metavar="FILE.toml", help="the sweep; jobs/ has examples")
    parser.add_argument("--out", type=values.path, metavar="DIR", help="where to store it, or to go on with it")
    parser.add_argument("--retry", action="store_true", help="launch again what crashed or timed out in DIR")
    instead = parser.add_mutually_exclusive_group()
    instead.add_argument("--dry-run", action="store_true", help="print the commands, and launch nothing")
    instead.add_argument("--sbatch", action="store_true", help="write a Slurm script for the whole sweep into DIR")
    instead.add_argument("--submit", action="store_true", help="write that script and submit it")
    output.add_format(parser)


def execute(options: argparse.Namespace) -> int:
    """Run the sweep, or only print or submit it. Return 1 if it was interrupted, or if no launch worked."""
    from haloperf.experiments.sweep import inputs, plan, preflight, runner, slurm_script

    if not (options.out or options.dry_run):
        raise SharedError("sweep needs --out DIR. See 'haloperf sweep --help'.")
    if launcher.task_count() > 1:
        raise SharedError("sweep starts the launcher by itself, so run it without mpiexec or srun.")
    toml = documents.read_toml_text(options.file, "Sweep")
    sweep_plan, file = plan.parse(toml, str(options.file))
    output.warn(preflight.check(sweep_plan, _run_settings))
    stored = sweep.StoredSweep(options.out or Path("DIR"), sweep_plan)
    if options.dry_run:
        for launch in runner.in_order(stored):
            print(runner.command_of(sweep_plan, launch).spelled())
        return 0
    inputs.Watch(stored, _run_settings).require_unchanged(sweep_plan.cases)
    if options.sbatch or options.submit:
        script = slurm_script.write_script(stored, toml, file.sbatch, retry=options.retry)
        print(slurm_script.submit(script) if options.submit else script)
        _log.info("once the job has run: haloperf explain %s", shlex.quote(str(stored.folder)))
        return 0
    return _run_here(stored, options)


def _run_here(stored: sweep.StoredSweep, options: argparse.Namespace) -> int:
    """Work through the launches, write the tables and print the conclusion. Return the exit code."""
    from haloperf.experiments import launching
    from haloperf.experiments.sweep import placing, runner

    def write_cases() -> None:
        documents.write_whole(stored.folder / "cases.csv", sweep_files.cases_as_csv(stored))

    launching.require_launcher(stored.plan.launcher)
    placing.require_room(stored.plan, os.environ)
    with runner.claimed(stored):
        finished = runner.work_through(stored, write_cases, _run_settings, retry=options.retry)
        write_cases()
        conclusion = explanation.conclude(stored)
        if conclusion.scaling:
            extrap = sweep_files.scaling_for_extrap(stored, conclusion.scaling)
            documents.write_whole(stored.folder / "extrap.jsonl", extrap)
    output.show(options, conclusion, lambda: sweep_text.lines(conclusion))
    any_worked = any(case.step for case in conclusion.cases)
    return 0 if finished and any_worked else 1


def _run_settings(arguments: Sequence[str]) -> run.Settings:
    parser = _RunParser(add_help=False, allow_abbrev=False)
    run_command.add_arguments(parser)
    options = parser.parse_args(arguments)
    if options.out:
        raise InputError("a sweep chooses each run's --out by itself.")
    return run_command.settings_of(options)
