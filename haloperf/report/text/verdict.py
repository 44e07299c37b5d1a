"""Where the step's time goes and what to fix first, for people."""

from haloperf import units
from haloperf.attribution import causes
from haloperf.attribution.runs import explanation
from haloperf.attribution.runs import model_check as fidelity
from haloperf.report.text import breakdown, columns, numbers, transports
from haloperf.results import run

_MODES = {
    "none": "exchange points do nothing",
    "sync-only": "+ a device sync at each",
    "handshake": "+ empty messages to the neighbours",
    "real": "+ the halo values",
}
_CAUSES = {
    "compute": "the device's time in programs, mean over ranks",
    "imbalance": "waiting for ranks with more compute",
    "python": "host time that the device waited for",
    "communication": "what a free exchange would save",
    "unexplained": "measured minus all of the above",
}
REMEDIES = {
    "no-host-overhead": ("no host overhead", "launches cost the host nothing"),
    "no-cfl-readback": ("no CFL read-back", "the maximum stays on the device (--cfl device)"),
    "no-device-sync": ("no device-wide sync", "the host still waits for the pack (--sync stream)"),
    "queued-exchange": ("no sync at all", "messages are queued on the device, as in NCCL"),
    "overlap": ("overlap", "an interior runs during the exchange (--overlap)"),
    "free-exchange": ("a free exchange", "the most that a faster library or network can gain"),
    "perfect-balance": ("perfect balance", "every rank has the mean device time"),
    "half-latency": ("half the latency", ""),
    "twice-bandwidth": ("twice the bandwidth", ""),
}
_OVERHEADS: tuple[causes.Cause, ...] = ("imbalance", "python", "communication")
_NEGLIGIBLE, _INVISIBLE = 0.01, 0.001


def verdict(explained: explanation.Explanation, *, detailed: bool = False) -> list[str]:
    """Return the step time per mode, the causes, what dominates, and the remedies."""
    gains, notes = remedies(explained)
    parts = [
        columns.provenance(explained.measured, explained.modelled),
        columns.aligned([*mode_rows(explained), [""] * 5, *cause_rows(explained)], "<>>><", indent=""),
        *[breakdown.breakdown(explained)] * detailed,
        *[transports.against_the_link(explained.transports)] * (detailed or len(explained.transports) > 1),
        columns.paragraph(" ".join(sentences(explained))),
        [*columns.aligned(gains, "<>>><", indent=""), *columns.paragraph(notes)],
        transports.ranking(explained.transports),
    ]
    return columns.joined(parts)


def model_check(mode: run.Mode, checks: dict[run.Mode, fidelity.Check]) -> str:
    """Say how closely the model reproduces what was measured."""
    errors = ", ".join(f"{name} {numbers.percent(check.error, signed=True)}" for name, check in checks.items())
    alone = " Only mode all gives other modes to check it against." if len(checks) == 1 else ""
    return f"The model, built from mode {mode}, against the measured step: {errors}.{alone}"


def mode_rows(explained: explanation.Explanation) -> list[list[str]]:
    """Return the titles, then each mode's step."""
    rows = [["Step time", "ms", "95 %", "steps", ""]]
    for (mode, estimate), lesser in zip(explained.modes.items(), [None, *explained.modes.values()], strict=False):
        steps = explained.steps[mode]
        same = lesser is not None and not estimate.minus(lesser).exceeds(_INVISIBLE * estimate.s)
        note = f"{_MODES[mode]}{': no measurable difference' if same else ''}"
        rows.append([f"  {mode}", *numbers.milliseconds(estimate), f"{steps - explained.outliers[mode]}/{steps}", note])
    return rows


def cause_rows(explained: explanation.Explanation) -> list[list[str]]:
    """Return the titles, then each cause."""
    rows = [[f"Causes in {explained.mode}", "ms", "95 %", "share", ""]]
    hidden_s = explained.details.python.hidden.s
    for cause, part in explained.causes.items():
        if part is None:
            rows.append([f"  {cause}", "unknown", "", "", "needs mode real or all"])
            continue
        note = "empty messages only" if (cause, explained.mode) == ("communication", "handshake") else _CAUSES[cause]
        if cause == "python" and hidden_s > _NEGLIGIBLE * explained.step_s:
            note += f" ({units.format_duration(hidden_s)} more is hidden)"
        rows.append([f"  {cause}", *numbers.milliseconds(part), numbers.percent(part.s / explained.step_s), note])
    return rows


