"""A sweep's conclusion, for people."""

import shlex
from collections.abc import Iterator, Mapping

from haloperf import units
from haloperf.attribution import causes
from haloperf.attribution.sweeps import effects, explanation
from haloperf.attribution.sweeps import series as scaling
from haloperf.report.text import columns, numbers
from haloperf.results import sweep

_SHOWN = causes.CAUSES[:-1]
_TAIL_LINES = 4


def lines(found: explanation.Conclusion) -> list[str]:
    """Return the ranking, the failures, the effects, any scaling, and what to set."""
    counts = f"{units.counted(len(found.cases), 'case')}, {found.launches:,} launch{'es' * (found.launches != 1)}"
    start = columns.paragraph(f"{found.source}: {counts}", "Sweep:    ")
    return columns.joined(
        [
            [*start, *columns.provenance(found.measured, found.modelled)],
            _ranking(found),
            list(_failures(found)),
            _effects(found),
            *map(_scaling, found.scaling),
            [line for caveat in found.warnings for line in columns.paragraph(caveat.message, "Note: ")],
            list(recommended(found)),
        ]
    )


def spelled(values: Mapping[str, str]) -> str:
    """Name a case or part of one."""
    return units.printable(" ".join(f"{key}={value}" for key, value in values.items()))


def statuses(case: explanation.RankedCase) -> str:
    """Count a case's launches by how they ended."""
    return ", ".join(f"{count} {status}" for status, count in case.statuses.items()) or "none"


def finding(effect: effects.Effect) -> str:
    """Say what a level does."""
    through = f", through {causes.NAMES[effect.cause]}" if effect.cause else ""
    if effect.largest:
        change = " ".join(numbers.milliseconds(effect.largest, signed=True))
        return f"depends: {change} at {spelled(effect.where)}{through}"
    return f"{effect.verdict}{through}{': see the note' * bool(effect.obstacle)}"


def _ranking(found: explanation.Conclusion) -> list[str]:
    keys = list(found.cases[0].values)
    unlike = len({case.buffers for case in found.cases} - {None}) > 1 and not {"gpu-buffers", "gpu_buffers"} & {*keys}
    rows = [["", *map(units.printable, keys), *["buffers"] * unlike, "step", "95 %", *_SHOWN, "launches", ""]]
    for place, case in enumerate(found.cases, 1):
        times = [*numbers.milliseconds(case.step), *map(_ms, map(case.causes_s.get, _SHOWN))] if case.step else [""] * 6
        tied = "as fast as 1" * (place > 1 and case.behind_best is False)
        values = [*map(units.printable, case.values.values()), *[case.buffers or ""] * unlike]
        rows.append([str(place) * bool(case.step), *values, *times, statuses(case), tied])
    title = "Cases, fastest first, in ms. Intervals are across launches."
    return [title, *columns.aligned(rows, ">" + "<" * (len(keys) + unlike) + ">" * 6 + "<<")]


def _failures(found: explanation.Conclusion) -> Iterator[str]:
    values, said = {case.id: case.values for case in found.cases}, set()
    for failure in found.failures:
        outcome = failure.outcome
        yield from columns.paragraph(f"{spelled(values[failure.case])}, see {failure.log}", f"{outcome.status}: ")
        if (reason := outcome.explanation or outcome.log_tail) not in said:
            tail = [] if outcome.explanation else (outcome.log_tail or "").splitlines()[-_TAIL_LINES:]
            yield from columns.paragraph(outcome.explanation or "", "    ")
            yield from (f"    | {units.printable(line)}" for line in tail)
        said.add(reason)


def _effects(found: explanation.Conclusion) -> list[str]:
    rows = [["Effects on the step", "ms", "95 %", "share", ""]]
    for effect in found.effects:
        name = units.printable(f"  {effect.factor}: {effect.level} against {effect.against}")
        known = effect.change and not effect.obstacle
        share = numbers.percent(effect.share, signed=True)
        cells = [*numbers.milliseconds(effect.change, signed=True), share] if effect.change and known else [""] * 3
        rows.append([columns.shortened(name, 70), *cells, finding(effect)])
    return columns.aligned(rows, "<>>><", indent="") if found.effects else []


def _scaling(series: scaling.Series) -> list[str]:
    kind = "Scaling per point" if series.kind == "mixed" else f"{series.kind.capitalize()} scaling"
    title = f"{kind}{f' at {spelled(series.where)}' * bool(series.where)}, with the ms lost against the ideal"
    rows = [["ranks", "step", "95 %", "speed-up", "efficiency", "95 %", *causes.CAUSES]]
    for p in series.points:
        margin = "unknown" if p.efficiency_margin is None else f"+-{p.efficiency_margin * 100:.0f}"
        ratios = f"{p.speedup:.2f}", numbers.percent(p.efficiency, decimals=0), margin
        rows.append([f"{p.ranks:,}", *numbers.milliseconds(p.step), *ratios, *map(_ms, p.loss_s.values())])
    return [*columns.paragraph(title), *columns.aligned(rows, ">" * len(rows[0]))]


def recommended(found: explanation.Conclusion) -> Iterator[str]:
    """Yield the settings to paste, or why there are none."""
    if not found.recommendations:
        yield "No case ran without a failure, so there is nothing to recommend."
        return
    kinds, verdicts = {caveat.kind for caveat in found.warnings}, {effect.verdict for effect in found.effects}
    settings = [list(_pasteable(best.levels)) for best in found.recommendations]
    same = all(own == settings[0] for own in settings)
    for best, own in list(zip(found.recommendations, settings, strict=True))[: 1 if same else None]:
        where = "" if same else f" at {spelled(best.where)}"
        if own:
            yield from (f"Recommended{where}:", *(f"  {line}" for line in own))
        elif not found.has_intervals:
            yield f"No recommendation{where}: one launch per case cannot tell an effect from noise. Raise repeats."
        elif verdicts & {"slower", "faster", "depends"} or not verdicts:
            yield f"No setting to recommend{where}: the faster cases, if any, run something else."
        elif "no measurable effect" in verdicts:
            others = " from the settings that could be tested" * (len(verdicts) > 1)
            yield f"There is no measurable effect{others}{where}, so keep the defaults."
        else:
            yield f"No recommendation{where}: the settings could not be tested."
    if kinds & {"oversubscribed", "shared-gpu"}:
        yield "But ranks shared a core or a GPU, so the times cannot be trusted."


def _pasteable(levels: tuple[sweep.Level, ...]) -> Iterator[str]:
    for level in levels:
        setting = level.setting
        for name, value in setting.env.items():
            yield units.printable(f"unset {name}" if value is None else f"export {name}={shlex.quote(value)}")
        places = {"for haloperf": setting.args, "for the launcher": setting.launcher_args, "wrapper": setting.wrapper}
        yield from (units.printable(f"# {place}: {shlex.join(words)}") for place, words in places.items() if words)
        if not (setting.env or any(places.values())):
            yield f"# {spelled(level.values)}"


def _ms(seconds: float | None) -> str:
    return "unknown" if seconds is None else f"{seconds * 1e3:z.2f}"
