"""Reading of built-in and user-written workloads."""

import importlib.resources
import typing
from pathlib import Path
from typing import Any, Final

import msgspec

from haloperf import documents
from haloperf.errors import InputError
from haloperf.workload import format, rules
from haloperf.workload.grid import mesh

BUILT_IN: Final = ("icon-2025", "icon-2026", "icon-2026-global")

_NAMED_TABLES = {
    "programs": format.Program,
    "exchanges": format.Exchange,
    "allreduces": format.Allreduce,
    "readbacks": format.Readback,
}
_CHOICES = {
    ".dim": (*mesh.DIMS, "level (programs only)"),
    ".range": typing.get_args(format.Range),
    ".gather": typing.get_args(mesh.TableName),
    ".cfl": typing.get_args(format.Cfl),
    ".sync": typing.get_args(format.Sync),
    ".when": ("all", "first", "last"),
    ".estimated": ("device_us", "host_us"),
}


def read_text(name_or_path: str) -> str:
    """Return the TOML of a built-in workload or of a file."""
    if name_or_path in BUILT_IN:
        return (importlib.resources.files(__package__) / f"builtin/{name_or_path}.toml").read_text("utf-8")
    path = Path(name_or_path)
    if not path.is_file():
        raise InputError(f"Workload {name_or_path!r} is neither {' nor '.join(BUILT_IN)} nor a file.")
    return documents.read_toml_text(path, "Workload")


def parse(text: str, source: str) -> format.Workload:
    """Read and validate a workload's TOML. `source` names it in errors."""
    document = documents.parse_toml(text, f"Workload {source}")
    if (version := document.get("format")) != format.FORMAT_VERSION:
        actual = "no such line" if version is None else repr(version)
        raise InputError(f"Workload {source}: expected 'format = {format.FORMAT_VERSION}', got {actual}.")
    try:
        workload = _convert(document)
    except msgspec.ValidationError as error:
        raise InputError(f"Workload {source}: {_with_hint(str(error))}.") from error
    if problem := rules.first_problem(workload):
        raise InputError(f"Workload {source}: {problem}.")
    return workload


def _convert(document: dict[str, Any]) -> format.Workload:
    # msgspec leaves a table's key out of its messages, so named entries are tried one by one first.
    for table, entry_type in _NAMED_TABLES.items():
        entries = document.get(table)
        if not isinstance(entries, dict):
            continue
        for name, entry in entries.items():
            try:
                msgspec.convert(name, format.Name)
                msgspec.convert(entry, entry_type)
            except msgspec.ValidationError as error:
                raise msgspec.ValidationError(f"[{table}.{name}]: {error}") from error
    return msgspec.convert(document, format.Workload)


def _with_hint(message: str) -> str:
    """Add what would have been allowed to one of msgspec's messages."""
    message = message.replace("`$.", "`.")
    if "matching regex" in message:
        return f"{message}; a name starts with a letter and holds letters, digits, '_', '.' and '-'"
    for key, choices in _CHOICES.items():
        if "Invalid enum value" in message and key in message:
            return f"{message}; expected one of {', '.join(choices)}"
    return message
