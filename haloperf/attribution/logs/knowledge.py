"""What is known about timers: the rules of known_timers.toml, with any that the user adds."""

import dataclasses
import fnmatch
import functools
import importlib.resources
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Literal, TypeAlias

import msgspec

from haloperf import documents
from haloperf.errors import InputError
from haloperf.results import timer_report

Role: TypeAlias = Literal["exchange", "waiting", "mixed", "output", "unknown", "work", "ordinary", "setup"]

# A word ends at anything but a letter, and where the case changes, as in MPIWaitAll.
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")


class Rule(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The role of the timers that fit some conditions. docs/known-timers.md explains each field."""

    role: Role
    names: tuple[str, ...] = ()
    words: tuple[str, ...] = ()
    formats: tuple[timer_report.Format, ...] = ()
    kinds: tuple[str, ...] = ()
    parents: tuple[str, ...] = ()
    zero: tuple[str, ...] = ()
    positive: tuple[str, ...] = ()
    when: tuple[str, ...] = ()
    unless: tuple[str, ...] = ()
    covers: Literal["nothing", "parent", "all"] = "nothing"
    apart: bool = False
    overlaps: tuple[str, ...] = ()
    outside: tuple[str, ...] = ()
    note: str = ""

    def __post_init__(self) -> None:
        if not (self.names or self.words):
            raise ValueError("a rule needs `names` or `words`")

    def applies_to(self, format: timer_report.Format, features: Collection[str]) -> bool:
        """Tell whether the rule holds for a report. `features` are the names of its timers, and its traits."""
        if self.formats and format not in self.formats:
            return False
        if self.when and not any_matches(self.when, features):
            return False
        return not any_matches(self.unless, features)

    def fits(self, row: timer_report.Row) -> bool:
        """Tell whether a timer meets all conditions of the rule."""
        is_named = any_matches(self.names, [row.name]) or any_matches(self.words, _words(row.name))
        return (
            is_named
            and (not self.kinds or row.kind in self.kinds)
            and (not self.parents or any_matches(self.parents, [row.parent or ""]))
            and all(row.values.get(column) == 0 for column in self.zero)
            and all(row.values.get(column) for column in self.positive)
        )


class _File(msgspec.Struct, forbid_unknown_fields=True):
    rule: list[Rule] = []
    parents: dict[str, str] = {}


@dataclasses.dataclass(frozen=True)
class Knowledge:
    """Rules in the order in which they are tried, and the parents of timers whose report does not show them."""

    rules: Sequence[Rule]
    parents: Mapping[str, str]


def load(files: Iterable[Path] = ()) -> Knowledge:
    """Return the rules of the user's files, and after them the built-in ones."""
    parsed = [_parse(documents.read_toml_text(path, "The timers file"), str(path)) for path in files]
    parsed.append(_built_in())
    return Knowledge(
        rules=[rule for file in parsed for rule in file.rule],
        parents={name: parent for file in reversed(parsed) for name, parent in file.parents.items()},
    )


def any_matches(patterns: tuple[str, ...], texts: Iterable[str]) -> bool:
    """Tell whether any of the texts fits any of the shell patterns, in either case."""
    return bool(patterns) and any(map(_compiled(patterns).match, texts))


@functools.cache
def _compiled(patterns: tuple[str, ...]) -> re.Pattern[str]:
    # A name such as `u[0]` fits itself, although it is a pattern for something else.
    spellings = [*map(fnmatch.translate, patterns), *(rf"{re.escape(pattern)}\Z" for pattern in patterns)]
    return re.compile("|".join(spellings), re.IGNORECASE)


@functools.lru_cache(maxsize=1)  # Every rule asks about one timer before the next timer's turn.
def _words(name: str) -> list[str]:
    return _WORD.findall(name)


@functools.cache
def _built_in() -> _File:
    name = "known_timers.toml"
    return _parse((importlib.resources.files(__package__) / name).read_text("utf-8"), name)


def _parse(text: str, source: str) -> _File:
    try:
        return msgspec.convert(documents.parse_toml(text, source), _File)
    except msgspec.ValidationError as error:
        problem = str(error).replace("`$.", "`")
        raise InputError(f"{source}: {problem}. docs/known-timers.md lists the keys and their values.") from error
