"""Predicted step times with their causes, their assumptions, and where more ranks stop paying."""

import dataclasses
import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Final

import numpy as np

from haloperf import units
from haloperf.attribution import causes
from haloperf.attribution.causes import Cause
from haloperf.attribution.runs import explanation, launch_noise
from haloperf.errors import InputError
from haloperf.prediction import forecast, injection, partitions, resizing
from haloperf.results import compatibility, faults, reading, run, statistics
from haloperf.simulation import network, what_if
from haloperf.workload.grid import partition

MOST_RANKS: Final = 16_384
_WHERE: Final[dict[run.Reach, str]] = {"within-node": "within a node", "between-nodes": "between nodes"}


@dataclasses.dataclass(frozen=True)
class Question:
    """No `ranks` or `ranks_per_node` means the run's own. `links` replace or complete the measured ones."""

    inject: Sequence[str] = ()
    ranks: Sequence[int] = ()
    ranks_per_node: int | None = None
    links: Mapping[run.Reach, run.Link] = dataclasses.field(default_factory=dict)


def predict(stored: reading.StoredRun, question: Question) -> forecast.Forecast:
    """Answer a question from the run's fullest mode."""
    analysis = explanation.Analysis(compatibility.by_mode([stored]))
    return _Predictor(analysis, question).answer()


def doublings(analysis: explanation.Analysis) -> forecast.Forecast:
    """Predict twice the ranks, again and again, until that no longer pays."""
    return _Predictor(analysis, Question()).answer(only_doublings=True)


