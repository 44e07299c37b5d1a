"""The emulated device against the arithmetic of a queue."""

from analysis.benchmarks import harness, paper

CASES = [("R2B5", "gtfn"), ("R2B5", "dace"), ("R2B5", "openacc"), ("R2B4", "gtfn"), ("R2B3", "gtfn")]


def main():
    for grid, profile in CASES:
        parts = harness.decomposition(grid)
        run = harness.run("--device", "emulated", "--grid", grid, "--profile", profile, "--steps", 30)
        measured = harness.json_of("explain", run)["modes"]
        for mode in ("none", "sync-only"):
            listed = (paper.operations(profile, paper.level_ends(parts, rank)) for rank in range(2))
            expected_s = max(paper.step_s(list(of_rank), syncs=mode == "sync-only") for of_rank in listed)
            error = abs(measured[mode]["s"] / expected_s - 1)
            what = f"Emulated {mode}, {grid} {profile}, against {expected_s * 1e3:.2f} ms on paper"
            harness.report(what, 100 * error, "%", at_most=1)
    harness.finish()


if __name__ == "__main__":
    main()
