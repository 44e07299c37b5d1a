"""What to fix first, and how much latency the step can bear. All of it is modelled."""

from typing import Final

from haloperf.results import run, statistics
from haloperf.simulation import schedule, step_model, what_if

TOLERATED: Final = (0.01, 0.05)
_MOST_TRIES, _CLOSE_ENOUGH = 12, 0.002


class Remedy(run.Record, frozen=True):
    """The time per step that one change would save by itself; None where the run cannot tell."""

    name: str
    gain: statistics.Estimate | None


class Tolerance(run.Record, frozen=True):
    """The latency, added to every message, that makes the step longer by the share `slowdown`."""

    slowdown: float
    latency_s: float


def ranked(steps: step_model.StepModel, description: run.Run, mode: run.Mode) -> tuple[Remedy, ...]:
    """Replay each remedy, and return the largest gain first."""
    net = steps.network
    real = mode == "real" and net.ranks > 1
    queues = not description.synchronous
    # Of a library's whole call it is unknown how much is latency or bytes, and of a user's kernel how it divides.
    link, divides = (
        not (description.opaque or description.recording),
        not (description.recording or description.settings.overlap),
    )
    candidates: dict[str, tuple[bool, schedule.Change]] = {
        "no-host-overhead": (True, what_if.free_host),
        "no-cfl-readback": (queues and not description.recording, what_if.no_readback),
        "no-device-sync": (
            real and link and queues and description.settings.sync == "device",
            what_if.no_device_sync(net),
        ),
        "queued-exchange": (real and link and queues, what_if.queued_exchange(net)),
        "overlap": (real and link and divides, what_if.overlapped(description, net)),
        "free-exchange": (real and not link, what_if.free_exchange),
        "perfect-balance": (net.ranks > 1, what_if.balanced),
        "half-latency": (link and mode in ("real", "handshake") and net.ranks > 1, what_if.half_latency),
        "twice-bandwidth": (real and link, what_if.twice_bandwidth),
    }
    step_s = steps.step_s()
    remedies = [
        Remedy(name=name, gain=steps.estimate(step_s - steps.step_s(change)) if known else None)
        for name, (known, change) in candidates.items()
        if known or name != "free-exchange"
    ]
    return tuple(sorted(remedies, key=lambda remedy: -remedy.gain.s if remedy.gain else float("inf")))


def latency_tolerance(steps: step_model.StepModel) -> tuple[Tolerance, ...]:
    """Find the latency for each tolerated slowdown. Empty if no rank waits for a message."""
    net = steps.network
    waits = sum(op.action == "wait" and net.patterns[op.name].neighbours.any() for op in steps.parts[0].ops)
    step_s = steps.estimate(steps.step_s()).s
    if not (waits and step_s):
        return ()

    def solve(loss_s: float) -> float:
        """The loss is convex in the latency, with a slope of at most `waits`. So secants from above converge."""

        def excess_s(latency_s: float) -> float:
            return steps.estimate(steps.step_s(what_if.more_latency(latency_s, net))).s - step_s - loss_s

        slope, latency_s = float(waits), loss_s / waits
        while (above_s := excess_s(latency_s)) < -_CLOSE_ENOUGH * loss_s:
            latency_s *= 4
        for _ in range(_MOST_TRIES):
            if above_s <= _CLOSE_ENOUGH * loss_s:
                break
            latency_s -= (change_s := above_s / slope)
            before_s, above_s = above_s, excess_s(latency_s)
            slope = (before_s - above_s) / change_s
        return float(latency_s)

    return tuple(Tolerance(slowdown=share, latency_s=solve(share * step_s)) for share in TOLERATED)