class _Predictor:
    def __init__(self, analysis: explanation.Analysis, question: Question) -> None:
        self._analysis, self._question, self._description = analysis, question, analysis.description
        self._planted = faults.parse(question.inject)
        self._own_ranks = len(self._description.ranks)
        hosts = [rank.host for rank in self._description.ranks]
        self._per_node = question.ranks_per_node or int(np.unique(hosts, return_counts=True)[1].max())
        self._partitioner = partitions.Partitioner(self._description)
        self._scalable = analysis.mode == "real" and self._own_ranks > 1 and not self._description.opaque
        self._placed_anew = bool(question.links or question.ranks_per_node)
        known = {**self._description.links, **question.links}
        self._guessed = [reach for reach in _WHERE if known and reach not in known]
        self._links = known | {reach: next(iter(known.values())) for reach in self._guessed}

    def answer(self, *, only_doublings: bool = False) -> forecast.Forecast:
        wanted = self._question.ranks or [self._own_ranks]
        self._require_answerable(wanted)
        calm = self._placed_anew or set(wanted) != {self._own_ranks}
        asked = () if only_doublings else dict.fromkeys(wanted)
        by_ranks = {n: self._prediction(n, partitions.MOST_REAL_CELLS, calm=calm) for n in asked}
        ladder = list(self._doublings()) if self._question.ranks or not self._question.inject else []
        made = [*by_ranks.values(), *ladder]
        if only_doublings:
            wanted = list(by_ranks := {prediction.ranks: prediction for prediction in ladder})
        return forecast.Forecast(
            source=str(self._analysis.runs[self._analysis.mode].folder),
            mode=self._analysis.mode,
            measured_ranks=self._own_ranks,
            measured_step=self._analysis.step,
            inject=tuple(self._question.inject),
            predictions=tuple(by_ranks[ranks] for ranks in wanted),
            limit=_limit(ladder),
            model_check=self._analysis.model_check,
            law_checks=self._law_checks if any(p.partition == "law" for p in made) else (),
            assumptions=tuple(self._assumptions(made)),
            provenance=self._description.provenance,
            warnings=(*self._analysis.warnings, *self._unknown_links(by_ranks)),
        )

    def _require_answerable(self, wanted: Sequence[int]) -> None:
        resizes = self._placed_anew or set(wanted) != {self._own_ranks}
        unparted = self._description.opaque or self._description.recording
        if unparted and (resizes or self._planted.bytes_per_s < np.inf):
            first = "Calibrate a workload from it, and replay that" if self._description.recording else "Replay it"
            raise InputError(
                "Other rank counts, links and bandwidths need exchanges whose phases were timed, and this run only has "
                f"whole calls. {first} without its exchanges' cost lines, then predict from that replay."
            )
        if self._description.flights_unseen and (self._planted.latency_s or self._planted.shortens_programs):
            raise InputError(
                "More latency and faster programs cannot be predicted from exchanges in two calls, since the run does "
                "not show when their messages arrive."
            )
        for ranks in wanted:
            self._planted.require_ranks(ranks)
            if resizes:
                partition.require_enough_cells(self._description.grid.name, self._partitioner.cells, ranks)
        had = f"this one has mode {self._analysis.mode} on {units.counted(self._own_ranks, 'rank')}"
        if (resizes or self._planted.bytes_per_s < np.inf) and not self._scalable:
            what = "Other rank counts and links need" if resizes else "A bandwidth needs"
            raise InputError(f"{what} a run that sent halos, in mode real or all on 2 or more ranks; {had}.")
        if resizes and self._description.exchanges and not self._links:
            raise InputError("The run holds no message costs. Give them as --within-node LATENCY,BANDWIDTH.")
        if self._planted.latency_s and not (self._description.settings.sends_messages and self._own_ranks > 1):
            raise InputError(f"A latency needs a run that sent messages, on 2 or more ranks; {had}.")

    def _doublings(self) -> Iterator[forecast.Prediction]:
        """Double the ranks until that no longer pays."""
        ranks, before = self._own_ranks, None
        while ranks <= max(self._planted.slow_ranks, default=0):
            ranks *= 2
        while self._scalable and ranks <= min(MOST_RANKS, self._partitioner.cells):
            yield (now := self._prediction(ranks, partitions.SMALL_CELLS, calm=True))
            if before and before.step.s < forecast.PAYING_SPEEDUP * now.step.s:
                return
            ranks, before = 2 * ranks, now

    def _prediction(self, ranks: int, most_cells: int, *, calm: bool) -> forecast.Prediction:
        """Other rank counts meet no busy core, so with `calm` the run's own does not either."""
        origin: forecast.Origin = "measured"
        steps = self._analysis.survey.model.changed(*[what_if.no_stalls] * calm)
        parts, kept = steps.parts, steps.kept
        if ranks != self._own_ranks or self._placed_anew:
            own = partitions.Parts([rank.shares for rank in self._description.ranks], by_law=False)
            cut = own if ranks == self._own_ranks else self._partitioner.parts(ranks, most_cells)
            nodes = np.arange(len(cut.shares)) // self._per_node
            net = network.Network(cut.shares, nodes.tolist(), self._description.exchanges, self._links)
            parts = [self._resizer.timeline(cut.shares, net, tuple(self._question.links))]
            origin, kept = "law" if cut.by_law else "real", np.ones(parts[0].shape[0] * parts[0].shape[2], bool)
        random = np.random.default_rng(0)
        rungs = np.concatenate([causes.ladder(injection.injected(part, self._planted, random)) for part in parts])
        unexplained_s = self._analysis.survey.estimate(self._analysis.survey.by_cause["unexplained"]).s
        step_s = rungs[:, -1] + unexplained_s
        split = {cause: float(values[kept].mean()) for cause, values in causes.split(rungs, step_s).items()}
        step = statistics.estimate(step_s, kept).widened(*self._margins_s(split, origin))
        speedup = (self._analysis.step.s - (self._stalled_s if calm else 0)) / step.s
        return forecast.Prediction(
            ranks=ranks,
            nodes=len({r.host for r in self._description.ranks})
            if origin == "measured"
            else -(-ranks // self._per_node),
            partition=origin,
            step=step,
            speedup=speedup,
            efficiency=speedup * self._own_ranks / ranks,
            causes_s={**split, "communication": split["communication"] if self._analysis.knows_communication else None},
        )

    def _margins_s(self, split: Mapping[Cause, float], origin: str) -> Iterator[float]:
        """Yield what a prediction is uncertain by, beyond the spread of its own steps."""
        yield max(abs(check.error) for check in self._analysis.model_check.values()) * sum(split.values())
        for cause, cause_s in split.items():
            # What is injected is exact, so only the measured part varies between launches.
            measured = self._analysis.causes[cause]
            varying_s = min(cause_s, measured.s) if measured and origin == "measured" else cause_s
            yield launch_noise.allowance_s(cause, varying_s, split["compute"], self._description.settings)
        if origin != "measured":
            yield self._analysis.step.margin_s / self._analysis.step.s * sum(split.values())
        if origin == "law":
            yield max(abs(check.error) for check in self._law_checks) * split["communication"]

    @functools.cached_property
    def _stalled_s(self) -> float:
        steps = self._analysis.survey.model
        stalled = any(op.kind == "stall" for part in steps.parts for op in part.ops)
        return steps.estimate(steps.step_s() - steps.step_s(what_if.no_stalls)).s if stalled else 0.0

    @functools.cached_property
    def _resizer(self) -> resizing.Resizer:
        return resizing.Resizer(self._analysis.survey.model, self._description)

    @functools.cached_property
    def _law_checks(self) -> tuple[forecast.LawCheck, ...]:
        return self._partitioner.law_checks()

    def _unknown_links(self, by_ranks: Mapping[int, forecast.Prediction]) -> Iterator[run.Caveat]:
        for reach in self._guessed:
            if any(self._uses(prediction, reach) for prediction in by_ranks.values()):
                message = (
                    f"The run saw no message {_WHERE[reach]}, so those are taken to cost as much as the others. "
                    f"Give their cost as --{reach} LATENCY,BANDWIDTH or --{reach} RUN."
                )
                yield run.Caveat(kind="unknown-link", message=message)

    def _uses(self, prediction: forecast.Prediction, reach: run.Reach) -> bool:
        resized = prediction.partition != "measured"
        return resized and (prediction.nodes > 1 if reach == "between-nodes" else prediction.ranks > prediction.nodes)

    def _assumptions(self, made: Sequence[forecast.Prediction]) -> Iterator[str]:
        yield "Each event costs what it did in the run, and the unexplained time stays the same."
        if self._question.inject:
            yield "The injected faults come on top of any that the run had."
        if all(prediction.partition == "measured" for prediction in made):
            return
        yield (
            "On other rank counts, ranks take the measured ranks' costs in turn, with their noise. The host's time per "
            "program stays; kernel time follows the points, with no floor for small kernels and no change in cache use."
        )
        if self._stalled_s > 0.01 * self._analysis.step.s:
            stalled = units.format_duration(self._stalled_s)
            yield f"No core is busy in exchanges. Speed-ups are against the run without the {stalled} that this cost."
        yield f"Nodes are filled in turn with {units.counted(self._per_node, 'rank')}. No rank shares a core or device."
        for reach, link in self._links.items():
            if any(self._uses(prediction, reach) for prediction in made):
                origin = "supplied" if reach in self._question.links else "measured"
                origin = "NOT MEASURED, copied from the other link" if reach in self._guessed else origin
                rate = f"{units.format_bytes(r)}/s" if (r := network.bytes_per_s(link)) < np.inf else "no limit"
                yield f"Messages {_WHERE[reach]}: {units.format_duration(link.times_s[0])} and {rate} ({origin})."
        yield "A rank takes its messages one after the other. Ranks do not compete for links or memory bandwidth."
        if any(prediction.partition == "law" for prediction in made):
            yield (
                f"Where the partition is by the law, its parts are shaped as those of {partitions.STAND_IN} on up to "
                f"{partitions.MOST_REAL_RANKS:,} ranks, and the halo grows with the root of the cells per rank."
            )


def _limit(ladder: Sequence[forecast.Prediction]) -> forecast.Limit | None:
    if len(ladder) < 2:
        return None
    last, doubled = ladder[-2:]
    speedup = last.step.s / doubled.step.s
    if speedup >= forecast.PAYING_SPEEDUP:
        return forecast.Limit(ranks=doubled.ranks, next_speedup=None, cause=None)
    loss = {cause: (doubled.causes_s[cause] or 0) - (last.causes_s[cause] or 0) / 2 for cause in causes.CAUSES}
    return forecast.Limit(ranks=last.ranks, next_speedup=speedup, cause=max(loss, key=loss.__getitem__))