def remedies(explained: explanation.Explanation) -> tuple[list[list[str]], str]:
    """Return the titles and the remedies that gain anything, and a note on the rest."""
    rows = [["What to fix first (modelled)", "ms saved", "95 %", "share", ""]]
    useless = []
    for remedy in explained.remedies:
        name, note = REMEDIES[remedy.name]
        if (gain := remedy.gain) and gain.s > _INVISIBLE * explained.step_s and (gain.exceeds() or gain.low_s is None):
            rows.append([f"  {name}", *numbers.milliseconds(gain), numbers.percent(gain.s / explained.step_s), note])
        elif gain:
            useless.append(name)
    notes = ["Each gain is for that remedy alone."] * (len(rows) > 2)
    if useless:
        notes.append(f"No measurable gain from: {', '.join(useless)}.")
    if tolerance := explained.latency_tolerance:
        limits = (f"{units.format_duration(t.latency_s)} by {t.slowdown * 100:.0f} %" for t in tolerance)
        notes.append(f"Added latency would slow the step: {', '.join(limits)}.")
    notes.append(model_check(explained.mode, explained.model_check))
    return rows if len(rows) > 1 else [], " ".join(notes)


def headline(parts: causes.Causes, step_s: float) -> list[str]:
    """Say what dominates."""
    known = {cause: part.s for cause, part in parts.items() if part is not None}

    def amount(cause: causes.Cause) -> str:
        return f"{units.format_duration(known[cause])} ({known[cause] / step_s * 100:.0f} %)"

    step = f"the {units.format_duration(step_s)} step"
    largest = max(known, key=known.__getitem__)
    overhead = max((cause for cause in _OVERHEADS if cause in known), key=known.__getitem__)
    name = causes.NAMES[largest]
    said = [f"{name[0].upper()}{name[1:]} dominates {step}: {amount(largest)}."]
    if largest == "unexplained":
        said = [f"Most of {step} is unexplained, so this split cannot be trusted."]
    elif largest != "compute":
        said.append(f"Compute is {amount('compute')}.")
    elif known[overhead] < _NEGLIGIBLE * step_s:
        said.append("No measured overhead reaches 1 %.")
    else:
        said.append(f"The largest overhead is {causes.NAMES[overhead]}, {amount(overhead)}.")
    return said


def sentences(explained: explanation.Explanation) -> list[str]:
    """Say what dominates, and what speaks against the figures."""
    said = headline(explained.causes, explained.step_s)
    if explained.late_rank is not None:
        waits = explained.causes["communication"] is not None
        said.append(
            f"The others wait for rank {explained.late_rank}."
            if waits
            else f"Rank {explained.late_rank} is the slowest."
        )
    elif explained.details.imbalance.moves(explained.step_s):
        said.append("The imbalance moves: ranks take turns being slow.")
    if (
        explained.overlap
        and explained.transport
        and (parts := explained.details.communication)
        and parts.hidden_by_overlap
    ):
        hidden_s = max(0.0, parts.hidden_by_overlap.s)
        exposed = explained.causes["communication"]
        hidden, whole = map(units.format_duration, (hidden_s, hidden_s + (exposed.s if exposed else 0)))
        said.append(f"Overlap hides {hidden} of {whole} of communication.")
    if len(explained.transports) > 1:
        said.append(f"These causes and remedies are for {explained.transport}.")
    if explained.ranks == 1:
        said.append("On one rank the exchange points do nothing, so all modes are the same.")
    elif explained.mode != "real":
        said.append(f"Mode {explained.mode} moves no halo values, so a real step is slower than this.")
    kinds = {caveat.kind for caveat in explained.warnings}
    if kinds & {"oversubscribed", "shared-gpu"}:
        said.append("But ranks shared a core or a GPU, so this split cannot be trusted.")
    elif "busy-core" in kinds:
        said.append("But a rank had to wait for its core, and that time is in these figures.")
    if "outliers" in kinds:
        said.append("Some much slower steps are left out; see the warning.")
    return said
