"""What a sweep's folder holds. docs/runs.md explains it to users."""

import dataclasses
from pathlib import Path
from typing import Annotated, Final, Literal, TypeAlias, TypeVar

import msgspec

from haloperf.errors import InputError
from haloperf.results import run

# 1: the first format.
FORMAT_VERSION: Final = 1
PLAN_FILE: Final = "sweep.json"
OUTCOME_FILE: Final = "outcome.json"
LOG_FILE: Final = "log.txt"
LAUNCHES: Final = "launches"

Status: TypeAlias = Literal["ok", "crashed", "timeout", "wrong-halo"]
_Stored = TypeVar("_Stored")


class Setting(run.Record, frozen=True):
    """How to start a launch, or the part of that which one level adds. A variable whose value is None is unset."""

    ranks: int | None = None
    launcher_args: tuple[str, ...] = ()
    wrapper: tuple[str, ...] = ()
    args: tuple[str, ...] = ()
    env: dict[str, str | None] = {}


class Level(run.Record, frozen=True):
    """One choice for a factor. `values` spells the choice for each key that the factor varies."""

    values: dict[str, str]
    setting: Setting

    @property
    def label(self) -> str:
        """Spell the choice without its keys."""
        return ", ".join(self.values.values())


class Factor(run.Record, frozen=True):
    """A key under `vary`, or several that change together.

    A `tuning` factor, such as the transport, changes how a case is run. The others, such as the grid, change what is
    run.
    """

    levels: Annotated[tuple[Level, ...], msgspec.Meta(min_length=1)]
    tuning: bool

    @property
    def name(self) -> str:
        """Name the factor by its keys."""
        return ", ".join(self.levels[0].values)


class Case(run.Record, frozen=True):
    """One combination of levels.

    `id` is a hash of all that is launched, and `levels` has the index of the chosen level for each factor.
    """

    id: Annotated[str, msgspec.Meta(pattern=r"^[0-9a-f]+\Z")]
    levels: tuple[run.Count, ...]
    setting: Setting


class SweepPlan(run.Record, frozen=True):
    """A sweep file, multiplied out into its cases."""

    format: int
    launcher: str
    repeats: Annotated[int, msgspec.Meta(ge=1, le=100)]
    timeout_s: float
    budget_s: float | None
    factors: tuple[Factor, ...]
    cases: Annotated[tuple[Case, ...], msgspec.Meta(min_length=1)]
    command: tuple[str, ...] = ()  # The user's program, in place of the replay.

    def __post_init__(self) -> None:
        for case in self.cases:
            self.chosen(case)  # This refuses a case whose levels do not exist.

    def chosen(self, case: Case) -> list[Level]:
        """Return a case's level of each factor."""
        levels = []
        for factor, index in zip(self.factors, case.levels, strict=True):
            if index >= len(factor.levels):
                raise ValueError(f"case {case.id} has a level that does not exist")
            levels.append(factor.levels[index])
        return levels

    def values(self, case: Case) -> dict[str, str]:
        """Return a case's value of each key that varies."""
        values: dict[str, str] = {}
        for level in self.chosen(case):
            values |= level.values
        return values


class Outcome(run.Record, frozen=True):
    """How a launch ended. Exit code and time are unknown if the sweep was killed and the launch went on."""

    status: Status
    exit_code: int | None
    wall_s: float | None
    explanation: str | None = None
    log_tail: str | None = None


@dataclasses.dataclass(frozen=True)
class Launch:
    """One repeat of one case. Its folder is also that of its run."""

    case: Case
    repeat: int
    folder: Path

    def outcome(self) -> Outcome | None:
        """Return how the launch ended, or None if it has not."""
        path = self.folder / OUTCOME_FILE
        return _decode(path, Outcome) if path.exists() else None


@dataclasses.dataclass(frozen=True)
class StoredSweep:
    """A sweep's folder and its plan."""

    folder: Path
    plan: SweepPlan

    def launch(self, case: Case, repeat: int) -> Launch:
        """Return a launch, whether it has run or not. Repeats count from 1."""
        return Launch(case, repeat, self.folder / LAUNCHES / f"{case.id}-{repeat}")

    def launches(self) -> list[Launch]:
        """List all launches that are planned, case by case."""
        repeats = range(1, self.plan.repeats + 1)
        return [self.launch(case, repeat) for case in self.plan.cases for repeat in repeats]

    def ended(self) -> list[tuple[Launch, Outcome]]:
        """List the launches that have ended, each with its outcome."""
        ended = []
        for launch in self.launches():
            if outcome := launch.outcome():
                ended.append((launch, outcome))
        return ended


class _Version(msgspec.Struct):
    format: int


def is_sweep(path: Path) -> bool:
    """Tell whether a path is a sweep's folder."""
    return (path / PLAN_FILE).is_file()


def open_sweep(folder: Path) -> StoredSweep:
    """Open a sweep, finished or not."""
    file = folder / PLAN_FILE
    version = _decode(file, _Version).format
    if version != FORMAT_VERSION:
        raise InputError(f"{file} has format {version}, and this haloperf reads {FORMAT_VERSION}. Upgrade haloperf.")
    return StoredSweep(folder, _decode(file, SweepPlan))


def _decode(file: Path, kind: type[_Stored]) -> _Stored:
    try:
        return msgspec.json.decode(file.read_text("utf-8-sig"), type=kind)
    except OSError as error:
        raise InputError(f"{file} cannot be read: {error.strerror}.") from error
    except (msgspec.MsgspecError, UnicodeError, RecursionError) as error:
        raise InputError(f"{file} is damaged: {error}.") from error
