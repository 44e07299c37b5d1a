"""The command line: chooses the command, and turns errors into messages and exit codes."""

import argparse
import importlib
import io
import logging
import os
import sys
import time
from collections.abc import Sequence
from types import ModuleType
from typing import NoReturn

from haloperf import version
from haloperf.errors import HaloperfError, SharedError
from haloperf.system import launcher

# Each is a module of this package.
_COMMANDS = (
    "run", "record", "table", "explain", "compare", "predict", "calibrate", "sweep", "report", "doctor", "workload",
)  # fmt: skip
# A launcher may kill all tasks when one exits, so the others give the first time to speak.
_SILENT_WAIT_S = 1.0
_INTERRUPTED = 130  # The exit code that shells give for SIGINT.

_log = logging.getLogger("haloperf")


class _Parser(argparse.ArgumentParser):
    """A parser that raises its errors, so that only one task of a launch prints them."""

    def error(self, message: str) -> NoReturn:
        raise SharedError(f"{message}. See '{self.prog} --help'.")


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        label = "warning: " if record.levelno >= logging.WARNING else ""
        return f"haloperf: {label}{record.getMessage()}"


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command and return its exit code."""
    _log_to_stderr()
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A batch job's locale may lack the letters of a name.
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        arguments = _with_command(sys.argv[1:] if argv is None else argv)
        options = _parser(arguments[0]).parse_args(arguments)
        exit_code = int(_module_of(options.command).execute(options) or 0)
        sys.stdout.flush()
    except HaloperfError as error:
        if _another_task_reports(error):
            time.sleep(_SILENT_WAIT_S)
        else:
            print(f"haloperf: error: {error}", file=sys.stderr, flush=True)
        return error.exit_code
    except KeyboardInterrupt:
        _log.info("interrupted")
        return _INTERRUPTED
    except (OSError, MemoryError) as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Or the flush at exit fails again.
        if isinstance(error, BrokenPipeError):
            return 0
        print(f"haloperf: error: {str(error) or 'out of memory'}", file=sys.stderr)
        return 1
    return exit_code


def _log_to_stderr() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter())
    _log.handlers = [handler]
    _log.propagate = False
    _log.setLevel(logging.INFO)


def _with_command(arguments: Sequence[str]) -> list[str]:
    """Put `run` before arguments that name no command."""
    if not arguments or (arguments[0].startswith("-") and arguments[0] not in ("-h", "--help", "--version")):
        return ["run", *arguments]
    return list(arguments)


def _another_task_reports(error: HaloperfError) -> bool:
    if not _log.isEnabledFor(logging.INFO):  # `run` has quietened all ranks but 0, which hears of their errors.
        return True
    return isinstance(error, SharedError) and bool(launcher.task_number())


def _module_of(command: str) -> ModuleType:
    return importlib.import_module(f"haloperf.cli.{command}")


def _parser(chosen: str = "") -> argparse.ArgumentParser:
    """Know only the chosen command, if it is one. `record` stays alive beside every rank, and must load little."""
    parser = _Parser(
        prog="haloperf",
        description="Replay ICON's dycore step or record your own MPI program, and say where the time goes. "
        "With no command, haloperf means 'run'.",
        epilog="example: mpiexec -n 4 python -m haloperf --grid R2B6",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"haloperf {version.VERSION}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name in [chosen] if chosen in _COMMANDS else _COMMANDS:
        command = _module_of(name)
        command.add_arguments(
            commands.add_parser(
                name,
                help=command.SUMMARY,
                description=f"{command.SUMMARY[0].upper()}{command.SUMMARY[1:]}.",
                epilog=f"example: {command.EXAMPLE}",
                allow_abbrev=False,
            )
        )
    return parser
