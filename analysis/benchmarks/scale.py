"""Time and memory of the analysis at many ranks, and the halo law against real partitions."""

from analysis.benchmarks import harness, synthetic
from haloperf.prediction import partitions
from haloperf.results import reading
from haloperf.workload.grid import source


def main():
    small = harness.run("--device", "emulated", "--steps", 40)
    for ranks in (1024, 4096):
        large = synthetic.large_run(small, ranks)
        harness.report_cost(f"explain, {ranks:,} ranks x 100 steps", ["explain", large], 10, 2)
    real = synthetic.large_run(harness.run("--device", "emulated", "--steps", 40, "--mode", "real"), 4096)
    harness.report_cost("explain, 4,096 ranks x 100 steps, all in mode real", ["explain", real], 10, 2)
    for name, run in (("2", small), ("4,096", large)):
        for ranks in (4096, 16384):
            harness.report_cost(f"predict {ranks:,} ranks from {name}", ["predict", run, "--ranks", ranks], 10, 2)

    predicted_s = harness.json_of("predict", small, "--ranks", 1)["predictions"][0]["step"]["s"]
    measured_s = harness.json_of("explain", harness.run("--device", "emulated", "--steps", 20, ranks=1))["step_s"]
    harness.report("predict 1 rank from 2, against running it", 100 * abs(predicted_s / measured_s - 1), "%")

    law, grid = partitions.Partitioner(reading.open_run(small).description), source.load_grid("R2B7", 1)
    for ranks in (48, 3000, 4096, 16384):
        real = partitions.mean_halos(partitions.shares_of(grid, ranks, "geometric"))
        errors = partitions.mean_halos(law.by_law(grid.size("cell"), ranks)) / real - 1
        harness.report(f"The law's mean halo against R2B7 on {ranks:,} ranks", 100 * abs(errors).max(), "%")
    harness.finish()


if __name__ == "__main__":
    main()
