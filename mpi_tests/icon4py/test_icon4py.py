"""The real icon4py, GT4Py and GHEX on 2 ranks."""

from pathlib import Path

import pytest

import haloperf
from haloperf.results import reading, traffic
from haloperf.workload.grid import halos, partition, source
from tests.support import launching

pytestmark = pytest.mark.icon4py

PROGRAMS = {"compute_mass_flux", "compute_divergence_of_fluxes_of_rho_and_theta", "mo_math_divrot_rot_vertex_ri_dsl"}


def launch(out, mode, steps, ranks=2):
    env = {"HALOPERF_MODE": mode, "HALOPERF_OUT": str(out), "PYTHONOPTIMIZE": "2"}
    done = launching.python(Path(__file__).with_name("model.py"), steps, ranks=ranks, env=env)
    assert done.returncode == 0, done.stderr
    return done


@pytest.mark.parametrize("mode", ["off", "real", "sync-only", "none"])
def test_only_real_moves_halos_and_the_others_say_so(tmp_path, mode):
    done, moves = launch(tmp_path, mode, 4), mode in ("off", "real")
    assert done.stdout.count(f"halo is right: {moves}") == 2
    assert ("wrong by design" in done.stderr) != moves
    assert mode == "off" or haloperf.explain(tmp_path)["mode"] == mode


def test_each_exchange_and_program_has_its_timer_on_each_rank(tmp_path):
    launch(tmp_path, "all", 42)
    found, rows = haloperf.explain(tmp_path), haloperf.read_timers(tmp_path).query("mode == 'real'").set_index("name")
    assert set(found["details"]["compute"]) == PROGRAMS
    assert set(found["details"]["communication"]["exchanges"]) == {"substep.edge", "substep.cell"}
    assert set(rows.loc[[*PROGRAMS, "substep.edge.exch", "substep.cell.exch"], "calls"]) == {2 * 10 * 3}
    # GT4Py's compute metric is a part of the call, and the rest is Python's.
    (host,) = (r for r in launching.json_of("table", tmp_path, "--clock", "host")["reports"] if r["mode"] == "real")
    assert all(0 < rows.loc[r["name"], "t_avg_s"] < r["t_avg_s"] for r in host["timers"] if r["name"] in PROGRAMS)

    grid = source.load_grid("R2B4", 2)
    points = halos.Decomposition(grid, partition.cell_owners(grid, 2, "metis"), 2).subdomain(0).points
    received = {pair.receiver: pair.bytes for pair in traffic.of(reading.open_run(tmp_path).description)}
    assert received[0] == 3 * (2 * points["edge"].halo + points["cell"].halo) * 10 * 8
