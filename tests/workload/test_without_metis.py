"""An installation without the extra `metis`."""

import sys
import tomllib

import numpy as np
import pytest

from haloperf.errors import InputError
from haloperf.workload.grid import generated, partition
from tests.support import constructed, launching


@pytest.fixture(autouse=True)
def _without_pymetis(monkeypatch):
    monkeypatch.setitem(sys.modules, "pymetis", None)


def test_pymetis_is_only_an_extra():
    project = tomllib.loads((launching.ROOT / "pyproject.toml").read_text())["project"]
    assert not any("metis" in requirement for requirement in project["dependencies"])
    assert project["optional-dependencies"]["metis"][0].startswith("pymetis")


def test_only_a_metis_partition_for_several_ranks_is_refused():
    grid = generated.global_grid(2, 1)
    assert np.bincount(partition.cell_owners(grid, 2, "geometric")).tolist() == [160, 160]
    assert np.bincount(partition.cell_owners(grid, 1, "metis")).tolist() == [320]
    with pytest.raises(InputError, match=r"pip install pymetis.*--partition geometric"):
        partition.cell_owners(grid, 2, "metis")


def test_a_sweep_is_refused_before_its_first_launch(tmp_path):
    (tmp_path / "s.toml").write_text('vary.partition = ["geometric", "metis"]')
    done = launching.in_process("sweep", "s.toml", "--out", "out", cwd=tmp_path)
    launching.assert_fails_once(done, 2, "partition = metis", "pip install pymetis")
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_a_run_that_was_partitioned_elsewhere_still_gets_its_report(tmp_path):
    constructed.store(tmp_path / "run", description=constructed.describe(latency_us=50, partition="metis"))
    done = launching.in_process("report", tmp_path / "run", "--out", tmp_path / "report")
    assert done.returncode == 0, done.stderr
    assert (done.stderr + (tmp_path / "report/report.html").read_text()).count("METIS partition needs pymetis") >= 2
