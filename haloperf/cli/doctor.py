"""The `doctor` command."""

import argparse
import shlex
from collections.abc import Iterator
from typing import TYPE_CHECKING

from haloperf import documents
from haloperf.cli import output, values
from haloperf.errors import InputError
from haloperf.report.text import columns
from haloperf.system import launcher

if TYPE_CHECKING:
    from haloperf.experiments.doctor.verdicts import Finding

SUMMARY = "check MPI, the launcher, binding, GPUs and GHEX, alone or under a launcher"
EXAMPLE = "srun -n 4 python -m haloperf doctor"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the options."""
    meaning = "when alone, what starts the trial, such as 'srun --mpi=pmi2' (default: srun in a job, else mpiexec)"
    parser.add_argument("--launcher", type=values.parsed(shlex.split), default=[], metavar="COMMAND", help=meaning)
    output.add_format(parser)


def execute(options: argparse.Namespace) -> int:
    """Print each finding as it is made, and return 1 if there is a problem."""
    is_first_rank = not launcher.task_number()
    findings = []
    for finding in _findings(options):  # The other ranks print nothing, but must take part in the checks.
        findings.append(finding)
        if is_first_rank and options.format == "text":
            label = f"{finding.status:9}{finding.topic:15}"
            print(*columns.paragraph(finding.text, label), sep="\n", flush=True)
    if not is_first_rank:
        return 0
    if options.format == "json":
        print(documents.as_json({"findings": findings}))
    return 1 if any(finding.status == "problem" for finding in findings) else 0


def _findings(options: argparse.Namespace) -> "Iterator[Finding]":
    from haloperf.experiments.doctor import verdicts

    try:
        launcher.load_mpi(None)
    except InputError as error:
        yield verdicts.Finding(topic="MPI library", status="problem", text=str(error))
        return
    from haloperf.experiments.doctor import checks  # Importing it needs the library.

    if launcher.is_task():
        yield from checks.on_ranks()
    else:
        yield from checks.alone(options.launcher)
