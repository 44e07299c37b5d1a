"""A huge job log, and the replay of a workload that is calibrated from the published OpenACC table."""

import os
from pathlib import Path

from analysis.benchmarks import harness

CHATTER = " 3: Time step: 123456, model time: 2026-01-05T10:00:00.000, max|w|: 1.2345E+01 m/s at level 57\n" * 10_000


def main():
    with (log := harness.scratch_folder() / "job.log").open("w") as file:
        while file.tell() < 500e6:
            file.write(CHATTER)
        file.write(Path("tests/logs/icon.log").read_text())
    harness.report_cost("explain, a job log of 500 MB", ["explain", log], 10, 0.2)

    if samples := os.environ.get("HALOPERF_SAMPLES"):
        table, workload = Path(samples, "blueline/ch1-medium_1gpu_openacc_detailed.txt"), log.with_name("acc.toml")
        harness.json_of("calibrate", table, "--out", workload)
        replay = harness.run("--workload", workload, "--device", "emulated", "--mode", "real", "--steps", 50, ranks=1)
        timers = harness.json_of("table", replay)["reports"][0]["timers"]
        solve_s = next(row["t_avg_s"] for row in timers if row["name"] == "nh_solve")
        harness.report("nh_solve, replayed from the OpenACC table", solve_s * 1e3, "ms")
        harness.report("The same against 6.6 ms", abs(solve_s / 6.6e-3 - 1) * 100, "%", at_most=5)
    else:
        print("The calibrated replay needs HALOPERF_SAMPLES.")
    harness.finish()


if __name__ == "__main__":
    main()
