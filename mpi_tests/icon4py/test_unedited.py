"""icon4py and py2fgen under `haloperf record`, with no call of haloperf in the program."""

import os
import subprocess
import sys
import sysconfig
import tomllib
from pathlib import Path

import pytest

from mpi_tests.icon4py.test_icon4py import PROGRAMS
from mpi_tests.recorder import jobs
from tests.support import launching

pytestmark = pytest.mark.icon4py

HERE = Path(__file__).parent
# The real driver compiles for about an hour, so only the benchmarks run it. This has the hooked methods.
DRIVER = """
class Icon4pyDriver:
    def _integrate_one_time_step(self, model):
        for _ in range(3):
            model.substep()

    def _compute_mean_at_final_time_step(self, model):
        print(f"halo is right: {model.halo_is_right()}\\n", end="")
"""
MAIN = """
import sys
print(f"the site's own hook ran {sys.runs_of_the_site} time\\n", end="")
from icon4py.model.driver.driver import Icon4pyDriver
from mpi_tests.icon4py.model import Model
driver, model = Icon4pyDriver(), Model()
for _ in range(42):
    driver._integrate_one_time_step(model)
driver._compute_mean_at_final_time_step(model)
"""


def record(tmp_path, mode):
    package = tmp_path / "icon4py/model/driver"
    package.mkdir(parents=True)
    (package / "__init__.py").touch()
    (package / "driver.py").write_text(DRIVER)
    (tmp_path / "sitecustomize.py").write_text(
        "import sys; sys.runs_of_the_site = getattr(sys, 'runs_of_the_site', 0) + 1"
    )
    env = {"PYTHONPATH": os.pathsep.join(map(str, [tmp_path, launching.ROOT]))}
    words = "record", "--out", tmp_path / "run", f"--icon4py={mode}", "--", sys.executable, "-c", MAIN
    done = launching.haloperf(*words, ranks=2, env=env)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("the site's own hook ran 1 time") == 2
    return done


@pytest.mark.parametrize("mode", ["real", "none"])
def test_one_option_sets_the_halo_mode(tmp_path, mode):
    assert record(tmp_path, mode).stdout.count(f"halo is right: {mode == 'real'}") == 2
    explained = launching.json_of("explain", tmp_path / "run")
    assert (explained["mode"], explained["steps"]) == (mode, 40)


def test_all_modes_with_each_programs_time_give_a_workload_that_runs(tmp_path):
    record(tmp_path, "all")
    explained = launching.json_of("explain", tmp_path / "run")
    assert explained["steps_by_mode"] == dict.fromkeys(("none", "sync-only", "handshake", "real"), 10)
    assert set(explained["details"]["compute"]) >= PROGRAMS
    assert set(explained["details"]["communication"]["exchanges"]) == {"substep.edge", "substep.cell"}

    launching.json_of("calibrate", tmp_path / "run", "--out", tmp_path / "w.toml")
    workload = tomllib.loads((tmp_path / "w.toml").read_text())
    assert workload["programs"].keys() - {"other_work"} == PROGRAMS
    exchanges = {name: (exchange["dim"], len(exchange["fields"])) for name, exchange in workload["exchanges"].items()}
    assert exchanges == {"substep.edge": ("edge", 2), "substep.cell": ("cell", 1)}
    assert (workload["reference"]["levels"], workload["reference"]["cells"]) == (10, 10240)
    actions = [key for entry in workload["sections"][0]["sequence"][:6] for key in entry if key != "when"]
    assert actions == ["program", "exchange", "program", "start", "program", "finish"]
    options = "--workload", tmp_path / "w.toml", "--steps", 2, "--mode", "real"
    assert launching.stored_run(tmp_path / "replay", *options, ranks=2)["settings"]["levels"] == 10


def test_fortran_that_calls_python_has_a_line_for_the_crossing(tmp_path):
    libraries = sysconfig.get_config_var("LIBDIR")
    env = os.environ | {"PYTHONPATH": str(HERE), "LIBRARY_PATH": libraries}
    export = sys.executable, "-m", "icon4py.tools.py2fgen", "exported", "solve", "plugin", "--rpath", libraries
    subprocess.run(export, cwd=tmp_path, env=env, check=True)
    sources = "plugin.f90", HERE / "calls_python.f90"
    build = "mpif90.mpich", "-g", "-cpp", *sources, "-L.", "-lplugin", f"-Wl,-rpath,{tmp_path}", "-o", "model"
    subprocess.run(build, cwd=tmp_path, env=env, check=True)

    paths = os.pathsep.join(map(str, [launching.ROOT, HERE, sysconfig.get_path("purelib")]))
    out = jobs.MPICH.record(
        tmp_path / "run", "env", f"PYTHONHOME={sys.base_prefix}", "./model", env={"PYTHONPATH": paths}
    )
    explained = launching.json_of("explain", out)
    assert (explained["steps"], explained["late_rank"]) == (18, 1)
    crossing_s = explained["details"]["python"]["bindings"]["py2fgen: solve"]["s"]
    assert 3e-3 < crossing_s < 10e-3
    assert explained["causes"]["python"]["s"] > 3e-3
    assert explained["details"]["compute"]["solve"]["s"] > 20e-3
    assert explained["waits"][0]["where"] == "MPI_Barrier in solve (exported.py:27)"
