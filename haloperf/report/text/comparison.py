"""The difference between two runs, for people."""

from haloperf import units
from haloperf.attribution import causes
from haloperf.attribution.runs import comparison
from haloperf.report.text import columns, numbers
from haloperf.results import run

_MOST_TIMERS = 10
_NAME_WIDTH = 60


def lines(compared: comparison.Comparison) -> list[str]:
    """Return what differs, the timers that changed most, the causes, and the verdict."""
    sides = {"Baseline": compared.baseline, "Candidate": compared.candidate}
    named = [
        line
        for label, side in sides.items()
        for line in columns.paragraph(
            f"{side.source}, mode {side.mode}, {units.counted(side.ranks, 'rank')}", f"{label + ':':11}"
        )
    ]
    provenance = columns.provenance(
        *(run.joined_clauses(getattr(side, what) for side in sides.values()) for what in ("measured", "modelled"))
    )
    parts = [named, provenance, _differences(compared), _timers(compared), _causes(compared)]
    return columns.joined([*parts, columns.paragraph(" ".join(sentences(compared)))])


def _differences(compared: comparison.Comparison) -> list[str]:
    rows = [
        [f"  {d.group}", *(units.printable("(unset)" if t is None else t) for t in (d.name, d.baseline, d.candidate))]
        for d in compared.differences
    ]
    if not rows:
        return ["The settings, machine, libraries and variables are the same."]
    return columns.aligned([["What differs", "", "baseline", "candidate"], *rows], "<<<<", indent="")


def _timers(compared: comparison.Comparison) -> list[str]:
    def change_s(timer: comparison.TimerChange) -> float:
        return abs((timer.candidate_s or 0) - (timer.baseline_s or 0))

    rows = [["Timers that changed most, ms", "baseline", "candidate", "ratio"]]
    for timer in sorted(compared.timers, key=change_s, reverse=True)[:_MOST_TIMERS]:
        times = ("absent" if s is None else f"{s * 1e3:.3f}" for s in (timer.baseline_s, timer.candidate_s))
        name = columns.shortened(units.printable(timer.name), _NAME_WIDTH)
        rows.append([f"  {name}", *times, "" if timer.ratio is None else f"{timer.ratio:.2f}"])
    return [*columns.aligned(rows, "<>>>", indent=""), f"Each is the {compared.statistic}."]


def _causes(compared: comparison.Comparison) -> list[str]:
    step_s = compared.baseline.step.s
    rows = [["Step time", "ms", "95 %", "share", ""]]
    rows += [
        [f"  {name}", *numbers.milliseconds(getattr(compared, name).step), "", ""] for name in ("baseline", "candidate")
    ]
    rows.append(
        [
            "Difference",
            *numbers.milliseconds(compared.difference, signed=True),
            numbers.percent(compared.ratio - 1, signed=True),
            "",
        ]
    )
    for cause, change in compared.causes.items():
        if change is None:
            rows.append([f"  {cause}", "unknown", "", "", "needs mode real or all"])
            continue
        note = "" if cause in compared.established else "no measurable difference"
        if compared.established.get(cause, change.s) != change.s:
            note = f"{compared.established[cause] * 1e3:+.2f} of it is clear from the empty messages"
        rows.append(
            [
                f"  {cause}",
                *numbers.milliseconds(change, signed=True),
                numbers.percent(change.s / step_s, signed=True),
                note,
            ]
        )
    if scaling := compared.scaling:
        rows.append([f"Lost against the ideal {units.format_duration(scaling.ideal_s)}", "", "", "", ""])
        rows += [
            [
                f"  {cause}",
                *numbers.milliseconds(loss, signed=True),
                numbers.percent(loss.s / compared.candidate.step.s),
                "",
            ]
            for cause, loss in scaling.loss.items()
            if loss
        ]
    note = "The differences' intervals include an assumed allowance for what varies between launches."
    return [*columns.aligned(rows, "<>>><", indent=""), note]


def sentences(compared: comparison.Comparison) -> list[str]:
    """Say which is slower, and why."""
    step_s, change_s = compared.baseline.step.s, compared.established_s
    by_size = sorted(compared.established.items(), key=lambda item: -abs(item[1]))
    reasons = ", ".join(f"{causes.NAMES[cause]} {s * 1e3:+.2f} ms" for cause, s in by_size)
    margin = compared.difference.margin_s / step_s
    if compared.difference.high_s is None:
        said = ["One step gives no interval, so there is no measurable difference. Time more steps."]
    elif compared.verdict == "no measurable difference":
        said = [f"There is no measurable difference. The step's is known to within {numbers.percent(margin)}."]
        said += [f"These changes do not show in the step: {reasons}."] * bool(reasons)
    else:
        amount = f"{units.format_duration(abs(change_s))} ({numbers.percent(abs(change_s) / step_s)})"
        said = [f"The candidate is {compared.verdict} by {amount}{': ' if reasons else ''}{reasons}."]
        if change_s != compared.difference.s:
            said.append("The rest of the measured difference is within noise.")
        elif abs(sum(compared.established.values()) - change_s) > comparison.SMALLEST * step_s:
            said.append("The other causes make up the balance, each within its noise.")
    if compared.baseline.mode != compared.candidate.mode:
        said.append(f"The runs share no mode, so this is {compared.candidate.mode} against {compared.baseline.mode}.")
    elif compared.candidate.mode != "real" and max(compared.baseline.ranks, compared.candidate.ranks) > 1:
        said.append(f"This is mode {compared.candidate.mode}, which moves no halo values.")
    if scaling := compared.scaling:
        said.append(_scaling(scaling, compared))
    if any(caveat.kind in ("oversubscribed", "shared-gpu") for caveat in compared.warnings):
        said.append("But ranks shared a core or a GPU, so this cannot be trusted.")
    return said


def _scaling(scaling: comparison.Scaling, compared: comparison.Comparison) -> str:
    kind = "Scaling per point" if scaling.kind == "mixed" else f"{scaling.kind.capitalize()} scaling"
    text = (
        f"{kind} from {compared.baseline.ranks:,} to {units.counted(compared.candidate.ranks, 'rank')}: speed-up "
        f"{scaling.speedup:.2f}, efficiency {numbers.percent(scaling.efficiency, decimals=0)}"
    )
    losses = {cause: loss.s for cause, loss in scaling.loss.items() if loss and loss.s > 0 and loss.exceeds()}
    if losses and scaling.efficiency < 1:
        text += f"; the largest loss is {causes.NAMES[max(losses, key=losses.__getitem__)]}"
    return f"{text}{' (from one step)' if compared.difference.high_s is None else ''}."
