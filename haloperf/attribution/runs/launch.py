"""One launch's figures for a comparison, and which launches may make one side of it."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence

from haloperf.attribution.causes import Cause
from haloperf.attribution.launches import sides
from haloperf.attribution.runs import explanation
from haloperf.errors import InputError
from haloperf.results import compatibility, run, samples
from haloperf.results.statistics import Estimate
from haloperf.simulation import what_if

NOTHING = Estimate.around(0.0, 0.0)


@dataclasses.dataclass(frozen=True)
class Launch:
    """A run in the modes that are compared. Each figure is worked out when it is first needed."""

    analysis: explanation.Analysis

    @property
    def source(self) -> str:
        """Name the run's folder."""
        return str(self.analysis.runs[self.analysis.mode].folder)

    def cause(self, cause: Cause) -> Estimate:
        """Return the time of one cause. A mode that sends no messages spends nothing on communication."""
        return self.analysis.causes[cause] or NOTHING

    @functools.cached_property
    def empty_messages(self) -> Estimate:
        """Return what communication would be with empty messages, which varies far less than that of the bytes."""
        if "handshake" in self.analysis.runs:
            return Launch(explanation.Analysis({"handshake": self.analysis.runs["handshake"]})).cause("communication")
        emptied = self.analysis.series.model.changed(what_if.as_mode("handshake"))
        return emptied.estimate(emptied.step_s() - emptied.step_s(what_if.free_communication))

    @functools.cached_property
    def timer_s(self) -> samples.Times:
        """Return each timer's time as the mean over ranks, with the axes (step, timer)."""
        return self.analysis.runs[self.analysis.mode].timer_s(self.analysis.mode)


def in_common_modes(baseline: Sequence[Launch], candidate: Sequence[Launch]) -> tuple[list[Launch], list[Launch]]:
    """Keep the modes that all launches have, or else those that all of a side have."""
    old_modes, new_modes = _shared_modes("baseline", baseline), _shared_modes("candidate", candidate)
    common = old_modes & new_modes
    return (
        [_in_modes(launch, common or old_modes) for launch in baseline],
        [_in_modes(launch, common or new_modes) for launch in candidate],
    )


def require_alike(side: str, launches: Sequence[Launch]) -> None:
    """Refuse launches whose settings, machines, libraries or variables differ."""
    facts = [compatibility.lasting_facts(launch.analysis.description) for launch in launches]
    for facts_of_launch in facts:
        facts_of_launch.pop("command", None)  # It may name each launch's own files.
    sides.require_alike(side, [launch.source for launch in launches], facts)


def doubts(side: str, launches: Sequence[Launch]) -> Iterator[run.Caveat]:
    """Warn of launches that may not be separate launches of one thing."""
    sources = [launch.source for launch in launches]
    descriptions = [launch.analysis.description for launch in launches]
    yield from sides.unlike(side, sources, [_command(launch) for launch in launches], "their command")
    step_names = [described.step.name if isinstance(described, run.Calls) else None for described in descriptions]
    yield from sides.unlike(side, sources, step_names, "the call that begins a step, which --step can set")
    yield from sides.copies(side, sources, [launch.analysis.series.step_s.tobytes() for launch in launches])


def _shared_modes(side: str, launches: Sequence[Launch]) -> set[run.Mode]:
    modes = set.intersection(*(set(launch.analysis.runs) for launch in launches))
    if not modes:
        listed = "; ".join(f"{launch.source} has {', '.join(launch.analysis.runs)}" for launch in launches)
        raise InputError(f"The {side}'s launches have no mode in common: {listed}.")
    return modes


def _in_modes(launch: Launch, modes: set[run.Mode]) -> Launch:
    if modes == set(launch.analysis.runs):
        return launch
    runs = {mode: stored for mode, stored in launch.analysis.runs.items() if mode in modes}
    return Launch(explanation.Analysis(runs))


def _command(launch: Launch) -> list[str]:
    """Return a recorded program's command, without the words that name its own recording."""
    recording = launch.analysis.description.recording
    folder = launch.analysis.runs[launch.analysis.mode].folder.name
    words = recording.command if recording else ()
    return [word for word in words if word.rstrip("/").replace("=", "/").rpartition("/")[2] != folder]
