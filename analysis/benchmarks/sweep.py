"""jobs/laptop.toml must find the real toggle and clear the dummy; and what a sweep adds to each launch."""

import csv
import time

from analysis.benchmarks import harness


def main():
    out, began = harness.scratch_folder(), time.perf_counter()
    toggle, dummy = harness.json_of("sweep", "jobs/laptop.toml", "--out", out)["effects"]
    whole_s = time.perf_counter() - began
    with (out / "cases.csv").open() as file:
        launches_s = [float(row["wall_s"]) for row in csv.DictReader(file)]
    harness.report("A sweep's own cost per launch", (whole_s - sum(launches_s)) / len(launches_s), "s", at_most=0.5)
    for effect in (toggle, dummy):
        harness.report(f"{effect['factor']}: {effect['verdict']}, {effect['cause']}", effect["share"] * 100, "%")
    right = (toggle["verdict"], toggle["cause"]) == ("slower", "communication"), dummy["cause"] is None
    harness.report("Right verdicts, of 2", sum(right), "", at_least=2)
    harness.finish()


if __name__ == "__main__":
    main()
