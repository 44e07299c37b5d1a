"""Time, memory and size of a report. Arguments: a folder in which to keep the reports."""

import sys
from pathlib import Path

from analysis.benchmarks import harness, synthetic


def main():
    out = Path(sys.argv[1]) if sys.argv[1:] else harness.scratch_folder()
    default = harness.run("--device", "emulated")
    harness.report_cost("report, the default run", ["report", default, "--out", out / "default"], 10, 2)
    for mode in ("all", "real"):
        small = harness.run("--device", "emulated", "--steps", 40, "--mode", mode)
        what = f"report, 4,096 ranks x 100 steps, mode {mode}"
        harness.report_cost(what, ["report", synthetic.large_run(small, 4096), "--out", out / mode], 30, 2)
        harness.report(f"{what}, page", (out / mode / "report.html").stat().st_size / 1e6, "MB", at_most=10)
    harness.finish()


if __name__ == "__main__":
    main()
