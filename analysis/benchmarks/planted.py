"""Runs a real program with a delay planted in it by turns. Arguments: heat|icon4py DELAY_S ROUNDS FOLDER

This machine's speed drifts, so each delayed recording has an undelayed one just before it, in the same processes.
"""

import contextlib
import io
import sys
import time

import haloperf

CAUSES = ("python", "compute", "communication", "imbalance")
STEPS = 17
delays_s = dict.fromkeys(CAUSES, 0.0)


def delayed(function, cause, calls_per_step):
    def slower(*arguments, **options):
        result = function(*arguments, **options)
        until = time.perf_counter() + delays_s[cause] / calls_per_step
        while time.perf_counter() < until:
            pass
        return result

    return slower


def heat():
    from analysis import heat

    heat.forcing = delayed(heat.forcing, "python", 1)
    heat.diffuse = delayed(delayed(heat.diffuse, "compute", heat.SUBSTEPS), "imbalance", heat.SUBSTEPS)
    heat.exchange_rows = delayed(heat.exchange_rows, "communication", heat.SUBSTEPS)

    def record(out):
        sys.argv[1:] = "--steps", str(STEPS), "--out", out
        with contextlib.redirect_stdout(io.StringIO()):
            heat.main()

    return record


def icon4py():
    from mpi_tests.icon4py import model

    own, calls = model.Model(), model.SUBSTEPS
    own.exchange.exchange = delayed(own.exchange.exchange, "communication", calls)
    kernel = haloperf.region("planted")(delayed(delayed(int, "compute", 3 * calls), "imbalance", 3 * calls))
    for name in ("flux", "diverge", "rotate"):
        program = delayed(getattr(own, name), "python", 3 * calls)
        setattr(own, name, lambda program=program: (program(), kernel()))
    haloperf.wrap_icon4py(own.exchange)
    return lambda out: own.record(STEPS, out)


def main():
    name, delay_s, rounds, folder = sys.argv[1:]
    record = {"heat": heat, "icon4py": icon4py}[name]()
    from mpi4py import MPI

    for number in range(int(rounds)):
        for cause in CAUSES:
            record(f"{folder}/{cause}-{number}-plain")
            delays_s[cause] = float(delay_s) * (cause != "imbalance" or MPI.COMM_WORLD.rank == 1)
            record(f"{folder}/{cause}-{number}-delayed")
            delays_s[cause] = 0.0


if __name__ == "__main__":
    main()
