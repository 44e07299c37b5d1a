"""`predict` from recordings, and `explain`, against real MPI programs on up to 1,024 ranks under SimGrid's SMPI.

The referee is a simulator, and no machine: it shares no code with haloperf, but has no caches, no noise of an operating
system and no contention in switches. It needs `smpicc` and `smpirun`, which Debian's libsimgrid-dev has.

Its causes need no trace. Compute is the work that the program declares. Imbalance is what the step takes beyond that
on a network that costs nothing, and communication is what the real network adds.
"""

import concurrent.futures
import shutil
import statistics
import sys
from typing import NamedTuple

import haloperf
from analysis.benchmarks import harness, smpi

PREDICTED = (64, 256, 1024)
EXPLAINED = 256
RECORDED_STEPS = 30
FIXED_S = 1e-3


class Program(NamedTuple):
    """`scaling` and `step` are all that the predictor is told, and a user would know both.

    `slowest` are the ranks that are given the most work on 256 ranks, if not all get the same.
    """

    name: str
    scaling: str
    step: str | None = None
    slowest: tuple[int, ...] = ()


# The stencil's 570 rows and columns do not divide by 16, so the first 10 blocks along each axis get one more.
LARGEST_BLOCKS = tuple(16 * row + column for row in range(10) for column in range(10))
PROGRAMS = (
    Program("stencil", "strong", "MPI_Allreduce", LARGEST_BLOCKS),  # By itself, haloperf takes a substep for a step.
    Program("solver", "weak"),
    Program("slow_rank", "strong", slowest=(EXPLAINED // 3,)),
)


def steps_of(program, ranks):
    """SMPI takes 20 s for one step of the stencil on 1,024 ranks. So many ranks average out their noise in one step,
    unless a single slow rank decides it. The first step does not count."""
    return 20 if len(program.slowest) == 1 or ranks == 64 else {256: 8, 1024: 2}[ranks]


def truth(program, ranks):
    """Return the step, the causes, and a recording if this is the size to explain."""
    steps, folder = steps_of(program, ranks), None
    if ranks == EXPLAINED:
        folder, times = smpi.record(program.name, ranks, steps)
    else:
        times = smpi.simulate(program.name, ranks, steps)
    free_s = smpi.simulate(program.name, ranks, steps, is_network_free=True).step_s
    causes_s = {"compute": times.work_s, "imbalance": free_s - times.work_s, "communication": times.step_s - free_s}
    return times.step_s, causes_s | {"python": 0.0, "unexplained": 0.0}, folder


def report_predictions(what, recordings, truths):
    steps, communications, are_inside, widths = [], [], [], []
    for program, folders in recordings.items():
        scaling = program.scaling if len(folders) == 1 else None
        answer = haloperf.predict(*folders, ranks=PREDICTED, scaling=scaling, step=program.step)
        for predicted in answer["predictions"]:
            step, (step_s, causes_s, _) = predicted["step"], truths[program, predicted["ranks"]]
            steps.append(100 * (step["s"] / step_s - 1))
            communications.append(100 * (predicted["causes_s"]["communication"] / causes_s["communication"] - 1))
            are_inside.append(step["low_s"] <= step_s <= step["high_s"])
            widths.append(50 * (step["high_s"] - step["low_s"]) / step_s)
            print(
                f"  {program.name:9} {predicted['ranks']:5,} ranks: step {step_s * 1e3:7.3f} ms, {steps[-1]:+5.1f} %; "
                f"communication {causes_s['communication'] * 1e3:5.3f} ms, {communications[-1]:+5.1f} %"
            )
    harness.report(f"{what}: step, median error", statistics.median(map(abs, steps)), "%", at_most=3)
    harness.report(f"{what}: step, worst error", max(map(abs, steps)), "%", at_most=10)
    harness.report(f"{what}: communication, worst error", max(map(abs, communications)), "%", at_most=25)
    harness.report(f"{what}: steps inside the range", 100 * statistics.mean(are_inside), "%")
    harness.report(f"{what}: half the range, median", statistics.median(widths), "%")


def report_verdicts(truths):
    errors, right = [], 0
    for program in PROGRAMS:
        step_s, causes_s, folder = truths[program, EXPLAINED]
        verdict = haloperf.explain(folder, step=program.step)
        by_cause = {
            cause: 100 * (verdict["causes"][cause]["s"] - true_s) / step_s for cause, true_s in causes_s.items()
        }
        listed = ", ".join(f"{cause} {error:+z.2f}" for cause, error in by_cause.items())
        print(f"  {program.name:9} {listed} %; late rank {verdict['late_rank']} of {len(program.slowest)} slowest")
        errors += map(abs, by_cause.values())
        right += verdict["late_rank"] in (program.slowest or [None])
    harness.report(f"explain on {EXPLAINED} ranks: worst cause, as a share of the step", max(errors), "%", at_most=3)
    harness.report(f"explain on {EXPLAINED} ranks: programs whose late rank is right", right, "", at_least=3)


def report_fixed_work():
    """One recording cannot show work that does not shrink. This is what that costs, and what a second one mends."""
    folders = [smpi.record("slow_rank", ranks, RECORDED_STEPS, fixed_s=FIXED_S)[0] for ranks in (4, 16)]
    step_s = smpi.simulate("slow_rank", EXPLAINED, RECORDED_STEPS, fixed_s=FIXED_S).step_s
    for what, paths in (("16 ranks", folders[1:]), ("4 and 16 ranks", folders)):
        (predicted,) = haloperf.predict(*paths, ranks=[EXPLAINED])["predictions"]
        error = 100 * (predicted["step"]["s"] / step_s - 1)
        harness.report(f"With 1 ms of work that does not shrink: {EXPLAINED} ranks from {what}", error, "%")


def main():
    if not (shutil.which("smpicc") and shutil.which("smpirun")):
        sys.exit("The referee needs SimGrid's smpicc and smpirun. On Debian, install libsimgrid-dev.")
    print("The referee is SimGrid's SMPI, a simulator. No figure below was measured on a real network.", flush=True)
    recorded = {
        program: [smpi.record(program.name, ranks, RECORDED_STEPS)[0] for ranks in (4, 16)] for program in PROGRAMS
    }
    cases = [(program, ranks) for ranks in reversed(PREDICTED) for program in PROGRAMS]
    # Simulated times do not depend on what else runs here.
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        truths = dict(zip(cases, pool.map(truth, *zip(*cases, strict=True)), strict=True))
    report_predictions("From 16 ranks", {program: folders[1:] for program, folders in recorded.items()}, truths)
    report_predictions("From 4 and 16 ranks", recorded, truths)
    report_verdicts(truths)
    report_fixed_work()
    harness.finish()


if __name__ == "__main__":
    main()
