"""A sweep file, checked and multiplied out. docs/sweeps.md explains it to users."""

import hashlib
import itertools
import math
import re
import shlex
from collections.abc import Iterable, Sequence
from typing import Annotated, Any, Final, TypeAlias

import msgspec

from haloperf import documents
from haloperf.errors import InputError
from haloperf.results import environment, sweep

MOST_CASES: Final = 1000
_TUNING = ("launcher_args", "wrapper", "transport", "gpu-buffers", "sync", "overlap", "buffers", "partition", "layout")

_Seconds: TypeAlias = Annotated[float, msgspec.Meta(gt=0, le=1e7)]
_Words: TypeAlias = str | tuple[str | int | float, ...]


class SweepFile(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The file, key by key."""

    launcher: Annotated[str, msgspec.Meta(min_length=1)] = "mpiexec"
    repeats: Annotated[int, msgspec.Meta(ge=1, le=100)] = 3
    timeout_s: _Seconds = 300
    budget_s: _Seconds | None = None
    ranks: int = 2
    launcher_args: _Words = ()
    wrapper: _Words = ()
    command: _Words = ()
    args: _Words = ()
    env: dict[str, Any] = {}
    vary: dict[str, Any] = {}
    together: tuple[str | tuple[str, ...], ...] = ()
    sbatch: dict[str, str | int | bool] = {}


def parse(text: str, source: str) -> tuple[sweep.SweepPlan, SweepFile]:
    """Check a sweep file, all but the options of `run`."""
    document = documents.parse_toml(text, f"Sweep {source}")
    try:
        file = msgspec.convert(document, SweepFile)
        return _plan(file), file
    except (msgspec.ValidationError, ValueError) as error:
        raise InputError(f"Sweep {source}: {str(error).replace('`$.', '`')}.") from error


def _plan(file: SweepFile) -> sweep.SweepPlan:
    fixed = [_setting(key, getattr(file, key)) for key in ("ranks", "launcher_args", "wrapper")]
    fixed += [sweep.Setting(args=_words("args", file.args)), *itertools.starmap(_variable, file.env.items())]
    factors, command = _factors(file), _words("command", file.command)
    if (count := math.prod(len(factor.levels) for factor in factors)) > MOST_CASES:
        raise ValueError(f"it has {count:,} cases, and the limit is {MOST_CASES:,}")
    cases = []
    for levels in itertools.product(*(range(len(factor.levels)) for factor in factors)):
        setting = merged([*fixed, *(f.levels[index].setting for f, index in zip(factors, levels, strict=True))])
        digest = hashlib.sha256(msgspec.json.encode([file.launcher, setting, *command], order="sorted")).hexdigest()
        cases.append(sweep.Case(id=digest[:10], levels=levels, setting=setting))
    if len({case.id for case in cases}) < len(cases):
        raise ValueError("two of its cases are the same launch; look for a value that is listed twice under [vary]")
    return sweep.SweepPlan(
        format=sweep.FORMAT_VERSION,
        launcher=_text("launcher", file.launcher),
        repeats=file.repeats,
        timeout_s=file.timeout_s,
        budget_s=file.budget_s,
        factors=tuple(factors),
        cases=tuple(cases),
        command=command,
    )


def merged(parts: Sequence[sweep.Setting]) -> sweep.Setting:
    """Join the parts of a launch. Later ones win."""
    return sweep.Setting(
        ranks=next((part.ranks for part in reversed(parts) if part.ranks), None),
        launcher_args=tuple(word for part in parts for word in part.launcher_args),
        wrapper=tuple(word for part in parts for word in part.wrapper),
        args=tuple(word for part in parts for word in part.args),
        env={name: value for part in parts for name, value in part.env.items()},
    )


def _factors(file: SweepFile) -> list[sweep.Factor]:
    options = {key: values for key, values in file.vary.items() if key != "env"}
    if not isinstance(env := file.vary.get("env", {}), dict):
        raise ValueError("variables belong in a table [vary.env]")
    if file.command and "mode" in options:
        env = {environment.MODE: options.pop("mode")} | env
    if environment.OUT in env | file.env:
        raise ValueError(f"a sweep sets {environment.OUT} by itself")
    axes: dict[str, list[tuple[str, sweep.Setting]]] = {}
    for table, given, make in (("vary", options, _setting), ("vary.env", env, _variable)):
        for key, values in given.items():
            if not isinstance(values, list) or not values or key in axes:
                raise ValueError(f"[{table}] {key} needs one list of at least one value")
            axes[key] = [(_label(value, is_variable=make is _variable), make(key, value)) for value in values]
    factors = []
    for keys in _groups(file.together, axes):
        if len({len(axes[key]) for key in keys}) > 1:
            raise ValueError(f"{' and '.join(keys)} change together, so they need equally many values")
        levels = tuple(
            sweep.Level(
                values={key: label for key, (label, _) in zip(keys, row, strict=True)},
                setting=merged([setting for _, setting in row]),
            )
            for row in zip(*(axes[key] for key in keys), strict=True)
        )
        tuning = all(key in env or key in _TUNING or key.replace("_", "-") in _TUNING for key in keys)
        factors.append(sweep.Factor(levels=levels, tuning=tuning and environment.MODE not in keys))
    return factors


def _groups(together: Sequence[str | tuple[str, ...]], keys: Iterable[str]) -> list[tuple[str, ...]]:
    """`together` is one list of keys, or several."""
    groups = [tuple(key for key in together if isinstance(key, str)), *(g for g in together if isinstance(g, tuple))]
    named, keys = [key for group in groups for key in group], list(keys)
    if wrong := next((key for key in named if key not in keys or named.count(key) > 1), None):
        raise ValueError(f"together names {wrong!r} twice, or it is not under [vary] or [vary.env]")
    return list(dict.fromkeys(next((group for group in groups if key in group), (key,)) for key in keys))


def _label(value: object, *, is_variable: bool) -> str:
    if isinstance(value, bool):
        return "on" if value else "unset" if is_variable else "off"
    if isinstance(value, list):
        return " ".join(map(str, value)) or "none"
    return str(value) or ('""' if is_variable else "none")


def _setting(key: str, value: object) -> sweep.Setting:
    if key == "ranks":
        if type(value) is not int or not 1 <= value <= 1_000_000:
            raise ValueError(f"ranks must be whole numbers from 1 to 1,000,000, got {value!r}")
        return sweep.Setting(ranks=value)
    if key == "launcher_args":
        return sweep.Setting(launcher_args=_words(key, value))
    if key == "wrapper":
        return sweep.Setting(wrapper=_words(key, value))
    if key.isupper():
        raise ValueError(f"{key} is no option of run; a variable belongs under [vary.env]")
    flag = f"--{_text(key, key).lstrip('-').replace('_', '-')}"
    if isinstance(value, bool) or value == "":
        return sweep.Setting(args=(flag,) * bool(value))
    return sweep.Setting(args=tuple(f"{flag}={_text(key, v)}" for v in (value if isinstance(value, list) else [value])))


def _variable(name: str, value: object) -> sweep.Setting:
    if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
        raise ValueError(f"{name!r} is not the name of a variable")
    if environment.looks_secret(name):
        raise ValueError(f"{name} looks like a secret, and a sweep stores its variables; export it in the shell")
    if value is True:
        raise ValueError(f'{name} = true is ambiguous; write "1" or "true" (false means unset)')
    return sweep.Setting(env={name: None if value is False else _text(name, value)})


def _words(key: str, value: object) -> tuple[str, ...]:
    """A list holds one argument each. A string is split as a shell would, but nothing in it is expanded."""
    if isinstance(value, list | tuple):
        return tuple(_text(key, word) for word in value)
    text = "" if value is False else _text(key, value)
    try:
        return tuple(shlex.split(text))
    except ValueError as error:
        raise ValueError(f"{key} has an open quote in {text!r}") from error


def _text(key: str, value: object) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int | float) or not str(value).isprintable():
        raise ValueError(f"{key!r} takes numbers or one line of printable text, got {value!r}")
    return str(value)
