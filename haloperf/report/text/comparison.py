"""The difference between two runs, for people."""

from haloperf import units
from haloperf.attribution import causes, speedup
from haloperf.attribution.runs import comparison
from haloperf.report.text import columns, numbers
from haloperf.results import provenance

_MOST_TIMERS = 10
_NAME_WIDTH = 60


def lines(compared: comparison.Comparison) -> list[str]:
    """Return what differs, the timers that changed most, the causes, and the verdict."""
    measured = provenance.spelled(compared.provenance, "measured")
    modelled = provenance.spelled(compared.provenance, "modelled")
    return columns.joined(
        [
            [*_side("Baseline:  ", compared.baseline), *_side("Candidate: ", compared.candidate)],
            columns.provenance(measured, modelled),
            _differences(compared),
            _timers(compared),
            _causes(compared),
            columns.paragraph(" ".join(sentences(compared))),
        ]
    )


def sentences(compared: comparison.Comparison) -> list[str]:
    """Say which run is slower and why, and then what limits that verdict."""
    baseline, candidate = compared.baseline, compared.candidate
    verdict = _verdict(compared)
    if baseline.mode != candidate.mode:
        verdict.append(f"The runs share no mode, so this is {candidate.mode} against {baseline.mode}.")
    elif candidate.mode != "real" and max(baseline.ranks, candidate.ranks) > 1:
        verdict.append(f"This is mode {candidate.mode}, which moves no halo values.")
    if compared.scaling:
        verdict.append(_scaling_sentence(compared.scaling, compared))
    if any(caveat.kind in ("oversubscribed", "shared-gpu") for caveat in compared.warnings):
        verdict.append("But ranks shared a core or a GPU, so this cannot be trusted.")
    return verdict


def scaling_name(kind: speedup.ScalingKind) -> str:
    """Name a kind of scaling at the start of a sentence."""
    return "Scaling per point" if kind == "mixed" else f"{kind.capitalize()} scaling"


def _side(label: str, side: comparison.RunSide) -> list[str]:
    return columns.paragraph(f"{side.source}, mode {side.mode}, {units.counted(side.ranks, 'rank')}", label)


def _differences(compared: comparison.Comparison) -> list[str]:
    if not compared.differences:
        return ["The settings, machine, libraries and variables are the same."]
    rows = [["What differs", "", "baseline", "candidate"]]
    for difference in compared.differences:
        values = [_value(difference.baseline), _value(difference.candidate)]
        rows.append([f"  {difference.group}", units.printable(difference.name), *values])
    return columns.aligned(rows, "<<<<", indent="")


def _value(text: str | None) -> str:
    return "(unset)" if text is None else units.printable(text)


def _timers(compared: comparison.Comparison) -> list[str]:
    def change_s(timer: comparison.TimerChange) -> float:
        return abs((timer.candidate_s or 0) - (timer.baseline_s or 0))

    rows = [["Timers that changed most, ms", "baseline", "candidate", "ratio"]]
    for timer in sorted(compared.timers, key=change_s, reverse=True)[:_MOST_TIMERS]:
        name = columns.shortened(units.printable(timer.name), _NAME_WIDTH)
        ratio = "" if timer.ratio is None else f"{timer.ratio:.2f}"
        rows.append([f"  {name}", _timer_ms(timer.baseline_s), _timer_ms(timer.candidate_s), ratio])
    return [*columns.aligned(rows, "<>>>", indent=""), f"Each is the {compared.statistic}."]


def _timer_ms(time_s: float | None) -> str:
    return "absent" if time_s is None else f"{time_s * 1e3:.3f}"


