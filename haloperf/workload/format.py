"""The workload file, key by key. docs/workloads.md explains it to users."""

from typing import Annotated, Final, Literal, TypeAlias

import msgspec

from haloperf.workload.grid import mesh

FORMAT_VERSION: Final = 1
DEFAULT_GRID: Final = "R2B5"
DEFAULT_LEVELS: Final = 80
MAX_LEVELS: Final = 1000
MAX_ALLREDUCE_VALUES: Final = 4096

# Names become table rows and spreadsheet cells, so they hold no blank and start no formula.
Name: TypeAlias = Annotated[str, msgspec.Meta(pattern=r"^[A-Za-z_][A-Za-z0-9_.-]*\Z", max_length=200)]
GridName: TypeAlias = Annotated[str, msgspec.Meta(pattern=r"^R[0-9]{1,2}B[0-9]{1,2}\Z")]
Microseconds: TypeAlias = Annotated[float, msgspec.Meta(ge=0, le=1e7)]
FieldCount: TypeAlias = Annotated[int, msgspec.Meta(ge=0, le=64)]
Levels: TypeAlias = Annotated[int, msgspec.Meta(ge=1, le=MAX_LEVELS)]
PointCount: TypeAlias = Annotated[int, msgspec.Meta(ge=1, le=2**31)]
Cfl: TypeAlias = Literal["strided", "flattened", "device", "off"]
Sync: TypeAlias = Literal["device", "stream"]
Range: TypeAlias = Literal["owned", "halo1", "halo2", "all", "boundary", "halo"]


class _Table(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A table of the file. An unknown key is an error, so that a misspelt one is not ignored."""


class Reference(_Table, frozen=True):
    """The grid on which the costs hold."""

    cells: PointCount
    edges: PointCount
    vertices: PointCount
    levels: Levels
    boundary_share: Annotated[float, msgspec.Meta(ge=0, le=1)] = 0.1
    assumed: bool = False  # The source of the costs does not tell its grid's size.
    scaled: bool = True  # If false, the costs hold on any grid.

    def size(self, dim: mesh.Dim) -> int:
        """Count the points of one dimension."""
        return {"cell": self.cells, "edge": self.edges, "vertex": self.vertices}[dim]


class Cost(_Table, frozen=True):
    """The time of one call under one profile."""

    device_us: Microseconds
    host_us: Microseconds
    estimated: tuple[Literal["device_us", "host_us"], ...] = ()


class FieldCounts(_Table, frozen=True):
    """How many 3-D fields a program touches at its own points."""

    read: FieldCount = 0
    update: FieldCount = 0
    write: FieldCount = 0


class Program(_Table, frozen=True):
    """One GT4Py program, or the Fortran loops that do its work."""

    dim: mesh.Dim | Literal["level"]
    cost: dict[Name, Cost]
    range: Range = "owned"
    timer: Name | None = None
    fields: FieldCounts = FieldCounts(write=1)
    gather: dict[mesh.TableName, FieldCount] = {}
    scan: bool = False
    levels: Levels | None = None

    @property
    def covers_owned_points(self) -> bool:
        """Tell whether it runs on all owned points, and not on one column or a strip."""
        return self.dim != "level" and self.range not in ("boundary", "halo")


class ExchangeCost(_Table, frozen=True):
    """The host's time in a library's two calls: before its messages leave, and after the neighbours' have come."""

    start_us: Microseconds
    finish_us: Microseconds

    def host_s(self, phase: str) -> float:
        """Return the time that is spent in one phase."""
        return {"pack": self.start_us, "unpack": self.finish_us}.get(phase, 0) * 1e-6


class Exchange(_Table, frozen=True):
    """Fields that share one message per neighbour. With a `cost`, that time is spent in place of moving them."""

    dim: mesh.Dim
    fields: Annotated[tuple[Name, ...], msgspec.Meta(min_length=1, max_length=64)]
    cost: ExchangeCost | None = None


class Allreduce(_Table, frozen=True):
    """A sum of some float64 values over all ranks, such as a solver's residual."""

    values: Annotated[int, msgspec.Meta(ge=1, le=MAX_ALLREDUCE_VALUES)]

    @property
    def size_bytes(self) -> int:
        """Return the size of what each rank contributes."""
        return 8 * self.values


class Readback(_Table, frozen=True):
    """A maximum over one field, which the host may have to wait for."""

    dim: mesh.Dim
    strided_us: Microseconds
    flattened_us: Microseconds
    host_us: Microseconds = 0.0
    timer: Name | None = None
    estimated: bool = False


class Entry(_Table, frozen=True):
    """One line of a sequence. Exactly one of the names is given."""

    program: Name | None = None
    readback: Name | None = None
    exchange: Name | None = None
    start: Name | None = None
    finish: Name | None = None
    allreduce: Name | None = None
    when: Literal["all", "first", "last"] = "all"

    def names(self) -> list[tuple[str, str]]:
        """List the keys that are given, each with the name that it holds."""
        keys = ("program", "readback", "exchange", "start", "finish", "allreduce")
        return [(key, getattr(self, key)) for key in keys if getattr(self, key) is not None]


class Section(_Table, frozen=True):
    """A part of the step with a timer of its own."""

    timer: Name
    sequence: Annotated[tuple[Entry, ...], msgspec.Meta(min_length=1)]
    per_substep: bool = False
    waits: bool = False  # The host waits for the device before the section's timer stops.


class Imbalance(_Table, frozen=True):
    """One rank's programs take `slowest` times the mean, and each launch varies by up to `jitter` of its time."""

    rank: Annotated[int, msgspec.Meta(ge=0)] = 0
    slowest: Annotated[float, msgspec.Meta(ge=1, le=1e6)] = 1.0
    jitter: Annotated[float, msgspec.Meta(ge=0, le=1)] = 0.0

    def factor(self, rank: int, ranks: int) -> float:
        """Return how many times the mean a rank takes. The others make up for the slowest."""
        slowest = min(self.slowest, ranks)
        if rank == self.rank % ranks:
            return slowest
        return (ranks - slowest) / (ranks - 1)


class Workload(_Table, frozen=True):
    """One model step."""

    format: int
    name: Name
    reference: Reference
    profiles: Annotated[dict[Name, str], msgspec.Meta(min_length=1)]
    sections: Annotated[tuple[Section, ...], msgspec.Meta(min_length=1)]
    programs: dict[Name, Program]
    exchanges: dict[Name, Exchange] = {}
    allreduces: dict[Name, Allreduce] = {}
    readbacks: dict[Name, Readback] = {}
    substeps: Annotated[int, msgspec.Meta(ge=1, le=1000)] = 1
    cfl: Cfl = "flattened"
    sync: Sync = "device"
    half_level_fields: tuple[Name, ...] = ()
    imbalance: Imbalance | None = None
    device: Literal["auto", "cpu"] = "auto"  # What `--device auto` means.
    kernels: Literal["timed"] | None = None  # The default of `--kernels`.
    grid: GridName = DEFAULT_GRID  # The defaults of `--grid` and `--levels`.
    levels: Levels = DEFAULT_LEVELS
