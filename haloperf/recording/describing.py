"""The description of a recorded run, which is all that is stored besides the times."""

import datetime
import sys
from collections.abc import Iterator, Sequence

import msgspec

from haloperf.recording import blocks, common_events, recorder, step_selection, steps
from haloperf.recording.rank_record import ProgramFacts, RankFacts
from haloperf.results import environment, placement, provenance, run
from haloperf.system import machine


def describe(
    program: ProgramFacts,
    by_rank: Sequence[RankFacts],
    selection: step_selection.Selection,
    timing: steps.Timing,
    stopped_by: str | None,
) -> run.Run:
    """Describe the whole run. Call this on rank 0."""
    exchanges = list(dict.fromkeys(key.name for key in selection.template if key.kind == "post"))
    ranks = tuple(_rank(number, by_rank, exchanges) for number in range(len(by_rank)))
    cells = sum(facts.owned_cells for facts in by_rank)
    run_provenance = _provenance(program, timing, assumes_size=cells == 0 and len(ranks) > 1)

    libraries = machine.libraries("numpy", *program.libraries)
    ignored_variables = []
    if program.uses_mpi:
        from haloperf.system import mpi_library

        libraries["mpi"] = mpi_library.version()
        if not stopped_by:  # It asks MPI, in which the main thread may be blocked.
            ignored_variables = mpi_library.ignored(by_rank[0].variables)

    warnings = [
        *program.warnings,
        _partial_warning(selection, stopped_by),
        *_mode_warnings(program, selection),
        *_exchange_warnings(by_rank, exchanges),
        _gpu_timing_warning(program, timing),
        *selection.warnings,
        placement.oversubscribed(ranks),
        placement.shared_gpu(ranks),
    ]
    mode = "all" if len(selection.modes) > 1 else selection.modes[0]
    device = "cuda" if any(rank.gpu for rank in ranks) else "cpu"
    return run.Run(
        format=run.FORMAT_VERSION,
        started=datetime.datetime.fromtimestamp(program.started).astimezone(),
        finished=datetime.datetime.now().astimezone(),
        settings=run.Settings.of_program(mode, device, blocks.WARMUP_STEPS),
        grid=run.GridSummary(name=run.OWN, kind=run.OWN, points={"cell": cells, "edge": 0, "vertex": 0}, path=None),
        synchronous=not timing.queued,
        provenance=run_provenance,
        measured=provenance.spelled(run_provenance, "measured"),
        modelled=provenance.spelled(run_provenance, "modelled"),
        halos_checked=False,
        checksum=None,
        warnings=tuple(warning for warning in warnings if warning),
        machine=machine.describe(),
        libraries=libraries,
        environment=by_rank[0].variables,
        ranks=ranks,
        exchanges={name: _exchange_summary(name, by_rank) for name in exchanges},
        links={},
        events=tuple(common_events.events_of(selection.template)),
        timers=tuple(common_events.timers_of(selection.template)),
        workload_toml="",
        ignored_variables=tuple(ignored_variables),
        stopped_by=stopped_by,
        recording=run.Recording(
            command=_command(),
            steps=selection.finished_steps,
            steps_vary=selection.steps_vary,
            ran_freely=program.ran_freely,
        ),
    )


def _provenance(program: ProgramFacts, timing: steps.Timing, *, assumes_size: bool) -> provenance.Provenance:
    if timing.queued:
        how_timed = "by CUDA events"
        compute = "device regions"
    elif program.uses_gt4py_metrics:
        how_timed = "by GT4Py's metrics"
        compute = "kernels and innermost regions"
    else:
        how_timed = "on the host"
        compute = "innermost regions"
    facts = [
        provenance.measured("the program's own steps and whole exchange calls"),
        provenance.measured(f"its kernels, {how_timed}"),
        provenance.modelled(f"{compute} count as compute, and all other time outside exchanges as Python"),
    ]
    if assumes_size:
        facts.append(provenance.modelled("across rank counts, the problem's size is taken to be the same"))
    return tuple(facts)


def _command() -> tuple[str, ...]:
    return environment.without_secrets(["python", *sys.orig_argv[1:]]) if sys.orig_argv else ()


def _rank(number: int, by_rank: Sequence[RankFacts], exchanges: Sequence[str]) -> run.Rank:
    facts = by_rank[number]
    shares = {}
    for name in exchanges:
        halo = facts.halos[name]
        shares[halo.dim] = run.HeldPoints(level_ends=(halo.owned,) * 3, receives=halo.senders(number, len(by_rank)))
    differing = environment.differing(facts.variables, by_rank[0].variables)
    return msgspec.structs.replace(facts.rank, shares=shares, environment=differing)


def _exchange_summary(name: str, by_rank: Sequence[RankFacts]) -> run.ExchangeSummary:
    halos = [facts.halos[name] for facts in by_rank]
    bytes_per_point = max(halo.bytes_per_point for halo in halos)
    return run.ExchangeSummary(dim=halos[0].dim, bytes_per_point=bytes_per_point, opaque=True)


def _mode_warnings(program: ProgramFacts, selection: step_selection.Selection) -> Iterator[run.Caveat]:
    requested = program.requested_mode
    if requested != "real":
        message = f"Mode {requested} {recorder.WRONG_RESULTS}. If its work depends on the values, so do the times."
        yield run.Caveat(kind="wrong-results", message=message)
    if requested == "all" and len(selection.modes) == 1:
        needed = blocks.first_step(len(run.MODES))
        message = f"Only mode {selection.modes[0]} is stored: all need {needed} steps."
        yield run.Caveat(kind="few-samples", message=message)


def _partial_warning(selection: step_selection.Selection, stopped_by: str | None) -> run.Caveat | None:
    if not stopped_by:
        return None
    message = f"{stopped_by} stopped the program after {selection.finished_steps:,} steps, so this run is partial."
    return run.Caveat(kind="partial", message=message)


def _exchange_warnings(by_rank: Sequence[RankFacts], exchanges: Sequence[str]) -> Iterator[run.Caveat]:
    without_neighbours = [name for name in exchanges if by_rank[0].halos[name].receives is None]
    if len(by_rank) > 2 and without_neighbours:
        message = (
            f"The exchange '{without_neighbours[0]}' has no neighbours given, so each rank is taken to wait for all "
            "others. If it does not, waiting and communication are parted wrongly. Pass neighbours= to its wrapper."
        )
        yield run.Caveat(kind="assumed-neighbours", message=message)


def _gpu_timing_warning(program: ProgramFacts, timing: steps.Timing) -> run.Caveat | None:
    if not timing.drains:
        return None
    if program.uses_gt4py_metrics:
        message = "GT4Py's metrics wait for the GPU after each program, so Python time shows that a queue would hide."
    else:
        message = (
            "No region has device=True, so launches and waits for the GPU count as compute, and Python is hidden in it."
        )
    return run.Caveat(kind="gpu-timing", message=message)
