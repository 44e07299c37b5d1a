"""What recording costs a user's program."""

import os
import subprocess
import sys

from analysis.benchmarks import harness

FORMS = {
    "with": "with haloperf.region('name'): pass",
    "with, made beforehand": "with made: pass",
    "a decorated call, beyond a plain one": "decorated()",
    "push and pop": "haloperf.push_region('name'); haloperf.pop_region()",
}
TIMING = """
import haloperf, timeit
def plain(): pass
made = haloperf.region('name')
decorated = haloperf.region('name')(plain)
def us(code):
    times = timeit.repeat(code, 'import gc; gc.enable()', number=2000, repeat=501, globals=globals())
    return min(times) / 2000 * 1e6
"""
MILLION = """
import haloperf, psutil
exchange = haloperf.wrap_exchange(lambda: None, name='halo')
for step in range(1_000_001):
    with haloperf.region('name'): exchange()
    haloperf.mark_step()
    if step in (10_000, 1_000_000): print(psutil.Process().memory_info().rss)
"""


def output(code, mode):
    return subprocess.check_output([sys.executable, "-c", code], env=os.environ | {"HALOPERF_MODE": mode}).split()


def main():
    for mode, limit in (("real", 1), ("off", 0.2)):
        for form, code in FORMS.items():
            base = "plain()" if code == "decorated()" else "pass"
            (cost_us,) = output(f"{TIMING}print(us({code!r}) - us({base!r}))", mode)
            harness.report(f"A region, mode {mode}: {form}", float(cost_us), "us", at_most=limit)
    early, late = map(int, output(MILLION, "real"))
    harness.report("Memory gained from 10,000 to a million steps", (late - early) / 1e6, "MB", at_most=5)
    harness.finish()


if __name__ == "__main__":
    main()
