"""Small reports in other profilers' layouts, written from each timer's totals."""

import itertools

_numbers = itertools.count()


def saved(folder, text, suffix="log"):
    path = folder / f"{next(_numbers)}.{suffix}"
    path.write_text(text)
    return path


def icon(*timers, ranks=4, first_rank=0):
    """Write ICON's table. A timer is its name, after a dot for each level, its calls on a rank, and its total.

    The total is one number, or the least, the mean and the most. Rank 2 has the least. A fourth item gives the
    shortest and the longest call.
    """
    lines = [f" Timer report, ranks {first_rank}-{first_rank + ranks - 1}", " " + "-" * 40]
    lines.append(" name   # calls   t_min   min rank   t_avg   t_max   max rank   total min (s)")
    for name, calls, total, *extremes in timers:
        least, mean, most = total if isinstance(total, tuple) else (total,) * 3
        shortest, longest = extremes[0] if extremes else (least / calls, most / calls)
        depth = len(name) - len(name.lstrip("."))
        label = "   " * (depth - 1) + " L " * bool(depth) + name.lstrip(".")
        cells = f"{_spelled(shortest)} [0] {_spelled(mean / calls)} {_spelled(longest)} [1]"
        lines.append(f" {label:50} {calls * ranks:<9} {cells} {least:.3f} [2] {most:.3f} [3] {mean:.3f} {ranks}")
    return "\n".join([*lines, " " + "-" * 40, ""])


def _spelled(s):
    return f"{s:.5f}s" if s < 60 else f"{int(s) // 60:02}m{int(s) % 60:02}s"


def petsc(stages, ranks=8, before="", after=""):
    """Write -log_view. `stages` maps each stage's name to its time and its events.

    An event is its name, its calls, and its least, mean and most time. A further item gives its flop and messages.
    """
    wall_s = sum(time_s for time_s, _ in stages.values())
    lines = ["-------- PETSc Performance Summary: --------", before, f"./a on a b named c with {ranks} processors, by"]
    lines.append(f"Time (sec):  {wall_s:.3e}  1.000  {wall_s:.3e}")
    lines += [f" {n}: {name}: {time_s:.4e}  50.0%  1.0000e+09" for n, (name, (time_s, _)) in enumerate(stages.items())]
    lines.append("Event                Count      Time (sec)     Flop      --- Global ---  --- Stage ----  Total")
    for number, (stage, (stage_s, events)) in enumerate(stages.items()):
        lines.append(f"--- Event Stage {number}: {stage}")
        for name, calls, (least, mean, most), *counters in events:
            flop, messages = counters[0] if counters else (1e6, 0)
            shares = f"{mean / wall_s * 100:2.0f}  0  0  0  0 {mean / stage_s * 100:3.0f}  0  0  0  0"
            cells = f"{most:.4e} {most / least:.1f} {flop:.2e} 1.0 {messages:.1e} 0.0e+00 0.0e+00"
            lines.append(f"{name:16} {calls:7} 1.0 {cells} {shares}     0")
    return "\n".join([*lines, "-" * 60, after, ""])


def craypat(groups, ranks=16, threads=1, process_s=None, team=False):
    """Write a profile. `groups` maps each group to its functions: a name, a time, and the slowest rank's excess.

    With `process_s` it is a lite report, whose times are samples.
    """
    unit = "Samp" if process_s else "Time"
    size = " Team |" * team, " Size |" * team, " 4 |" * team
    lines = ["CrayPat/X:  Version 24.07.0", f"Number of PEs (MPI ranks): {ranks}"]
    lines += [f"Numbers of Threads per PE: {threads}", f"Avg Process Time: {process_s} secs" if process_s else ""]
    lines += ["Table 1:  Profile by Function", f" {unit}% | {unit} | Imb. |{size[0]} Group"]
    lines.append(f"  |  | {unit} |{size[1]} Function")
    lines.append(f" 100.0% | {sum(time for rows in groups.values() for _, time, _ in rows)} | -- |{size[2]} Total")
    for group, rows in groups.items():
        lines.append(f"| 1.0% | {sum(time for _, time, _ in rows)} | -- |{size[2]} {group}")
        lines += [f"|| 1.0% | {time} | {excess} |{size[2]} {name}" for name, time, excess in rows]
    return "\n".join([*lines, "|" + "=" * 30, ""])


def kokkos_stack(wall_s, *rows):
    """Write a space-time-stack. A row is its name, after a dot for each level, its kind and its time."""
    lines = [f"TOTAL TIME: {wall_s} seconds", "TOP-DOWN TIME TREE:"]
    for name, kind, time_s in rows:
        bars = "|   " * (len(name) - len(name.lstrip(".")))
        lines.append(f"{bars}|-> {time_s:.2e} sec 1.0% 1.0% 0.0% ------ 5 {name.lstrip('.')} [{kind}]")
    return "\n".join([*lines, "END KOKKOS PROFILING REPORT.", ""])


def vernier(*ranks):
    """Write a collated table. Each rank maps its regions to their self time and their total."""
    lines = []
    for rank, regions in enumerate(ranks):
        lines += [
            f"Task {rank + 1} of {len(ranks)} : MPI rank ID {rank}",
            "Region  Self (s)  Total (s)  Overhead  Calls",
        ]
        lines += [f"{name}@0  {self_s}  {total_s}  0  10" for name, (self_s, total_s) in regions.items()]
    return "\n".join([*lines, ""])


def gptl(*timers, ranks=4, threads=1):
    """Write GPTL's summary. A timer is its name, its calls and mean total on a rank, and how many ranks run it."""
    lines = [
        f"***** GLOBAL STATISTICS ( {ranks} MPI TASKS) *****",
        "",
        "name on processes threads count walltotal wallmax (proc thrd ) wallmin (proc thrd )",
    ]
    for name, calls, total_s, *some in timers:
        (callers,) = some or [ranks]
        all_threads = callers * threads
        sums = f"{calls * all_threads:e} {total_s * all_threads:e}"
        lines.append(f'"{name}" - {callers} {all_threads} {sums} {total_s:.3f} ( 1 0) {total_s:.3f} ( 0 0)')
    return "\n".join(lines) + "\n"
