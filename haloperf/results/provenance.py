"""What a result rests on: which quantities were measured, and which were modelled."""

import re
from collections.abc import Iterable
from typing import Literal, TypeAlias

import msgspec

Origin: TypeAlias = Literal["measured", "modelled"]
ProfiledCause: TypeAlias = Literal["compute", "python"]

# How runs without a list of facts began the clauses about a cause that is taken from a profile.
_PROFILED_CLAUSES: dict[str, ProfiledCause] = {"Python's cost per program": "python", "kernel times": "compute"}
_CLAUSE_WITH_SOURCE = re.compile(r"(?!injected faults)(.+?) \((.*)\)", re.DOTALL)
_BETWEEN_CLAUSES = re.compile(r"; (?![^()]*\))")


class Fact(msgspec.Struct, frozen=True):
    """One quantity of a result.

    `source` is a detail that a short note may leave out, such as a rate or a publication. `cause` is set if the
    whole time of that cause is this quantity, so that a chart can mark it as modelled.
    """

    quantity: str
    origin: Origin
    source: str | None = None
    cause: ProfiledCause | None = None


Provenance: TypeAlias = tuple[Fact, ...]


class Sourced(msgspec.Struct, frozen=True, kw_only=True):
    """A result that says what it rests on. Pass `provenance` only: the two sentences are spelled from it."""

    provenance: Provenance
    measured: str = ""
    modelled: str = ""

    def __post_init__(self) -> None:
        msgspec.structs.force_setattr(self, "measured", spelled(self.provenance, "measured"))
        msgspec.structs.force_setattr(self, "modelled", spelled(self.provenance, "modelled"))


def measured(quantity: str, source: str | None = None) -> Fact:
    """State that a quantity was measured."""
    return Fact(quantity, "measured", source)


def modelled(quantity: str, source: str | None = None, cause: ProfiledCause | None = None) -> Fact:
    """State that a quantity was modelled or assumed."""
    return Fact(quantity, "modelled", source, cause)


def joined(provenances: Iterable[Iterable[Fact]]) -> Provenance:
    """Join the facts of several results, and keep each fact once."""
    return tuple(dict.fromkeys(fact for facts in provenances for fact in facts))


def spelled(facts: Iterable[Fact], origin: Origin, *, with_sources: bool = True) -> str:
    """List the measured or the modelled quantities in words."""
    clauses = (
        f"{fact.quantity} ({fact.source})" if with_sources and fact.source else fact.quantity
        for fact in facts
        if fact.origin == origin
    )
    return "; ".join(dict.fromkeys(clauses)) or "nothing"


def migrated(measured_text: str, modelled_text: str) -> Provenance:
    """Recover the facts of a stored run that holds only the two sentences. They spell the same sentences again."""
    facts = [measured(clause) for clause in _BETWEEN_CLAUSES.split(measured_text)]
    for clause in _BETWEEN_CLAUSES.split(modelled_text):
        cause = next((cause for start, cause in _PROFILED_CLAUSES.items() if clause.startswith(start)), None)
        parts = _CLAUSE_WITH_SOURCE.fullmatch(clause)
        if parts and parts[2]:
            facts.append(modelled(parts[1], parts[2], cause))
        else:
            facts.append(modelled(clause, cause=cause))
    return tuple(facts)
