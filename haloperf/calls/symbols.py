"""Turning addresses in a program into functions, files and lines, with `nm` and `addr2line` from GNU binutils."""

import bisect
import collections
import re
import subprocess
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple, TypeAlias

from haloperf.calls import facts

_TIMEOUT_S = 120
_SYMBOL = re.compile(r"^([0-9a-f]+) ([0-9a-f]+) [TtWwi] (.+)$", re.MULTILINE)
_LOCATION = re.compile(r"(.+):([1-9][0-9]*)")
_TEMPLATE_OR_ARGUMENTS = re.compile(r"<[^<>]*>|\([^()]*\)")
_GFORTRAN_MODULE = re.compile(r"__(\w+)_MOD_(\w+)")
_COMPILERS_SUFFIX = re.compile(r"[.@].*| \[.*| const$")  # As in ".constprop.0", "@@VERSION" and " [clone .cold]".


class Frame(NamedTuple):
    """A place in a program. Without a `line`, `file` is the binary, and `offset` tells its places apart."""

    function: str
    file: str
    line: int = 0
    offset: int = 0

    @property
    def is_named(self) -> bool:
        """Tell whether `function` is a name, and not only an address."""
        return not self.function.endswith(f"+{self.offset:#x}")


# The frames at each address, by `key_of`. Inlining puts several at one address, and the innermost comes first.
Symbols: TypeAlias = dict[str, tuple[Frame, ...]]


def key_of(address: facts.NativeFrame) -> str:
    """Name an address in a way that is the same on all ranks."""
    return f"{address.file}+{address.offset:#x}"


def unnamed(address: facts.NativeFrame) -> Frame:
    """Return what can be said of an address without its file."""
    return Frame(f"{Path(address.file).name or 'code'}+{address.offset:#x}", address.file, offset=address.offset)


def look_up(addresses: Iterable[facts.NativeFrame]) -> Symbols:
    """Look addresses up in their files. A file that has changed since would give wrong names, and is left out."""
    by_file = collections.defaultdict(list)
    for address in {key_of(address): address for address in addresses if not address.interpreter}.values():
        by_file[address.file].append(address)
    symbols: Symbols = {}
    for file, in_file in by_file.items():
        if _is_unchanged(in_file[0]):
            symbols |= _look_up_in(file, in_file)
    return symbols


def _is_unchanged(address: facts.NativeFrame) -> bool:
    file = Path(address.file)
    try:
        status = file.stat()
    except (OSError, ValueError):
        return False
    is_same = (status.st_size, int(status.st_mtime)) == (address.size, address.modified)
    return file.is_absolute() and file.is_file() and is_same


def _look_up_in(file: str, addresses: Sequence[facts.NativeFrame]) -> Symbols:
    lines = _source_lines(file, [address.offset for address in addresses])
    functions = _Functions(file) if len(lines) < len(addresses) else None
    symbols = {}
    for address in addresses:
        if address.offset in lines:
            symbols[key_of(address)] = lines[address.offset]
        elif functions and (function := functions.at(address.offset)):
            symbols[key_of(address)] = (Frame(function, file, offset=address.offset),)
    return symbols


def _source_lines(file: str, offsets: Sequence[int]) -> dict[int, tuple[Frame, ...]]:
    """Return the frames of the addresses that have debug information."""
    text = _output(["addr2line", "-a", "-f", "-i", "-C", "-e", file], "\n".join(map(hex, offsets)) + "\n")
    frames_by_offset = {}
    for entry in f"\n{text}".split("\n0x")[1:]:
        offset, *lines = entry.splitlines()
        locations = [_LOCATION.match(line) for line in lines[1::2]]
        frames = [
            Frame(_plain_name(function), location[1], int(location[2]))
            for function, location in zip(lines[::2], locations, strict=False)
            if location
        ]
        if frames:
            frames_by_offset[int(offset, 16)] = tuple(frames)
    return frames_by_offset


class _Functions:
    """The functions of a file with their sizes. addr2line would name the nearest one, even if that ends before."""

    def __init__(self, file: str) -> None:
        command = ["nm", "--demangle", "--print-size", "--defined-only", file]
        text = _output(command) or _output([*command, "--dynamic"])
        self._symbols = sorted((int(start, 16), int(size, 16), name) for start, size, name in _SYMBOL.findall(text))

    def at(self, offset: int) -> str | None:
        index = bisect.bisect_left(self._symbols, (offset + 1,)) - 1
        if index < 0:
            return None
        start, size, name = self._symbols[index]
        return _plain_name(name) if offset < start + size else None


def _plain_name(symbol: str) -> str:
    """Leave out a C++ function's types and outer namespaces, and what compilers add to a name."""
    if in_module := _GFORTRAN_MODULE.match(symbol):
        return in_module[2]
    name, count = symbol.replace("(anonymous namespace)::", ""), 1
    while count:
        name, count = _TEMPLATE_OR_ARGUMENTS.subn("", name)
    scopes = _COMPILERS_SUFFIX.sub("", name).rpartition(" ")[2].split("::")
    is_of_ghex = scopes[0] in ("ghex", "oomph")  # Its templates end up in the program, and must still be recognised.
    return "::".join(scopes if is_of_ghex else scopes[-2:]) or symbol


def _output(command: Sequence[str], text_in: str = "") -> str:
    """Return what a tool prints, or nothing if it is missing or fails. Names are a help, and no figure needs them."""
    try:
        return subprocess.run(
            command, input=text_in, capture_output=True, text=True, errors="replace", timeout=_TIMEOUT_S, check=False
        ).stdout
    except (OSError, subprocess.TimeoutExpired):
        return ""