def _causes(compared: comparison.Comparison) -> list[str]:
    """Lay out both steps, their difference by cause, and any loss against ideal scaling."""
    difference = numbers.milliseconds(compared.difference, signed=True)
    rows = [
        ["Step time", "ms", "95 %", "share", ""],
        ["  baseline", *numbers.milliseconds(compared.baseline.step), "", ""],
        ["  candidate", *numbers.milliseconds(compared.candidate.step), "", ""],
        ["Difference", *difference, numbers.percent(compared.ratio - 1, signed=True), ""],
    ]
    rows += [_cause_row(compared, cause) for cause in compared.causes]
    if compared.scaling:
        rows += _loss_rows(compared.scaling, compared.candidate.step.s)
    note = "The differences' intervals include an assumed allowance for what varies between launches."
    return [*columns.aligned(rows, "<>>><", indent=""), note]


def _cause_row(compared: comparison.Comparison, cause: causes.Cause) -> list[str]:
    change = compared.causes[cause]
    if change is None:
        return [f"  {cause}", "unknown", "", "", "needs mode real or all"]
    if cause not in compared.established:
        note = "no measurable difference"
    elif compared.established[cause] != change.s:
        note = f"{compared.established[cause] * 1e3:+.2f} of it is clear from the empty messages"
    else:
        note = ""
    share = numbers.percent(change.s / compared.baseline.step.s, signed=True)
    return [f"  {cause}", *numbers.milliseconds(change, signed=True), share, note]


def _loss_rows(scaling: comparison.Scaling, step_s: float) -> list[list[str]]:
    rows = [[f"Lost against the ideal {units.format_duration(scaling.ideal_s)}", "", "", "", ""]]
    for cause, loss in scaling.loss.items():
        if loss:
            rows.append([f"  {cause}", *numbers.milliseconds(loss, signed=True), numbers.percent(loss.s / step_s), ""])
    return rows


def _verdict(compared: comparison.Comparison) -> list[str]:
    if compared.difference.high_s is None:
        return ["One step gives no interval, so there is no measurable difference. Time more steps."]
    step_s = compared.baseline.step.s
    reasons = _established_changes(compared)
    if compared.verdict == "no measurable difference":
        margin = numbers.percent(compared.difference.margin_s / step_s)
        verdict = [f"There is no measurable difference. The step's is known to within {margin}."]
        if reasons:
            verdict.append(f"These changes do not show in the step: {reasons}.")
        return verdict

    change_s = compared.established_s
    amount = f"{units.format_duration(abs(change_s))} ({numbers.percent(abs(change_s) / step_s)})"
    headline = f"The candidate is {compared.verdict} by {amount}"
    verdict = [f"{headline}: {reasons}." if reasons else f"{headline}."]
    if change_s != compared.difference.s:
        verdict.append("The rest of the measured difference is within noise.")
    elif abs(sum(compared.established.values()) - change_s) > comparison.SMALLEST * step_s:
        verdict.append("The other causes make up the balance, each within its noise.")
    return verdict


def _established_changes(compared: comparison.Comparison) -> str:
    """List the causes whose change is more than noise, the largest first."""
    changes_s = compared.established
    by_size = sorted(changes_s, key=lambda cause: -abs(changes_s[cause]))
    return ", ".join(f"{causes.NAMES[cause]} {changes_s[cause] * 1e3:+.2f} ms" for cause in by_size)


def _scaling_sentence(scaling: comparison.Scaling, compared: comparison.Comparison) -> str:
    span = f"from {compared.baseline.ranks:,} to {units.counted(compared.candidate.ranks, 'rank')}"
    efficiency = numbers.percent(scaling.efficiency, decimals=0)
    text = f"{scaling_name(scaling.kind)} {span}: speed-up {scaling.speedup:.2f}, efficiency {efficiency}"
    clear_losses_s = {cause: loss.s for cause, loss in scaling.loss.items() if loss and loss.s > 0 and loss.exceeds()}
    if clear_losses_s and scaling.efficiency < 1:
        largest = max(clear_losses_s, key=lambda cause: clear_losses_s[cause])
        text += f"; the largest loss is {causes.NAMES[largest]}"
    if compared.difference.high_s is None:
        text += " (from one step)"
    return f"{text}."
