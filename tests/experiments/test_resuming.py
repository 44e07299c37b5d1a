"""Going on with a sweep whose inputs have changed, or whose launches failed. The launches are constructed."""

import csv
import json
from pathlib import Path

import pytest

from haloperf.experiments import launching as processes
from haloperf.experiments.sweep import runner
from haloperf.results import sweep
from tests.support import building, constructed, launching

REPLAY = 'repeats = 1\nargs = ["--workload", "w.toml", "--grid", "R2B1"]\n'
COMMAND = 'repeats = 1\ncommand = "python model.py --config=model.cfg progress.log"\n'
SLOWER = building.TINY_WORKLOAD.replace("device_us = 1000", "device_us = 4000")


class Launches:
    """Stands for the launcher. `status` is how the next launches end, and `before` runs as each one starts."""

    def __init__(self):
        self.count = 0
        self.status = "ok"
        self.before = lambda: None

    def __call__(self, plan, launch, must_stop):
        self.count += 1
        self.before()
        launch.folder.mkdir()
        (launch.folder / sweep.LOG_FILE).write_text(f"launch {self.count}")
        if self.status == "ok":
            description = constructed.describe(2, "real", Path("w.toml").read_text(), workload="w.toml")
            constructed.store(launch.folder, blocks=(2, 2), description=description)
        return sweep.Outcome(status=self.status, exit_code=0, wall_s=1)


@pytest.fixture
def launches(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(processes, "require_launcher", lambda name: None)
    monkeypatch.setattr(runner, "_launch", Launches())
    Path("w.toml").write_text(building.TINY_WORKLOAD)
    return runner._launch


def swept(toml, levels, *options):
    Path("s.toml").write_text(f"{toml}vary.env.A = {levels}")
    return launching.in_process("sweep", "s.toml", "--out", "out", *options)


def changes():
    messages = [warning["message"] for warning in launching.json_of("explain", "out")["warnings"]]
    return [message.partition(": ")[2].partition(" changed")[0] for message in messages if " changed " in message]


def statuses():
    with Path("out/cases.csv").open() as file:
        return [row["status"] for row in csv.DictReader(file)]


@pytest.mark.parametrize("has_fingerprints", [True, False], ids=["new", "released"])
def test_an_edited_workload_is_refused_until_the_edit_is_undone(launches, has_fingerprints):
    swept(REPLAY, [1])
    if not has_fingerprints:
        [file] = Path("out").glob("launches/*/outcome.json")
        file.write_text(json.dumps({"status": "ok", "exit_code": 0, "wall_s": 1}))
    Path("w.toml").write_text(SLOWER)
    launching.assert_fails_once(swept(REPLAY, [1, 2]), 2, "1 result from before the workload w.toml was changed")
    assert launches.count == 1

    Path("w.toml").write_text(f"# A comment changes nothing.\n{building.TINY_WORKLOAD}")
    assert swept(REPLAY, [1, 2]).returncode == 0
    assert (launches.count, changes()) == (2, [])


def test_an_edit_just_before_the_last_launch_reads_the_workload_is_a_warning(launches):
    swept(REPLAY, [1])
    launches.before = lambda: Path("w.toml").write_text(SLOWER)
    swept(REPLAY, [1, 2])
    assert changes() == ["the workload w.toml"]


def test_a_replaced_grid_file_is_refused(launches):
    toml = REPLAY.replace("R2B1", "grid.nc")
    Path("grid.nc").write_text("coarse")
    swept(toml, [1])
    Path("grid.nc").write_text("fine")
    launching.assert_fails_once(swept(toml, [1, 2]), 2, "the grid grid.nc was changed")


def test_a_changed_file_of_a_command_is_a_warning_and_its_output_is_not(launches):
    for name in ("model.py", "model.cfg", "progress.log"):
        Path(name).write_text("first")
    launches.before = lambda: Path("progress.log").write_text(f"launch {launches.count}")
    swept(COMMAND, [1, 2])
    assert changes() == []
    Path("model.cfg").write_text("second")
    swept(COMMAND, [1, 2, 3])
    assert changes() == ["the file model.cfg"]


@pytest.mark.parametrize("status", ["crashed", "timeout"])
def test_retry_launches_only_what_failed_and_keeps_its_log(launches, status):
    swept(REPLAY, [1])
    launches.status = status
    swept(REPLAY, [1, 2])
    launches.status = "ok"
    assert "--retry" in swept(REPLAY, [1, 2]).stderr
    assert (launches.count, statuses()) == (2, ["ok", status])

    swept(REPLAY, [1, 2], "--retry")
    assert (launches.count, statuses()) == (3, ["ok", "ok"])
    assert [log.read_text() for log in Path("out").glob("retried/*/log.txt")] == ["launch 2"]


def test_retry_makes_up_the_repeats_that_a_timeout_had_cancelled(launches):
    toml = REPLAY.replace("repeats = 1", "repeats = 3")
    launches.status = "timeout"
    swept(toml, [1])
    launches.status = "ok"
    swept(f"timeout_s = 900\n{toml}", [1], "--retry")
    assert (launches.count, statuses()) == (4, ["ok"] * 3)


def test_retry_does_not_erase_a_wrong_halo(launches):
    launches.status = "wrong-halo"
    swept(REPLAY, [1])
    swept(REPLAY, [1], "--retry")
    assert (launches.count, statuses()) == (1, ["wrong-halo"])


def test_a_slurm_script_retries_too(launches):
    script = swept(REPLAY, [1], "--sbatch", "--retry").stdout.strip()
    assert Path(script).read_text().rstrip().endswith(" --retry")
